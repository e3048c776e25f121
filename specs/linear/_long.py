"""The sizes of Hopper's tile loop, for long batches."""

import attrs

from mirgen.dsl import Launch, TensorMap, round_up, rule

from ._formats import WeightFormat
from ._product import Product

LONG_THREADS = 512
HOPPER_SHARED_BYTES = 227 * 1024
MOST_STAGES = 8


@attrs.frozen(kw_only=True)
class Long(Product):
    """A block for each multiprocessor takes tile after tile.

    A weight that has a scale for each group of columns is rounded to the input's dtype.
    """

    @property
    def batch_slots(self) -> int:
        return 128

    @property
    def _tile_rows(self) -> int:
        return 128

    @property
    def _reads_once(self) -> bool:
        """No other block wants a block's weights."""
        return False

    @property
    def _uses_engine(self) -> bool:
        """The copy engine brings the weights, if their format lets it."""
        return True

    @property
    def _maps_weights(self) -> bool:
        return self._uses_engine and self.weight_format is WeightFormat.row_major

    @property
    def _copies_units(self) -> bool:
        """The copy engine would gain nothing on small records."""
        has_no_records = not self._in_place and self.record_bytes == 0
        return self._uses_engine and (self._is_packed or has_no_records)

    def _weight_map(self, buffer: str, *leading: int) -> TensorMap:
        rows = self._rows_each(self._tile_rows)
        return TensorMap(buffer, box=(*leading, rows, 64), swizzle=128, when=self._maps_weights)

    @property
    def _stage_bytes(self) -> int:
        return round_up(128 * self.batch_slots + self._weight_bytes(self._tile_rows, 64), 1024)

    @property
    def _other_bytes(self) -> int:
        """Results, factors, biases and barriers."""
        return 2 * self._tile_rows * (self.batch_slots + 4) + 16 * (MOST_STAGES + 1)

    @property
    def _stage_count(self) -> int:
        return min(MOST_STAGES, (HOPPER_SHARED_BYTES - self._other_bytes) // self._stage_bytes)

    @property
    def _shared_bytes(self) -> int:
        return self._stage_count * self._stage_bytes + self._other_bytes

    @rule
    def aligned_lines(self) -> bool:
        """The lines of a matrix in place must be aligned, and three stages must fit."""
        return not self._is_ragged and self._stage_count >= 3

    def _long_launch(self, tiles: int, multiprocessors: int) -> Launch:
        return Launch(
            grid=min(tiles, multiprocessors),
            block=LONG_THREADS,
            shared=self._shared_bytes,
            resident=1,
            overlap=True,
        )
