"""Draws a token from its top k."""

import attrs

from mirgen.dsl import (
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Out,
    f32,
    family,
    i32,
    i64,
    kernel,
    u32,
    u64,
)

THREADS = 512


@family(template="head/sampler.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class Sampler:
    """Samples from `softmax(softcap(logit_scale * values) / temperature)`. Softcap 0 is none."""

    logit_scale: float = 1.0
    softcap: float = 0.0

    @kernel
    def execute(self, tokens: Dim, k: Dim, temperature: float, top_p: float) -> Kernel:
        """Pick one id of each row, whose values descend, and add `tokens` to the counter.

        `temperatures` and `top_ps` take the place of the scalars. With no generator it is greedy.
        """
        return Kernel(
            values=In(f32, tokens, k),
            ids=In(u32 | i64, tokens, k),
            output=Out(i64 | i32, tokens),
            generator=InOut(i64 | u64, 2, optional=True),
            temperatures=In(f32, tokens, optional=True),
            top_ps=In(f32, tokens, optional=True),
            launch=Launch(grid=1, block=THREADS, overlap=True),
        )
