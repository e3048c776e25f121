"""A router's choice of experts."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Out,
    Scalar,
    Workspace,
    bf16,
    ceil_div,
    f16,
    f32,
    family,
    i32,
    kernel,
    require,
    rule,
    u16,
    u32,
)

from ..linear._tiled import Tiled
from ..norm._norm import SQUARES_SPAN, optional_numbers

CHOICE_WARPS = 4


@family(template="moe/expert_choice.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class ExpertChoice:
    """Takes the largest logits, in order. Ties go to the lower id, and NaN comes last."""

    expert_count: Dim
    selected_count: Dim

    @rule
    def fits_a_warp(self) -> bool:
        """A token selects at most 32 experts, of at most 1024, and no more than there are."""
        return self.selected_count <= min(32, self.expert_count) and self.expert_count <= 1024

    @kernel
    def choose(self, tokens: Dim, normalize: bool) -> Kernel:
        """The routing is the softmax over the chosen logits or, unless `normalize`, over all."""
        blocks = ceil_div(tokens, CHOICE_WARPS)
        return Kernel(
            logits=In(f32, tokens, self.expert_count),
            ids=Out(i32, tokens, self.selected_count),
            routing=Out(f32, tokens, self.selected_count),
            launch=Launch(grid=blocks, block=32 * CHOICE_WARPS, overlap=True),
        )


@family(template="moe/routing_linear.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class RoutingLinear(Tiled):
    """A deferred norm, a router's product and `ExpertChoice`, in one launch for a few tokens."""

    selected_count: Dim
    deferred_features: Dim

    @property
    def _warps(self) -> int:
        """Its blocks are few, so their time is that of one warp's columns."""
        return 8

    @rule
    def whole_spans(self) -> bool:
        """The sums of squares are read four at a time."""
        return self.deferred_features % (4 * SQUARES_SPAN) == 0

    @kernel
    def route(self, tokens: Dim, bias_kind: U32, eps: float, normalize: bool) -> Kernel:
        """`arrivals` is 0 before and after. `factors` are the norm's, for the experts to apply."""
        require(tokens <= self.batch_slots, "The tokens must fit one tile.")
        rows = self.output_features
        return Kernel(
            input=In(bf16 | f16, tokens, self.input_features, strided=1),
            weight=In(u16, *self._lines(rows), strided=1),
            squares=In(f32, tokens, self.deferred_features // SQUARES_SPAN, align=16),
            arrivals=InOut(u32, 1),
            bias=optional_numbers(rows, bias_kind),
            ids=Out(i32, tokens, self.selected_count),
            routing=Out(f32, tokens, self.selected_count),
            factors=Out(f32, tokens),
            logits=Workspace(f32, tokens * rows),
            columns=Scalar(i32, self.input_features),
            launch=self._tile_launch(1, self._tiles(rows, self._tile_rows)),
        )


EXAMPLES = {
    "choice": ExpertChoice(expert_count=70, selected_count=5),
    "routing": RoutingLinear(
        input_features=192,
        deferred_features=192,
        output_features=40,
        selected_count=4,
        token_bucket=8,
    ),
}
