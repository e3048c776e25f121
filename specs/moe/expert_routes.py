"""The steps of a mixture-of-experts layer before and after its products."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Launch,
    Out,
    SameAs,
    Scalar,
    bf16,
    ceil_div,
    f16,
    f32,
    family,
    kernel,
    require,
    u32,
)

from ._batches import MAX_GROUPED, batch_count, ids, schedule_words

GROUP_THREADS = 1024
GROUP_SLOTS = 1024
COMBINE_THREADS = 128


@family(template="moe/expert_routes.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class ExpertRoutes:
    """Sorts slots by expert, and sums their results."""

    hidden: Dim
    expert_count: Dim
    selected_count: Dim

    @kernel
    def group(self, slots: U32, batch_slots: U32, id_words: U32) -> Kernel:
        """Write the schedule: four words for each batch, and then the slots in order of expert.

        The words are the batch's expert, where its slots start, how many it has, and padding.
        """
        require(self.expert_count <= MAX_GROUPED, "The experts are counted in shared memory.")
        require(0 < slots < 2**16, "Slots are counted in 16 bits.")
        require(batch_slots > 0, "A batch has slots.")
        words = schedule_words(slots, self.expert_count, batch_slots)
        return Kernel(
            selected=ids(slots, id_words),
            schedule=Out(u32, words, align=16, at_least=True),
            batches=Scalar(u32, batch_count(slots, self.expert_count, batch_slots)),
            launch=Launch(grid=ceil_div(slots, GROUP_SLOTS), block=GROUP_THREADS, overlap=True),
        )

    @kernel
    def combine(self, tokens: Dim, id_words: U32) -> Kernel:
        """Sum each token's projections with its routing weights."""
        threads = tokens * ceil_div(self.hidden, 8)
        return Kernel(
            routing=In(bf16 | f16 | f32, tokens, self.selected_count),
            input=In(bf16 | f16, tokens * self.selected_count, self.hidden, align=16),
            selected=ids(tokens * self.selected_count, id_words),
            output=Out(SameAs("input"), tokens, self.hidden),
            launch=Launch(
                grid=ceil_div(threads, COMBINE_THREADS), block=COMBINE_THREADS, overlap=True
            ),
        )


EXAMPLES = {
    "few": ExpertRoutes(hidden=136, expert_count=5, selected_count=2),
    "many": ExpertRoutes(hidden=37, expert_count=600, selected_count=9),
}
