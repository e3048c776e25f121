"""The output head in FP8, with a scale for each 128 columns of a row."""

import attrs

from mirgen.dsl import Dim, In, Kernel, Launch, Out, bf16, ceil_div, f32, family, kernel, u8

from ._head import Fp8Head

QUANTIZE_THREADS = 256
QUANTIZE_TURNS = 4


@family(template="head/block_fp8_linear.cu.j2", trials="mirgen.ops.head.trials:block_fp8")
@attrs.frozen(kw_only=True)
class BlockFp8Linear(Fp8Head):
    """Quantize a bf16 weight to E4M3 in blocks of 128 columns, and multiply by it.

    The quantized weight is row-major with no padding, and travels as uint8.
    """

    @property
    def weight_elements(self) -> int:
        """The length of the quantized weight."""
        return self.output_features * self.input_features

    @property
    def scale_elements(self) -> int:
        """The length of the scales."""
        return self.output_features * self.blocks

    @kernel
    def quantize(self) -> Kernel:
        """Scale each block so that its largest magnitude is 448, and round it to E4M3.

        An all-zero block gets the scale 1. Finite input never gives NaN.
        """
        threads = 16 * ceil_div(self.scale_elements, QUANTIZE_TURNS)
        return Kernel(
            source=self._exact_weight(),
            weight=Out(u8, self.output_features, self.input_features, align=16),
            scales=Out(f32, self.output_features, self.blocks),
            launch=Launch.for_elements(threads, block=QUANTIZE_THREADS),
        )

    @kernel
    def project(self, tokens: Dim) -> Kernel:
        """Multiply the quantized weight by the bf16 input, with f32 sums, and add the bias."""
        return Kernel(
            input=self._input(tokens),
            weight=In(u8, self.output_features, self.input_features, align=16),
            scales=In(f32, self.output_features, self.blocks),
            output=Out(bf16 | f32, tokens, self.output_features),
            bias=self._bias(),
            launch=self._tile_launch(tokens, overlap=False),
        )


EXAMPLES = {
    "half_block": BlockFp8Linear(input_features=64, output_features=50),
    "whole_blocks": BlockFp8Linear(input_features=512, output_features=21),
    "wide": BlockFp8Linear(input_features=4288, output_features=35),
    "gpt_oss": BlockFp8Linear(input_features=2880, output_features=201088),
}
