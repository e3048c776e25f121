# _expert_routes.py: written by `mirgen build`. Do not edit.
# Its spec is specs/moe/expert_routes.py
"""Sorts slots by expert, and sums their results."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class ExpertRoutes(rt.Family):
    """Sorts slots by expert, and sums their results."""

    _source = rt.Source.beside(__file__, "_expert_routes.cu")
    _fields = ("hidden", "expert_count", "selected_count")
    _kernel_names = ("group", "combine")

    def __init__(self, *, hidden: int, expert_count: int, selected_count: int) -> None:
        self.hidden: Final = self._integer("hidden", hidden, "dim")
        self.expert_count: Final = self._integer("expert_count", expert_count, "dim")
        self.selected_count: Final = self._integer("selected_count", selected_count, "dim")
        self._seal()

    @functools.cached_property
    def group(self) -> _ExpertRoutes_group:
        """Write the schedule: four words for each batch, and then the slots in order of expert.

        The words are the batch's expert, where its slots start, how many it has, and padding.
        """
        return _ExpertRoutes_group(self)

    @functools.cached_property
    def combine(self) -> _ExpertRoutes_combine:
        """Sum each token's projections with its routing weights."""
        return _ExpertRoutes_combine(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "few": cls(hidden=136, expert_count=5, selected_count=2),
            "many": cls(hidden=37, expert_count=600, selected_count=9),
        }

    def _constants(self) -> rt.Constants:
        return {
            "hidden": self.hidden,
            "expert_count": self.expert_count,
            "selected_count": self.selected_count,
        }


class _ExpertRoutes_group(rt.Kernel[ExpertRoutes]):
    """`ExpertRoutes.group`. Call it, or `bind` it."""

    _name = "group"
    _buffers = (
        rt.Buffer("selected", "in", ("u32",), ("",), any_shape=True),
        rt.Buffer("schedule", "out", ("u32",), ("",), align=16, at_least=True),
    )
    _scalars = (
        rt.Scalar("slots", "u32", planned=True),
        rt.Scalar("batch_slots", "u32", planned=True),
        rt.Scalar("id_words", "u32", planned=True),
    )

    def __call__(
        self,
        selected: rt.ArrayT,
        schedule: rt.ArrayT | None = None,
        *,
        slots: int,
        batch_slots: int,
        id_words: int,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write the schedule: four words for each batch, and then the slots in order of expert.

        The words are the batch's expert, where its slots start, how many it has, and padding.

        Args:
            selected: u32[slots * id_words], any shape.
            schedule: u32[4 * (min(expert_count, slots) + (slots - min(expert_count, slots)) //
                batch_slots) + slots], or longer, aligned to 16 bytes, allocated when omitted.
            slots: u32.
            batch_slots: u32.
            id_words: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            schedule
        """
        result: rt.ArrayT = self._run([selected, schedule], (slots, batch_slots, id_words), stream)
        return result

    def bind(
        self,
        selected: rt.ArrayT,
        schedule: rt.ArrayT | None = None,
        *,
        slots: int,
        batch_slots: int,
        id_words: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([selected, schedule], (slots, batch_slots, id_words), stream)

    def _plan(
        self, spec: ExpertRoutes, call: rt.Call, slots: int, batch_slots: int, id_words: int
    ) -> rt.Launch:
        call.require(
            spec.expert_count <= 4096,
            "The experts are counted in shared memory.",
            "expert_count <= 4096",
            expert_count=spec.expert_count,
        )
        call.require(
            slots > 0 and slots < 2 ** 16,
            "Slots are counted in 16 bits.",
            "slots > 0 and slots < 2 ** 16",
            slots=slots,
        )
        call.require(
            batch_slots > 0, "A batch has slots.", "batch_slots > 0", batch_slots=batch_slots
        )
        call.expect("selected", (slots * id_words,))
        call.expect(
            "schedule",
            (
                4
                * (
                    min(spec.expert_count, slots)
                    + (slots - min(spec.expert_count, slots)) // batch_slots
                )
                + slots,
            ),
        )
        return rt.Launch(
            grid=(rt.ceil_div(slots, 1024), 1, 1),
            block=(1024, 1, 1),
            overlap=True,
            values=(
                (
                    "batches",
                    "u32",
                    min(spec.expert_count, slots)
                    + (slots - min(spec.expert_count, slots)) // batch_slots,
                ),
            ),
        )

    def _launch_bounds(self, spec: ExpertRoutes) -> rt.Bounds:
        return (1024, 1, 1), 0


class _ExpertRoutes_combine(rt.Kernel[ExpertRoutes]):
    """`ExpertRoutes.combine`. Call it, or `bind` it."""

    _name = "combine"
    _buffers = (
        rt.Buffer("routing", "in", ("bf16", "f16", "f32"), ("tokens", "selected_count")),
        rt.Buffer("input", "in", ("bf16", "f16"), ("", "hidden"), align=16),
        rt.Buffer("selected", "in", ("u32",), ("",), any_shape=True),
        rt.Buffer("output", "out", "input", ("tokens", "hidden")),
    )
    _scalars = (
        rt.Scalar("id_words", "u32", planned=True),
    )

    def __call__(
        self,
        routing: rt.ArrayT,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        id_words: int,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Sum each token's projections with its routing weights.

        Args:
            routing: bf16|f16|f32[tokens, selected_count].
            input: bf16|f16[tokens * selected_count, hidden], aligned to 16 bytes.
            selected: u32[tokens * selected_count * id_words], any shape.
            output: [tokens, hidden], with the dtype of input, allocated when omitted.
            id_words: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([routing, input, selected, output], (id_words,), stream)
        return result

    def bind(
        self,
        routing: rt.ArrayT,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        id_words: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([routing, input, selected, output], (id_words,), stream)

    def _plan(self, spec: ExpertRoutes, call: rt.Call, id_words: int) -> rt.Launch:
        tokens = call.infer("tokens", "routing", 0, (None, spec.selected_count))
        call.expect("routing", (tokens, spec.selected_count))
        call.expect("input", (tokens * spec.selected_count, spec.hidden))
        call.expect("selected", (tokens * spec.selected_count * id_words,))
        call.expect("output", (tokens, spec.hidden))
        return rt.Launch(
            grid=(rt.ceil_div(tokens * rt.ceil_div(spec.hidden, 8), 128), 1, 1),
            block=(128, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens),),
        )

    def _launch_bounds(self, spec: ExpertRoutes) -> rt.Bounds:
        return (128, 1, 1), 0
