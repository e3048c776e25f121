"""A mixture-of-experts layer."""

from typing import Generic, Literal

from mirgen.errors import ArgumentError
from mirgen.ops.formats.quantized import Encoded
from mirgen.ops.linear.gates import ClampedSilu
from mirgen.ops.moe.layer import gate_for, layer_for
from mirgen.ops.moe.weights import Weights, take_weights
from mirgen.runtime import ArrayT, Stream
from mirgen.runtime.call import scalars
from mirgen_kernels import GateUpLayout

LayoutName = Literal["separate", "fused_contiguous", "fused_interleaved"]


class Moe(Generic[ArrayT]):
    """Runs tokens through the experts that they select. Any thread or stream may call it.

    Weights of bf16 or f16, and biases, which may also be f32, are used in place. Of a quantized
    weight it keeps a prepared copy. With E experts, hidden size H and inner size I:

    Args:
        gate_up: [E, 2I, H], for a fused layout.
        gate: [E, I, H], with `up`, for the separate layout.
        down: [E, H, I].
        gate_up_bias: [E, 2I]. Each other bias likewise has one value for each row of its matrix.
        layout: With `gate_up`, whether the gate rows come first or are the even ones.
        transposed: Every 16-bit matrix has its last two axes swapped.
        activation: "silu", "gelu_tanh" or a `ClampedSilu`.
    """

    def __init__(
        self,
        *,
        down: ArrayT | Encoded,
        gate_up: ArrayT | Encoded | None = None,
        gate: ArrayT | Encoded | None = None,
        up: ArrayT | Encoded | None = None,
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
        combined = gate_for(chosen, activation)
        geometry, self._weights = take_weights(Weights(down, *first, down_bias), chosen, transposed)
        self._layer = layer_for(geometry, combined)

    @property
    def prepared_bytes(self) -> int:
        """The device memory that the layer has allocated for itself."""
        storages = self._layer.geometry.down, *self._layer.geometry.first
        words = [a for a, own in zip(self._weights, storages, strict=False) if not own.in_place]
        orders = {id(order): order for order in self._weights[6:] if order is not None}
        return sum(int(array.nbytes) for array in (*words, *orders.values()))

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
            x: bf16|f16[tokens, H] with any row stride, or one flat token.
            ids: u32|i32|i64[tokens, selected]. One outside the experts contributes zero.
            routing: [tokens, selected], in f32 or the dtype of `x`.
            output: [tokens, H] in the dtype of `x`, allocated when omitted.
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
        experts, hidden, inner, layout, *_ = self._layer.geometry
        return f"<Moe of {experts} experts, {hidden} -> {inner}, {layout}>"
