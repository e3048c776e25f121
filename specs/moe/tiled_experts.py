"""The products of a mixture-of-experts layer, on the tile loop."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Out,
    SameAs,
    Scalar,
    bf16,
    ceil_div,
    f16,
    f32,
    family,
    i32,
    kernel,
    require,
    u32,
)

from ..linear._formats import WeightFormat
from ..linear._product import Pairing, Routed
from ..linear._tiled import MAX_SHARED_BYTES, Tiled
from ._batches import MAX_FOUND, MAX_GROUPED, batch_count, ids, schedule_words
from ._experts import Activation


@family(template="moe/tiled_experts.cu.j2", internal=True, trials="mirgen.ops.moe.trials:experts")
@attrs.frozen(kw_only=True, slots=False)
class TiledExperts(Routed, Tiled):
    """Multiplies each expert's matrix, or pair of them, by the slots that select it.

    With `routes_ready`, the kernel just ahead of it did not write the ids or the schedule. With
    `scaled_inputs`, each token's input counts as if multiplied by its one of `factors`.
    """

    routes_ready: bool = False
    scaled_inputs: bool = False

    @property
    def batch_slots(self) -> int:
        """The slots that a block takes: enough for nearly every expert, if the routing is even."""
        each = self._slots / self.expert_count
        if self.token_bucket == 1 or (self._slots > MAX_FOUND and self.expert_count > MAX_GROUPED):
            return 1
        return (
            8 if each <= 2 else 16 if each <= 8 else 32 if each <= 16 else 64 if each <= 32 else 128
        )

    @property
    def scheduled(self) -> bool:
        """It needs `ExpertRoutes.group`. With few slots, each block finds its own."""
        return self.batch_slots > 1 and self._slots > MAX_FOUND

    @property
    def _most_slots(self) -> int:
        return 32 if self.batch_slots == 1 or self.scheduled or self._slots <= 32 else MAX_FOUND

    @property
    def _is_short(self) -> bool:
        """Its rows are too short for warps to share."""
        return self.input_features < 1024

    @property
    def _usual_rows(self) -> int:
        slots, is_plain = self.batch_slots, self._in_place
        if self.weight_format is WeightFormat.column_major:
            return 64 if slots == 1 and self.output_features <= 2048 else 128
        if slots == 1:
            return 64 if is_plain or self._is_short else 32
        if slots <= 16:
            return 128 if self._is_short and self.weight_bits == 4 else 64
        return 64 if slots == 64 and is_plain else 128

    @property
    def _slot_warps(self) -> int:
        return 2 if self.batch_slots == 64 and self._in_place else 1

    @property
    def _is_thin(self) -> bool:
        """One token's short rows of bytes are over so soon that more warps pay."""
        is_bytes = self.weight_bits == 8 and not self._is_packed
        return is_bytes and self._is_short and self.batch_slots == 1 and not self.in_order

    @property
    def _warp_tiles(self) -> int:
        if self._slot_warps == 2:
            return 4 if self._tile_rows >= 128 else 2
        is_narrow = self._tile_rows == (64 if self.in_order else 16)
        return 1 if is_narrow or self._is_thin else 2

    @property
    def _warps(self) -> int:
        return 16 if self._is_thin else 4

    @property
    def _room(self) -> int:
        return MAX_SHARED_BYTES - self._other_bytes

    @property
    def _usual_units(self) -> int:
        slots, is_narrow = self.batch_slots, self._tile_rows == 64
        if self.in_order and slots <= 16:
            return 4 if slots == 1 and is_narrow else 2
        if self._in_place:
            return 2 if slots == 64 and is_narrow else 1
        if self._is_packed:
            return 2 if 1 < slots <= 16 else 1
        if self.weight_bits == 8 and self._is_short:
            return 1
        if slots == 1 and self.weight_bits == 4 and self.routes_ready and not self._is_short:
            # Smaller blocks would all start early, and crowd onto a few multiprocessors.
            return 4
        return 1 if slots >= 64 else 2

    @property
    def _usual_stages(self) -> int:
        """Three, or four where a stage is small."""
        slots, size = self.batch_slots, max(1, self._stage_bytes)
        is_small = 1 < slots < 128 and size < (21000 if self._in_place else 14000)
        most = 6 if slots == 1 and (self._in_place or self._is_packed) else 4 if is_small else 3
        return max(2, min(most, self._room // size))

    @property
    def _allows_early(self) -> bool:
        return self.batch_slots <= 16

    @property
    def _reads_once(self) -> bool:
        return self.batch_slots < 128

    @kernel
    def multiply(self, inputs: Dim, sharers: U32, id_words: U32, bias_kind: U32 = 0) -> Kernel:
        """Each row of the input serves `sharers` slots. A slot with no expert is not written."""
        slots, paired = inputs * sharers, self.pairing is Pairing.separate
        require(self.scheduled or slots <= self._slots, "The slots must fit the bucket.")
        words = schedule_words(slots, self.expert_count, self.batch_slots)
        batches = (
            batch_count(slots, self.expert_count, self.batch_slots) if self.scheduled else slots
        )
        return Kernel(
            input=In(bf16 | f16, inputs, self.input_features, strided=1),
            selected=ids(slots, id_words),
            output=Out(SameAs("input"), slots, self.result_features),
            schedule=In(u32, words, align=16, at_least=True, when=self.scheduled),
            weight=self._matrices(True),
            bias=self._biases(bias_kind, True),
            second=self._matrices(paired),
            second_bias=self._biases(bias_kind, paired),
            factors=In(f32, ceil_div(slots, self.selected_count), when=self.scaled_inputs),
            columns=Scalar(i32, self.input_features),
            rows=Scalar(i32, self.output_features),
            features=Scalar(i32, self.result_features),
            experts=Scalar(i32, self.expert_count),
            launch=self._tile_launch(self._tiles(self.output_features, self._tile_rows), batches),
        )


EXAMPLES = {
    "direct": TiledExperts(
        input_features=136,
        output_features=40,
        expert_count=5,
        selected_count=2,
        token_bucket=1,
        pairing=Pairing.separate,
        weight_format=WeightFormat.mxfp4,
        weight_bits=4,
        record_bytes=32,
        scaled_inputs=True,
    ),
    "found": TiledExperts(
        input_features=72, output_features=24, expert_count=5, selected_count=2, token_bucket=8
    ),
    "scheduled": TiledExperts(
        input_features=200,
        output_features=176,
        expert_count=2,
        selected_count=2,
        token_bucket=256,
        pairing=Pairing.interleaved,
        activation=Activation.clamped_silu,
        limit=1.0,
        weight_format=WeightFormat.column_major,
        in_order=True,
        routes_ready=True,
    ),
}
