"""The checks and kernels of a mixture-of-experts layer, apart from its weights."""

import functools
from collections.abc import Mapping
from typing import Any

import attrs

from mirgen.errors import ArgumentError
from mirgen.ops.common import refusing_as, token_rows
from mirgen.ops.moe_chain import Chain, Weights, plan_chain, workspace_elements
from mirgen.runtime import Buffer, Call, Stream
from mirgen.runtime.call import scalars
from mirgen.runtime.call.checker import Checker
from mirgen.runtime.call.plan import Checked
from mirgen.runtime.call.replay import run_chain
from mirgen.runtime.device import libraries
from mirgen_kernels import GateUpLayout, SelectedDenseMoe

_CALL = (
    Buffer("x", "in", ("bf16",), ("tokens", "hidden"), strided=1),
    Buffer("ids", "in", ("u32", "i32", "i64"), ("tokens", "selected")),
    Buffer("routing", "in", ("bf16", "f32"), ("tokens", "selected")),
    Buffer("output", "out", ("bf16",), ("tokens", "hidden")),
    Buffer("workspace", "workspace", ("u32",), ("",), align=16, at_least=True),
)


@attrs.frozen
class ClampedSilu:
    """`g * sigmoid(alpha * g) * (u + up_shift)`, with g at most `limit` and u within it."""

    alpha: float
    limit: float
    up_shift: float


class Layer:
    """Runs any weights that have the names and shapes of `held`. It keeps none alive."""

    def __init__(
        self, held: Mapping[str, Any], layout: GateUpLayout, transposed: bool, activation: object
    ) -> None:
        self._layout, self._transposed = layout, transposed
        buffers = [self._weight_buffer(name) for name in held]
        checker = Checker("Moe", buffers, (), self._describe_weights)
        self._experts, self._hidden, self._inner = checker.check(
            [*held.values()], (), None
        ).plan.work
        self._fields: dict[str, Any] = {
            "input_features": self._hidden,
            "output_features": self._inner,
            "expert_count": self._experts,
            "gate_up_layout": layout,
            **{f"{part}_transposed": transposed for part in ("gate", "up", "down")},
            "gate_bias": "gate_bias" in held or "gate_up_bias" in held,
            "up_bias": "up_bias" in held or "gate_up_bias" in held,
            "down_bias": "down_bias" in held,
            **activation_fields(activation),
        }
        self._general("Moe", 1)
        self._checker = Checker("Moe", [*_CALL, *buffers], (), self._describe)

    def run(self, held: Mapping[str, Any], arrays: list[Any], stream: Stream | None) -> Any:
        """`arrays` are x, ids, routing, the output and the workspace. Return the output."""
        arrays = [*arrays, *held.values()]
        checked = self._checker.check(arrays, (), stream)
        run_chain(checked, functools.partial(self._launch, held, checked))
        return arrays[3]

    def _launch(self, held: Mapping[str, Any], checked: Checked[Any], stream: Stream) -> None:
        (tokens, chains), usable = checked.plan.work, checked.arrays
        scratch = usable[4]
        library = libraries.require_library("Moe", "workspace", scratch)
        weights = Weights(
            gate=held.get("gate", held.get("gate_up")),
            up=held.get("up"),
            down=held["down"],
            gate_bias=held.get("gate_bias", held.get("gate_up_bias")),
            up_bias=held.get("up_bias"),
            down_bias=held.get("down_bias"),
        )
        first = 0
        for chain in chains:
            parts = token_rows(usable[:4], tokens, first, chain.tokens)
            chain.run(weights, parts, scratch, library, stream)
            first += chain.tokens

    def workspace_elements(self, tokens: int, selected: int) -> int:
        owner = "Moe.workspace_elements"
        general = self._general(owner, scalars.converter(owner, "selected", "dim")(selected))
        return workspace_elements(general, scalars.converter(owner, "tokens", "dim")(tokens))

    def _general(self, owner: str, selected: int) -> SelectedDenseMoe:
        with refusing_as(owner, SelectedDenseMoe):
            return SelectedDenseMoe(selected_count=selected, **self._fields)

    def _weight_buffer(self, name: str) -> Buffer:
        rows = {"down": "hidden", "gate_up": "2 * inner"}.get(name.removesuffix("_bias"), "inner")
        if name.endswith("_bias"):
            return Buffer(name, "in", ("bf16",), ("experts", rows))
        axes = (rows, "inner" if name == "down" else "hidden")
        return Buffer(name, "in", ("bf16",), ("experts", *self._oriented(axes)), align=16)

    def _oriented(self, axes: tuple[Any, Any]) -> tuple[Any, Any]:
        return (axes[1], axes[0]) if self._transposed else axes

    def _describe_weights(self, call: Call) -> tuple[int, int, int]:
        unknown = (None, None, None)
        axes = zip(("experts", "hidden", "inner"), (0, *self._oriented((1, 2))), strict=True)
        experts, hidden, inner = (call.infer(dim, "down", axis, unknown) for dim, axis in axes)
        sizes = {"experts": experts, "hidden": hidden, "inner": inner, "2 * inner": 2 * inner}
        for buffer in call.buffers.values():
            if buffer not in _CALL:
                call.expect(buffer.name, tuple(sizes[axis] for axis in buffer.axes))
        return experts, hidden, inner

    def _describe(self, call: Call) -> tuple[int, list[Chain]]:
        self._describe_weights(call)
        tokens = call.infer("tokens", "x", 0, (None, self._hidden))
        selected = call.infer("selected", "ids", 1, (tokens, None))
        call.expect("x", (tokens, self._hidden))
        call.expect("ids", (tokens, selected))
        call.expect("routing", (tokens, selected))
        call.expect("output", (tokens, self._hidden))
        general = self._general("Moe", selected)
        call.expect("workspace", (workspace_elements(general, tokens),))
        return tokens, plan_chain(general, tokens)

    def __str__(self) -> str:
        return f"{self._experts} experts, {self._hidden} -> {self._inner}, {self._layout}"


def activation_fields(activation: object) -> dict[str, Any]:
    """Return the fields of `SelectedDenseMoe` for an activation, or refuse it."""
    if isinstance(activation, ClampedSilu):
        return {"activation": "clamped_silu", **attrs.asdict(activation)}
    if activation not in ("silu", "gelu_tanh"):
        raise ArgumentError(
            f"Moe: activation must be 'silu', 'gelu_tanh' or a ClampedSilu, got {activation!r}"
        )
    return {"activation": activation}
