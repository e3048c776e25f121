"""A layer of experts of any format, as steps of a program."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from mirgen import runs_on
from mirgen.arithmetic import ceil_div
from mirgen.ops.formats.storage import Matrix, Storage, dtype_of
from mirgen.ops.linear.gates import Gate
from mirgen.ops.linear.steps import elementwise, pairing_fields, share_a_launch, words_and_biases
from mirgen.ops.linear.tiles import bucket_of
from mirgen_kernels._expert_routes import ExpertRoutes
from mirgen_kernels._long_experts import LongExperts
from mirgen_kernels._tiled_experts import TiledExperts

# One block groups the slots, and batches lie along the grid's y.
MAX_SLOTS = 2**15

Scratch: TypeAlias = Callable[[str, tuple[int, ...], str], Any]


class Routes(NamedTuple):
    """What the products of one batch of tokens share.

    Attributes:
        in_order: A token's result must have the same bits in any batch.
    """

    experts: int
    selected: int
    bucket: int
    in_order: bool


def bucket_for(tokens: int, experts: int, selected: int) -> int:
    """Past some hundred slots for each expert, all batches take the same tiles."""
    return bucket_of(tokens, bucket_of(max(8, ceil_div(512 * experts, selected)), MAX_SLOTS))


def project(
    x: Any,
    ids: Any,
    first: Sequence[Matrix],
    gate: Gate,
    down: Matrix,
    routes: Routes,
    scratch: Scratch,
    factors: Any = None,
) -> Any:
    """Return each slot's result, [tokens * selected, hidden]. One with no expert is not written.

    Args:
        factors: f32[tokens], which `x` still lacks.
    """
    slots, dtype = x.shape[0] * routes.selected, dtype_of(x)
    words, id_words = ids.view("u32"), ids.itemsize // 4
    storages = first[0].storage, first[-1].storage, down.storage
    is_long = factors is None and _are_long(storages, dtype, routes) and runs_on(LongExperts, x)

    def kernels_for(storage: Storage, gate: Gate | None, is_first: bool) -> Any:
        if is_long:
            return _kernels(LongExperts, storage, gate, routes)
        more = {"routes_ready": not is_first, "scaled_inputs": is_first and factors is not None}
        return _kernels(TiledExperts, storage, gate, routes, in_order=routes.in_order, **more)

    second, schedule = kernels_for(down.storage, None, False), None
    if is_long or second.scheduled:
        schedule = scratch("schedule", (5 * slots,), "u32")
        combiner(down.storage.rows, *routes[:2]).group(
            words, schedule, slots=slots, batch_slots=second.batch_slots, id_words=id_words
        )

    def multiply(name: str, rows: Any, matrices: Sequence[Matrix], kernels: Any) -> Any:
        sharers, order = slots // rows.shape[0], matrices[0].order
        if order is not None:
            gathered = scratch(f"input of {name}", (slots, order.shape[1]), dtype)
            rows = elementwise().gather(
                rows, order, words, gathered, sharers=sharers, id_words=id_words
            )
            sharers = 1
        (weight, *others), kind = words_and_biases(matrices)
        output = scratch(name, (slots, kernels.result_features), dtype)
        options = {"sharers": sharers, "bias_kind": kind}
        if is_long:
            return kernels.multiply(rows, schedule, weight, output, *others, **options)
        options |= {"id_words": id_words, "factors": factors if kernels.scaled_inputs else None}
        return kernels.multiply(rows, words, weight, output, schedule, *others, **options)

    if len(first) == 1 or share_a_launch(first):
        inner = multiply("inner", x, first, kernels_for(first[0].storage, gate, True))
    else:
        both = [
            multiply(name, x, [matrix], kernels_for(matrix.storage, None, True))
            for name, matrix in zip(("gate", "up"), first, strict=True)
        ]
        inner = elementwise(gate.fields).gate(
            both[0], both[1], scratch("inner", both[0].shape, dtype)
        )
    return multiply("terms", inner, [down], second)


@functools.lru_cache(1024)
def _are_long(storages: tuple[Storage, ...], dtype: str, routes: Routes) -> bool:
    suit = all(storage.is_operand_of(dtype) for storage in storages)
    return suit and bool(_kernels(LongExperts, storages[-1], None, routes).pays)


@functools.lru_cache(256)
def combiner(hidden: int, experts: int, selected: int) -> ExpertRoutes:
    return ExpertRoutes(hidden=hidden, expert_count=experts, selected_count=selected)


@functools.lru_cache(1024)
def _kernels(family: type, storage: Storage, gate: Gate | None, routes: Routes, **more: Any) -> Any:
    return family(
        **dict(storage.fields),
        **pairing_fields(gate),
        output_features=storage.rows,
        expert_count=routes.experts,
        selected_count=routes.selected,
        token_bucket=routes.bucket,
        **more,
    )
