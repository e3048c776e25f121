import enum

import attrs

from mirgen.dsl import (
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Multiprocessors,
    Out,
    SameAs,
    Scalar,
    Stride,
    Workspace,
    f16,
    f32,
    family,
    i32,
    i64,
    kernel,
    require,
    rule,
    tunable,
)


class Sign(enum.StrEnum):
    plus = "plus"
    minus = "minus"


@family(template="rows.cu.j2", options=["-DTWO=2"])
@attrs.frozen(kw_only=True)
class Rows:
    width: Dim
    sign: Sign = Sign.plus
    gain: float = 1.0
    block: int = tunable(32, 64)

    @property
    def pairs(self) -> int:
        return self.width // 2

    @rule
    def even(self) -> bool:
        """A row is made of pairs."""
        return self.width % 2 == 0

    @kernel
    def scale(self, rows: Dim, multiprocessors: Multiprocessors, shift: float = 0) -> Kernel:
        require(rows < 100, "There are too many rows.")
        return Kernel(
            x=In(f32 | f16, rows, self.width, strided=1),
            bias=In(f32, self.width, optional=True),
            y=Out(SameAs("x"), rows, self.width, may_alias="x"),
            threads=Out(i32, 1, zeroed=True),
            scratch=Workspace(i32, 1, zeroed=True),
            launch=Launch(grid=multiprocessors, block=self.block),
        )


@family(source="legacy/axpy.cu")
@attrs.frozen(kw_only=True)
class Blas:
    @kernel(function="blas::axpy<x_type>")
    def axpy(self, n: Dim, a: float) -> Kernel:
        return Kernel(
            n=Scalar(i32, n),
            a=Scalar(f32, a),
            x=In(f32, n, strided=1),
            step=Stride(i64, "x"),
            y=InOut(f32, n),
            launch=Launch.for_elements(n, block=32),
        )


EXAMPLES = {"small": Rows(width=4)}
