"""A mixture-of-experts layer."""

from typing import Any, Generic, Literal

import attrs

from mirgen.errors import ArgumentError
from mirgen.ops.common import refusing_as, token_rows
from mirgen.ops.moe_chain import Chain, Weights, plan_chain, workspace_elements
from mirgen.runtime import ArrayT, Buffer, Call, Stream, libraries, scalars
from mirgen.runtime.checker import Checker
from mirgen_kernels import GateUpLayout, SelectedDenseMoe

LayoutName = Literal["separate", "fused_contiguous", "fused_interleaved"]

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


class Moe(Generic[ArrayT]):
    """Runs tokens through the experts that they select. Any thread or stream may call it.

    The weights are bf16, and are used in place. With E experts, hidden size H and inner size I:

    Args:
        gate_up: [E, 2I, H], for a fused layout.
        gate: [E, I, H], with `up`, for the separate layout.
        down: [E, H, I].
        gate_up_bias: [E, 2I]. Each other bias likewise has one value for each row of its matrix.
        layout: With `gate_up`, whether the gate rows come first or are the even ones.
        transposed: Every matrix has its last two axes swapped.
        activation: "silu", "gelu_tanh" or a `ClampedSilu`.
    """

    def __init__(
        self,
        *,
        down: ArrayT,
        gate_up: ArrayT | None = None,
        gate: ArrayT | None = None,
        up: ArrayT | None = None,
        gate_up_bias: ArrayT | None = None,
        gate_bias: ArrayT | None = None,
        up_bias: ArrayT | None = None,
        down_bias: ArrayT | None = None,
        layout: GateUpLayout | LayoutName | None = None,
        transposed: bool = False,
        activation: Literal["silu", "gelu_tanh"] | ClampedSilu = "silu",
    ) -> None:
        if layout is None and gate_up is not None:
            raise ArgumentError(
                "Moe: with gate_up, layout must say where its gate rows are: 'fused_contiguous' "
                "or 'fused_interleaved'"
            )
        self._layout = scalars.choose("Moe", "layout", layout or "separate", GateUpLayout)
        self._transposed = scalars.converter("Moe", "transposed", "bool")(transposed)
        fused = {"gate_up": gate_up, "gate_up_bias": gate_up_bias}
        separate = {"gate": gate, "up": up, "gate_bias": gate_bias, "up_bias": up_bias}
        used, unused = (separate, fused) if self._layout == "separate" else (fused, separate)
        for name, array in unused.items():
            if array is not None:
                raise ArgumentError(f"Moe: the {self._layout} layout has no {name}")
        given = {"down": down, **used, "down_bias": down_bias}
        held = {n: array for n, array in given.items() if array is not None or "bias" not in n}

        buffers = [self._weight_buffer(name) for name in held]
        self._held = list(held.values())
        checked = Checker("Moe", buffers, (), self._describe_weights).check(self._held, (), None)
        self._experts, self._hidden, self._inner = checked.plan.work
        self._weights = Weights(
            gate=held.get("gate", gate_up),
            up=up,
            down=down,
            gate_bias=held.get("gate_bias", gate_up_bias),
            up_bias=up_bias,
            down_bias=down_bias,
        )
        self._fields: dict[str, Any] = {
            "input_features": self._hidden,
            "output_features": self._inner,
            "expert_count": self._experts,
            "gate_up_layout": self._layout,
            **{f"{part}_transposed": self._transposed for part in ("gate", "up", "down")},
            "gate_bias": gate_bias is not None or gate_up_bias is not None,
            "up_bias": up_bias is not None or gate_up_bias is not None,
            "down_bias": down_bias is not None,
            **_activation_fields(activation),
        }
        self._general("Moe", 1)
        self._checker = Checker("Moe", [*_CALL, *buffers], (), self._describe)

    def __call__(
        self,
        x: ArrayT,
        ids: ArrayT,
        routing: ArrayT,
        output: ArrayT | None = None,
        *,
        workspace: ArrayT | None = None,
        stream: Stream | None = None,
    ) -> ArrayT:
        """Return each token's sum, over its experts, of the routing weight times their output.

        Args:
            x: bf16[tokens, H] with any row stride, or one flat token.
            ids: u32|i32|i64[tokens, selected]. One outside the experts contributes zero.
            routing: bf16|f32[tokens, selected].
            output: bf16[tokens, H], allocated when omitted.
            workspace: At least `workspace_elements(tokens, selected)` u32, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        arrays: list[Any] = [x, ids, routing, output, workspace, *self._held]
        plan, usable, _, _ = self._checker.check(arrays, (), stream)
        (tokens, chains), scratch = plan.work, usable[4]
        library = libraries.require_library("Moe", "workspace", scratch)
        first = 0
        for chain in chains:
            parts = token_rows(usable[:4], tokens, first, chain.tokens)
            chain.run(self._weights, parts, scratch, library, stream)
            first += chain.tokens
        result: ArrayT = arrays[3]
        return result

    def workspace_elements(self, tokens: int, selected: int) -> int:
        """Return the u32 elements of workspace that a call needs. It stops growing at 256 MiB."""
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

    def __repr__(self) -> str:
        return f"<Moe of {self._experts} experts, {self._hidden} -> {self._inner}, {self._layout}>"


def _activation_fields(activation: object) -> dict[str, object]:
    if isinstance(activation, ClampedSilu):
        return {"activation": "clamped_silu", **attrs.asdict(activation)}
    if activation not in ("silu", "gelu_tanh"):
        raise ArgumentError(
            f"Moe: activation must be 'silu', 'gelu_tanh' or a ClampedSilu, got {activation!r}"
        )
    return {"activation": activation}
