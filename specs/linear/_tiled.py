"""What the kernels on the tile loop share: their epilogue, and the sizes of a block's work."""

import enum
import math

import attrs

from mirgen.dsl import Dim, Launch, ceil_div, round_up, rule, tunable

from ..moe._experts import Activation
from ._formats import Stored, WeightFormat

MAX_SHARED_BYTES = 99 * 1024


class Pairing(enum.StrEnum):
    """Whether rows are gates and ups that meet: of two matrices, or neighbours in one."""

    none = enum.auto()
    separate = enum.auto()
    interleaved = enum.auto()


def scaled(value: int, doublings: int) -> int:
    return value << doublings if doublings >= 0 else value >> -doublings


def power_of_two_up_to(limit: int) -> int:
    """The largest of 1 to 16 that is at most the limit, or else 1."""
    return 16 if limit >= 16 else 8 if limit >= 8 else 4 if limit >= 4 else 2 if limit >= 2 else 1


@attrs.frozen(kw_only=True)
class Tiled(Stored):
    """A product by matrices of `output_features` rows, for batches of up to `token_bucket` tokens.

    The sizes of a tile follow from the geometry, and the tunable fields halve or double them.
    With `in_order`, one warp makes each sum, so its bits do not depend on the tile.
    """

    output_features: Dim
    token_bucket: Dim
    in_order: bool = False
    pairing: Pairing = Pairing.none
    activation: Activation = Activation.silu
    alpha: float = 1.0
    limit: float = math.inf
    up_shift: float = 0.0
    _more_rows: int = tunable(0, -1, 1)
    _more_depth: int = tunable(0, -1, 1)
    _more_stages: int = tunable(0, -1, 1)

    @property
    def batch_slots(self) -> int:
        """The tokens that a block takes."""
        return min(128, self.token_bucket)

    @property
    def _work_rows(self) -> int:
        """The rows that all blocks have between them."""
        return self.output_features

    @property
    def _least_rows(self) -> int:
        if self.weight_format is WeightFormat.column_major or self.in_order:
            return 64
        return 32 if self.pairing is Pairing.separate else 16

    @property
    def _tile_rows(self) -> int:
        most = 128 if self.batch_slots > 8 else 64
        usual = max(self._least_rows, min(most, 16 * power_of_two_up_to(self._work_rows // 4000)))
        return scaled(usual, self._more_rows)

    @property
    def _slot_warps(self) -> int:
        return 2 if self.batch_slots > 64 else 1

    @property
    def _warp_tiles(self) -> int:
        return 2 if self._tile_rows > 16 and self.batch_slots > 16 else 1

    @property
    def _split_warps(self) -> int:
        others = self._tile_rows // 16 // self._warp_tiles * self._slot_warps
        return 1 if self.in_order or self.batch_slots > 32 else max(1, 8 // max(1, others))

    @property
    def _step_units(self) -> int:
        unit_bytes = self._split_warps * (
            8 * self._tile_rows * self.weight_bits + 128 * self.batch_slots
        )
        return scaled(min(4, power_of_two_up_to(20000 // unit_bytes)), self._more_depth)

    @property
    def _stage_count(self) -> int:
        return max(3, min(4, 80000 // self._stage_bytes)) + self._more_stages

    @property
    def _trigger_at(self) -> int:
        return 0

    @property
    def _threads(self) -> int:
        return 2 * self._tile_rows // self._warp_tiles * self._slot_warps * self._split_warps

    @property
    def _stage_bytes(self) -> int:
        depth, group = 64 * self._step_units * self._split_warps, self.record_columns
        covered = 64 if group % 64 == 0 else 32 if group % 32 == 0 else 16
        tile = 2 * depth * self.weight_bits + depth // covered * self.record_bytes
        return round_up(self._tile_rows // 16 * tile, 128) + 2 * self.batch_slots * depth

    @property
    def _shared_bytes(self) -> int:
        sums = 4 * self._split_warps * self.batch_slots * (self._tile_rows + 4)
        work = max(self._stage_count * self._stage_bytes, sums)
        return work + 4 * (2 * self._tile_rows + self.batch_slots)

    @rule
    def sound_clamp(self) -> bool:
        """The clamped SiLU needs a finite alpha and shift, and a positive limit."""
        return math.isfinite(self.alpha) and math.isfinite(self.up_shift) and self.limit > 0

    @rule
    def known_bucket(self) -> bool:
        """A bucket is 1, or a power of two from 8 on."""
        bucket = self.token_bucket
        return bucket & (bucket - 1) == 0 and (bucket == 1 or bucket >= 8)

    @rule
    def sound_tiles(self) -> bool:
        """A tile must suit the format, and fit the shared memory of every card."""
        sizes = self._tile_rows >= self._least_rows and self._step_units > 0
        return sizes and self._threads <= 512 and self._shared_bytes <= MAX_SHARED_BYTES

    def _tiles(self, rows: int) -> int:
        return ceil_div(rows, self._tile_rows // (2 if self.pairing is Pairing.separate else 1))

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
