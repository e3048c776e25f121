"""What all products by weights share, whatever their tiles."""

import enum
import math

import attrs

from mirgen.dsl import U32, Dim, In, ceil_div, rule, u16

from ..moe._experts import Activation
from ..norm._norm import words_of
from ._formats import Stored, WeightFormat


class Pairing(enum.StrEnum):
    """Whether rows are gates and ups that meet: of two matrices, or neighbours in one."""

    none = enum.auto()
    separate = enum.auto()
    interleaved = enum.auto()


@attrs.frozen(kw_only=True)
class Product(Stored):
    """A product by matrices of `output_features` rows, of up to `token_bucket` tokens."""

    output_features: Dim
    token_bucket: Dim
    pairing: Pairing = Pairing.none
    activation: Activation = Activation.silu
    alpha: float = 1.0
    limit: float = math.inf
    up_shift: float = 0.0

    @property
    def _all_rows(self) -> int:
        return self.output_features

    @property
    def _is_packed(self) -> bool:
        return self.weight_format is WeightFormat.packed

    @property
    def _is_ragged(self) -> bool:
        """The lines of a matrix in place are not aligned."""
        is_odd = self._lines(self.output_features)[1] % 8 > 0
        return self._in_place and (self.format_variant >= 4 or is_odd)

    @rule
    def sound_clamp(self) -> bool:
        """The clamped SiLU needs a finite alpha and shift, and a positive limit."""
        return math.isfinite(self.alpha) and math.isfinite(self.up_shift) and self.limit > 0

    @rule
    def whole_pairs(self) -> bool:
        """Interleaved rows come in pairs."""
        return self.pairing is not Pairing.interleaved or self.output_features % 2 == 0

    @rule
    def known_bucket(self) -> bool:
        """A bucket is 1, or a power of two from 8 on."""
        bucket = self.token_bucket
        return bucket & (bucket - 1) == 0 and (bucket == 1 or bucket >= 8)

    def _rows_each(self, tile_rows: int) -> int:
        """What a tile has of one matrix."""
        return tile_rows // (2 if self.pairing is Pairing.separate else 1)

    def _tiles(self, rows: int, tile_rows: int) -> int:
        return ceil_div(rows, self._rows_each(tile_rows))

    def _weight_bytes(self, rows: int, depth: int) -> int:
        """What a stage of shared memory has of the weights."""
        group = self.record_columns
        covered = 64 if group % 64 == 0 else 32 if group % 32 == 0 else 16
        return rows // 16 * (2 * depth * self.weight_bits + depth // covered * self.record_bytes)


@attrs.frozen(kw_only=True, slots=False)
class Stacked(Product):
    """Up to three matrices, whose results lie side by side, or a pair."""

    second_features: U32 = 0
    third_features: U32 = 0

    @property
    def _all_rows(self) -> int:
        return self.output_features + self.second_features + self.third_features

    @property
    def result_features(self) -> int:
        return self._all_rows // (1 if self.pairing is Pairing.none else 2)

    def _row_tiles(self, tile_rows: int) -> int:
        others = ceil_div(self.second_features, tile_rows)
        others = others + ceil_div(self.third_features, tile_rows)
        first = self._tiles(self.output_features, tile_rows)
        return first + (others if self.pairing is Pairing.none else 0)

    def _matrix(self, rows: int) -> In:
        return In(u16, *self._lines(rows), strided=1, when=rows > 0)

    def _bias(self, rows: int, bias_kind: int) -> In:
        return In(u16, words_of(rows, bias_kind), optional=True, when=rows > 0)


@attrs.frozen(kw_only=True, slots=False)
class Routed(Product):
    """A matrix, or a pair of them, for each expert."""

    expert_count: Dim
    selected_count: Dim

    @property
    def _slots(self) -> int:
        return self.token_bucket * self.selected_count

    @property
    def result_features(self) -> int:
        return self.output_features // (2 if self.pairing is Pairing.interleaved else 1)

    def _matrices(self, when: bool) -> In:
        lines = self._lines(self.output_features)
        return In(u16, self.expert_count, *lines, strided=2, when=when)

    def _biases(self, bias_kind: int, when: bool) -> In:
        words = words_of(self.output_features, bias_kind)
        return In(u16, self.expert_count, words, strided=1, optional=True, when=when)
