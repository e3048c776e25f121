"""The executions that scan a low-bit copy, and recompute what its error bound cannot rule out."""

import math
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from mirgen.ops.head.engine import Engine, Work
from mirgen.ops.head.search import Search
from mirgen.ops.head.survey import Survey
from mirgen.runtime.device.place import Place
from mirgen_kernels._bounded_head import BoundedHead
from mirgen_kernels._bounded_search import BoundedSearch

# The Cauchy-Schwarz inequality, with room for the rounding of the norms.
WORST_CASE = 1 + 2**-10

_SCALE_RANGE = 2.0**10
# A column that was quiet during calibration may not stay so.
_QUIETEST_INPUT = 0.05


class Bounded(Engine):
    """Its logits are exact, and its top k comes from `BoundedHead`."""

    def __init__(self, columns: int, rows: int, *, bits: Literal[4, 8]) -> None:
        super().__init__(columns, rows)
        self._kernels = kernels = BoundedHead(**self.shape, bits=bits)
        self._spread, self.pass_tokens = WORST_CASE, kernels.pass_tokens
        self.layout = {
            "codes": ((kernels.padded_rows * kernels.code_bytes,), "u8"),
            "row_facts": ((kernels.padded_rows, 3), "f32"),
            "balance": ((2, columns), "f32"),
            "input_sizes": ((columns,), "f32"),
        }
        if bits == 4:
            self.layout["rotation"] = (kernels.rounds, columns), "u16"

    def allow(self, sigmas: float) -> None:
        """Set how many standard deviations the statistical bound spans."""
        if self._kernels.bits == 4:
            self._spread = min(WORST_CASE, sigmas / math.sqrt(self.columns - 1))

    def choose(self, calibration: Survey | None, seed: int, place: Place) -> None:
        """Fill the arrays that do not depend on the weight."""
        sizes = np.ones(self.columns) if calibration is None else calibration.root_mean_square
        place.upload(self.arrays["input_sizes"], sizes.astype(np.float32))
        if "rotation" in self.arrays:
            place.upload(self.arrays["rotation"], random_rotation(self._kernels, seed))

    def prepare(self, weight: Any, survey: Survey, place: Place) -> None:
        held = self.arrays
        scales = column_scales(place.download(held["input_sizes"]), survey.deviation)
        place.upload(held["balance"], np.stack([survey.mean, scales]).astype(np.float32))
        self._kernels.quantize(
            weight,
            held["balance"],
            held.get("rotation"),
            held["codes"],
            held["row_facts"],
            stream=place.stream,
        )

    def top_k(self, work: Work, k: int, mask: Any, values: Any, ids: Any, recomputed: Any) -> None:
        x, weight, bias, scratch, _ = work
        kernels, held, tokens = self._kernels, self.arrays, len(x)
        records = scratch("records", (tokens * kernels.record_words,), "u32")
        kernels.encode(x, held["balance"], records, held.get("rotation"), spread=self._spread)
        kernels.scan(held["codes"], held["row_facts"], records, bias, mask, tokens=tokens)
        kernels.seed(x, weight, records, bias, k=k)
        kernels.sift(x, weight, records, bias, k=k)
        kernels.rank(records, values, ids, recomputed, tokens=tokens, k=k)

    def wide_top_k(
        self, work: Work, k: int, mask: Any, values: Any, ids: Any, recomputed: Any
    ) -> None:
        """The same for up to 64 tokens, by the steps of a draw."""
        search = self.new_search(work)
        search.prepare(top_k=1, ranks=k)
        self.scan(work, search)
        search.survey(None, {"mask": mask})
        self.among_ceilings(work, search, k, noisy=False)
        search.rank(k, values, ids, recomputed)

    def new_search(self, work: Work) -> Search:
        return Search(work.scratch, len(work.x), self.rows, self._kernels.record_words)

    def scan(
        self, work: Work, search: Search, *, may_skip: bool = False, alike: bool = False
    ) -> None:
        """Write the ceilings of a search.

        Args:
            may_skip: Not if the pass turns out to need all exact logits.
            alike: With the same last bits in any batch.
        """
        kernels, held, tokens = self._kernels, self.arrays, len(work.x)
        flat, wide = search.records.reshape(-1), work.wide.scan(kernels.bits, tokens)
        kernels.encode(work.x, held["balance"], flat, held.get("rotation"), spread=self._spread)
        codes = held["codes"], held["row_facts"]
        if may_skip or alike or tokens > kernels.pass_tokens:
            skip = search.is_exact if may_skip else None
            wide.execute(search.records, *codes, work.bias, skip)
        else:
            kernels.scan(*codes, flat, work.bias, tokens=tokens)
        search.scanned = {"row_facts": held["row_facts"][: self.rows], "rounding": wide.rounding}

    def among_ceilings(self, work: Work, search: Search, ranks: int, *, noisy: bool) -> None:
        """Find the candidates of a search that has been surveyed."""
        kernels, given = BoundedSearch(**self.shape), {"marks": search.marks, "bias": work.bias}
        kernels.seed(work.x, work.weight, **search.arrays, **given, ranks=ranks, noisy=noisy)
        kernels.sift(work.x, work.weight, **search.arrays, **given)


def random_rotation(kernels: BoundedHead, seed: int) -> npt.NDArray[np.uint16]:
    """Return, for each round, a random order of the columns, with a random sign in bit 15."""
    random = np.random.default_rng(seed)
    orders = np.stack([random.permutation(kernels.input_features) for _ in range(kernels.rounds)])
    return np.asarray(orders | random.integers(0, 2, orders.shape) << 15, np.uint16)


def column_scales(inputs: npt.NDArray[Any], weights: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """Return the scales that make the product of a token's and a row's norms smallest.

    `inputs` and `weights` are each column's typical size. Any positive scales give the same top k.
    """
    squared = _relative(inputs, _QUIETEST_INPUT) / _relative(weights, _SCALE_RANGE**-2)
    return np.asarray(np.clip(np.sqrt(squared), 1 / _SCALE_RANGE, _SCALE_RANGE))


def _relative(sizes: npt.NDArray[Any], least: float) -> npt.NDArray[Any]:
    typical = np.median(sizes[sizes > 0].astype(float)) if sizes.any() else 1.0
    return np.asarray(np.maximum(sizes.astype(float) / typical, least))
