"""What the kernels of attention share: heads, their pages, and their rotation."""

import attrs

from mirgen.dsl import F64, Dim, In, InOut, SameAs, i32, rule

TILE_KEYS = 16


@attrs.frozen(kw_only=True, slots=False)
class Head:
    head_dim: Dim

    @rule
    def known_head_dim(self) -> bool:
        """The head_dim must be a multiple of 16, up to 256."""
        return self.head_dim % 16 == 0 and self.head_dim <= 256


@attrs.frozen(kw_only=True, slots=False)
class Rotating(Head):
    """Pair i turns by `b * (kept + (1 - kept) * slowed)` radians for each position.

    Here `b = 2 ** (-i * decay)`, and `kept = kept_base + i * kept_by_pair + b * kept_by_rate`,
    clamped from 0 to 1. The result is multiplied by `magnitude`.
    """

    decay: F64 = 0.0
    slowed: F64 = 1.0
    kept_base: F64 = 0.0
    kept_by_pair: F64 = 0.0
    kept_by_rate: F64 = 0.0
    magnitude: float = 1.0


@attrs.frozen(kw_only=True, slots=False)
class Paged(Head):
    """A page outside the cache reads as zeros, and a length outside its table as the nearest."""

    kv_heads: Dim
    page_size: Dim

    @rule
    def whole_tiles(self) -> bool:
        """The page_size must be a multiple of 16."""
        return self.page_size % TILE_KEYS == 0

    @property
    def _padded_dim(self) -> int:
        return 64 if self.head_dim <= 64 else 128 if self.head_dim <= 128 else 256

    def _read(self, like: str, pages: int) -> In:
        shape = pages, self.kv_heads, self.page_size, self.head_dim
        return In(SameAs(like), *shape, strided=3, align=16)

    def _written(self, like: str, pages: int) -> InOut:
        shape = pages, self.kv_heads, self.page_size, self.head_dim
        return InOut(SameAs(like), *shape, strided=3, align=16)

    def _table(self, sequences: int, width: int) -> In:
        return In(i32, sequences, width, strided=1)
