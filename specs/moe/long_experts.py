"""The products of a mixture-of-experts layer, for long batches on Hopper."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Multiprocessors,
    Out,
    SameAs,
    Scalar,
    bf16,
    f16,
    family,
    i32,
    kernel,
    u32,
)

from ..linear._formats import WeightFormat
from ..linear._long import Long
from ..linear._product import Pairing, Routed
from ._batches import MAX_FOUND, MAX_GROUPED, batch_count, schedule_words


@family(template="moe/long_experts.cu.j2", internal=True, architectures=["sm_90a"])
@attrs.frozen(kw_only=True, slots=False)
class LongExperts(Routed, Long):
    """Multiplies each expert's matrix, or pair of them, by what `ExpertRoutes.group` gave it."""

    @property
    def pays(self) -> bool:
        """With fewer slots for each expert, the weights' bytes are all that counts."""
        is_grouped = self._slots > MAX_FOUND and self.expert_count <= MAX_GROUPED
        return is_grouped and self._slots >= 32 * self.expert_count

    @property
    def batch_slots(self) -> int:
        """A little more than a power of two, so that even routing leaves no stragglers."""
        each = self._slots // self.expert_count
        return 48 if each <= 32 else 96 if each <= 64 else 144

    @property
    def _tile_rows(self) -> int:
        """Where memory is the limit, smaller tiles keep it busy to the end."""
        return 128 if self.weight_bits > 4 and self.batch_slots < 144 else 256

    @property
    def _uses_engine(self) -> bool:
        """Where memory is the limit, the threads' own copies are 3% faster."""
        return self.batch_slots == 144

    @property
    def _reads_once(self) -> bool:
        return self._slots <= self.batch_slots * self.expert_count

    @kernel
    def multiply(
        self, inputs: Dim, sharers: U32, multiprocessors: Multiprocessors, bias_kind: U32 = 0
    ) -> Kernel:
        """Each row of the input serves `sharers` slots. A slot with no expert is not written."""
        slots, paired = inputs * sharers, self.pairing is Pairing.separate
        words = schedule_words(slots, self.expert_count, self.batch_slots)
        batches = batch_count(slots, self.expert_count, self.batch_slots)
        row_tiles = self._tiles(self.output_features, self._tile_rows)
        return Kernel(
            input=In(bf16 | f16, inputs, self.input_features, strided=1),
            output=Out(SameAs("input"), slots, self.result_features),
            schedule=In(u32, words, align=16, at_least=True),
            weight=self._matrices(True),
            bias=self._biases(bias_kind, True),
            second=self._matrices(paired),
            second_bias=self._biases(bias_kind, paired),
            weight_map=self._weight_map("weight", 1),
            second_map=self._weight_map("second", 1),
            columns=Scalar(i32, self.input_features),
            rows=Scalar(i32, self.output_features),
            features=Scalar(i32, self.result_features),
            row_tiles=Scalar(i32, row_tiles),
            batches=Scalar(i32, batches),
            launch=self._long_launch(row_tiles * batches, multiprocessors),
        )


EXAMPLES = {
    "interleaved": LongExperts(
        input_features=200,
        output_features=304,
        expert_count=2,
        selected_count=2,
        token_bucket=256,
        pairing=Pairing.interleaved,
        weight_format=WeightFormat.mxfp4,
        weight_bits=4,
        record_bytes=32,
    ),
}
