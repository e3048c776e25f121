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
    f32,
    family,
    i32,
    kernel,
    u16,
)

from ..moe._experts import Activation
from ..norm._norm import SQUARES_SPAN, optional_numbers
from ._formats import WeightFormat
from ._product import Pairing, Stacked
from ._tiled import Tiled


@family(
    template="linear/tiled_linear.cu.j2", internal=True, trials="mirgen.ops.linear.trials:linear"
)
@attrs.frozen(kw_only=True, slots=False)
class TiledLinear(Stacked, Tiled):
    """Multiplies tokens by up to three matrices, whose results lie side by side, or by a pair.

    With `steady_weights`, no kernel just ahead of it writes the weights. With `deferred_features`,
    the input lacks the factor of an RMSNorm of that width, which follows from `squares`.
    """

    steady_weights: bool = False
    deferred_features: U32 = 0
    keeps_sums: bool = False

    @property
    def _takes_whole_rows(self) -> bool:
        is_alone = self.weight_format is WeightFormat.row_major and not self.steady_weights
        return (
            is_alone
            and self.token_bucket <= 16
            and self._all_rows >= 12000
            and self._least_rows == 16
        )

    @property
    def _allows_early(self) -> bool:
        """In a decoder, the next kernel's few blocks would crowd onto the first free room."""
        is_alone = self.deferred_features == 0 and self.steady_weights
        return is_alone and self._all_rows >= 12000 and self.token_bucket <= 16

    @kernel
    def multiply(self, tokens: Dim, bias_kind: U32 = 0, eps: float = 0.0) -> Kernel:
        """The biases are bf16, f16 or f32, for a `bias_kind` of 0, 1 or 2."""
        parts = self.deferred_features // SQUARES_SPAN
        return Kernel(
            input=In(bf16 | f16, tokens, self.input_features, strided=1),
            output=Out(
                SameAs("input"), tokens, self.result_features, strided=1, when=not self.keeps_sums
            ),
            sums=Out(f32, tokens, self.result_features, strided=1, when=self.keeps_sums),
            weight=In(u16, *self._lines(self.output_features), strided=1),
            bias=optional_numbers(self.output_features, bias_kind),
            second=self._matrix(self.second_features),
            second_bias=self._bias(self.second_features, bias_kind),
            third=self._matrix(self.third_features),
            third_bias=self._bias(self.third_features, bias_kind),
            squares=In(f32, tokens, parts, align=16, when=parts > 0),
            columns=Scalar(i32, self.input_features),
            rows=Scalar(i32, self.output_features),
            second_rows=Scalar(i32, self.second_features),
            third_rows=Scalar(i32, self.third_features),
            launch=self._tile_launch(
                ceil_div(tokens, self.batch_slots), self._row_tiles(self._tile_rows)
            ),
        )


EXAMPLES = {
    "packed": TiledLinear(
        input_features=328,
        output_features=40,
        weight_format=WeightFormat.packed,
        weight_bits=8,
        record_bytes=512,
        steady_weights=True,
        token_bucket=16,
    ),
    "stacked": TiledLinear(
        input_features=200,
        output_features=40,
        second_features=8,
        third_features=24,
        token_bucket=8,
        deferred_features=192,
        keeps_sums=True,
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
