"""How a weight is stored. Its format's class gives these numbers, and its CUDA type checks them."""

import enum

import attrs

from mirgen.dsl import U32, Dim, ceil_div, round_up, rule

SPARE_PER_MILLE = 320
"""The bytes that end a packed line, for each thousand columns: 1% of its rows in bf16."""


class WeightFormat(enum.StrEnum):
    """The first two are 16-bit matrices that are read in place. The others are prepared."""

    row_major = enum.auto()
    column_major = enum.auto()
    mxfp4 = enum.auto()
    nvfp4 = enum.auto()
    fp8 = enum.auto()
    integers = enum.auto()
    packed = enum.auto()


@attrs.frozen(kw_only=True)
class Stored:
    """Matrices of `input_features` columns, as lines of 16-bit words.

    A prepared line holds 16 rows: their codes, `record_bytes` for each `record_columns` columns,
    and `factor_bytes`.
    """

    input_features: Dim
    weight_format: WeightFormat = WeightFormat.row_major
    format_variant: U32 = 0
    weight_bits: Dim = 16
    record_columns: Dim = 64
    record_bytes: U32 = 0
    factor_bytes: U32 = 0

    @property
    def _in_place(self) -> bool:
        return self.weight_format in (WeightFormat.row_major, WeightFormat.column_major)

    @property
    def line_words(self) -> int:
        """The length of a prepared line."""
        padded = round_up(self.input_features, 64)
        records = ceil_div(padded, self.record_columns) * self.record_bytes
        spare = max(64, self.input_features * SPARE_PER_MILLE // 1000 // 64 * 64)
        end = spare if self.weight_format is WeightFormat.packed else self.factor_bytes
        return round_up(2 * padded * self.weight_bits + records + end, 64) // 2

    @rule
    def whole_operands(self) -> bool:
        """A record covers whole operands, and a line's bytes are counted in 32 bits."""
        return self.record_columns % 16 == 0 and self.input_features <= 2**26

    def _lines(self, rows: int) -> tuple[int, int]:
        """The shape of a matrix of that many rows."""
        if self.weight_format is WeightFormat.row_major:
            return rows, self.input_features
        if self.weight_format is WeightFormat.column_major:
            return self.input_features, rows
        return ceil_div(rows, 16), self.line_words
