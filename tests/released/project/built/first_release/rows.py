# rows.py: written by `mirgen build`. Do not edit.
# Its spec is kernels/rows.py
"""The kernels of Rows."""

from __future__ import annotations

import functools
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(1, __name__)


class Rows(rt.Family):
    """The kernels of Rows."""

    _source = rt.Source.beside(__file__, "rows.cu", ("-DTWO=2",))
    _fields = ("width", "sign", "gain", "block")
    _kernel_names = ("scale",)
    _tunables = (
        ("block", (32, 64)),
    )

    def __init__(
        self,
        *,
        width: int,
        sign: enums.Sign | Literal["plus", "minus"] = enums.Sign.plus,
        gain: float = 1.0,
        block: Literal[32, 64] | None = None,
    ) -> None:
        self.width: Final = self._integer("width", width, "dim")
        self.sign: Final = self._choice("sign", sign, enums.Sign)
        self.gain: Final = self._float("gain", gain, "f32")
        self.block: Final = self._tunable("block", block)
        self._seal()

    @property
    def pairs(self) -> int:
        return self.width // 2

    @functools.cached_property
    def scale(self) -> _Rows_scale:
        """The kernel `scale`."""
        return _Rows_scale(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "small": cls(width=4, sign=enums.Sign.plus, gain=1.0),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.width % 2 == 0,
            "even",
            "A row is made of pairs.",
            "width % 2 == 0",
            width=self.width,
        )

    def _constants(self) -> rt.Constants:
        return {
            "width": self.width,
            "sign": self.sign,
            "block": self.block,
            "pairs": self.pairs,
        }


class _Rows_scale(rt.Kernel[Rows]):
    """`Rows.scale`. Call it, or `bind` it."""

    _name = "scale"
    _buffers = (
        rt.Buffer("x", "in", ("f32", "f16"), ("rows", "width"), strided=1),
        rt.Buffer("bias", "in", ("f32",), ("width",), optional=True),
        rt.Buffer("y", "out", "x", ("rows", "width"), may_alias="x"),
        rt.Buffer("threads", "out", ("i32",), ("",), zeroed=True),
        rt.Buffer("scratch", "workspace", ("i32",), ("",), at_least=True, zeroed=True),
    )
    _scalars = (
        rt.Scalar("shift", "f32"),
    )

    def __call__(
        self,
        x: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        y: rt.ArrayT | None = None,
        threads: rt.ArrayT | None = None,
        scratch: rt.ArrayT | None = None,
        *,
        shift: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT]:
        """Launch `scale`.

        Args:
            x: f32|f16[rows, width], any stride on 1 leading axis.
            bias: f32[width], optional.
            y: [rows, width], with the dtype of x, may be x itself, allocated when omitted.
            threads: i32[1], allocated when omitted.
            scratch: i32[1], or longer, allocated when omitted.
            shift: f32. Defaults to 0.0.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            y, threads
        """
        result: tuple[rt.ArrayT, rt.ArrayT] = self._run(
            [x, bias, y, threads, scratch], (shift,), stream
        )
        return result

    def bind(
        self,
        x: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        y: rt.ArrayT | None = None,
        threads: rt.ArrayT | None = None,
        scratch: rt.ArrayT | None = None,
        *,
        shift: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([x, bias, y, threads, scratch], (shift,), stream)

    def _plan(self, spec: Rows, call: rt.Call) -> rt.Launch:
        multiprocessors = call.multiprocessors
        rows = call.infer("rows", "x", 0, (None, spec.width))
        call.require(rows < 100, "There are too many rows.", "rows < 100", rows=rows)
        call.expect("x", (rows, spec.width))
        call.expect("bias", (spec.width,))
        call.expect("y", (rows, spec.width))
        call.expect("threads", (1,))
        call.expect("scratch", (1,))
        return rt.Launch(
            grid=(multiprocessors, 1, 1),
            block=(spec.block, 1, 1),
            values=(
                ("rows", "i64", rows),
                ("multiprocessors", "i64", multiprocessors),
                ("x_stride0", "i64", call.stride("x", 0)),
                ("gain", "f32", spec.gain),
            ),
        )

    def _launch_bounds(self, spec: Rows) -> rt.Bounds:
        return (spec.block, 1, 1), 0
