"""The sizes of a block's work in the tile loop."""

import attrs

from mirgen.dsl import Launch, ceil_div, round_up, rule, tunable

from ._formats import WeightFormat
from ._product import Pairing, Product

MAX_SHARED_BYTES = 99 * 1024
# The usual sizes suit an H100, whose multiprocessors each hold three blocks of this size.
THIRD_SHARED_BYTES = 75 * 1024
MULTIPROCESSORS = 132


def scaled(value: int, doublings: int) -> int:
    return value << doublings if doublings >= 0 else value >> -doublings


@attrs.frozen(kw_only=True)
class Tiled(Product):
    """The sizes of a tile follow from the geometry, and the tunable fields halve or double them.

    With `in_order`, one warp makes each sum, so its bits do not depend on the tile.
    """

    in_order: bool = False
    _more_rows: int = tunable(0, -1, 1)
    _more_depth: int = tunable(0, -1, 1)
    _more_stages: int = tunable(0, -1, 1)

    @property
    def batch_slots(self) -> int:
        """The tokens that a block takes: fewer than there are, if that is what fills the card."""
        bucket, rows = self.token_bucket, self._all_rows
        if bucket > 64:
            return 128 if rows * bucket >= 128 * 128 * 200 else 64
        return bucket // 2 if bucket > 16 and rows < 64 * 100 else bucket

    @property
    def _least_rows(self) -> int:
        if self.weight_format is WeightFormat.column_major or self.in_order:
            return 64
        return 32 if self.pairing is Pairing.separate else 16

    @property
    def _takes_whole_rows(self) -> bool:
        """Many small blocks, with two deep stages, read long runs of each row of a plain matrix."""
        return False

    @property
    def _usual_rows(self) -> int:
        """Each block reads all its tokens, so more tokens want more rows to share them."""
        rows, bucket = self._all_rows, self.token_bucket
        if bucket > 64:
            return 128 if rows * bucket >= 128 * 64 * 200 else 64
        if self._takes_whole_rows:
            return 32
        if bucket > 16:
            # With the batch halved too, each multiprocessor then has two blocks.
            return 32 if rows <= 32 * MULTIPROCESSORS else 64
        if rows >= 12000:
            return 64
        return 32 if self.weight_bits == 4 and (rows > 4096 or bucket > 8) else 16

    @property
    def _tile_rows(self) -> int:
        return scaled(max(self._least_rows, self._usual_rows), self._more_rows)

    @property
    def _slot_warps(self) -> int:
        """Warps that share rows each decode them, so they do that only where it is free."""
        wide = self._tile_rows >= 128 and self.batch_slots == 64
        return 2 if wide or (self._in_place and self.batch_slots >= 64) else 1

    @property
    def _warp_tiles(self) -> int:
        if self._tile_rows >= 128 and self._slot_warps == 2:
            return 4
        if (
            self.batch_slots == 32
            and self._tile_rows == 64
            and not (self._in_place or self._is_packed)
        ):
            return 4
        return 1 if self._tile_rows == (64 if self.in_order else 16) * self._slot_warps else 2

    @property
    def _warps(self) -> int:
        return 4

    @property
    def _split_warps(self) -> int:
        """The warps that rows and tokens leave over share the columns."""
        others = self._tile_rows // 16 // self._warp_tiles * self._slot_warps
        return 1 if self.in_order else max(1, self._warps // max(1, others))

    @property
    def _room(self) -> int:
        """The shared memory for stages, so that all blocks run at once and evenly if they can."""
        blocks = ceil_div(self._all_rows, max(1, self._tile_rows))
        is_crowded = blocks > 2 * MULTIPROCESSORS and self.token_bucket <= 64
        return (THIRD_SHARED_BYTES if is_crowded else MAX_SHARED_BYTES) - self._other_bytes

    def _fits(self, units: int) -> bool:
        bits = 12 if self._is_packed else self.weight_bits
        weights = 8 * self._tile_rows * bits * units * self._split_warps
        stages = 4 if self.weight_bits == 4 and self.token_bucket <= 16 else 3
        return weights <= 16384 and stages * self._bytes_of_stage(units) <= self._room

    @property
    def _usual_units(self) -> int:
        if self._takes_whole_rows:
            return 2
        return 4 if self._fits(4) else 2 if self._fits(2) else 1

    @property
    def _step_units(self) -> int:
        return scaled(self._usual_units, self._more_depth)

    @property
    def _usual_stages(self) -> int:
        if self.token_bucket == self.batch_slots == 64 and self.weight_bits == 4:
            return 2
        most = 8 if self.token_bucket <= 16 else 4 if self.batch_slots < 128 else 3
        steps = ceil_div(self.input_features, max(1, 64 * self._step_units * self._split_warps))
        return max(2, min(most, max(3, steps + 1), self._room // max(1, self._stage_bytes)))

    @property
    def _stage_count(self) -> int:
        return self._usual_stages + self._more_stages

    @property
    def _allows_early(self) -> bool:
        """The next kernel may start at once, and not just at this one's last loads."""
        return False

    @property
    def _reads_once(self) -> bool:
        """No other block wants a block's weights."""
        return self.token_bucket <= self.batch_slots

    @property
    def _threads(self) -> int:
        return 2 * self._tile_rows // self._warp_tiles * self._slot_warps * self._split_warps

    @property
    def _stage_bytes(self) -> int:
        return self._bytes_of_stage(self._step_units)

    def _bytes_of_stage(self, units: int) -> int:
        depth = 64 * units * self._split_warps
        return (
            round_up(self._weight_bytes(self._tile_rows, depth), 128) + 2 * self.batch_slots * depth
        )

    @property
    def _shared_bytes(self) -> int:
        sums = 4 * self._split_warps * self.batch_slots * (self._tile_rows + 4)
        work = max(self._stage_count * self._stage_bytes, sums)
        return work + self._other_bytes

    @property
    def _other_bytes(self) -> int:
        """Factors and biases."""
        return 4 * (2 * self._tile_rows + self.batch_slots)

    @rule
    def sound_tiles(self) -> bool:
        """A tile must suit the format, and fit the shared memory of every card."""
        sizes = (
            self._tile_rows >= self._least_rows and self._step_units > 0 and self._stage_count > 1
        )
        return sizes and self._threads <= 512 and self._shared_bytes <= MAX_SHARED_BYTES

    @property
    def _resident(self) -> int:
        """Sets the registers: the sums, the operands and the addresses need about this many."""
        sums = self._warp_tiles * max(8, self.batch_slots) // 2 // self._slot_warps
        registers = round_up(sums + (8 if self._in_place else 16) * self._warp_tiles + 48, 32)
        return max(1, min(4, 65536 // registers // self._threads))

    def _tile_launch(self, x: int, y: int) -> Launch:
        return Launch(
            grid=(x, y),
            block=self._threads,
            shared=self._shared_bytes,
            resident=self._resident,
            overlap=True,
        )
