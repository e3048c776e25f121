"""What the kernels share that take up to 64 tokens through a head's weights at once."""

import attrs

from mirgen.dsl import Dim, In, Launch, ceil_div, rule, u32

from ._head import Head


@attrs.frozen(kw_only=True)
class WideHead(Head):
    """A block stages a tile of rows, and `tile_tokens` tokens, in shared memory.

    Each of its warps has `warp_tiles` times 16 of the rows, and one of `token_warps` shares of the
    tokens. No size changes a bit of the result.
    """

    tile_tokens: Dim
    row_warps: Dim
    token_warps: Dim
    warp_tiles: Dim
    stages: Dim
    resident: Dim = 1

    @property
    def _tile_rows(self) -> int:
        return 16 * self.warp_tiles * self.row_warps

    @property
    def _threads(self) -> int:
        return 32 * self.row_warps * self.token_warps

    @rule
    def whole_groups(self) -> bool:
        """A warp has whole groups of 8 tokens, a block is not too large, and stages take turns."""
        small = self._threads <= 512 and self.warp_tiles <= 4 and self.tile_tokens <= 64
        return small and self.tile_tokens % (8 * self.token_warps) == 0 and 2 <= self.stages <= 8

    def _exact(self) -> In:
        """Whether the pass works from exact logits. Only one of a scan and a product then runs."""
        return In(u32, 1, optional=True)

    def _staged_launch(self, token_tiles: int, stage_bytes: int) -> Launch:
        return Launch(
            grid=ceil_div(self.output_features, self._tile_rows) * token_tiles,
            block=self._threads,
            shared=self.stages * stage_bytes,
            resident=self.resident,
            overlap=True,
        )
