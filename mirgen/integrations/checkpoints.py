"""Reads a language model's embedding and head from a safetensors checkpoint."""

import importlib
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from mirgen.errors import ArgumentError, FileError
from mirgen.integrations.model_files import CONFIG, ModelFiles
from mirgen.ops import OutputHead
from mirgen.runtime.cuda import cupy, device_info
from mirgen.runtime.device.backend import EMULATOR
from mirgen_kernels import AffineEmbedding, DenseCast

__all__ = ["Checkpoint"]

_EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings", "embed_in", "tok_embeddings", "embeddings")
_HEADS = ("lm_head", "embed_out", "output_layer", "output", "head")
_FLOATS = ("BF16", "F16", "F32")
_WIDTHS = ("word_embed_proj_dim", "hidden_size", "n_embd", "d_model")
_MULTIPLIERS = ("logit_scale", "lm_head_multiplier", "output_multiplier")
_SOFTCAPS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")
_CASTS = DenseCast()


class Checkpoint:
    """A model in a folder, or on the Hugging Face hub. Only the tensors that are used are read.

    Its methods give PyTorch tensors on `device`. With no device they give CuPy arrays, or NumPy
    arrays inside `mirgen.emulate()`.
    """

    def __init__(self, model: str | os.PathLike[str], *, revision: str | None = None) -> None:
        if not isinstance(model, str | os.PathLike) or model == "":
            raise ArgumentError(f"Checkpoint: model must be a folder or a hub name, got {model!r}")
        self._files = ModelFiles(os.fspath(model), revision)

    @property
    def embedding_name(self) -> str:
        """The embedding's layer, such as `model.embed_tokens`."""
        if name := self._find(_EMBEDDINGS):
            return name
        raise FileError(f"{self._files.model} has no layer named {' or '.join(_EMBEDDINGS)}")

    @property
    def head_name(self) -> str:
        """The head's layer. A tied head is the embedding."""
        name = self._find(_HEADS)
        if name is None and self._setting("tie_word_embeddings") is False:
            raise self._disagreement(
                f"it says that the head is not tied, and there is no {_HEADS[0]}"
            )
        if name is None:
            self._refuse_unknown_head(self.embedding_name)
        return name or self.embedding_name

    def weight(self, layer: str, *, device: Any = None) -> Any:
        """Return a layer's matrix as bf16. f32 and f16 are cast, and MLX's format is decoded."""
        if f"{layer}.scales" in self._files.names:
            family, weight, scales, biases = self.quantized(layer, device=device)
            return family.execute(weight, scales, biases, _upload(np.arange(family.vocab), device))
        self._check_sizes(layer, *self._shape(f"{layer}.weight", _FLOATS, 2))
        return _as_bf16(self._files.read(f"{layer}.weight"), device)

    def quantized(self, layer: str, *, device: Any = None) -> tuple[AffineEmbedding, Any, Any, Any]:
        """Return the kernels for an MLX-quantized layer, and its weight, scales and biases."""
        names = [f"{layer}.{part}" for part in ("weight", "scales", "biases")]
        if names[1] not in self._files.names:
            raise FileError(f"{layer} of {self._files.model} is not quantized: it has no scales")
        bits, group_size = self._quantization(layer)
        rows, words = self._shape(names[0], ("U32",), 2)
        shapes = [self._shape(name, _FLOATS, 2) for name in names[1:]]
        groups = shapes[0][1]
        if shapes != [(rows, groups)] * 2 or groups * group_size * bits != 32 * words:
            raise self._disagreement(
                f"it gives {layer} {bits} bits in groups of {group_size}, but the weight is "
                f"{[rows, words]}, the scales {list(shapes[0])} and the biases {list(shapes[1])}"
            )
        self._check_sizes(layer, rows, groups * group_size)
        try:
            family = AffineEmbedding(
                vocab=rows, hidden=groups * group_size, group_size=group_size, bits=bits
            )
        except ArgumentError as error:
            raise FileError(f"{layer} of {self._files.model} cannot be decoded: {error}") from None
        weight, scales, biases = map(self._files.read, names)
        convert = _upload if scales.dtype == biases.dtype == np.float16 else _as_bf16
        return family, _upload(weight, device), convert(scales, device), convert(biases, device)

    def output_head(self, *, device: Any = None, **options: Any) -> OutputHead[Any]:
        """Return the head, with its bias, scale and softcap. `options` go to `OutputHead`."""
        return OutputHead(**self._head_arguments(device, options))

    def _head_arguments(self, device: Any, options: dict[str, Any]) -> dict[str, Any]:
        layer = self.head_name
        found = {
            "logit_scale": 1 if "logit_scale" in options else self._logit_scale(),
            "softcap": next(filter(None, map(self._positive, _SOFTCAPS)), None),
            "weight": self.weight(layer, device=device),
            "bias": None,
        }
        # A tied head may still have a bias of its own.
        if biased := self._find(_HEADS, "bias"):
            name, rows = f"{biased}.bias", len(found["weight"])
            if self._shape(name, _FLOATS, 1) != (rows,):
                raise FileError(f"{name} of {self._files.model} must have {rows} values")
            found["bias"] = _as_bf16(self._files.read(name), device)
        return found | options

    def _logit_scale(self) -> float:
        scale: float = math.prod(self._positive(name) or 1 for name in _MULTIPLIERS)
        scaling, kind = self._positive("logits_scaling") or 1, str(self._setting("model_type"))
        if scaling != 1 and not kind.startswith(("granite", "hyperclovax")):
            raise FileError(
                f"{self._config_name} has logits_scaling, which some models divide by and others "
                "multiply by: pass logit_scale="
            )
        return scale / scaling if kind.startswith("granite") else scale * scaling

    def _refuse_unknown_head(self, embedding: str) -> None:
        """Before taking the head for tied, look for a head or a bias under another name."""
        table = self._files.describe(f"{embedding}.weight")[1]
        endings = (".bias",) if self._setting("tie_word_embeddings") else (".bias", ".weight")
        known = (f"{embedding}.weight", f"{self._find(_HEADS, 'bias')}.bias")
        for name in self._outer_names():
            if not name.endswith(endings) or name in known or re.search("norm|ln|pe|pos", name):
                continue
            if self._files.describe(name)[1] in (table, table[:1]):
                raise FileError(
                    f"{name} of {self._files.model} may belong to a head, but a head is known only "
                    f"by the names {', '.join(_HEADS)}. Read it with Checkpoint.weight"
                )

    def _outer_names(self) -> list[str]:
        """Return the tensors that belong to no numbered layer."""
        return [name for name in self._files.names if not re.search(r"\.\d+\.", name)]

    def _find(self, layers: Sequence[str], part: str = "weight") -> str | None:
        """Return the layer that is nested least. The others belong to a vision or draft model."""
        endings = tuple(f".{layer}.{part}" for layer in layers)
        names = [name for name in self._outer_names() if f".{name}".endswith(endings)]
        names.sort(key=lambda name: ("language_model" not in name, name.count("."), name))
        return names[0].removesuffix(f".{part}") if names else None

    def _shape(self, name: str, dtypes: Sequence[str], axes: int) -> tuple[int, ...]:
        dtype, shape = self._files.describe(name)
        if dtype not in dtypes or len(shape) != axes or 0 in shape:
            raise FileError(
                f"{name} of {self._files.model} must be {' or '.join(dtypes)}, not empty, with "
                f"{axes} axes, got {dtype}{list(shape)}"
            )
        return shape

    def _setting(self, name: str) -> Any:
        """A multimodal model keeps its language model's settings apart."""
        config = self._files.config
        text = config.get("text_config")
        return text.get(name, config.get(name)) if isinstance(text, dict) else config.get(name)

    def _positive(self, name: str) -> Any:
        value = self._setting(name)
        if value is not None and not (type(value) in (int, float) and 0 < value < math.inf):
            raise FileError(
                f"{name} in {self._config_name} must be a positive number, got {value!r}"
            )
        return value

    def _check_sizes(self, layer: str, *shape: int) -> None:
        if layer in (self._find(_EMBEDDINGS), self._find(_HEADS)):
            width = next((name for name in _WIDTHS if self._setting(name)), _WIDTHS[1])
            for name, size in zip(("vocab_size", width), shape, strict=True):
                if (said := self._setting(name)) not in (None, size):
                    raise self._disagreement(f"its {name} is {said}, but {layer} is {list(shape)}")

    def _quantization(self, layer: str) -> tuple[Any, int]:
        """Return a layer's own bits and group size, or else the model's."""
        settings = self._setting("quantization") or self._setting("quantization_config")
        own = settings.get(layer, True) if isinstance(settings, dict) else False
        if own is False:
            raise self._disagreement(f"it does not say that {layer} is quantized")
        # A layer's own entry without a mode is affine, whatever the model's mode is.
        settings = settings | {"mode": "affine"} | own if isinstance(own, dict) else settings
        if (mode := settings.get("mode", "affine")) != "affine":
            raise FileError(
                f"{layer} of {self._files.model} has the mode {mode}: only affine is read"
            )
        bits, group_size = settings.get("bits"), settings.get("group_size")
        if type(bits) is not int or type(group_size) is not int:
            raise FileError(f"{self._config_name} needs the bits and the group_size of {layer}")
        return bits, group_size

    @property
    def _config_name(self) -> str:
        return f"the {CONFIG} of {self._files.model}"

    def _disagreement(self, how: str) -> FileError:
        return FileError(f"{self._config_name} disagrees with the tensors: {how}")

    def __repr__(self) -> str:
        return f"Checkpoint({self._files.model!r})"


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
