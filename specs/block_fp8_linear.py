"""The output head in FP8, with a scale for each 128 columns of a row."""

import attrs

from mirgen.dsl import Dim, In, Kernel, Launch, Out, bf16, ceil_div, f32, family, kernel, rule, u8

from ._head import Head

QUANTIZE_THREADS = 256
QUANTIZE_TURNS = 4


@family(template="block_fp8_linear.cu.j2")
@attrs.frozen(kw_only=True)
class BlockFp8Linear(Head):
    """Quantize a bf16 weight to E4M3 in blocks of 128 columns, and multiply by it.

    The quantized weight is row-major with no padding, and travels as uint8.
    """

    @property
    def blocks(self) -> int:
        """The scales of one row. The last block may have 64 columns."""
        return ceil_div(self.input_features, 128)

    @property
    def weight_elements(self) -> int:
        """The length of the quantized weight."""
        return self.output_features * self.input_features

    @property
    def scale_elements(self) -> int:
        """The length of the scales."""
        return self.output_features * self.blocks

    @property
    def _row_bytes(self) -> int:
        return self.input_features

    @property
    def _batch(self) -> int:
        return min(4, self._turns)

    @property
    def _resident_warps(self) -> int:
        return 32 if self._batch <= 2 else 16

    @rule
    def whole_half_blocks(self) -> bool:
        """A row is read 64 columns at a time."""
        return self.input_features % 64 == 0

    @kernel
    def quantize(self) -> Kernel:
        """Scale each block so that its largest magnitude is 448, and round it to E4M3.

        An all-zero block gets the scale 1. Finite input never gives NaN.
        """
        threads = 16 * ceil_div(self.scale_elements, QUANTIZE_TURNS)
        return Kernel(
            source=In(bf16, self.output_features, self.input_features, align=16),
            weight=Out(u8, self.output_features, self.input_features, align=16),
            scales=Out(f32, self.output_features, self.blocks),
            launch=Launch.for_elements(threads, block=QUANTIZE_THREADS),
        )

    @kernel
    def project(self, tokens: Dim) -> Kernel:
        """Multiply the quantized weight by the bf16 input, with f32 sums."""
        return Kernel(
            input=In(bf16, tokens, self.input_features, strided=1),
            weight=In(u8, self.output_features, self.input_features, align=16),
            scales=In(f32, self.output_features, self.blocks),
            output=Out(bf16 | f32, tokens, self.output_features),
            launch=self._tile_launch(tokens),
        )


EXAMPLES = {
    "half_block": BlockFp8Linear(input_features=64, output_features=50),
    "whole_blocks": BlockFp8Linear(input_features=512, output_features=21),
    "wide": BlockFp8Linear(input_features=4288, output_features=35),
    "gpt_oss": BlockFp8Linear(input_features=2880, output_features=201088),
}
