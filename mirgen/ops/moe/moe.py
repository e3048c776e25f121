"""A mixture-of-experts layer."""

from typing import Generic, Literal

from mirgen.errors import ArgumentError
from mirgen.ops.moe.layer import ClampedSilu, Weights, layer_for
from mirgen.runtime import ArrayT, Stream
from mirgen.runtime.call import scalars
from mirgen_kernels import GateUpLayout

LayoutName = Literal["separate", "fused_contiguous", "fused_interleaved"]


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
        chosen = scalars.choose("Moe", "layout", layout or "separate", GateUpLayout)
        transposed = scalars.converter("Moe", "transposed", "bool")(transposed)
        fused = {"gate_up": gate_up, "gate_up_bias": gate_up_bias}
        separate = {"gate": gate, "up": up, "gate_bias": gate_bias, "up_bias": up_bias}
        for name, array in (fused if chosen == "separate" else separate).items():
            if array is not None:
                raise ArgumentError(f"Moe: the {chosen} layout has no {name}")
        first = (
            (gate, up, gate_bias, up_bias)
            if chosen == "separate"
            else (gate_up, None, gate_up_bias, None)
        )
        self._weights = Weights(down, *first, down_bias)
        self._layer = layer_for(self._weights, chosen, transposed, activation)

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
        arrays = x, ids, routing, output, *self._weights
        result: ArrayT = self._layer.run(*arrays, workspace=workspace, stream=stream)
        return result

    def workspace_elements(self, tokens: int, selected: int) -> int:
        """Return the u32 elements of workspace that a call needs. It stops growing at 256 MiB."""
        owner = "Moe.workspace_elements"
        selected = scalars.converter(owner, "selected", "dim")(selected)
        tokens = scalars.converter(owner, "tokens", "dim")(tokens)
        return self._layer.dry_run(owner, tokens, selected).workspace_elements

    def __repr__(self) -> str:
        general = self._layer.general
        sizes = f"{general.input_features} -> {general.output_features}"
        return f"<Moe of {general.expert_count} experts, {sizes}, {general.gate_up_layout}>"
