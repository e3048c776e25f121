"""Lays quantized weights out for the tile loop."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Out,
    SameAs,
    Scalar,
    bf16,
    ceil_div,
    f16,
    f32,
    family,
    i16,
    i32,
    kernel,
    require,
    u8,
    u16,
    u32,
)

from ._formats import Stored, WeightFormat

THREADS = 256


@family(template="linear/arrange.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class Arrange(Stored):
    """Prepares rows whose codes are little-endian streams of bits."""

    @kernel
    def execute(
        self,
        matrices: Dim,
        all_rows: Dim,
        row_bytes: Dim,
        scale_rows: Dim,
        groups: Dim,
        first_row: U32,
        rows: U32,
        shipped_bits: U32,
        shipped_columns: U32,
        rows_per_scale: U32,
        added: U32,
    ) -> Kernel:
        """Prepare `rows` of each matrix from `first_row` on, adding `added` to each code.

        `order` gives the shipped column of each prepared one, or -1 for none. `offsets` and
        `zeros` have the shape of the scales. `findings` collects what `inspect` says of the codes.
        """
        require(first_row + rows <= all_rows, "The rows must lie inside the matrix.")
        require(shipped_columns * shipped_bits <= 8 * row_bytes, "A row holds all its codes.")
        require(all_rows <= scale_rows * rows_per_scale, "Every row has scales.")
        return Kernel(
            codes=In(u8, matrices, all_rows, row_bytes),
            scales=In(u8 | bf16 | f16 | f32, matrices, scale_rows, groups),
            findings=InOut(u32, 1),
            offsets=In(SameAs("scales"), matrices, scale_rows, groups, optional=True),
            zeros=In(i16, matrices, scale_rows, groups, optional=True),
            factors=In(f32, matrices, all_rows, optional=True),
            order=In(i32, matrices, self.input_features, optional=True),
            prepared=Out(u16, matrices, *self._lines(rows), align=16),
            columns=Scalar(i32, self.input_features),
            words=Scalar(u32, self.line_words),
            launch=Launch(grid=matrices * ceil_div(rows, 16), block=THREADS),
        )


EXAMPLES = {
    "nvfp4": Arrange(
        input_features=80,
        weight_format=WeightFormat.nvfp4,
        weight_bits=4,
        record_bytes=64,
        factor_bytes=64,
    )
}
