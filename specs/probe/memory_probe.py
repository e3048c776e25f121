"""The kernel that measures how fast a card reads."""

import attrs

from mirgen.dsl import Dim, In, Kernel, Launch, Out, family, kernel, u32

THREADS = 256
THREAD_LOADS = 4


@family(template="probe/memory_probe.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class MemoryProbe:
    """Reads memory and does next to nothing with it."""

    @property
    def block_words(self) -> int:
        return THREADS * THREAD_LOADS * 4

    @kernel
    def read(self, blocks: Dim) -> Kernel:
        """Write the exclusive or of each row."""
        return Kernel(
            data=In(u32, blocks, self.block_words, align=16),
            parity=Out(u32, blocks),
            launch=Launch(grid=blocks, block=THREADS),
        )
