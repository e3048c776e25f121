"""Products by matrices of any format, as steps of a program."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from mirgen import empty, runs_on
from mirgen.ops.common import bits_of
from mirgen.ops.formats.storage import Matrix, Storage, dtype_of
from mirgen.ops.linear.gates import Fields, Gate
from mirgen.ops.linear.tiles import SHORT_BATCH, bucket_of, long_tile, medium_tile
from mirgen.ops.norm.steps import Norm, kind_of
from mirgen_kernels._elementwise import Elementwise
from mirgen_kernels._long_linear import LongLinear
from mirgen_kernels._medium_linear import MediumLinear
from mirgen_kernels._residual_linear import ResidualLinear
from mirgen_kernels._tiled_linear import TiledLinear


class Deferred(NamedTuple):
    """A norm's result but for each token's factor, which the next product works out and applies."""

    rows: Any
    squares: Any
    eps: float


def words_and_biases(matrices: Sequence[Matrix]) -> tuple[list[Any], int]:
    """Return each matrix and its bias as the kernels take them, and the kind of the biases."""
    arrays, kind = list[Any](), 0
    for _, words, _, bias in matrices:
        arrays += (
            bits_of(words, "u16"),
            None if bias is None else bits_of(bias, "u16"),
        )
        kind = kind if bias is None else kind_of(bias)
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
    aligned: bool = False,
) -> None:
    """Write the products by up to three matrices side by side or, with a gate, those of a pair.

    Args:
        x: An array, or a `Deferred`.
        output: In the dtype of `x` or, with no gate, in f32.
        steady: No launch nearby writes the weights, even those that are in place.
        aligned: `x` is known to start at a multiple of 16 bytes.
    """
    if len(matrices) > 1 and not share_a_launch(matrices):
        if gate:
            both = [empty(output.shape, output.dtype) for _ in matrices]
            for matrix, own in zip(matrices, both, strict=True):
                multiply(x, own, [matrix], steady=steady, aligned=aligned)
            elementwise(gate.fields).gate(both[0], both[1], output)
            return
        for matrix in matrices:
            multiply(x, output[:, : matrix.storage.rows], [matrix], steady=steady, aligned=aligned)
            output = output[:, matrix.storage.rows :]
        return
    first, (x, squares, eps) = matrices[0], x if isinstance(x, Deferred) else (x, None, 0.0)
    storages, keeps_sums = tuple([matrix.storage for matrix in matrices]), dtype_of(output) == "f32"
    (weight, *others), kind = words_and_biases(matrices)
    x, bucket = in_order_of(first, x), bucket_of(x.shape[0])
    is_plain = squares is None and not keeps_sums and first.storage.is_operand_of(dtype_of(x))
    tile = medium_tile(storages, gate is not None, bucket) if is_plain else None
    if tile and runs_on(MediumLinear, x):
        sizes = {"tile_rows": tile[0], "tile_tokens": tile[1]}
        medium = _kernels(MediumLinear, storages, gate, bucket, **sizes)
        medium.multiply(x, weight, output, *others, bias_kind=kind)
        return
    if is_plain and bucket > SHORT_BATCH and runs_on(LongLinear, x):
        size = long_tile(sum(each.rows for each in storages), x.shape[0])
        mapped = _has_aligned_rows(x, aligned)
        long = _kernels(LongLinear, storages, gate, bucket, tile_tokens=size, mapped=mapped)
        long.multiply(x, weight, output, *others, aligned=x if mapped else None, bias_kind=kind)
        return
    kernels = _kernels(
        TiledLinear,
        storages,
        gate,
        bucket,
        steady_weights=steady or not first.storage.in_place,
        deferred_features=first.storage.columns * (squares is not None),
        keeps_sums=keeps_sums,
    )
    outputs = (None, output) if keeps_sums else (output, None)
    kernels.multiply(x, weight, *outputs, *others, squares=squares, bias_kind=kind, eps=eps)


def _has_aligned_rows(x: Any, starts_aligned: bool) -> bool:
    """A program aligns its own arrays as its kernels ask."""
    pitch, is_own = x.layout.strides[0], x.root.kind == "fresh" and x.offset % 16 == 0
    return bool((starts_aligned or is_own) and pitch % 16 == 0 and pitch >= 2 * x.shape[1])


def product(x: Any, features: int, matrices: Sequence[Matrix], gate: Gate | None = None) -> Any:
    """Return what `multiply` writes, for weights that are steady and an aligned input."""
    rows = x.rows if isinstance(x, Deferred) else x
    multiply(
        x,
        output := empty((rows.shape[0], features), rows.dtype),
        matrices,
        gate,
        steady=True,
        aligned=True,
    )
    return output


def add_product(residual: Any, x: Any, matrix: Matrix, norm: Norm) -> Deferred:
    """Add the product of a few tokens to an f32 stream, and return the stream's norm."""
    (weight, bias), kind = words_and_biases([matrix])
    arrays = in_order_of(matrix, x), weight, residual, norm.words, bias
    kernels = _adder(matrix.storage, bucket_of(x.shape[0]))
    rows, squares = kernels.add(
        *arrays, bias_kind=kind, kind=kind_of(norm.weight), offset=norm.offset
    )
    return Deferred(rows, squares, norm.eps)


def in_order_of(matrix: Matrix, x: Any) -> Any:
    """Return an input with its columns in the order in which a matrix keeps its own."""
    return x if matrix.order is None else elementwise().gather(x, matrix.order)


def pairing_fields(gate: Gate | None) -> dict[str, Any]:
    if gate is None:
        return {}
    return {"pairing": "interleaved" if gate.interleaved else "separate", **dict(gate.fields)}


@functools.lru_cache(1024)
def _kernels(
    family: type, storages: tuple[Storage, ...], gate: Gate | None, bucket: int, **more: Any
) -> Any:
    names = "output_features", "second_features", "third_features"
    rows = {name: each.rows for name, each in zip(names, storages, strict=False)}
    fields = dict(storages[0].fields) | pairing_fields(gate)
    return family(**fields, **rows, token_bucket=bucket, **more)


@functools.lru_cache(256)
def _adder(storage: Storage, bucket: int) -> ResidualLinear:
    return ResidualLinear(**dict(storage.fields), output_features=storage.rows, token_bucket=bucket)
