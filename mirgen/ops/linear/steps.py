"""Products by matrices of any format, as steps of a program."""

import functools
from collections.abc import Sequence
from typing import Any

from mirgen import empty
from mirgen.ops.common import bits_of
from mirgen.ops.formats.storage import FLOAT_KINDS, Matrix, Storage, dtype_of
from mirgen.ops.linear.gates import Fields, Gate
from mirgen_kernels._elementwise import Elementwise
from mirgen_kernels._tiled_linear import TiledLinear

_LARGEST_BUCKET = 4096


def bucket_of(tokens: int, largest: int = _LARGEST_BUCKET) -> int:
    """Return the bucket whose tiles serve a batch."""
    bucket = 1 if tokens == 1 else 8
    while bucket < largest and bucket < tokens:
        bucket *= 2
    return bucket


def words_and_biases(matrices: Sequence[Matrix]) -> tuple[list[Any], int]:
    """Return each matrix and its bias as the kernels take them, and the kind of the biases."""
    arrays, kind = list[Any](), 0
    for _, words, _, bias in matrices:
        arrays += (
            bits_of(words, "u16"),
            None if bias is None else bits_of(bias, "u16"),
        )
        kind = kind if bias is None else FLOAT_KINDS.index(dtype_of(bias))
    return arrays, kind


def share_a_launch(matrices: Sequence[Matrix]) -> bool:
    """Tell whether matrices, and their biases, are stored alike."""
    kinds = {dtype_of(matrix.bias) for matrix in matrices if matrix.bias is not None}
    return len(kinds) < 2 and all(matrices[0].storage.goes_with(m.storage) for m in matrices[1:])


@functools.lru_cache(64)
def elementwise(gate: Fields = ()) -> Elementwise:
    return Elementwise(**dict(gate))


def multiply(
    x: Any,
    output: Any,
    matrices: Sequence[Matrix],
    gate: Gate | None = None,
    *,
    steady: bool = False,
) -> None:
    """Write the products by up to three matrices side by side or, with a gate, those of a pair.

    Args:
        steady: No launch nearby writes the weights, even those that are in place.
    """
    if len(matrices) > 1 and not share_a_launch(matrices):
        if gate:
            both = [empty(output.shape, output.dtype) for _ in matrices]
            for matrix, own in zip(matrices, both, strict=True):
                multiply(x, own, [matrix], steady=steady)
            elementwise(gate.fields).gate(both[0], both[1], output)
            return
        for matrix in matrices:
            multiply(x, output[:, : matrix.storage.rows], [matrix], steady=steady)
            output = output[:, matrix.storage.rows :]
        return
    first = matrices[0]
    if first.order is not None:
        x = elementwise().gather(x, first.order)
    steady = steady or not first.storage.in_place
    storages = tuple([matrix.storage for matrix in matrices])
    (weight, *others), kind = words_and_biases(matrices)
    _kernels(storages, gate, bucket_of(x.shape[0]), steady).multiply(
        x, weight, output, *others, bias_kind=kind
    )


def pairing_fields(gate: Gate | None) -> dict[str, Any]:
    if gate is None:
        return {}
    return {"pairing": "interleaved" if gate.interleaved else "separate", **dict(gate.fields)}


@functools.lru_cache(1024)
def _kernels(
    storages: tuple[Storage, ...], gate: Gate | None, bucket: int, steady: bool
) -> TiledLinear:
    names = "output_features", "second_features", "third_features"
    fields: dict[str, Any] = dict(storages[0].fields) | {
        name: s.rows for name, s in zip(names, storages, strict=False)
    }
    return TiledLinear(**fields, **pairing_fields(gate), token_bucket=bucket, steady_weights=steady)
