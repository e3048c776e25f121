"""The writing of keys and values into their pages."""

import attrs

from mirgen.dsl import Dim, In, Kernel, Launch, SameAs, bf16, f16, family, i32, kernel

from ._heads import Paged


@family(template="attention/page_writer.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class PageWriter(Paged):
    """Stores the last tokens of each sequence. One that has no page is left out."""

    @kernel
    def append(self, sequences: Dim, queries: Dim, pages: Dim, width: Dim) -> Kernel:
        shape = sequences, queries, self.kv_heads, self.head_dim
        return Kernel(
            key=In(bf16 | f16, *shape, strided=3, align=16),
            value=In(SameAs("key"), *shape, strided=3, align=16),
            keys=self._written("key", pages),
            values=self._written("key", pages),
            page_table=self._table(sequences, width),
            lengths=In(i32, sequences),
            launch=Launch(grid=(queries, sequences), block=128, overlap=True),
        )


EXAMPLES = {"small": PageWriter(head_dim=48, kv_heads=3, page_size=32)}
