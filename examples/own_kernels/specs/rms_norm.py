import attrs

from mirgen.dsl import Dim, In, InOut, Kernel, Launch, Out, SameAs, bf16, f16, family, kernel, rule


@family(template="rms_norm.cu.j2")
@attrs.frozen(kw_only=True)
class RmsNorm:
    """RMSNorm, fused with the residual addition before it."""

    width: Dim
    epsilon: float = 1e-6

    @property
    def threads(self) -> int:
        """Whole warps, with up to 32 values for each thread."""
        return (self.width + 1023) // 1024 * 32

    @rule
    def whole_vectors(self) -> bool:
        """One block holds a row in its registers, eight values at a time."""
        return self.width % 8 == 0 and self.threads <= 1024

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
