"""Checks a layer's weights, and prepares those that are quantized."""

from typing import Any, NamedTuple

from mirgen import expect, program
from mirgen.errors import ArgumentError
from mirgen.ops.formats.quantized import Encoded
from mirgen.ops.formats.storage import Matrix, Storage, dtype_of, in_place, own_dtype


class Weights(NamedTuple):
    """A layer's arrays. In a fused layout that is read in place, `gate` holds the up rows too."""

    down: Any
    gate: Any
    up: Any = None
    gate_bias: Any = None
    up_bias: Any = None
    down_bias: Any = None
    down_order: Any = None
    gate_order: Any = None
    up_order: Any = None


class Geometry(NamedTuple):
    """All about a layer's weights but where they are. `first` is of gate and up, apart or not."""

    experts: int
    hidden: int
    inner: int
    layout: str
    transposed: bool
    first: tuple[Storage, ...]
    down: Storage

    def matrices(self, w: Weights) -> tuple[list[Matrix], Matrix]:
        """Inside a program, return the gate's and the up's, and the down projection's."""
        gate, up, gate_bias, up_bias = w[1:5]
        if self.layout == "fused_contiguous":
            inner = self.inner
            if up is None:
                gate, up = (
                    (gate[..., :inner], gate[..., inner:])
                    if self.transposed
                    else (gate[:, :inner], gate[:, inner:])
                )
            if gate_bias is not None:
                gate_bias, up_bias = gate_bias[:, :inner], gate_bias[:, inner:]
        first = zip(self.first, (gate, up), w[7:], (gate_bias, up_bias), strict=False)
        return [Matrix(*parts) for parts in first], Matrix(
            self.down, w.down, w.down_order, w.down_bias
        )


def take_weights(given: Weights, layout: str, transposed: bool) -> tuple[Geometry, Weights]:
    """Return the geometry of some weights, and the arrays that the kernels read."""
    quantized = [isinstance(each, Encoded) for each in given[:3] if each is not None]
    if transposed and quantized and all(quantized):
        raise ArgumentError("Moe: a quantized weight is never transposed")
    arrays = [each.codes if isinstance(each, Encoded) else each for each in given[:6]]
    shapes = [each.shape if isinstance(each, Encoded) else None for each in given[:3]]
    experts, hidden, inner = _check(layout != "separate", transposed, shapes, *arrays)

    def matrices(weight: Any, rows: int, columns: int, parts: int = 1) -> list[Matrix]:
        if isinstance(weight, Encoded):
            return weight._prepare("Moe", parts)
        storage = in_place(dtype_of(weight), rows, columns, transposed)
        return [Matrix(storage, weight), Matrix(storage, None)][:parts]

    (down,) = matrices(given.down, hidden, inner)
    if layout == "fused_interleaved":
        first = matrices(given.gate, 2 * inner, hidden)
    elif layout == "fused_contiguous":
        first = matrices(given.gate, inner, hidden, 2)
    else:
        first = matrices(given.gate, inner, hidden) + matrices(given.up, inner, hidden)
    gate, up = (*first, Matrix(down.storage, None))[:2]
    storages = tuple(matrix.storage for matrix in first)
    weights = Weights(
        down.words, gate.words, up.words, *given[3:6], down.order, gate.order, up.order
    )
    return Geometry(experts, hidden, inner, layout, transposed, storages, down.storage), weights


def _declare(fused: bool, transposed: bool, shapes: list[Any], *arrays: Any) -> tuple[int, ...]:
    """A quantized weight comes as its shape, and its codes, which say where it is."""

    def matrix(index: int, name: str, **sizes: int | None) -> tuple[int, ...]:
        array, shape = arrays[index], shapes[index]
        if shape is None:
            experts, *others = sizes.items()
            axes = dict([experts, *(others[::-1] if transposed else others)])
            shape = expect(name, array, own_dtype(array, "bf16|f16"), axes, align=16).shape
            return (shape[0], shape[2], shape[1]) if transposed else shape
        if len(shape) != 3 or any(
            n not in (None, own) for n, own in zip(sizes.values(), shape, strict=True)
        ):
            wanted = ", ".join(axis if n is None else f"{axis}={n}" for axis, n in sizes.items())
            raise ArgumentError(f"Moe: {name} must be [{wanted}], got a weight of {list(shape)}")
        return tuple(map(int, shape))

    experts, hidden, inner = matrix(0, "down", experts=None, hidden=None, inner=None)
    rows = {"2 * inner": 2 * inner} if fused else {"inner": inner}
    biases = [("down", arrays[5], {"hidden": hidden})]
    for index, name in enumerate(["gate_up"] if fused else ["gate", "up"], 1):
        matrix(index, name, experts=experts, **rows, hidden=hidden)
        biases.append((name, arrays[index + 2], rows))
    for name, bias, axes in biases:
        if bias is not None:
            expect(
                f"{name}_bias", bias, own_dtype(bias, "bf16|f16|f32"), {"experts": experts, **axes}
            )
    return experts, hidden, inner


_check = program(_declare, name="Moe")
