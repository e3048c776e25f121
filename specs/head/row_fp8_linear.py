"""The output head in FP8, with one scale for each row."""

import attrs

from mirgen.dsl import Dim, In, Kernel, Launch, Out, bf16, f32, family, kernel, u8

from ._head import Fp8Head

QUANTIZE_THREADS = 128


@family(
    template="head/row_fp8_linear.cu.j2", internal=True, trials="mirgen.ops.head.trials:row_fp8"
)
@attrs.frozen(kw_only=True)
class RowFp8Linear(Fp8Head):
    """Quantize a bf16 weight to E4M3 row by row, and multiply by it.

    With `has_residual`, what that loses is kept as signed 4-bit levels from -7 to 7, low nibble
    first, with a scale for each 128 columns. With `rounds_input`, `project` takes what
    `round_input` gives.
    """

    has_residual: bool = False
    rounds_input: bool = False

    @property
    def _load_registers(self) -> int:
        return self._batch * self._tile_rows * (7 if self.has_residual else 4) // 4

    @kernel
    def quantize(self) -> Kernel:
        """Scale each row so that its largest magnitude is 448, and round it to E4M3."""
        rows, columns = self.output_features, self.input_features
        return Kernel(
            source=self._exact_weight(),
            weight=Out(u8, rows, columns, align=16),
            scales=Out(f32, rows),
            residual=Out(u8, rows, columns // 2, align=16, when=self.has_residual),
            residual_scales=Out(f32, rows, self.blocks, when=self.has_residual),
            launch=Launch(grid=rows, block=QUANTIZE_THREADS),
        )

    @kernel
    def round_input(self, tokens: Dim) -> Kernel:
        """Round the input to E4M3 with a scale for each 128 columns, and widen it to bf16."""
        threads = 16 * tokens * self.blocks
        return Kernel(
            input=self._input(tokens),
            levels=Out(bf16, tokens, self.input_features, align=16),
            input_scales=Out(f32, tokens, self.blocks),
            launch=Launch.for_elements(threads, block=QUANTIZE_THREADS),
        )

    @kernel
    def project(self, tokens: Dim) -> Kernel:
        """Multiply the quantized weight by the input, with f32 sums, and add the bias."""
        rows, columns = self.output_features, self.input_features
        return Kernel(
            input=self._input(tokens),
            weight=In(u8, rows, columns, align=16),
            scales=In(f32, rows),
            output=Out(bf16 | f32, tokens, rows),
            bias=self._bias(),
            residual=In(u8, rows, columns // 2, align=16, when=self.has_residual),
            residual_scales=In(f32, rows, self.blocks, when=self.has_residual),
            input_scales=In(f32, tokens, self.blocks, when=self.rounds_input),
            launch=self._tile_launch(tokens, overlap=True),
        )


EXAMPLES = {
    "plain": RowFp8Linear(input_features=64, output_features=50),
    "rounded": RowFp8Linear(input_features=576, output_features=21, rounds_input=True),
    "residual": RowFp8Linear(input_features=2368, output_features=35, has_residual=True),
    "gpt_oss": RowFp8Linear(input_features=2880, output_features=201088, has_residual=True),
}
