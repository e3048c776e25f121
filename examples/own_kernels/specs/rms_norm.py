import attrs

from mirgen.dsl import Dim, In, InOut, Kernel, Launch, Out, SameAs, bf16, f16, family, kernel, rule


@family(template="rms_norm.cu.j2")
@attrs.frozen(kw_only=True)
class RmsNorm:
    """RMSNorm, fused with the residual addition before it."""

    width: Dim
    epsilon: float = 1e-6
    threads: int = 256

    @rule
    def whole_vectors(self) -> bool:
        """Whole warps hold a row in their registers, eight values at a time."""
        return self.width % 8 == 0 and self.threads % 32 == 0 and self.width <= 64 * self.threads

    @kernel
    def execute(self, rows: Dim) -> Kernel:
        """Add x to the residual, in place, and return the normalized sum times the weight."""
        return Kernel(
            x=In(bf16 | f16, rows, self.width, align=16),
            residual=InOut(SameAs("x"), rows, self.width, align=16),
            weight=In(SameAs("x"), self.width, align=16),
            y=Out(SameAs("x"), rows, self.width, align=16),
            launch=Launch(grid=rows, block=self.threads, overlap=True),
        )


EXAMPLES = {"ragged": RmsNorm(width=2056), "llama": RmsNorm(width=4096)}
