"""Rounds a 16-bit weight to the nearest values of a format."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Out,
    bf16,
    ceil_div,
    f16,
    f32,
    family,
    i16,
    kernel,
    require,
    rule,
    u8,
    u32,
)

from ._formats import WeightFormat

THREADS = 256


@family(template="linear/quantize.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class Quantize:
    """Each block of `block_rows` by `block_columns` weights gets one scale."""

    weight_format: WeightFormat
    weight_bits: Dim
    has_zeros: bool = False

    @rule
    def quantized(self) -> bool:
        """The format has codes, of at most a byte."""
        in_place = self.weight_format in (WeightFormat.row_major, WeightFormat.column_major)
        return not in_place and self.weight_bits <= 8

    def _blocks(
        self, rows: int, columns: int, block_rows: int, block_columns: int
    ) -> tuple[int, int]:
        require(block_rows > 0 and block_columns > 0, "A block has rows and columns.")
        require(block_columns % 8 == 0 or block_columns >= columns, "A block has whole eights.")
        return ceil_div(rows, block_rows), ceil_div(columns, block_columns)

    def _launch(self, all_rows: int, columns: int) -> Launch:
        return Launch.for_elements(all_rows * ceil_div(columns, 8), block=THREADS)

    @kernel
    def measure(
        self, matrices: Dim, rows: Dim, columns: Dim, block_rows: U32, block_columns: U32
    ) -> Kernel:
        """Write the f32 bits of how far each block reaches above zero, and how far below."""
        blocks = self._blocks(rows, columns, block_rows, block_columns)
        return Kernel(
            source=In(bf16 | f16, matrices, rows, columns),
            reaches=Out(u32, matrices, *blocks, 2, zeroed=True),
            launch=self._launch(matrices * rows, columns),
        )

    @kernel
    def encode(
        self, matrices: Dim, rows: Dim, columns: Dim, block_rows: U32, block_columns: U32
    ) -> Kernel:
        """Write the codes and the scales. NVFP4 also needs the reaches of each whole matrix."""
        blocks = self._blocks(rows, columns, block_rows, block_columns)
        kind = self.weight_format
        return Kernel(
            source=In(bf16 | f16, matrices, rows, columns),
            reaches=In(u32, matrices, *blocks, 2),
            scales=InOut(u8 | bf16 | f32, matrices, *blocks),
            whole=In(u32, matrices, 1, 1, 2, when=kind is WeightFormat.nvfp4),
            codes=Out(u8, matrices, rows, ceil_div(columns * self.weight_bits, 8)),
            zeros=Out(i16, matrices, *blocks, when=self.has_zeros),
            global_scales=Out(f32, matrices, when=kind is WeightFormat.nvfp4),
            launch=self._launch(matrices * rows, columns),
        )


EXAMPLES = {"mxfp4": Quantize(weight_format=WeightFormat.mxfp4, weight_bits=4)}
