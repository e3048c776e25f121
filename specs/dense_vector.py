"""The exact output head."""

import attrs

from mirgen.dsl import Dim, In, Kernel, Out, bf16, f32, family, kernel

from ._head import Head


@family(template="dense_vector.cu.j2")
@attrs.frozen(kw_only=True)
class DenseVector(Head):
    """Multiply a bf16 weight by one vector or a few, with f32 sums."""

    @kernel
    def execute(self, tokens: Dim, alpha: float = 1.0, beta: float = 0.0) -> Kernel:
        """Write `alpha * weight @ input + beta * output`. With beta 0, output is not read."""
        return Kernel(
            input=In(bf16, tokens, self.input_features, strided=1),
            weight=In(bf16, self.output_features, self.input_features, align=16),
            output=Out(bf16 | f32, tokens, self.output_features, read=beta != 0),
            launch=self._tile_launch(tokens),
        )


EXAMPLES = {
    "one_warp": DenseVector(input_features=40, output_features=50),
    "odd": DenseVector(input_features=333, output_features=21),
    "wide": DenseVector(input_features=2888, output_features=35),
    "gpt_oss": DenseVector(input_features=2880, output_features=201088),
}
