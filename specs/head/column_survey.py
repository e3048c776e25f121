"""What preparing a head needs to know of a matrix."""

import attrs

from mirgen.dsl import Dim, In, Kernel, Launch, Out, bf16, ceil_div, f64, family, i64, kernel

THREADS = 128


@family(template="head/column_survey.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class ColumnSurvey:
    """Sums over each column of a matrix, in slabs of rows that the host adds up."""

    @kernel
    def execute(self, rows: Dim, columns: Dim, slabs: Dim | None = None) -> Kernel:
        """Write the count, sum and sum of squares of the finite values, and a hash of all."""
        if slabs is None:
            slabs = min(128, ceil_div(rows, 64))
        return Kernel(
            matrix=In(bf16, rows, columns, strided=1),
            moments=Out(f64, slabs, 3, columns),
            hashes=Out(i64, slabs, columns),
            launch=Launch(grid=(ceil_div(columns, THREADS), slabs), block=THREADS),
        )
