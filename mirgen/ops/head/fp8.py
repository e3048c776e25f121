"""The executions that scan E4M3 weights."""

from typing import Any

from mirgen.ops.head.engine import Engine, Work
from mirgen.ops.head.survey import Survey
from mirgen.runtime.device.place import Place
from mirgen_kernels import BlockFp8Linear
from mirgen_kernels._row_fp8_linear import RowFp8Linear
from mirgen_kernels._shortlist import Shortlist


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

    def logits(self, work: Work, output: Any) -> None:
        linear, x, scales = self._linear, work.x, None
        if linear.rounds_input:
            levels = work.scratch("levels", x.shape, "bf16")
            scales = work.scratch("input_scales", (len(x), linear.blocks), "f32")
            x, _ = linear.round_input(x, levels, scales)
        linear.project(x, **self.arrays, output=output, bias=work.bias, input_scales=scales)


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
        self._linear.project(work.x, **self.arrays, output=output, bias=work.bias)


class Refined(BlockFp8):
    """Block FP8, and then a shortlist of its largest logits from the bf16 weight."""

    keeps_weight = True
    largest_k = Shortlist(input_features=1, output_features=1).refined

    def logits(self, work: Work, output: Any) -> None:
        super().logits(work, output)
        keys = self._collect(work, output, self.shortlist.refined, None, finite=True)
        self.shortlist.refine(work.x, work.weight, output, keys, work.bias)

    def top_k(self, work: Work, k: int, mask: Any, values: Any, ids: Any, recomputed: Any) -> None:
        if k > self.largest_k:
            super().top_k(work, k, mask, values, ids, recomputed)
            return
        shortlist, tokens, count = self.shortlist, len(work.x), self.shortlist.refined
        logits = work.scratch("logits", (tokens, self.rows), "f32")
        exact = work.scratch("exact", (2 * tokens * count,), "u32")
        super().logits(work, logits)
        keys = self._collect(work, logits, count, mask)
        shortlist.rescore(work.x, work.weight, keys, exact, work.bias)
        shortlist.rank(exact, values, ids, tokens=tokens, k=k, count=count)

    def ranked_logits(self, work: Work, output: Any) -> None:
        Engine.logits(self, work, output)


class AutoRefined(Refined):
    """Refined only where the shortlist is at least twice k."""

    largest_k = Refined.largest_k // 2

    def logits(self, work: Work, output: Any) -> None:
        Engine.logits(self, work, output)
