"""The steps that weights with a shuffled order of columns need beside their products."""

import math

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Launch,
    Out,
    SameAs,
    bf16,
    ceil_div,
    f16,
    family,
    i32,
    kernel,
    u32,
)

from ..moe._experts import Activation

THREADS = 256


@family(template="linear/elementwise.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class Elementwise:
    """Gathers inputs, and combines gates and ups that could not share a launch."""

    activation: Activation = Activation.silu
    alpha: float = 1.0
    limit: float = math.inf
    up_shift: float = 0.0

    @kernel
    def gather(
        self,
        inputs: Dim,
        columns: Dim,
        orders: Dim,
        width: Dim,
        sharers: U32 = 1,
        id_words: U32 = 1,
    ) -> Kernel:
        """Write each slot's input in the order of its expert, or of the only one. -1 gives 0."""
        slots = inputs * sharers
        return Kernel(
            input=In(bf16 | f16, inputs, columns, strided=1),
            order=In(i32, orders, width),
            selected=In(u32, slots * id_words, any_shape=True, optional=True),
            output=Out(SameAs("input"), slots, width),
            launch=Launch(grid=(slots, ceil_div(width, 4 * THREADS)), block=THREADS, overlap=True),
        )

    @kernel
    def gate(self, rows: Dim, features: Dim) -> Kernel:
        return Kernel(
            gates=In(bf16 | f16, rows, features),
            ups=In(SameAs("gates"), rows, features),
            output=Out(SameAs("gates"), rows, features),
            launch=Launch(grid=ceil_div(rows * features, THREADS), block=THREADS, overlap=True),
        )
