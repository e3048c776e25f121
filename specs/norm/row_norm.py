"""RMSNorm, with a block for each token."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Out,
    SameAs,
    bf16,
    ceil_div,
    f16,
    f32,
    family,
    i32,
    i64,
    kernel,
    round_up,
    u16,
)

from ._norm import numbers, optional_numbers


@family(template="norm/row_norm.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class RowNorm:
    """Each kernel ends with `output = x / sqrt(mean(x * x) + eps) * (weight + offset)`."""

    hidden: Dim
    terms_each: Dim = 1

    @property
    def _threads(self) -> int:
        return min(512, round_up(ceil_div(self.hidden, 8), 32))

    def _launch(self, tokens: int) -> Launch:
        return Launch(grid=tokens, block=self._threads, overlap=True)

    @kernel
    def normalize(self, tokens: Dim, kind: U32, eps: float, offset: float) -> Kernel:
        return Kernel(
            input=In(bf16 | f16, tokens, self.hidden, strided=1),
            weight=numbers(self.hidden, kind),
            output=Out(SameAs("input"), tokens, self.hidden, may_alias="input"),
            launch=self._launch(tokens),
        )

    @kernel
    def embed(
        self,
        tokens: Dim,
        vocabulary: Dim,
        table_kind: U32,
        scale: float,
        kind: U32,
        eps: float,
        offset: float,
    ) -> Kernel:
        """Start a residual stream from scaled rows. Each length that is not negative grows."""
        return Kernel(
            ids=In(i64, tokens),
            table=In(u16, vocabulary, self.hidden),
            weight=numbers(self.hidden, kind),
            residual=Out(f32, tokens, self.hidden),
            output=Out(bf16 | f16, tokens, self.hidden),
            lengths=InOut(i32, tokens, optional=True),
            launch=self._launch(tokens),
        )

    @kernel
    def add(
        self,
        tokens: Dim,
        kind: U32,
        eps: float,
        offset: float,
        inner_kind: U32 = 0,
        inner_eps: float = 0.0,
        inner_offset: float = 0.0,
    ) -> Kernel:
        """Add a branch to the stream: the sum of its terms by `routing`, normalized by `inner`.

        The kernel just ahead of it may have written only the terms.
        """
        return Kernel(
            residual=InOut(f32, tokens, self.hidden),
            terms=In(bf16 | f16, tokens * self.terms_each, self.hidden),
            weight=numbers(self.hidden, kind),
            output=Out(SameAs("terms"), tokens, self.hidden),
            routing=In(f32, tokens, self.terms_each, optional=True),
            inner=optional_numbers(self.hidden, inner_kind),
            launch=self._launch(tokens),
        )


EXAMPLES = {"ragged": RowNorm(hidden=37), "wide": RowNorm(hidden=5120, terms_each=3)}
