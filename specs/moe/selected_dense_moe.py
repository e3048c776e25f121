"""The general kernels of a mixture-of-experts layer: any size, one assignment at a time."""

import attrs

from mirgen.dsl import Dim, In, Kernel, Launch, Out, bf16, ceil_div, f32, family, kernel

from ._experts import IDS, Activation, Experts, GateUpLayout


@family(template="moe/selected_dense_moe.cu.j2")
@attrs.frozen(kw_only=True)
class SelectedDenseMoe(Experts):
    """Run each token through the experts that it selected.

    In a fused layout, `gate_weight` and `gate_biases` hold the up rows too. `alpha`, `limit` and
    `up_shift` belong to the clamped SiLU. An id outside the experts contributes zero.
    """

    @property
    def _paired(self) -> bool:
        """A feature's gate and up weights are neighbours in memory."""
        return self.gate_transposed and self.gate_up_layout is GateUpLayout.fused_interleaved

    @property
    def _lane_columns(self) -> int:
        """The columns of a transposed down matrix that a lane of `project` takes."""
        return 2 if self.input_features % 2 == 0 else 1

    @kernel
    def gated(self, tokens: Dim) -> Kernel:
        """Project to gate and up, round each to bf16 after its bias, and combine them."""
        inner, selected = self.output_features, self.selected_count
        if self._paired:
            launch = Launch(grid=(ceil_div(inner, 32), selected, tokens), block=(32, 2), shared=512)
        else:
            launch = Launch(grid=(ceil_div(inner, 8), selected, tokens), block=(32, 8))
        return Kernel(
            input=In(bf16, tokens, self.input_features, strided=1),
            selected=In(IDS, tokens, selected),
            gate_weight=self._gate_weight(4),
            up_weight=self._up_weight(4),
            gate_biases=self._gate_biases(),
            up_biases=self._up_biases(),
            output=Out(bf16, tokens, selected, inner),
            launch=launch,
        )

    @kernel
    def reduce(self, tokens: Dim) -> Kernel:
        """Project down, round to bf16 after the bias, and sum with the routing weights."""
        hidden = self.input_features
        if self.down_transposed:
            launch = Launch(grid=(ceil_div(hidden, 32), tokens), block=(32, 8), shared=1024)
        else:
            launch = Launch(grid=(ceil_div(hidden, 8), tokens), block=(32, 8))
        return Kernel(
            input=In(bf16, tokens, self.selected_count, self.output_features),
            selected=In(IDS, tokens, self.selected_count),
            routing=In(bf16 | f32, tokens, self.selected_count),
            down_weight=self._down_weight(4),
            down_biases=self._down_biases(),
            output=Out(bf16, tokens, hidden),
            launch=launch,
        )

    @kernel
    def project(self, tokens: Dim) -> Kernel:
        """Write the terms that `reduce` sums, routing weights included."""
        hidden, selected = self.input_features, self.selected_count
        columns = 32 * self._lane_columns if self.down_transposed else 8
        return Kernel(
            input=In(bf16, tokens, selected, self.output_features),
            selected=In(IDS, tokens, selected),
            routing=In(bf16 | f32, tokens, selected),
            down_weight=self._down_weight(4),
            down_biases=self._down_biases(),
            partials=Out(f32, tokens, selected, hidden),
            launch=Launch(
                grid=(ceil_div(hidden, columns), selected, tokens),
                block=(32, 8),
                shared=32 * columns if self.down_transposed else 0,
            ),
        )

    @kernel
    def finalize(self, tokens: Dim) -> Kernel:
        """Sum each token's partials."""
        return Kernel(
            partials=In(f32, tokens, self.selected_count, self.input_features),
            output=Out(bf16, tokens, self.input_features),
            launch=Launch(grid=(ceil_div(self.input_features, 256), tokens), block=256),
        )


EXAMPLES = {
    "separate": SelectedDenseMoe(
        input_features=37,
        output_features=43,
        expert_count=5,
        selected_count=2,
        up_transposed=True,
        down_transposed=True,
        up_bias=True,
        activation=Activation.gelu_tanh,
    ),
    "contiguous": SelectedDenseMoe(
        input_features=259,
        output_features=10,
        expert_count=3,
        selected_count=3,
        gate_up_layout=GateUpLayout.fused_contiguous,
        gate_bias=True,
    ),
    "interleaved": SelectedDenseMoe(
        input_features=70,
        output_features=35,
        expert_count=4,
        selected_count=2,
        gate_up_layout=GateUpLayout.fused_interleaved,
        gate_transposed=True,
        up_transposed=True,
        down_transposed=True,
        gate_bias=True,
        up_bias=True,
        down_bias=True,
        activation=Activation.clamped_silu,
        alpha=1.702,
        limit=1.0,
        up_shift=1.0,
    ),
}
