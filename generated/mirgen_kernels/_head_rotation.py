# _head_rotation.py: written by `mirgen build`. Do not edit.
# Its spec is specs/attention/head_rotation.py
"""Normalizes each head, if there is a `norm`, and turns its first half against its second."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class HeadRotation(rt.Family):
    """Normalizes each head, if there is a `norm`, and turns its first half against its second."""

    _source = rt.Source.beside(__file__, "_head_rotation.cu")
    _fields = (
        "head_dim", "decay", "slowed", "kept_base", "kept_by_pair", "kept_by_rate", "magnitude"
    )
    _kernel_names = ("rotate",)

    def __init__(
        self,
        *,
        head_dim: int,
        decay: float = 0.0,
        slowed: float = 1.0,
        kept_base: float = 0.0,
        kept_by_pair: float = 0.0,
        kept_by_rate: float = 0.0,
        magnitude: float = 1.0,
    ) -> None:
        self.head_dim: Final = self._integer("head_dim", head_dim, "dim")
        self.decay: Final = self._float("decay", decay, "f64")
        self.slowed: Final = self._float("slowed", slowed, "f64")
        self.kept_base: Final = self._float("kept_base", kept_base, "f64")
        self.kept_by_pair: Final = self._float("kept_by_pair", kept_by_pair, "f64")
        self.kept_by_rate: Final = self._float("kept_by_rate", kept_by_rate, "f64")
        self.magnitude: Final = self._float("magnitude", magnitude, "f32")
        self._seal()

    @functools.cached_property
    def rotate(self) -> _HeadRotation_rotate:
        """With `at_end`, the tokens are a sequence's last, and `positions` is just its length."""
        return _HeadRotation_rotate(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "narrow": cls(
                head_dim=48,
                decay=0.0,
                slowed=1.0,
                kept_base=0.0,
                kept_by_pair=0.0,
                kept_by_rate=0.0,
                magnitude=1.0,
            ),
            "wide": cls(
                head_dim=256,
                decay=0.0,
                slowed=1.0,
                kept_base=0.0,
                kept_by_pair=0.0,
                kept_by_rate=0.0,
                magnitude=1.0,
            ),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.head_dim % 16 == 0 and self.head_dim <= 256,
            "known_head_dim",
            "The head_dim must be a multiple of 16, up to 256.",
            "head_dim % 16 == 0 and head_dim <= 256",
            head_dim=self.head_dim,
        )

    def _constants(self) -> rt.Constants:
        return {
            "head_dim": self.head_dim,
        }


class _HeadRotation_rotate(rt.Kernel[HeadRotation]):
    """`HeadRotation.rotate`. Call it, or `bind` it."""

    _name = "rotate"
    _buffers = (
        rt.Buffer("x", "in", ("bf16", "f16"), ("tokens", "heads", "head_dim"), strided=2),
        rt.Buffer("positions", "in", ("i32", "i64"), ("",)),
        rt.Buffer("output", "out", "x", ("tokens", "heads", "head_dim"), strided=2, may_alias="x"),
        rt.Buffer("norm", "in", ("u16",), ("",), optional=True),
    )
    _scalars = (
        rt.Scalar("at_end", "bool", planned=True),
        rt.Scalar("kind", "u32", planned=True),
        rt.Scalar("eps", "f32"),
        rt.Scalar("offset", "f32"),
    )

    def __call__(
        self,
        x: rt.ArrayT,
        positions: rt.ArrayT,
        output: rt.ArrayT | None = None,
        norm: rt.ArrayT | None = None,
        *,
        at_end: bool,
        kind: int,
        eps: float,
        offset: float,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """With `at_end`, the tokens are a sequence's last, and `positions` is just its length.

        Args:
            x: bf16|f16[tokens, heads, head_dim], any stride on 2 leading axes.
            positions: i32|i64[1 if at_end else tokens].
            output: [tokens, heads, head_dim], with the dtype of x, any stride on 2 leading axes,
                may be x itself, allocated when omitted.
            norm: u16[2 * head_dim if kind == 2 else head_dim], optional.
            at_end: bool.
            kind: u32.
            eps: f32.
            offset: f32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [x, positions, output, norm], (at_end, kind, eps, offset), stream
        )
        return result

    def bind(
        self,
        x: rt.ArrayT,
        positions: rt.ArrayT,
        output: rt.ArrayT | None = None,
        norm: rt.ArrayT | None = None,
        *,
        at_end: bool,
        kind: int,
        eps: float,
        offset: float,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([x, positions, output, norm], (at_end, kind, eps, offset), stream)

    def _plan(self, spec: HeadRotation, call: rt.Call, at_end: bool, kind: int) -> rt.Launch:
        tokens = call.infer("tokens", "x", 0, (None, None, spec.head_dim))
        heads = call.infer("heads", "x", 1, (tokens, None, spec.head_dim))
        call.expect("x", (tokens, heads, spec.head_dim))
        call.expect("positions", (1 if at_end else tokens,))
        call.expect("output", (tokens, heads, spec.head_dim))
        call.expect("norm", (2 * spec.head_dim if kind == 2 else spec.head_dim,))
        return rt.Launch(
            grid=(tokens, 1, 1),
            block=(32 * 4, 1, 1),
            overlap=True,
            values=(
                ("tokens", "i64", tokens),
                ("heads", "i64", heads),
                ("x_stride0", "i64", call.stride("x", 0)),
                ("x_stride1", "i64", call.stride("x", 1)),
                ("output_stride0", "i64", call.stride("output", 0)),
                ("output_stride1", "i64", call.stride("output", 1)),
                ("decay", "f64", spec.decay),
                ("slowed", "f64", spec.slowed),
                ("kept_base", "f64", spec.kept_base),
                ("kept_by_pair", "f64", spec.kept_by_pair),
                ("kept_by_rate", "f64", spec.kept_by_rate),
                ("magnitude", "f32", spec.magnitude),
            ),
        )

    def _launch_bounds(self, spec: HeadRotation) -> rt.Bounds:
        return (32 * 4, 1, 1), 0
