"""Reads a layer's tensors in the format that they are stored in, and puts them on a device."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from mirgen.errors import ArgumentError, FileError
from mirgen.integrations.checkpoints.config import Config
from mirgen.integrations.checkpoints.files import ModelFiles
from mirgen.runtime.cuda import cupy, device_info
from mirgen.runtime.device.backend import EMULATOR
from mirgen_kernels import AffineEmbedding, DenseCast

PARTS = ("weight", "scales", "biases")
"""The tensors that a layer's matrix may be made of."""

_FLOATS = ("BF16", "F16", "F32")
_CASTS = DenseCast()


class Tensors:
    """The matrices and vectors of a model, checked against its config."""

    def __init__(self, files: ModelFiles, config: Config) -> None:
        self._files, self._config = files, config

    def shape(self, layer: str) -> tuple[int, ...]:
        """Return the shape of a layer's matrix, once it is decoded."""
        if not self._is_affine(layer):
            return self._stored_shape(f"{layer}.weight", _FLOATS, 2)
        family = self.affine_family(layer)
        return family.vocab, family.hidden

    def matrix(self, layer: str, device: Any) -> Any:
        """Return a layer's matrix as bf16."""
        rows, _ = self.shape(layer)
        if not self._is_affine(layer):
            return _as_bf16(self._files.read(f"{layer}.weight"), device)
        arrays = self.affine_arrays(layer, device)
        return self.affine_family(layer).execute(*arrays, _upload(np.arange(rows), device))

    def vector(self, name: str, length: int, device: Any) -> Any:
        """Return a tensor of one axis as bf16."""
        if self._stored_shape(name, _FLOATS, 1) != (length,):
            raise FileError(f"{name} of {self._files.model} must have {length} values")
        return _as_bf16(self._files.read(name), device)

    def affine_family(self, layer: str) -> AffineEmbedding:
        """Return the kernels that decode a layer in MLX's format."""
        if not self._is_affine(layer):
            raise FileError(f"{layer} of {self._files.model} is not quantized: it has no scales")
        bits, group_size = self._quantization(layer)
        rows, words = self._stored_shape(f"{layer}.weight", ("U32",), 2)
        shapes = [self._stored_shape(f"{layer}.{part}", _FLOATS, 2) for part in PARTS[1:]]
        groups = shapes[0][1]
        if shapes != [(rows, groups)] * 2 or groups * group_size * bits != 32 * words:
            raise self._config.disagreement(
                f"it gives {layer} {bits} bits in groups of {group_size}, but the weight is "
                f"{[rows, words]}, the scales {list(shapes[0])} and the biases {list(shapes[1])}"
            )
        try:
            return AffineEmbedding(
                vocab=rows, hidden=groups * group_size, group_size=group_size, bits=bits
            )
        except ArgumentError as error:
            raise FileError(f"{layer} of {self._files.model} cannot be decoded: {error}") from None

    def affine_arrays(self, layer: str, device: Any) -> tuple[Any, Any, Any]:
        """Return the weight, scales and biases of a layer in MLX's format."""
        weight, scales, biases = (self._files.read(f"{layer}.{part}") for part in PARTS)
        convert = _upload if scales.dtype == biases.dtype == np.float16 else _as_bf16
        return _upload(weight, device), convert(scales, device), convert(biases, device)

    def _is_affine(self, layer: str) -> bool:
        return f"{layer}.scales" in self._files.names

    def _stored_shape(self, name: str, dtypes: Sequence[str], axes: int) -> tuple[int, ...]:
        dtype, shape = self._files.describe(name)
        if dtype not in dtypes or len(shape) != axes or 0 in shape:
            raise FileError(
                f"{name} of {self._files.model} must be {' or '.join(dtypes)}, not empty, with "
                f"{axes} axes, got {dtype}{list(shape)}"
            )
        return shape

    def _quantization(self, layer: str) -> tuple[Any, int]:
        """Return a layer's own bits and group size, or else the model's."""
        config = self._config
        settings = config.stated("quantization") or config.stated("quantization_config")
        own = settings.get(layer, True) if isinstance(settings, dict) else False
        if own is False:
            raise config.disagreement(f"it does not say that {layer} is quantized")
        # A layer's own entry without a mode is affine, whatever the model's mode is.
        settings = settings | {"mode": "affine"} | own if isinstance(own, dict) else settings
        if (mode := settings.get("mode", "affine")) != "affine":
            raise FileError(
                f"{layer} of {self._files.model} has the mode {mode}: only affine is read"
            )
        bits, group_size = settings.get("bits"), settings.get("group_size")
        if type(bits) is not int or type(group_size) is not int:
            raise FileError(f"{config.name} needs the bits and the group_size of {layer}")
        return bits, group_size


def _upload(values: npt.NDArray[Any], device: Any) -> Any:
    if device is not None:
        torch = importlib.import_module("torch")
        dtype = getattr(torch, values.dtype.name)
        return torch.from_numpy(values.view(np.uint8)).view(dtype).to(device, copy=True)
    if EMULATOR.get():
        return values
    device_info()  # It explains why there is no GPU.
    return cupy().asarray(values)


def _as_bf16(values: npt.NDArray[Any], device: Any) -> Any:
    casts: dict[str, Any] = {"float32": _CASTS.f32_to_bf16, "float16": _CASTS.f16_to_bf16}
    array = _upload(values, device)
    return casts[values.dtype.name](array) if values.dtype.name in casts else array
