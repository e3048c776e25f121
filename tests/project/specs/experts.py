"""A spec whose geometry branches on enums, flags and parities. Its kernels do nothing."""

import enum

import attrs

from mirgen.dsl import (
    Dim,
    In,
    Kernel,
    Launch,
    Out,
    bf16,
    ceil_div,
    f32,
    family,
    i32,
    kernel,
    round_up,
    rule,
)


class Layout(enum.StrEnum):
    separate = enum.auto()
    fused_contiguous = enum.auto()
    fused_interleaved = enum.auto()


def matrix(rows: int, columns: int, transposed: bool) -> tuple[int, int]:
    return (columns, rows) if transposed else (rows, columns)


@family(template="experts.cu.j2")
@attrs.frozen(kw_only=True)
class Experts:
    hidden: Dim
    inner: Dim
    experts: Dim
    selected: Dim
    layout: Layout = Layout.separate
    transposed: bool = False
    offset: int = 0

    @property
    def fused(self) -> bool:
        return self.layout in (Layout.fused_contiguous, Layout.fused_interleaved)

    @property
    def tangle(self) -> int:
        """Every operator, with the brackets that printing must keep."""
        a, b = self.hidden - (self.inner - self.offset), -(self.offset // -3) % 7
        a += (b << 2 | 1) & (self.experts >> 1) * 3
        if not 0 < self.offset <= 5 or (self.fused and not self.transposed):
            a = max(a, abs(b - 9), 2) - (-2) ** 2 - min(a, b) ** 2
        elif self.offset != 3:
            return round_up(a, 5) // (1 if self.offset == 4 else self.offset - 4)
        return a - (b if b > 2 else -b) * int(self.hidden / 3)

    @rule
    def enough_experts(self) -> bool:
        return self.selected <= self.experts

    @kernel
    def gated(self, tokens: Dim) -> Kernel:
        if self.transposed and self.layout is Layout.fused_interleaved:
            grid = ceil_div(self.inner, 32), self.selected, tokens
            launch = Launch(grid=grid, block=(32, 2), shared=512)
        else:
            launch = Launch(grid=(ceil_div(self.inner, 8), self.selected, tokens), block=(32, 8))
        rows = 2 * self.inner if self.fused else self.inner
        return Kernel(
            x=In(bf16, tokens, self.hidden),
            ids=In(i32, tokens, self.selected),
            gate=In(bf16, self.experts, *matrix(rows, self.hidden, self.transposed)),
            up=In(
                bf16, self.experts, *matrix(rows, self.hidden, self.transposed), when=not self.fused
            ),
            output=Out(bf16, tokens, self.selected, self.inner),
            launch=launch,
        )

    def _project_launch(self, tokens: int) -> Launch:
        if not self.transposed:
            return Launch(grid=(ceil_div(self.hidden, 8), self.selected, tokens), block=(32, 8))
        columns = 64 if self.hidden % 2 == 0 else 32
        grid = ceil_div(self.hidden, columns), self.selected, tokens
        return Launch(grid=grid, block=(32, 8), shared=32 * columns)

    @kernel
    def project(self, tokens: Dim) -> Kernel:
        return Kernel(
            x=In(bf16, tokens, self.selected, self.inner),
            down=In(bf16, self.experts, *matrix(self.hidden, self.inner, self.transposed)),
            partials=Out(f32, tokens, self.selected, self.hidden),
            launch=self._project_launch(tokens),
        )


EXAMPLES = {
    "fused": Experts(hidden=5, inner=3, experts=2, selected=1, layout=Layout.fused_interleaved),
}
