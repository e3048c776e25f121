"""Which kernels take more than 16 tokens through a head's weights at once."""

from typing import Any

import attrs

from mirgen_kernels._wide_scan import WideScan
from mirgen_kernels._wide_vector import WideVector

NARROW_TOKENS = 16
"""The other kernels share a pass among this many."""

LEAST_ROWS = 30_000
"""With fewer, the large tiles would leave much of a card idle."""

AMPLE_SHARED = 200 * 1024

# For each number of tokens: row warps, token warps, tiles of a warp, a stage's depth, stages, and
# the blocks that a multiprocessor's registers must hold.
SCAN_TILES = {
    8: (4, 1, 1, 4, 4, 1),
    16: (4, 1, 2, 4, 4, 1),
    32: (4, 1, 2, 4, 3, 3),
    64: (4, 1, 2, 4, 3, 2),
}
VECTOR_TILES = {16: (4, 1, 2, 2, 3, 1), 32: (4, 2, 2, 2, 4, 1), 64: (2, 2, 2, 2, 3, 2)}


@attrs.frozen
class Wide:
    """The wide kernels of one shape, on a card with ample shared memory or with under 100 KB."""

    columns: int
    rows: int
    is_ample: bool = True

    def pays_for(self, tokens: int) -> bool:
        """Tell whether they are faster than the other kernels, where either would do."""
        return tokens > NARROW_TOKENS and self.rows >= LEAST_ROWS and self.columns % 8 == 0

    def scan(self, bits: int, tokens: int) -> WideScan:
        return WideScan(bits=bits, **self._fields(SCAN_TILES, tokens, "stage_steps"))

    def vector(self, tokens: int) -> WideVector:
        return WideVector(**self._fields(VECTOR_TILES, tokens, "pieces"))

    def _fields(self, tiles: dict[int, Any], tokens: int, depth_name: str) -> dict[str, int]:
        bucket = next((each for each in tiles if tokens <= each), max(tiles))
        row_warps, token_warps, warp_tiles, depth, stages, resident = tiles[bucket]
        return {
            "input_features": self.columns,
            "output_features": self.rows,
            "tile_tokens": bucket,
            "row_warps": row_warps,
            "token_warps": token_warps,
            "warp_tiles": warp_tiles,
            depth_name: depth if self.is_ample else depth // 2,
            "stages": stages if self.is_ample else 3,
            "resident": resident,
        }
