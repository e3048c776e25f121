# _column_survey.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/column_survey.py
"""Sums over each column of a matrix, in slabs of rows that the host adds up."""

from __future__ import annotations

import functools
from typing import Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class ColumnSurvey(rt.Family):
    """Sums over each column of a matrix, in slabs of rows that the host adds up."""

    _source = rt.Source.beside(__file__, "_column_survey.cu")
    _fields = ()
    _kernel_names = ("execute",)

    def __init__(self) -> None:
        self._seal()

    @functools.cached_property
    def execute(self) -> _ColumnSurvey_execute:
        """Write the count, sum and sum of squares of the finite values, and a hash of all."""
        return _ColumnSurvey_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "default": cls(),
        }


class _ColumnSurvey_execute(rt.Kernel[ColumnSurvey]):
    """`ColumnSurvey.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("matrix", "in", ("bf16",), ("rows", "columns"), strided=1),
        rt.Buffer("moments", "out", ("f64",), ("slabs", "", "columns")),
        rt.Buffer("hashes", "out", ("i64",), ("slabs", "columns")),
    )
    _scalars = (
        rt.Scalar("slabs", "dim", planned=True, optional=True),
    )

    def __call__(
        self,
        matrix: rt.ArrayT,
        moments: rt.ArrayT | None = None,
        hashes: rt.ArrayT | None = None,
        *,
        slabs: int | None = None,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT]:
        """Write the count, sum and sum of squares of the finite values, and a hash of all.

        Args:
            matrix: bf16[rows, columns], any stride on 1 leading axis.
            moments: f64[slabs, 3, columns], allocated when omitted.
            hashes: i64[slabs, columns], allocated when omitted.
            slabs: A positive integer. Defaults to min(128, ceil_div(rows, 64)).
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            moments, hashes
        """
        result: tuple[rt.ArrayT, rt.ArrayT] = self._run([matrix, moments, hashes], (slabs,), stream)
        return result

    def bind(
        self,
        matrix: rt.ArrayT,
        moments: rt.ArrayT | None = None,
        hashes: rt.ArrayT | None = None,
        *,
        slabs: int | None = None,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([matrix, moments, hashes], (slabs,), stream)

    def _plan(self, spec: ColumnSurvey, call: rt.Call, slabs: int | None) -> rt.Launch:
        rows = call.infer("rows", "matrix", 0, (None, None))
        columns = call.infer("columns", "matrix", 1, (rows, None))
        if slabs is None:
            slabs = min(128, rt.ceil_div(rows, 64))
        call.expect("matrix", (rows, columns))
        call.expect("moments", (slabs, 3, columns))
        call.expect("hashes", (slabs, columns))
        return rt.Launch(
            grid=(rt.ceil_div(columns, 128), slabs, 1),
            block=(128, 1, 1),
            values=(
                ("rows", "i64", rows),
                ("columns", "i64", columns),
                ("slabs", "i64", slabs),
                ("matrix_stride0", "i64", call.stride("matrix", 0)),
            ),
        )

    def _launch_bounds(self, spec: ColumnSurvey) -> rt.Bounds:
        return (128, 1, 1), 0
