import attrs

from mirgen.dsl import (
    F32,
    Dim,
    In,
    Kernel,
    Launch,
    Out,
    SameAs,
    bf16,
    f16,
    family,
    i32,
    kernel,
    rule,
)


@family(template="paged_attention.cu.j2")
@attrs.frozen(kw_only=True)
class PagedAttention:
    """Attention for one new token of each sequence, over a KV cache that is kept in pages."""

    heads: Dim
    kv_heads: Dim
    head_size: Dim
    page_size: Dim

    @property
    def group(self) -> int:
        """The query heads that share a KV head."""
        return self.heads // self.kv_heads

    @rule
    def whole_groups(self) -> bool:
        """A block has a warp for each head of a group."""
        return self.heads % self.kv_heads == 0 and self.group <= 32

    def _cache(self, pages: int) -> In:
        shape = pages, self.page_size, self.kv_heads, self.head_size
        return In(SameAs("queries"), *shape, strided=3)

    @kernel
    def decode(self, batch: Dim, pages: Dim, listed: Dim, scale: F32 | None = None) -> Kernel:
        """Attend to the first `lengths[b]` tokens of `page_ids[starts[b] : starts[b + 1]]`.

        A page outside the cache is skipped, and a sequence with no tokens gives zeros.
        """
        if scale is None:
            scale = self.head_size**-0.5
        return Kernel(
            starts=In(i32, batch + 1),
            lengths=In(i32, batch),
            page_ids=In(i32, listed),
            queries=In(bf16 | f16, batch, self.heads, self.head_size, strided=2),
            keys=self._cache(pages),
            values=self._cache(pages),
            output=Out(SameAs("queries"), batch, self.heads, self.head_size),
            launch=Launch(grid=(batch, self.kv_heads), block=32 * self.group),
        )


EXAMPLES = {
    "ragged": PagedAttention(heads=6, kv_heads=2, head_size=80, page_size=4),
    "llama": PagedAttention(heads=32, kv_heads=8, head_size=128, page_size=16),
}
