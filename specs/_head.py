"""What the kernels of an output head share: its shape, and how a block takes a tile of it."""

import attrs

from mirgen.dsl import Dim, Launch, ceil_div, rule

TILE_ROWS = 16
TILE_TOKENS = 8
MAX_WARPS = 8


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
        """The warps that share a tile. They take turns at 128-byte pieces of its rows."""
        return min(MAX_WARPS, ceil_div(self._row_bytes, 2 * 128))

    @property
    def _turns(self) -> int:
        return ceil_div(self._row_bytes, 128 * self._warps)

    @property
    def _batch(self) -> int:
        """The pieces that a warp loads before it uses any. DRAM is fastest on whole rows."""
        return min(3, self._turns)

    @property
    def _resident_warps(self) -> int:
        """Sets the registers. Left alone, ptxas saves some by not starting all loads at once."""
        return 32 if self._batch <= 2 else 24

    @rule
    def indexable(self) -> bool:
        """Rows and columns are counted in 32 bits."""
        return self.input_features <= 2**30 and self.output_features <= 2**30

    def _tile_launch(self, tokens: int) -> Launch:
        """One block for each tile of rows and tokens."""
        tiles = ceil_div(self.output_features, TILE_ROWS) * ceil_div(tokens, TILE_TOKENS)
        resident = min(16, self._resident_warps // self._warps)
        return Launch(grid=tiles, block=32 * self._warps, resident=resident)
