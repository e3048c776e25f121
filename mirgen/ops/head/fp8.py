"""The executions that scan E4M3 weights."""

from typing import Any, ClassVar

from mirgen.ops.head.engine import Engine, Work, aligned
from mirgen.ops.head.survey import Survey
from mirgen.runtime.device.place import Place
from mirgen_kernels import BlockFp8Linear
from mirgen_kernels._row_fp8_linear import RowFp8Linear


class RowFp8(Engine):
    """One scale for each row."""

    keeps_weight = False

    def __init__(
        self, columns: int, rows: int, *, has_residual: bool = False, rounds_input: bool = False
    ) -> None:
        super().__init__(columns, rows)
        self._linear = RowFp8Linear(
            **self.shape, has_residual=has_residual, rounds_input=rounds_input
        )
        self.layout = {"weight": ((rows, columns), "u8"), "scales": ((rows,), "f32")}
        if has_residual:
            self.layout["residual"] = (rows, columns // 2), "u8"
            self.layout["residual_scales"] = (rows, self._linear.blocks), "f32"

    def prepare(self, weight: Any, survey: Survey, place: Place) -> None:
        self._linear.quantize(weight, **self.arrays, stream=place.stream)

    def logits_words(self, tokens: int) -> int:
        return tokens * (self.columns // 2 + self._linear.blocks) * self._linear.rounds_input

    def logits(self, work: Work, output: Any) -> None:
        linear, x, scales = self._linear, work.x, None
        if linear.rounds_input:
            levels, work = work.split(work.tokens * self.columns // 2, "bf16")
            scales, _ = work.split(work.tokens * linear.blocks, "f32")
            x, _ = linear.round_input(x, levels, scales, stream=work.stream)
        linear.project(
            x, **self.arrays, output=output, bias=work.bias, input_scales=scales, stream=work.stream
        )


class BlockFp8(Engine):
    """One scale for each 128 columns."""

    keeps_weight = False

    def __init__(self, columns: int, rows: int) -> None:
        super().__init__(columns, rows)
        self._linear = BlockFp8Linear(**self.shape)
        self.layout = {
            "weight": ((rows, columns), "u8"),
            "scales": ((rows, self._linear.blocks), "f32"),
        }

    def prepare(self, weight: Any, survey: Survey, place: Place) -> None:
        self._linear.quantize(weight, **self.arrays, stream=place.stream)

    def logits(self, work: Work, output: Any) -> None:
        self._linear.project(
            work.x, **self.arrays, output=output, bias=work.bias, stream=work.stream
        )


class Refined(BlockFp8):
    """Block FP8, and then a shortlist of its largest logits from the bf16 weight."""

    keeps_weight = True
    largest_k: ClassVar[int] = 128
    """A larger k runs exact."""

    def logits_words(self, tokens: int) -> int:
        return tokens * self.shortlist.words_per_rank * self.shortlist.refined

    def logits(self, work: Work, output: Any) -> None:
        shortlist, keys, stream = self.shortlist, work.workspace, work.stream
        super().logits(work, output)
        shortlist.collect(output, keys, k=shortlist.refined, finite_only=True, stream=stream)
        shortlist.refine(work.x, work.weight, output, keys, work.bias, stream=stream)

    def top_k_words(self, tokens: int, k: int) -> int:
        refined = self.shortlist.refined
        return aligned(2 * tokens * refined) + super().top_k_words(tokens, max(k, refined))

    def top_k(self, work: Work, k: int, mask: Any, values: Any, ids: Any, recomputed: Any) -> None:
        if k > self.largest_k:
            super().top_k(work, k, mask, values, ids, recomputed)
            return
        shortlist, count, stream = self.shortlist, self.shortlist.refined, work.stream
        logits, work = work.split(work.tokens * self.rows, "f32")
        exact, work = work.split(2 * work.tokens * count, "u32")
        super().logits(work, logits)
        keys = work.workspace
        shortlist.collect(logits, keys, mask, k=count, finite_only=False, stream=stream)
        shortlist.rescore(work.x, work.weight, keys, exact, work.bias, stream=stream)
        shortlist.rank(exact, values, ids, tokens=work.tokens, k=k, count=count, stream=stream)

    def _ranked_logits(self, work: Work, output: Any) -> None:
        Engine.logits(self, work, output)


class AutoRefined(Refined):
    """Refined only where the shortlist is at least twice k."""

    largest_k = 64

    def logits_words(self, tokens: int) -> int:
        return 0

    def logits(self, work: Work, output: Any) -> None:
        Engine.logits(self, work, output)
