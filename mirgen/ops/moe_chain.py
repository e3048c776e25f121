"""Picks the kernels that take a batch of tokens through a mixture of experts, and runs them."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs

from mirgen.errors import ArgumentError
from mirgen.runtime import Family, Stream, ceil_div, round_up
from mirgen.runtime.device.libraries import Library
from mirgen_kernels import SelectedDenseMoe
from mirgen_kernels._grouped_moe import GroupedMoe

_MAX_WORKSPACE_BYTES = 2**28
# One block groups the slots, and the general kernels put tokens along the grid's z.
_MAX_SLOTS = 2**15

Tile: TypeAlias = tuple[int, int, int]
"""Rows, depth and stages."""


@attrs.frozen(kw_only=True)
class Weights:
    """A layer's arrays. In a fused layout, the gate's hold the up rows too."""

    gate: Any
    up: Any
    down: Any
    gate_bias: Any
    up_bias: Any
    down_bias: Any


class Chain:
    """The launches for one chunk of tokens.

    The workspace holds the inner activations and, for the tuned kernels, each slot's projection
    and the schedule.
    """

    def __init__(self, general: SelectedDenseMoe, tokens: int) -> None:
        self.tokens, self._general = tokens, general
        slots = tokens * general.selected_count
        self._tuned = _tuned_kernels(general, slots)
        self._inner_size = slots * general.output_features
        self._terms_start = round_up(self._inner_size, 8)
        self._terms_end = self._terms_start + slots * general.input_features
        self.workspace_elements = (
            self._terms_end // 2 + 5 * slots if self._tuned else self._terms_start // 2
        )

    def run(
        self,
        weights: Weights,
        arrays: Sequence[Any],
        workspace: Any,
        library: Library,
        stream: Stream | None,
    ) -> None:
        """`arrays` are x, ids, routing and the output."""
        (x, ids, routing, output), w = arrays, weights
        halves = library.reinterpret(workspace, "bf16")
        inner = halves[: self._inner_size]
        if self._tuned is None:
            general = self._general
            general.gated(x, ids, w.gate, w.up, w.gate_bias, w.up_bias, inner, stream=stream)
            general.reduce(inner, ids, routing, w.down, w.down_bias, output, stream=stream)
            return
        first, second = self._tuned
        terms, schedule = halves[self._terms_start : self._terms_end], None
        if first.batch_slots > 1:
            schedule = first.group(ids, workspace[self._terms_end // 2 :], stream=stream)
        first.gated(x, ids, w.gate, schedule, w.up, w.gate_bias, w.up_bias, inner, stream=stream)
        second.project(inner, ids, w.down, schedule, w.down_bias, terms, stream=stream)
        second.combine(terms, ids, routing, output, stream=stream)


def plan_chain(general: SelectedDenseMoe, tokens: int) -> list[Chain]:
    """Cut a batch into chunks of about the same size, whose workspace is bounded."""
    size = ceil_div(tokens, ceil_div(tokens, _most_tokens(general)))
    general = _shared(general)
    whole, rest = divmod(tokens, size)
    return [Chain(general, size)] * whole + ([Chain(general, rest)] if rest else [])


def workspace_elements(general: SelectedDenseMoe, tokens: int) -> int:
    """Return a workspace length that serves this batch and every shorter one."""
    return Chain(general, min(tokens, _most_tokens(general))).workspace_elements


def families(general: SelectedDenseMoe) -> list[Family]:
    """Return every family that the layer launches for some batch."""
    counts = range(1, _most_tokens(general) + 1)
    batches = {_tiling(general, n * general.selected_count): n for n in counts}.values()
    found = [_tuned_kernels(general, n * general.selected_count) or [general] for n in batches]
    return list(dict.fromkeys(family for each in found for family in each))


def _most_tokens(general: SelectedDenseMoe) -> int:
    slot_bytes = 2 * (general.input_features + general.output_features) + 20
    return max(1, min(_MAX_SLOTS, _MAX_WORKSPACE_BYTES // slot_bytes) // general.selected_count)


@functools.lru_cache(maxsize=256)
def _shared(family: Any) -> Any:
    """Return the first family that equalled this one, so that layers share loaded kernels."""
    return family


def _tuned_kernels(general: SelectedDenseMoe, slots: int) -> tuple[GroupedMoe, GroupedMoe] | None:
    """Return the families for `gated` and for `project`, or None if the sizes do not fit them."""
    batch_slots, *tiles = _tiling(general, slots)
    names = ("batch_slots", "tile_rows", "tile_depth", "stages")
    fields: list[dict[str, Any]] = [
        general._values() | dict(zip(names, (batch_slots, *tile), strict=True)) for tile in tiles
    ]
    try:
        first, second = (_shared(GroupedMoe(**own)) for own in fields)
    except ArgumentError:
        return None
    return first, second


def _tiling(general: SelectedDenseMoe, slots: int) -> tuple[int, Tile, Tile]:
    """Return the slots in a batch, and the tiles of `gated` and `project`, as timed on an H100."""
    each = slots / general.expert_count
    # Grouping takes a launch, which pays once several slots are likely to share an expert.
    if slots == general.selected_count or each <= 1 / 5:
        return 1, (64, 128, 3), (64, 128, 5)
    if each <= 12:
        return 16, (128, 128, 2) if general.gate_transposed else (64, 128, 4), (64, 128, 3)
    if each <= 48:
        return 64, (128, 64, 4), (128, 64, 4)
    return 128, (128, 64, 3), (128, 64, 3)
