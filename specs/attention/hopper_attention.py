"""Causal attention for long prompts, with Hopper's warpgroup products."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Launch,
    Multiprocessors,
    Out,
    SameAs,
    bf16,
    ceil_div,
    f16,
    family,
    i32,
    kernel,
)

from ..norm._norm import optional_numbers
from ._heads import Paged

WARPGROUP = 128


@family(template="attention/hopper_attention.cu.j2", architectures=["sm_90a"], internal=True)
@attrs.frozen(kw_only=True)
class HopperAttention(Paged):
    """The queries are each sequence's last tokens. A `window` of 0 is none."""

    group: Dim

    @property
    def _consumers(self) -> int:
        """The warpgroups that multiply. Narrow heads leave registers for a third."""
        return 3 if self._padded_dim == 64 else 2

    @property
    def _step_keys(self) -> int:
        return 64 if self._padded_dim == 256 else 128

    @property
    def _key_stages(self) -> int:
        return 3 if self._padded_dim == 64 else 2

    @property
    def _query_stages(self) -> int:
        return 1 if self._padded_dim == 256 else 2

    @property
    def _shared_bytes(self) -> int:
        rows = self._query_stages * 64 * self._consumers + 2 * self._key_stages * self._step_keys
        barriers = 2 * (self._query_stages + 2 * self._key_stages)
        return 2 * self._padded_dim * rows + 8 * barriers

    @kernel
    def attend(
        self,
        sequences: Dim,
        queries: Dim,
        pages: Dim,
        width: Dim,
        multiprocessors: Multiprocessors,
        scale: float,
        window: U32,
        sink_kind: U32,
    ) -> Kernel:
        heads = self.kv_heads * self.group
        shape = sequences, queries, heads, self.head_dim
        tiles = ceil_div(queries * self.group, 64 * self._consumers)
        return Kernel(
            query=In(bf16 | f16, *shape, strided=3, align=16),
            keys=self._read("query", pages),
            values=self._read("query", pages),
            page_table=self._table(sequences, width),
            lengths=In(i32, sequences),
            sinks=optional_numbers(heads, sink_kind),
            output=Out(SameAs("query"), *shape, align=16),
            launch=Launch(
                grid=min(multiprocessors, sequences * self.kv_heads * tiles),
                block=WARPGROUP * (1 + self._consumers),
                shared=self._shared_bytes,
                resident=1,
                overlap=True,
            ),
        )


EXAMPLES = {
    "narrow": HopperAttention(head_dim=48, kv_heads=2, group=3, page_size=16),
    "wide": HopperAttention(head_dim=256, kv_heads=1, group=2, page_size=32),
}
