"""A linear layer on the tile loop."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Out,
    SameAs,
    Scalar,
    bf16,
    ceil_div,
    f16,
    family,
    i32,
    kernel,
    u16,
)

from ..moe._experts import Activation
from ._formats import WeightFormat
from ._tiled import Pairing, Tiled


@family(
    template="linear/tiled_linear.cu.j2", internal=True, trials="mirgen.ops.linear.trials:linear"
)
@attrs.frozen(kw_only=True)
class TiledLinear(Tiled):
    """Multiplies tokens by up to three matrices, whose results lie side by side, or by a pair.

    With `steady_weights`, no kernel just ahead of it writes the weights.
    """

    second_features: U32 = 0
    third_features: U32 = 0
    steady_weights: bool = False

    @property
    def _work_rows(self) -> int:
        rows = self.output_features + self.second_features + self.third_features
        return rows * ceil_div(self.token_bucket, self.batch_slots)

    @property
    def result_features(self) -> int:
        rows = self.output_features + self.second_features + self.third_features
        return rows if self.pairing is Pairing.none else rows // 2

    @property
    def _row_tiles(self) -> int:
        others = ceil_div(self.second_features, self._tile_rows)
        others = others + ceil_div(self.third_features, self._tile_rows)
        return self._tiles(self.output_features) + (others if self.pairing is Pairing.none else 0)

    def _matrix(self, rows: int) -> In:
        return In(u16, *self._lines(rows), strided=1, when=rows > 0)

    def _bias(self, rows: int, bias_kind: int) -> In:
        return In(u16, self._bias_words(rows, bias_kind), optional=True, when=rows > 0)

    @kernel
    def multiply(self, tokens: Dim, bias_kind: U32 = 0) -> Kernel:
        """The biases are bf16, f16 or f32, for a `bias_kind` of 0, 1 or 2."""
        return Kernel(
            input=In(bf16 | f16, tokens, self.input_features, strided=1),
            output=Out(SameAs("input"), tokens, self.result_features, strided=1),
            weight=In(u16, *self._lines(self.output_features), strided=1),
            bias=In(u16, self._bias_words(self.output_features, bias_kind), optional=True),
            second=self._matrix(self.second_features),
            second_bias=self._bias(self.second_features, bias_kind),
            third=self._matrix(self.third_features),
            third_bias=self._bias(self.third_features, bias_kind),
            columns=Scalar(i32, self.input_features),
            rows=Scalar(i32, self.output_features),
            second_rows=Scalar(i32, self.second_features),
            third_rows=Scalar(i32, self.third_features),
            launch=self._tile_launch(ceil_div(tokens, self.batch_slots), self._row_tiles),
        )


EXAMPLES = {
    "stacked": TiledLinear(
        input_features=200, output_features=40, second_features=8, third_features=24, token_bucket=8
    ),
    "gated": TiledLinear(
        input_features=328,
        output_features=56,
        second_features=56,
        pairing=Pairing.separate,
        activation=Activation.gelu_tanh,
        weight_format=WeightFormat.integers,
        weight_bits=4,
        record_columns=128,
        record_bytes=32,
        steady_weights=True,
        token_bucket=128,
    ),
}
