"""`load`, which reads a checkpoint into a Transformers model and leaves its weights quantized."""

import collections
import contextlib
import copy
import os
import types
from typing import Any, NoReturn

import torch
import transformers
from transformers.quantizers import HfQuantizer
from transformers.utils import logging

import mirgen
from mirgen.errors import ArgumentError, FileError
from mirgen.integrations.checkpoints import Checkpoint, head, transfer, trial
from mirgen.integrations.checkpoints.sources import OutOfReach
from mirgen.integrations.torch.frozen import Frozen
from mirgen.integrations.transformers import generation
from mirgen.integrations.transformers.filling import Filling
from mirgen.integrations.transformers.plan import Plan
from mirgen.models.architectures import KINDS
from mirgen.runtime.device.backend import EMULATOR

_QUANTIZATION = ("quantization", "quantization_config")
# A choice that the file makes of these may download a kernel.
_IMPLEMENTATIONS = [
    f"{start}{part}_implementation" for start in ("", "_") for part in ("attn", "experts")
]


def load(
    name_or_folder: str | os.PathLike[str],
    device: torch.device | str | int = "cuda",
    *,
    revision: str | None = None,
    dtype: torch.dtype | None = None,
) -> Any:
    """Return a language model whose quantized linears and experts run on mirgen's kernels.

    Args:
        device: A GPU, or "cpu" for a model that runs inside `mirgen.emulate()`.
        dtype: bfloat16 or float16, for the activations and all that is not quantized. By default,
            it is the one that the file's own floats have, and bfloat16 for float32.
    """
    if dtype not in (None, torch.bfloat16, torch.float16):
        raise ArgumentError(
            f"load: dtype must be torch.bfloat16, torch.float16 or None, got {dtype!r}"
        )
    device = transfer.torch_device("load", device)
    if device.type == "meta" or (device.type == "cuda" and EMULATOR.get()):
        raise ArgumentError(
            f"load: device must be 'cpu' inside mirgen.emulate(), or a GPU outside it, got {device}"
        )
    checkpoint = Checkpoint(name_or_folder, revision=revision)
    checkpoint._tensors.spelling.check_method()
    config, settings = _config(checkpoint), _generation_config(checkpoint)
    emulating = device.type == "cpu" and not EMULATOR.get()
    with (
        mirgen.emulate() if emulating else contextlib.nullcontext(),
        torch.inference_mode(False),
        torch.no_grad(),
    ):
        model = _skeleton(checkpoint, config, dtype or _own_dtype(checkpoint))
        steps = Plan(Filling(model, checkpoint, device)).steps
        total = sum(step.size for step in steps)
        with logging.tqdm(total=total, desc="Loading weights", unit="B", unit_scale=True) as bar:
            for step in steps:
                step.run()
                bar.update(step.size)
    if settings and model.can_generate():
        model.generation_config = settings
    if any(isinstance(module, Frozen) for module in model.modules()):
        _mark_quantized(model, checkpoint)
    if config.model_type in KINDS and generation.can_install(model):
        generation.lend(model, plans_head=True)
    return model.eval()


def _config(checkpoint: Checkpoint) -> Any:
    """Return Transformers' config, less all that would make it quantize or fetch anything."""
    config = checkpoint._config
    if not config.kind:
        raise FileError(f"{config.name} is missing, or has no model_type")
    if config.kind not in transformers.CONFIG_MAPPING:
        raise FileError(
            f"{config.name} has the model_type {config.kind}, which this Transformers does not "
            "know: a newer one may"
        )
    if own_code := head.own_code(config):
        raise FileError(f"{checkpoint._files.model} cannot be loaded, since {own_code}")
    levels = copy.deepcopy(config.levels)
    for level in levels:
        for key in (*_QUANTIZATION, *_IMPLEMENTATIONS):
            level.pop(key, None)
    try:
        parsed = config.parse(levels[0])
    except Exception as error:  # The classes check their values with errors of every type.
        raise FileError(f"Transformers refuses {config.name}: {error}") from error
    parsed.name_or_path = checkpoint._files.model
    return parsed


def _generation_config(checkpoint: Checkpoint) -> Any:
    name, values = "generation_config.json", {}
    with contextlib.suppress(OutOfReach):
        values = checkpoint._files.document(name)
    try:
        return transformers.GenerationConfig.from_dict(values) if values else None
    except (TypeError, ValueError) as error:
        where = f"the {name} of {checkpoint._files.model}"
        raise FileError(f"Transformers refuses {where}: {error}") from error


def _own_dtype(checkpoint: Checkpoint) -> torch.dtype:
    """The tensors come first, since MLX keeps the config of the model that it started from."""
    files, config = checkpoint._files, checkpoint._config
    names = (name for name in files.names if name.endswith(".weight"))
    counts = collections.Counter(files.entry(name).dtype for name in names)
    stated = config.stated("dtype") or config.stated("torch_dtype")
    is_half = (counts["F16"], stated == "float16") > (counts["BF16"], False)
    return torch.float16 if is_half else torch.bfloat16


def _skeleton(checkpoint: Checkpoint, config: Any, dtype: torch.dtype) -> Any:
    """Build the model with no memory."""
    where = checkpoint._config.name
    if (kind := trial.model_class(config)) is None:
        raise FileError(f"{where} has the model_type {config.model_type}, of no language model")
    try:
        with torch.device("meta"):
            return kind._from_config(config, dtype=dtype)
    except Exception as error:
        raise FileError(f"{kind.__name__} cannot be built from {where}: {error}") from error


class _Quantizer(HfQuantizer):
    """Answers what Transformers asks before it saves, trains or compiles a quantized model."""

    is_trainable, is_compileable = False, True

    def __init__(self, source: str) -> None:
        super().__init__(types.SimpleNamespace(quant_method="mirgen"))
        self._source = source

    def is_serializable(self) -> NoReturn:
        raise FileError(
            "save_pretrained: this model's quantized weights are laid out for mirgen's kernels, "
            f"and are never saved so. Copy the checkpoint that they came from, {self._source}"
        )


def _mark_quantized(model: Any, checkpoint: Checkpoint) -> None:
    quantizer = _Quantizer(checkpoint._files.model)
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel):
            module.hf_quantizer, module.is_quantized = quantizer, True
            module.config._is_quantized = True
