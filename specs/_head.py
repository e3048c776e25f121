"""What the kernels of an output head share: its shape, and how a block takes a tile of it."""

import attrs

from mirgen.dsl import Dim, Launch, ceil_div, rule

TILE_ROWS = 16
TILE_TOKENS = 8
MAX_WARPS = 16
BATCH = 2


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
        """The warps that share a tile. Each loads BATCH 128-byte pieces of its rows at a time."""
        return min(MAX_WARPS, ceil_div(self._row_bytes, 128 * BATCH))

    @rule
    def indexable(self) -> bool:
        """Rows and columns are counted in 32 bits."""
        return self.input_features <= 2**30 and self.output_features <= 2**30

    def _tile_launch(self, tokens: int) -> Launch:
        """One block for each tile of rows and tokens."""
        tiles = ceil_div(self.output_features, TILE_ROWS) * ceil_div(tokens, TILE_TOKENS)
        # 32 warps a multiprocessor allow 64 registers a thread. Left alone, ptxas uses fewer, and
        # then waits for some loads before it starts the others.
        return Launch(grid=tiles, block=32 * self._warps, resident=min(16, 32 // self._warps))
