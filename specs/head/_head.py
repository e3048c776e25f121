"""What the kernels of an output head share: its shape, and how a block takes a tile of it."""

import attrs

from mirgen.dsl import Dim, In, Launch, bf16, bool_, ceil_div, round_up, rule, tunable

TILE_TOKENS = 16
MAX_WARPS = 8
MAX_K = 1024


@attrs.frozen(kw_only=True)
class Head:
    """A weight of `output_features` rows and `input_features` columns."""

    input_features: Dim
    output_features: Dim

    @property
    def _row_bytes(self) -> int:
        return 2 * self.input_features

    @property
    def _warps(self) -> int:
        """The warps that share a tile. They take turns at 128-byte pieces of its rows.

        This fixes the order of every sum, so it is not tunable.
        """
        return min(MAX_WARPS, ceil_div(self._row_bytes, 2 * 128))

    @property
    def _turns(self) -> int:
        return ceil_div(self._row_bytes, 128 * self._warps)

    @rule
    def indexable(self) -> bool:
        """Rows and columns are counted in 32 bits."""
        return self.input_features <= 2**30 and self.output_features <= 2**30

    def _input(self, tokens: int) -> In:
        return In(bf16, tokens, self.input_features, strided=1)

    def _exact_weight(self) -> In:
        return In(bf16, self.output_features, self.input_features, align=16)

    def _bias(self) -> In:
        return In(bf16, self.output_features, optional=True)

    def _mask(self, tokens: int) -> In:
        return In(bool_, tokens, self.output_features, strided=1, optional=True)


@attrs.frozen(kw_only=True)
class TiledHead(Head):
    """A head whose blocks each multiply a tile of rows by up to 16 tokens."""

    _tile_rows: int = tunable(16, 32)
    _batch: int = tunable(3, 2, 4, 5, 6, 1)
    """The pieces that a warp loads before it uses any. DRAM is fastest on whole rows."""
    _resident_warps: int = tunable(16, 24, 32, 8)
    """Sets the registers. Left alone, ptxas saves some by not starting all loads at once."""

    @property
    def _load_registers(self) -> int:
        return self._batch * self._tile_rows

    @rule
    def sound_tiles(self) -> bool:
        """Batches must nearly fill a row, fit the registers, and not leave most of them idle."""
        registers = 2048 // self._resident_warps
        fits = registers // 7 <= self._load_registers <= registers - 24
        return fits and round_up(self._turns, self._batch) <= self._turns + self._turns // 6

    def _tile_launch(self, tokens: int, overlap: bool) -> Launch:
        """One block for each tile of rows and tokens."""
        tiles = ceil_div(self.output_features, self._tile_rows) * ceil_div(tokens, TILE_TOKENS)
        resident = min(16, self._resident_warps // self._warps)
        return Launch(grid=tiles, block=32 * self._warps, resident=resident, overlap=overlap)


@attrs.frozen(kw_only=True)
class Fp8Head(TiledHead):
    """A head of E4M3 codes, row-major with no padding."""

    @property
    def blocks(self) -> int:
        """The blocks of 128 columns in a row. The last may have 64."""
        return ceil_div(self.input_features, 128)

    @property
    def _row_bytes(self) -> int:
        return self.input_features

    @rule
    def whole_half_blocks(self) -> bool:
        """A row is read 64 columns at a time."""
        return self.input_features % 64 == 0
