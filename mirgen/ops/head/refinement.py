"""Makes the largest of a head's approximate logits exact."""

from mirgen.ops.common import refusing_as
from mirgen.runtime import ArrayT, Buffer, Call, Stream
from mirgen.runtime.call.checker import Checker
from mirgen_kernels._shortlist import Shortlist

_BUFFERS = (
    Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
    Buffer("exact_weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
    Buffer("logits", "inout", ("bf16", "f32"), ("tokens", "output_features")),
    Buffer("workspace", "workspace", ("u32",), ("",), align=8, at_least=True),
)


class Fp8Refinement:
    """Compute each token's 128 largest finite logits again, from the bf16 weight.

    Ties go to the lower id. The new logits have the bits that `DenseVector` would give.
    """

    def __init__(self, *, input_features: int, output_features: int) -> None:
        with refusing_as("Fp8Refinement", Shortlist):
            self._kernels = Shortlist(
                input_features=input_features, output_features=output_features
            )
        self._checker = Checker("Fp8Refinement.execute", _BUFFERS, (), self._describe)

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
        arrays = [input, exact_weight, logits, workspace]
        self._checker.check(arrays, (), stream)
        scratch, kernels = arrays[-1], self._kernels
        assert scratch is not None
        kernels.collect(logits, scratch, k=kernels.refined, finite_only=True, stream=stream)
        kernels.refine(input, exact_weight, logits, scratch, stream=stream)
        return logits

    def _describe(self, call: Call) -> None:
        columns, rows = self._kernels.input_features, self._kernels.output_features
        tokens = call.infer("tokens", "input", 0, (None, columns))
        call.expect("input", (tokens, columns))
        call.expect("exact_weight", (rows, columns))
        call.expect("logits", (tokens, rows))
        call.expect("workspace", (tokens * self.workspace_elements,))

    def __repr__(self) -> str:
        return repr(self._kernels).replace("Shortlist", "Fp8Refinement", 1)
