"""The tuned kernels of a mixture-of-experts layer, on the tensor cores."""

from typing import Literal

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
    kernel,
    rule,
    u32,
)

from ._experts import IDS, Activation, Experts, GateUpLayout

GROUP_THREADS = 512
COMBINE_THREADS = 128
MAX_EXPERTS = 4096


@family(template="moe/grouped_moe.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class GroupedMoe(Experts):
    """Multiplies each expert's weights by a batch of the assignments, or slots, that select it.

    `group` writes the schedule: four words for each batch (its expert, where its slots start, how
    many it has, and padding), then the slots in order of expert. With `batch_slots` 1 there is no
    schedule, and each slot is a batch.

    The kernels overlap, so they must run in the order `group`, `gated`, `project`, `combine`, with
    nothing between them.
    """

    batch_slots: Literal[1, 16, 64, 128]
    tile_rows: Literal[64, 128]
    tile_depth: Literal[64, 128]
    stages: Dim

    @property
    def _grouped(self) -> bool:
        return self.batch_slots > 1

    @rule
    def fits(self) -> bool:
        """Rows are read 16 bytes at a time, gate and up alike, and counted in shared memory."""
        aligned = self.input_features % 8 == 0 and self.output_features % 8 == 0
        alike = self.gate_transposed == self.up_transposed
        return aligned and alike and self.expert_count <= MAX_EXPERTS and self.stages > 1

    def _batches(self, tokens: int) -> int:
        """The most batches that the slots can need."""
        slots = tokens * self.selected_count
        experts = min(self.expert_count, slots)
        return experts + (slots - experts) // self.batch_slots

    def _schedule_words(self, tokens: int) -> int:
        return 4 * self._batches(tokens) + tokens * self.selected_count

    def _schedule(self, tokens: int) -> In:
        return In(u32, self._schedule_words(tokens), align=16, at_least=True, when=self._grouped)

    def _tile_launch(self, rows: int, tokens: int) -> Launch:
        """One block for each tile of rows of each batch."""
        stage_bytes = 2 * (self.tile_rows + max(8, self.batch_slots)) * self.tile_depth
        return Launch(
            grid=ceil_div(rows, self.tile_rows) * self._batches(tokens),
            block=2 * self.tile_rows,
            shared=self.stages * stage_bytes,
            resident=256 // self.tile_rows,
            overlap=True,
        )

    @kernel
    def group(self, tokens: Dim) -> Kernel:
        """Sort the slots by expert, and cut them into batches."""
        return Kernel(
            selected=In(IDS, tokens, self.selected_count),
            schedule=Out(u32, self._schedule_words(tokens), align=16, at_least=True),
            launch=Launch(grid=1, block=GROUP_THREADS, overlap=True),
        )

    @kernel
    def gated(self, tokens: Dim) -> Kernel:
        """As `SelectedDenseMoe.gated`, but a slot with no expert is not written."""
        return Kernel(
            input=In(bf16, tokens, self.input_features, strided=1),
            selected=In(IDS, tokens, self.selected_count),
            gate_weight=self._gate_weight(16),
            schedule=self._schedule(tokens),
            up_weight=self._up_weight(16),
            gate_biases=self._gate_biases(),
            up_biases=self._up_biases(),
            output=Out(bf16, tokens, self.selected_count, self.output_features, align=16),
            launch=self._tile_launch(2 * self.output_features, tokens),
        )

    @kernel
    def project(self, tokens: Dim) -> Kernel:
        """Write each slot's down projection plus bias. A slot with no expert is not written."""
        return Kernel(
            input=In(bf16, tokens, self.selected_count, self.output_features, align=16),
            selected=In(IDS, tokens, self.selected_count),
            down_weight=self._down_weight(16),
            schedule=self._schedule(tokens),
            down_biases=self._down_biases(),
            output=Out(bf16, tokens, self.selected_count, self.input_features, align=16),
            launch=self._tile_launch(self.input_features, tokens),
        )

    @kernel
    def combine(self, tokens: Dim) -> Kernel:
        """Sum each token's projections with its routing weights."""
        threads = tokens * self.input_features // 8
        return Kernel(
            input=In(bf16, tokens, self.selected_count, self.input_features, align=16),
            selected=In(IDS, tokens, self.selected_count),
            routing=In(bf16 | f32, tokens, self.selected_count),
            output=Out(bf16, tokens, self.input_features),
            launch=Launch(
                grid=ceil_div(threads, COMBINE_THREADS), block=COMBINE_THREADS, overlap=True
            ),
        )


EXAMPLES = {
    "direct": GroupedMoe(
        input_features=136,
        output_features=40,
        expert_count=5,
        selected_count=2,
        up_bias=True,
        activation=Activation.gelu_tanh,
        batch_slots=1,
        tile_rows=64,
        tile_depth=128,
        stages=4,
    ),
    "few": GroupedMoe(
        input_features=328,
        output_features=72,
        expert_count=3,
        selected_count=2,
        gate_up_layout=GateUpLayout.fused_contiguous,
        gate_transposed=True,
        up_transposed=True,
        batch_slots=16,
        tile_rows=128,
        tile_depth=64,
        stages=3,
    ),
    "more": GroupedMoe(
        input_features=64,
        output_features=128,
        expert_count=600,
        selected_count=3,
        gate_up_layout=GateUpLayout.fused_interleaved,
        gate_bias=True,
        batch_slots=64,
        tile_rows=128,
        tile_depth=64,
        stages=2,
    ),
    "many": GroupedMoe(
        input_features=200,
        output_features=88,
        expert_count=2,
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
        batch_slots=128,
        tile_rows=128,
        tile_depth=64,
        stages=3,
    ),
}
