import enum

import attrs

from mirgen.dsl import Dim, In, Kernel, Launch, Out, SameAs, f16, f32, family, kernel, rule


class Mode(enum.StrEnum):
    """Which way to go."""

    up = enum.auto()
    down = enum.auto()


@family(template="shift.cu.j2", options=["--use_fast_math"])
@attrs.frozen(kw_only=True)
class Shift:
    """Décale chaque ligne."""

    width: Dim
    mode: Mode = Mode.up
    step: float = 1

    @rule
    def one_block(self) -> bool:
        """A row must fit in a block."""
        return self.width <= 1024

    @kernel
    def run(self, rows: Dim) -> Kernel:
        return Kernel(
            x=In(f32 | f16, rows, self.width, strided=1),
            y=Out(SameAs("x"), rows, self.width, may_alias="x"),
            launch=Launch(grid=rows, block=self.width, shared=4 if self.mode is Mode.up else 0),
        )


EXAMPLES = {"narrow": Shift(width=3, mode=Mode.down)}
