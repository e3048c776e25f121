"""A linear layer for a few dozen tokens on Hopper."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Launch,
    Out,
    SameAs,
    Scalar,
    bf16,
    ceil_div,
    f16,
    family,
    i32,
    kernel,
    round_up,
    rule,
    u16,
)

from ..norm._norm import optional_numbers
from ._formats import WeightFormat
from ._long import HOPPER_SHARED_BYTES, MOST_STAGES
from ._product import Pairing, Stacked


@family(template="linear/medium_linear.cu.j2", internal=True, architectures=["sm_90a"])
@attrs.frozen(kw_only=True, slots=False)
class MediumLinear(Stacked):
    """Multiplies tokens by up to three matrices, or by a pair. A block fills a multiprocessor."""

    tile_rows: Dim = 64
    tile_tokens: Dim = 64

    @property
    def _is_light(self) -> bool:
        """The weights are small enough for deep stages."""
        return self.weight_bits <= 8 and not self._is_packed

    @property
    def _split_warps(self) -> int:
        """Warpgroups that the rows leave over share the columns."""
        most = 4 if self._is_light and self.tile_tokens <= 32 else 2
        return max(1, 64 * most // self.tile_rows)

    @property
    def _step_units(self) -> int:
        return 4 if self._is_light and self._split_warps == 1 else 2

    @property
    def _reads_once(self) -> bool:
        return self.token_bucket <= self.tile_tokens

    @property
    def _stage_bytes(self) -> int:
        depth = 64 * self._step_units * self._split_warps
        weights = round_up(self._weight_bytes(self.tile_rows, depth), 1024)
        return weights + 2 * self.tile_tokens * depth

    @property
    def _other_bytes(self) -> int:
        """Factors and biases."""
        return 4 * (2 * self.tile_rows + self.tile_tokens)

    @property
    def _stage_count(self) -> int:
        """Each stage has two barriers."""
        room = HOPPER_SHARED_BYTES - self._other_bytes
        return min(MOST_STAGES, room // (self._stage_bytes + 16))

    @property
    def _shared_bytes(self) -> int:
        return self._stage_count * (self._stage_bytes + 16) + self._other_bytes

    @rule
    def known_tile(self) -> bool:
        """A tile has 64, 128 or 192 rows and 16, 32 or 64 tokens, and two stages must fit."""
        is_known = self.tile_rows in (64, 128, 192) and self.tile_tokens in (16, 32, 64)
        return is_known and self._stage_count >= 2

    @rule
    def aligned_rows(self) -> bool:
        """A matrix in place must have aligned rows."""
        return self.weight_format is not WeightFormat.column_major and not self._is_ragged

    @kernel
    def multiply(self, tokens: Dim, bias_kind: U32 = 0) -> Kernel:
        return Kernel(
            input=In(bf16 | f16, tokens, self.input_features, strided=1),
            output=Out(SameAs("input"), tokens, self.result_features, strided=1),
            weight=In(u16, *self._lines(self.output_features), strided=1),
            bias=optional_numbers(self.output_features, bias_kind),
            second=self._matrix(self.second_features),
            second_bias=self._bias(self.second_features, bias_kind),
            third=self._matrix(self.third_features),
            third_bias=self._bias(self.third_features, bias_kind),
            columns=Scalar(i32, self.input_features),
            rows=Scalar(i32, self.output_features),
            second_rows=Scalar(i32, self.second_features),
            third_rows=Scalar(i32, self.third_features),
            launch=Launch(
                grid=(ceil_div(tokens, self.tile_tokens), self._row_tiles(self.tile_rows)),
                block=128 + 2 * self.tile_rows * self._split_warps,
                shared=self._shared_bytes,
                resident=1,
                overlap=True,
            ),
        )


EXAMPLES = {
    "gated": MediumLinear(
        input_features=328,
        output_features=104,
        second_features=104,
        pairing=Pairing.separate,
        weight_format=WeightFormat.integers,
        weight_bits=4,
        record_columns=128,
        record_bytes=32,
        token_bucket=64,
        tile_rows=192,
    ),
}
