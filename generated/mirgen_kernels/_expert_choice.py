# _expert_choice.py: written by `mirgen build`. Do not edit.
# Its spec is specs/moe/expert_choice.py
"""Takes the largest logits, in order. Ties go to the lower id, and NaN comes last."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class ExpertChoice(rt.Family):
    """Takes the largest logits, in order. Ties go to the lower id, and NaN comes last."""

    _source = rt.Source.beside(__file__, "_expert_choice.cu")
    _fields = ("expert_count", "selected_count")
    _kernel_names = ("choose",)

    def __init__(self, *, expert_count: int, selected_count: int) -> None:
        self.expert_count: Final = self._integer("expert_count", expert_count, "dim")
        self.selected_count: Final = self._integer("selected_count", selected_count, "dim")
        self._seal()

    @functools.cached_property
    def choose(self) -> _ExpertChoice_choose:
        """The routing is the softmax over the chosen logits or, unless `normalize`, over all."""
        return _ExpertChoice_choose(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "choice": cls(expert_count=70, selected_count=5),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.selected_count <= min(32, self.expert_count) and self.expert_count <= 1024,
            "fits_a_warp",
            "A token selects at most 32 experts, of at most 1024, and no more than there are.",
            "selected_count <= min(32, expert_count) and expert_count <= 1024",
            selected_count=self.selected_count,
            expert_count=self.expert_count,
        )

    def _constants(self) -> rt.Constants:
        return {
            "expert_count": self.expert_count,
            "selected_count": self.selected_count,
        }


class _ExpertChoice_choose(rt.Kernel[ExpertChoice]):
    """`ExpertChoice.choose`. Call it, or `bind` it."""

    _name = "choose"
    _buffers = (
        rt.Buffer("logits", "in", ("f32",), ("tokens", "expert_count")),
        rt.Buffer("ids", "out", ("i32",), ("tokens", "selected_count")),
        rt.Buffer("routing", "out", ("f32",), ("tokens", "selected_count")),
    )
    _scalars = (
        rt.Scalar("normalize", "bool"),
    )

    def __call__(
        self,
        logits: rt.ArrayT,
        ids: rt.ArrayT | None = None,
        routing: rt.ArrayT | None = None,
        *,
        normalize: bool,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT]:
        """The routing is the softmax over the chosen logits or, unless `normalize`, over all.

        Args:
            logits: f32[tokens, expert_count].
            ids: i32[tokens, selected_count], allocated when omitted.
            routing: f32[tokens, selected_count], allocated when omitted.
            normalize: bool.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            ids, routing
        """
        result: tuple[rt.ArrayT, rt.ArrayT] = self._run(
            [logits, ids, routing], (normalize,), stream
        )
        return result

    def bind(
        self,
        logits: rt.ArrayT,
        ids: rt.ArrayT | None = None,
        routing: rt.ArrayT | None = None,
        *,
        normalize: bool,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([logits, ids, routing], (normalize,), stream)

    def _plan(self, spec: ExpertChoice, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "logits", 0, (None, spec.expert_count))
        call.expect("logits", (tokens, spec.expert_count))
        call.expect("ids", (tokens, spec.selected_count))
        call.expect("routing", (tokens, spec.selected_count))
        return rt.Launch(
            grid=(rt.ceil_div(tokens, 4), 1, 1),
            block=(32 * 4, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens),),
        )

    def _launch_bounds(self, spec: ExpertChoice) -> rt.Bounds:
        return (32 * 4, 1, 1), 0
