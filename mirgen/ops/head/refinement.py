"""Makes the largest of a head's approximate logits exact."""

import functools
from typing import Any

from mirgen import empty, expect, program
from mirgen.ops.common import Batch, refusing_as
from mirgen.runtime import ArrayT, Stream
from mirgen_kernels._shortlist import Shortlist


class Fp8Refinement:
    """Compute each token's 128 largest finite logits again, from the bf16 weight.

    Ties go to the lower id. The new logits have the bits that `DenseVector` would give.
    """

    def __init__(self, *, input_features: int, output_features: int) -> None:
        with refusing_as("Fp8Refinement", Shortlist):
            self._kernels = Shortlist(
                input_features=input_features, output_features=output_features
            )
        steps = functools.partial(_refine, self._kernels)
        self._execute = program(steps, name="Fp8Refinement.execute")

    @property
    def workspace_elements(self) -> int:
        """The u32 elements of workspace that each token needs."""
        return self._kernels.words_per_rank * self._kernels.refined

    def execute(
        self,
        input: ArrayT,
        exact_weight: ArrayT,
        logits: ArrayT,
        workspace: ArrayT | None = None,
        *,
        stream: Stream | None = None,
    ) -> ArrayT:
        """Overwrite the largest logits in place, and return `logits`.

        Args:
            input: bf16[tokens, input_features], or one flat token.
            exact_weight: bf16[output_features, input_features].
            logits: bf16|f32[tokens, output_features].
            workspace: At least `tokens * workspace_elements` u32, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._execute(input, exact_weight, logits, workspace=workspace, stream=stream)
        return logits

    def __repr__(self) -> str:
        return repr(self._kernels).replace("Shortlist", "Fp8Refinement", 1)


def _refine(kernels: Shortlist, input: Any, exact_weight: Any, logits: Any) -> None:
    rows, columns = (
        {"output_features": kernels.output_features},
        {"input_features": kernels.input_features},
    )
    batch = Batch("input", input, "bf16", columns)
    exact_weight = expect("exact_weight", exact_weight, "bf16", rows | columns)
    logits = batch.rows("logits", logits, "bf16|f32", 0, **rows)
    keys = empty(batch.tokens * kernels.words_per_rank * kernels.refined, "u32")
    kernels.collect(logits, keys, k=kernels.refined, finite_only=True)
    kernels.refine(batch.x, exact_weight, logits, keys)
