"""The call of a mixture-of-experts layer, apart from its weights."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from mirgen import empty, expect, program
from mirgen.arithmetic import ceil_div
from mirgen.ops.common import Batch, refusing_as
from mirgen.ops.formats.storage import Storage, dtype_of, in_place
from mirgen.ops.linear.gates import Gate, activation_fields
from mirgen.ops.moe import steps
from mirgen.ops.moe.weights import Geometry, Weights
from mirgen.runtime import Family
from mirgen.runtime.call.shapes import broken_rule
from mirgen.runtime.program.dry import DryRun
from mirgen_kernels import SelectedDenseMoe
from mirgen_kernels._arrange import Arrange

_MAX_WORKSPACE_BYTES = 2**28 - 2**12
# Cards differ in their kernels, but not in their scratch.
HOPPER = 9, 0


class Layer:
    """Runs any weights of one geometry. It keeps none alive."""

    def __init__(self, geometry: Geometry, gate: Gate) -> None:
        self.geometry, self.gate = geometry, gate
        # The manual promises that much of weights that are read in place.
        self._in_order = all(each.in_place for each in (*geometry.first, geometry.down))
        storages = [*geometry.first, geometry.down]
        widths = geometry.hidden + geometry.inner + sum(s.width for s in storages if s.order)
        apart = not storages[0].goes_with(storages[-2])
        self._slot_bytes = 2 * (widths + 2 * geometry.inner * apart) + 20
        self.run = program(self._run, name="Moe", varying=("x", "ids", "routing", "output"))

    def _run(self, x: Any, ids: Any, routing: Any, output: Any, *weights: Any) -> Any:
        (experts, hidden, *_), held = self.geometry, Weights(*weights)
        batch, dtype = Batch("x", x, "bf16|f16", {"hidden": hidden}), dtype_of(x)
        ids = batch.rows("ids", ids, "u32|i32|i64", selected=None)
        routing = batch.rows(
            "routing", routing, f"{dtype}|f32", selected=(selected := ids.shape[1])
        )
        output = batch.output("output", output, dtype, hidden=hidden)
        for name, array in zip(("down", "gate", "up"), weights, strict=False):
            if array is not None:
                expect(name, array, dtype_of(array), _ANY_MATRICES, strided=1, align=16)
        first, down = self.geometry.matrices(held)
        # The chunks are of about the same size.
        size = ceil_div(batch.tokens, ceil_div(batch.tokens, self._most_tokens("Moe", selected)))
        routes = steps.Routes(
            experts, selected, steps.bucket_for(size, experts, selected), self._in_order
        )
        for rows, chosen, shares, result in batch.passes(size, ids, routing, output):
            terms = steps.project(rows, chosen, first, self.gate, down, routes, batch.scratch)
            steps.combiner(hidden, experts, selected).combine(
                shares, terms, chosen.view("u32"), result, id_words=ids.itemsize // 4
            )
        return batch.results[0]

    def _most_tokens(self, owner: str, selected: int) -> int:
        if selected > self.geometry.experts:
            rule = "the rule enough_experts is broken. "
            rule += "A token cannot select more experts than there are."
            values = {"selected_count": selected, "expert_count": self.geometry.experts}
            raise broken_rule(owner, rule, "selected_count <= expert_count", values)
        return max(1, min(steps.MAX_SLOTS, _MAX_WORKSPACE_BYTES // self._slot_bytes) // selected)

    def dry_run(
        self, owner: str, tokens: int, selected: int, capability: tuple[int, int] = HOPPER
    ) -> DryRun:
        """Trace a call of that many tokens or, if there are more, of the longest chunk."""
        geometry, tokens = self.geometry, min(tokens, self._most_tokens(owner, selected))

        def arrays_of(storage: Storage, parts: int = 1) -> tuple[Any, Any]:
            rows, columns = parts * storage.rows, storage.columns
            if storage.in_place:
                shape = (columns, rows) if geometry.transposed else (rows, columns)
            else:
                shape = ceil_div(rows, 16), Arrange(**dict(storage.fields)).line_words
            order = empty((geometry.experts, storage.width), "i32") if storage.order else None
            return empty((geometry.experts, *shape), "u16"), order

        def example() -> Any:
            first = geometry.first
            whole = geometry.layout == "fused_contiguous" and first[0].in_place
            pairs = [arrays_of(first[0], 2)] if whole else [*map(arrays_of, first)]
            words, orders = zip(arrays_of(geometry.down), *[*pairs, (None, None)][:2], strict=True)
            x, ids = empty((tokens, geometry.hidden), "bf16"), empty((tokens, selected), "i64")
            given = x, ids, empty(ids.shape, "f32"), None, *words, None, None, None, *orders
            return given, self._run(*given)

        return DryRun(owner, example, capability)

    def families(
        self, selected: int, batches: Sequence[int] = (), capability: tuple[int, int] = HOPPER
    ) -> list[Family]:
        """Return the families that the layer launches for these token counts, or for any."""
        batches = batches or [2**n for n in range(steps.MAX_SLOTS.bit_length())]
        runs = (self.dry_run("Moe", tokens, selected, capability) for tokens in batches)
        return list(dict.fromkeys(family for run in runs for family in run.families))

    def __reduce__(self) -> tuple[Any, ...]:
        return layer_for, (self.geometry, self.gate)


_ANY_MATRICES = dict.fromkeys(("experts", "rows", "columns"))


def gate_for(layout: str, activation: object) -> Gate:
    """Check an activation."""
    fields = activation_fields(activation)
    with refusing_as("Moe", SelectedDenseMoe):
        SelectedDenseMoe(
            input_features=1, output_features=1, expert_count=1, selected_count=1, **fields
        )
    return Gate(tuple(fields.items()), layout == "fused_interleaved")


@functools.lru_cache(256)
def layer_for(geometry: Geometry, gate: Gate) -> Layer:
    """Layers of one geometry share their traces."""
    return Layer(geometry, gate)


def layer_like(
    general: SelectedDenseMoe, stored: Callable[[int, int], Storage] | None = None
) -> Layer:
    """Return the layer that some general kernels' fields describe.

    Args:
        stored: Describes a matrix of some rows and columns. By default, it is bf16.
    """
    hidden, inner, layout = general.input_features, general.output_features, general.gate_up_layout
    transposed, interleaved = general.gate_transposed, layout == "fused_interleaved"
    stored = stored or functools.partial(in_place, "bf16", transposed=transposed)
    first = (stored(inner * (1 + interleaved), hidden),) * (2 - interleaved)
    down = stored(hidden, inner)
    geometry = Geometry(general.expert_count, hidden, inner, layout, transposed, first, down)
    return Layer(geometry, Gate((("activation", general.activation),), interleaved))
