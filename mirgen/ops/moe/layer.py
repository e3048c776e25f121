"""The checks and steps of a mixture-of-experts layer, apart from its weights."""

import functools
from typing import Any, NamedTuple

import attrs

from mirgen import empty, expect, program
from mirgen.errors import ArgumentError
from mirgen.ops.common import Batch, refusing_as
from mirgen.runtime import Family, ceil_div
from mirgen.runtime.program.dry import DryRun
from mirgen_kernels import SelectedDenseMoe
from mirgen_kernels._grouped_moe import GroupedMoe

_MAX_WORKSPACE_BYTES = 2**28 - 2**12
# One block groups the slots, and the general kernels put tokens along the grid's z.
_MAX_SLOTS = 2**15


@attrs.frozen
class ClampedSilu:
    """`g * sigmoid(alpha * g) * (u + up_shift)`, with g at most `limit` and u within it."""

    alpha: float
    limit: float
    up_shift: float


class Weights(NamedTuple):
    """A layer's arrays. In a fused layout, the gate's hold the up rows too."""

    down: Any
    gate: Any
    up: Any
    gate_bias: Any
    up_bias: Any
    down_bias: Any


def layer_for(weights: Weights, layout: str, transposed: bool, activation: object) -> "Layer":
    """Check some weights, and return the layer that runs them and all others like them."""
    fused = layout != "separate"
    experts, hidden, inner = _check_weights(fused, transposed, *weights)
    with refusing_as("Moe", SelectedDenseMoe):
        general = SelectedDenseMoe(
            input_features=hidden,
            output_features=inner,
            expert_count=experts,
            selected_count=1,
            gate_up_layout=layout,  # type: ignore[arg-type]
            gate_transposed=transposed,
            up_transposed=transposed,
            down_transposed=transposed,
            gate_bias=weights.gate_bias is not None,
            up_bias=(weights.gate_bias if fused else weights.up_bias) is not None,
            down_bias=weights.down_bias is not None,
            **activation_fields(activation),
        )
    return layer_of(general)


def _declare(fused: bool, transposed: bool, *arrays: Any) -> tuple[int, int, int]:
    down = expect(
        "down",
        arrays[0],
        "bf16",
        _axes(None, {"hidden": None, "inner": None}, transposed),
        align=16,
    )
    experts, (hidden, inner) = len(down), down.shape[:0:-1] if transposed else down.shape[1:]
    rows = {"2 * inner": 2 * inner} if fused else {"inner": inner}
    parts = zip(["gate_up"] if fused else ["gate", "up"], arrays[1:3], arrays[3:5], strict=False)
    for name, matrix, bias in parts:
        expect(
            name, matrix, "bf16", _axes(experts, rows | {"hidden": hidden}, transposed), align=16
        )
        if bias is not None:
            expect(f"{name}_bias", bias, "bf16", {"experts": experts, **rows})
    if arrays[5] is not None:
        expect("down_bias", arrays[5], "bf16", {"experts": experts, "hidden": hidden})
    return experts, hidden, inner


_check_weights = program(_declare, name="Moe")


def _axes(experts: int | None, matrix: dict[str, Any], transposed: bool) -> dict[str, Any]:
    return {"experts": experts, **dict(reversed(matrix.items()) if transposed else matrix)}


