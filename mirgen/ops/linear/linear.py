"""A linear layer."""

import functools
import math
from typing import Any, Generic

from mirgen import expect, program
from mirgen.errors import ArgumentError
from mirgen.ops.common import on_rows
from mirgen.ops.formats.quantized import Encoded
from mirgen.ops.formats.storage import Matrix, Storage, dtype_of, in_place, own_dtype
from mirgen.ops.linear import steps
from mirgen.ops.linear.tiles import SHORT_BATCH
from mirgen.runtime import ArrayT, Stream
from mirgen.runtime.device.libraries import inspect, library_of


class Linear(Generic[ArrayT]):
    """Computes `weight @ x + bias` with f32 sums. Any thread or stream may call it.

    Args:
        weight: bf16 or f16 [output_features, input_features], which is used in place. Or a
            quantized weight, of which it keeps a prepared copy, or a `Packed` one.
        bias: bf16, f16 or f32 [output_features], used in place.
    """

    def __init__(self, weight: ArrayT | Encoded, bias: ArrayT | None = None) -> None:
        if not isinstance(weight, Encoded):
            matrix = Matrix(in_place(*_check_weight(weight)), weight)
        elif len(weight.shape) == 2:
            (matrix,) = weight._prepare("Linear")
        else:
            raise ArgumentError(f"Linear: weight must have two axes, got {weight!r}")
        _check_bias(matrix.storage.rows, matrix.words, bias)
        self._matrix = matrix._replace(bias=bias)
        self._run = _programs_for(matrix.storage)

    @property
    def input_features(self) -> int:
        return self._matrix.storage.columns

    @property
    def output_features(self) -> int:
        return self._matrix.storage.rows

    @property
    def prepared_bytes(self) -> int:
        """The device memory that the layer has allocated for itself."""
        storage, words, order, _ = self._matrix
        return (
            0 if storage.in_place else sum(int(a.nbytes) for a in (words, order) if a is not None)
        )

    def __call__(
        self, x: ArrayT, output: ArrayT | None = None, *, stream: Stream | None = None
    ) -> ArrayT:
        """Return each token's product, in the dtype of `x`.

        Args:
            x: bf16|f16[..., input_features]. With two axes, it may have any row stride.
            output: [..., output_features], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        result: ArrayT = self._run(x, output, *self._matrix[1:], stream=stream)
        return result

    def __repr__(self) -> str:
        kind = dict(self._matrix.storage.fields)["weight_format"]
        kind = dtype_of(self._matrix.words) if self._matrix.storage.in_place else kind
        return f"<Linear {self.input_features} -> {self.output_features}, {kind}>"


def _declare_weight(weight: Any) -> tuple[str, int, int]:
    axes = dict.fromkeys(("output_features", "input_features"))
    rows, columns = expect("weight", weight, own_dtype(weight, "bf16|f16"), axes, align=16).shape
    return dtype_of(weight), rows, columns


def _declare_bias(rows: int, weight: Any, bias: Any) -> None:
    if bias is not None:
        expect("bias", bias, own_dtype(bias, "bf16|f16|f32"), {"output_features": rows})


_check_weight, _check_bias = (
    program(_declare_weight, name="Linear"),
    program(_declare_bias, name="Linear"),
)


def _run(
    storage: Storage, aligned: bool, x: Any, output: Any, weight: Any, order: Any, bias: Any
) -> Any:
    if storage.in_place:
        storage = in_place(*_declare_weight(weight))
    inputs, outputs = {"input_features": storage.columns}, {"output_features": storage.rows}
    matrices = [Matrix(storage, weight, order, bias)]
    return on_rows(
        x, inputs, output, outputs, lambda x, y: steps.multiply(x, y, matrices, aligned=aligned)
    )


class _Programs:
    """Runs the program for inputs that may lie anywhere, or the one for long and aligned ones."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._any, self._aligned = (
            program(functools.partial(_run, storage, flag), name="Linear", varying=("x", "output"))
            for flag in (False, True)
        )

    def __call__(self, x: Any, *arrays: Any, stream: Stream | None = None) -> Any:
        is_long = library_of(x) is not None and math.prod(x.shape[:-1]) > SHORT_BATCH
        is_aligned = is_long and inspect("Linear", "x", x)[0].address(x) % 16 == 0
        return (self._aligned if is_aligned else self._any)(x, *arrays, stream=stream)

    def __reduce__(self) -> tuple[Any, ...]:
        return _programs_for, (self._storage,)


@functools.lru_cache(256)
def _programs_for(storage: Storage) -> _Programs:
    """Layers that are stored alike share their traces."""
    return _Programs(storage)
