"""The packing of bf16 weights into 12 bits."""

import attrs

from mirgen.dsl import (
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Out,
    Scalar,
    ceil_div,
    family,
    i32,
    kernel,
    require,
    u16,
    u32,
)

from ._formats import SPARE_PER_MILLE, Stored, WeightFormat

MOST_COLUMNS = 2**16
MOST_EXCEPTIONS = MOST_COLUMNS * SPARE_PER_MILLE // 4000


@family(template="linear/pack.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class Pack(Stored):
    """Makes the lines of the packed format. Each row gets the base that codes most of it."""

    @property
    def fits(self) -> bool:
        """A line's exceptions are sorted in shared memory."""
        return self.input_features <= MOST_COLUMNS

    @kernel
    def execute(self, matrices: Dim, rows: Dim) -> Kernel:
        """`counts` gains the exceptions, and the lines that have no room for theirs."""
        require(self.fits, "The rows are too long.")
        lines = ceil_div(rows, 16)
        return Kernel(
            weight=In(u16, matrices, rows, self.input_features, strided=3),
            counts=InOut(u32, 2),
            output=Out(u16, matrices, lines, self.line_words, align=16),
            columns=Scalar(i32, self.input_features),
            words=Scalar(i32, self.line_words),
            lines=Scalar(i32, lines),
            launch=Launch(grid=matrices * lines, block=512),
        )


EXAMPLES = {
    "ragged": Pack(
        input_features=333,
        weight_format=WeightFormat.packed,
        weight_bits=8,
        record_bytes=512,
    )
}
