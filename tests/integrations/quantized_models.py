"""Checkpoints of tiny models in any spelling, each with a twin that has the decoded weights."""

import re

import numpy as np

from tests.integrations import spellings
from tests.integrations.models import tiny
from tests.integrations.spellings import BF16, SPELLINGS, named, save

PROJECTIONS = r"_proj$"
# Every matrix has 64 columns, so that one compile serves many.
SQUARE = {"intermediate_size": 64, "num_key_value_heads": 2, "initializer_range": 0.1}


def write(folder, random, kind, spelling, style=None, layers=PROJECTIONS, floats=BF16, **settings):
    """Return the twin, in f32, and the tensors and config that were saved."""
    import torch

    config, writer = SPELLINGS.get(spelling, ({}, spellings.plain))
    # Each token takes every expert, so that no rounding changes its choice.
    sizes = {"num_experts_per_tok": 4} if style else {}
    sizes |= {"moe_intermediate_size": 64} if kind == "Qwen3Moe" else {}
    twin, tensors = tiny(kind, "cpu", **SQUARE | sizes | settings), {}
    twin = type(twin)._from_config(twin.config, dtype=torch.float32).eval().requires_grad_(False)
    for name, parameter in twin.named_parameters():
        layer, _, part = name.rpartition(".")
        if layer.endswith(".experts"):
            if part == "down_proj":
                tensors |= _experts(twin.get_submodule(layer), layer, writer, random, style)
            continue
        if part == "weight" and parameter.dim() == 2 and re.search(layers, layer):
            parts, values = writer(random, tuple(parameter.shape))
            tensors |= named(layer, parts)
        else:
            values = parameter.numpy() + random.normal(size=parameter.shape) * 0.05
            tensors[name] = values = values.astype(floats)
        parameter.copy_(torch.tensor(values.astype("f4")))
    if kind == "Mixtral":
        tensors = {name.replace(".mlp.", ".block_sparse_moe."): t for name, t in tensors.items()}
    config = twin.config.to_diff_dict() | {"dtype": "bfloat16"} | config
    save(folder, tensors, config)
    return twin, tensors, config


def _experts(module, layer, writer, random, style):
    import torch

    count, *sizes = module.down_proj.shape
    sizes = count, *(sizes[::-1] if module.is_transposed else sizes)
    prefix = layer.removesuffix(".experts")
    tensors, *both = spellings.experts(writer, random, prefix, sizes, style, module.has_bias)
    for end, (gate, up, down) in zip(["", "_bias"][: 1 + module.has_bias], both, strict=False):
        fused = np.stack([gate, up], 2 - module.is_concatenated).reshape(count, -1, *up.shape[2:])
        for name, values in (("gate_up_proj", fused), ("down_proj", down)):
            values = torch.tensor(values.astype("f4"))
            getattr(module, name + end).copy_(
                values.mT if module.is_transposed and not end else values
            )
    return tensors
