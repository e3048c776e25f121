# shift.py: written by `mirgen build`. Do not edit.
# Its spec is specs/shift.py
"""Décale chaque ligne."""

from __future__ import annotations

import functools
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(1, __name__)


class Shift(rt.Family):
    """Décale chaque ligne."""

    _source = rt.Source.beside(__file__, "shift.cu", ("--use_fast_math",))
    _fields = ("width", "mode", "step")
    _kernel_names = ("run",)

    def __init__(
        self,
        *,
        width: int,
        mode: enums.Mode | Literal["up", "down"] = enums.Mode.up,
        step: float = 1.0,
    ) -> None:
        self.width: Final = self._integer("width", width, "dim")
        self.mode: Final = self._choice("mode", mode, enums.Mode)
        self.step: Final = self._float("step", step, "f32")
        self._seal()

    @functools.cached_property
    def run(self) -> _Shift_run:
        """The kernel `run`."""
        return _Shift_run(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "narrow": cls(width=3, mode=enums.Mode.down, step=1.0),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.width <= 1024,
            "one_block",
            "A row must fit in a block.",
            "width <= 1024",
            width=self.width,
        )

    def _constants(self) -> rt.Constants:
        return {
            "width": self.width,
            "mode": self.mode,
        }


class _Shift_run(rt.Kernel[Shift]):
    """`Shift.run`. Call it, or `bind` it."""

    _name = "run"
    _buffers = (
        rt.Buffer("x", "in", ("f32", "f16"), ("rows", "width"), strided=1),
        rt.Buffer("y", "out", "x", ("rows", "width"), may_alias="x"),
    )

    def __call__(
        self, x: rt.ArrayT, y: rt.ArrayT | None = None, *, stream: rt.Stream | None = None
    ) -> rt.ArrayT:
        """Launch `run`.

        Args:
            x: f32|f16[rows, width], any stride on 1 leading axis.
            y: [rows, width], with the dtype of x, may be x itself, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            y
        """
        result: rt.ArrayT = self._run([x, y], (), stream)
        return result

    def bind(
        self, x: rt.ArrayT, y: rt.ArrayT | None = None, *, stream: rt.Stream | None = None
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([x, y], (), stream)

    def _plan(self, spec: Shift, call: rt.Call) -> rt.Launch:
        rows = call.infer("rows", "x", 0, (None, spec.width))
        call.expect("x", (rows, spec.width))
        call.expect("y", (rows, spec.width))
        return rt.Launch(
            grid=(rows, 1, 1),
            block=(spec.width, 1, 1),
            shared=4 if spec.mode == enums.Mode.up else 0,
            values=(
                ("rows", "i64", rows),
                ("x_stride0", "i64", call.stride("x", 0)),
                ("step", "f32", spec.step),
            ),
        )

    def _launch_bounds(self, spec: Shift) -> rt.Bounds:
        return (spec.width, 1, 1), 0