class Layer:
    """Runs any weights of one geometry. It keeps none alive."""

    def __init__(self, general: SelectedDenseMoe) -> None:
        self.general = general
        self.run = program(self._run, name="Moe")

    def _run(self, x: Any, ids: Any, routing: Any, output: Any, *weights: Any) -> Any:
        general, w = self.general, Weights(*weights)
        batch = Batch("x", x, "bf16", {"hidden": general.input_features})
        ids = batch.rows("ids", ids, "u32|i32|i64", selected=None)
        routing = batch.rows("routing", routing, "bf16|f32", selected=ids.shape[1])
        output = batch.output("output", output, "bf16", hidden=general.input_features)
        general = _selecting("Moe", general, ids.shape[1])
        # The chunks are of about the same size.
        size = ceil_div(batch.tokens, ceil_div(batch.tokens, _most_tokens(general)))
        passes = batch.passes(size, ids, routing, output)
        for x, ids, routing, output in passes:
            inner = batch.scratch("inner", (*ids.shape, general.output_features), "bf16")
            tuned = _tuned_kernels(general, size * general.selected_count)
            if tuned is None:
                general.gated(x, ids, w.gate, w.up, w.gate_bias, w.up_bias, inner)
                general.reduce(inner, ids, routing, w.down, w.down_bias, output)
                continue
            first, second = tuned
            terms, schedule = batch.scratch("terms", (*ids.shape, x.shape[1]), "bf16"), None
            if first.batch_slots > 1:
                schedule = first.group(ids, batch.scratch("schedule", (5 * ids.numel(),), "u32"))
            first.gated(x, ids, w.gate, schedule, w.up, w.gate_bias, w.up_bias, inner)
            second.project(inner, ids, w.down, schedule, w.down_bias, terms)
            second.combine(terms, ids, routing, output)
        return batch.results[0]

    def dry_run(self, owner: str, tokens: int, selected: int) -> DryRun:
        """Trace a call of that many tokens or, if there are more, of the longest chunk."""
        general = _selecting(owner, self.general, selected)
        tokens = min(tokens, _most_tokens(general))
        experts, hidden, inner = (
            general.expert_count,
            general.input_features,
            general.output_features,
        )
        fused, rows = general._fused, general._gate_rows

        def example() -> Any:
            sizes: tuple[int, ...] = (hidden * inner, rows * hidden, inner * hidden * (not fused))
            sizes += (
                rows * general.gate_bias,
                inner * general.up_bias * (not fused),
                hidden * general.down_bias,
            )
            weights = [empty(experts * size, "bf16") if size else None for size in sizes]
            x, ids = empty((tokens, hidden), "bf16"), empty((tokens, selected), "i64")
            routing = empty((tokens, selected), "f32")
            return x, ids, routing, weights, self._run(x, ids, routing, None, *weights)

        return DryRun(owner, example)

    def families(self, selected: int) -> list[Family]:
        """Return every family that the layer launches for some batch."""
        runs = (self.dry_run("Moe", 2**n, selected) for n in range(_MAX_SLOTS.bit_length()))
        return list(dict.fromkeys(family for run in runs for family in run.families))

    def __reduce__(self) -> tuple[Any, ...]:
        return layer_of, (self.general,)


@functools.lru_cache(256)
def layer_of(general: SelectedDenseMoe) -> Layer:
    """Layers of one geometry share their traces."""
    return Layer(general)


@functools.lru_cache(256)
def _selecting(owner: str, general: SelectedDenseMoe, selected: int) -> SelectedDenseMoe:
    with refusing_as(owner, SelectedDenseMoe):
        return general._variant(selected_count=selected)


def _most_tokens(general: SelectedDenseMoe) -> int:
    slot_bytes = 2 * (general.input_features + general.output_features) + 20
    return max(1, min(_MAX_SLOTS, _MAX_WORKSPACE_BYTES // slot_bytes) // general.selected_count)


def _tuned_kernels(general: SelectedDenseMoe, slots: int) -> Any:
    each = slots / general.expert_count
    if slots == general.selected_count or each <= 1 / 5:
        return _grouped(general, 1, (64, 128, 3), (64, 128, 5))
    if each <= 12:
        return _grouped(
            general, 16, (128, 128, 2) if general.gate_transposed else (64, 128, 4), (64, 128, 3)
        )
    if each <= 48:
        return _grouped(general, 64, (128, 64, 4), (128, 64, 4))
    return _grouped(general, 128, (128, 64, 3), (128, 64, 3))


@functools.lru_cache(256)
def _grouped(general: SelectedDenseMoe, batch_slots: int, *tiles: Any) -> Any:
    names = ("batch_slots", "tile_rows", "tile_depth", "stages")
    fields: list[dict[str, Any]] = [
        general._values() | dict(zip(names, (batch_slots, *tile), strict=True)) for tile in tiles
    ]
    try:
        return tuple(GroupedMoe(**own) for own in fields)
    except ArgumentError:
        return None


def activation_fields(activation: object) -> dict[str, Any]:
    """Return the fields of `SelectedDenseMoe` for an activation, or refuse it."""
    if isinstance(activation, ClampedSilu):
        return {"activation": "clamped_silu", **attrs.asdict(activation)}
    if activation not in ("silu", "gelu_tanh"):
        raise ArgumentError(
            f"Moe: activation must be 'silu', 'gelu_tanh' or a ClampedSilu, got {activation!r}"
        )
    return {"activation": activation}
