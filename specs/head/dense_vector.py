"""The exact output head."""

import attrs

from mirgen.dsl import Dim, Kernel, Out, bf16, f32, family, kernel

from ._head import TiledHead


@family(template="head/dense_vector.cu.j2", trials="mirgen.ops.head.trials:dense_vector")
@attrs.frozen(kw_only=True)
class DenseVector(TiledHead):
    """Multiply a bf16 weight by one vector or a few, with f32 sums."""

    @kernel
    def execute(self, tokens: Dim, alpha: float = 1.0, beta: float = 0.0) -> Kernel:
        """Write `alpha * weight @ input + bias + beta * output`. Beta 0 leaves output unread."""
        return Kernel(
            input=self._input(tokens),
            weight=self._exact_weight(),
            output=Out(bf16 | f32, tokens, self.output_features, read=beta != 0),
            bias=self._bias(),
            launch=self._tile_launch(tokens, overlap=False),
        )


EXAMPLES = {
    "one_warp": DenseVector(input_features=40, output_features=50),
    "odd": DenseVector(input_features=333, output_features=21),
    "wide": DenseVector(input_features=2888, output_features=35),
    "gpt_oss": DenseVector(input_features=2880, output_features=201088),
}
