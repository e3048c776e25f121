"""A linear layer for long batches on Hopper."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Multiprocessors,
    Out,
    SameAs,
    Scalar,
    TensorMap,
    bf16,
    ceil_div,
    f16,
    family,
    i32,
    kernel,
    rule,
    u16,
)

from ..norm._norm import optional_numbers
from ._formats import WeightFormat
from ._long import Long
from ._product import Pairing, Stacked


@family(template="linear/long_linear.cu.j2", internal=True, architectures=["sm_90a"])
@attrs.frozen(kw_only=True, slots=False)
class LongLinear(Stacked, Long):
    """Multiplies tokens by up to three matrices, or by a pair.

    With `mapped`, the input's rows are aligned, and it is given again for the copy engine.
    """

    tile_tokens: Dim = 256
    mapped: bool = False

    @rule
    def known_tile(self) -> bool:
        """A tile has 64, 128 or 256 tokens."""
        return self.tile_tokens in (64, 128, 256)

    @property
    def batch_slots(self) -> int:
        return self.tile_tokens

    @property
    def _reads_once(self) -> bool:
        return self.token_bucket <= self.batch_slots

    @kernel
    def multiply(self, tokens: Dim, multiprocessors: Multiprocessors, bias_kind: U32 = 0) -> Kernel:
        row_tiles = self._row_tiles(self._tile_rows)
        batches = ceil_div(tokens, self.batch_slots)
        return Kernel(
            input=In(bf16 | f16, tokens, self.input_features, strided=1),
            output=Out(SameAs("input"), tokens, self.result_features, strided=1),
            weight=In(u16, *self._lines(self.output_features), strided=1),
            bias=optional_numbers(self.output_features, bias_kind),
            second=self._matrix(self.second_features),
            second_bias=self._bias(self.second_features, bias_kind),
            third=self._matrix(self.third_features),
            third_bias=self._bias(self.third_features, bias_kind),
            aligned=In(SameAs("input"), tokens, self.input_features, strided=1, when=self.mapped),
            input_map=TensorMap("aligned", box=(self.batch_slots, 64), swizzle=128),
            weight_map=self._weight_map("weight"),
            second_map=self._weight_map("second"),
            third_map=self._weight_map("third"),
            columns=Scalar(i32, self.input_features),
            rows=Scalar(i32, self.output_features),
            second_rows=Scalar(i32, self.second_features),
            third_rows=Scalar(i32, self.third_features),
            row_tiles=Scalar(i32, row_tiles),
            batches=Scalar(i32, batches),
            launch=self._long_launch(row_tiles * batches, multiprocessors),
        )


EXAMPLES = {
    "gated": LongLinear(
        input_features=328,
        output_features=104,
        second_features=104,
        pairing=Pairing.separate,
        weight_format=WeightFormat.integers,
        weight_bits=4,
        record_columns=128,
        record_bytes=32,
        token_bucket=256,
        mapped=True,
    ),
}
