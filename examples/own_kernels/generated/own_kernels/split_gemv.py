# split_gemv.py: written by `mirgen build`. Do not edit.
# Its spec is specs/split_gemv.py
"""A matrix of few, long rows times a vector. The columns are split to fill the GPU."""

from __future__ import annotations

import functools
from typing import Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class SplitGemv(rt.Family):
    """A matrix of few, long rows times a vector. The columns are split to fill the GPU."""

    _source = rt.Source.beside(__file__, "split_gemv.cu")
    _fields = ()
    _kernel_names = ("execute",)

    def __init__(self) -> None:
        self._seal()

    @functools.cached_property
    def execute(self) -> _SplitGemv_execute:
        """Return `matrix @ x`, with the same bits on every run."""
        return _SplitGemv_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "default": cls(),
        }


class _SplitGemv_execute(rt.Kernel[SplitGemv]):
    """`SplitGemv.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("matrix", "in", ("bf16", "f16", "f32"), ("rows", "columns"), align=16),
        rt.Buffer("x", "in", "matrix", ("columns",), align=16),
        rt.Buffer("y", "out", "matrix", ("rows",)),
        rt.Buffer("partials", "workspace", ("f32",), ("splits", "rows"), at_least=True),
        rt.Buffer("arrivals", "workspace", ("u32",), ("",), at_least=True, zeroed=True),
    )
    _scalars = (
        rt.Scalar("splits", "dim", planned=True, optional=True),
    )

    def __call__(
        self,
        matrix: rt.ArrayT,
        x: rt.ArrayT,
        y: rt.ArrayT | None = None,
        partials: rt.ArrayT | None = None,
        arrivals: rt.ArrayT | None = None,
        *,
        splits: int | None = None,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Return `matrix @ x`, with the same bits on every run.

        Args:
            matrix: bf16|f16|f32[rows, columns], aligned to 16 bytes.
            x: [columns], with the dtype of matrix, aligned to 16 bytes.
            y: [rows], with the dtype of matrix, allocated when omitted.
            partials: f32[splits, rows], or longer, allocated when omitted.
            arrivals: u32[ceil_div(rows, 8)], or longer, allocated when omitted.
            splits: A positive integer. Defaults to min(ceil_div(4 * multiprocessors * 8, rows),
                ceil_div(columns, 1024)).
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            y
        """
        result: rt.ArrayT = self._run([matrix, x, y, partials, arrivals], (splits,), stream)
        return result

    def bind(
        self,
        matrix: rt.ArrayT,
        x: rt.ArrayT,
        y: rt.ArrayT | None = None,
        partials: rt.ArrayT | None = None,
        arrivals: rt.ArrayT | None = None,
        *,
        splits: int | None = None,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([matrix, x, y, partials, arrivals], (splits,), stream)

    def _plan(self, spec: SplitGemv, call: rt.Call, splits: int | None) -> rt.Launch:
        multiprocessors = call.multiprocessors
        itemsize = call.itemsize("matrix")
        rows = call.infer("rows", "matrix", 0, (None, None))
        columns = call.infer("columns", "matrix", 1, (rows, None))
        if splits is None:
            splits = min(rt.ceil_div(4 * multiprocessors * 8, rows), rt.ceil_div(columns, 1024))
        call.require(
            columns * itemsize % 16 == 0,
            "A row is read 16 bytes at a time.",
            "columns * itemsize % 16 == 0",
            columns=columns,
            itemsize=itemsize,
        )
        call.expect("matrix", (rows, columns))
        call.expect("x", (columns,))
        call.expect("y", (rows,))
        call.expect("partials", (splits, rows))
        call.expect("arrivals", (rt.ceil_div(rows, 8),))
        return rt.Launch(
            grid=(rt.ceil_div(rows, 8), splits, 1),
            block=(32 * 8, 1, 1),
            values=(
                ("share", "i32", rt.round_up(rt.ceil_div(columns, splits), 16 // itemsize)),
                ("rows", "i64", rows),
                ("columns", "i64", columns),
                ("multiprocessors", "i64", multiprocessors),
                ("itemsize", "i64", itemsize),
                ("splits", "i64", splits),
            ),
        )

    def _launch_bounds(self, spec: SplitGemv) -> rt.Bounds:
        return (32 * 8, 1, 1), 0
