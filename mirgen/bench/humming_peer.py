"""Humming's products for a layer of MXFP4 experts. Sorting, the gate and the sum are left out."""

import json
from typing import Any

import torch
from humming.layer import HummingLayer
from humming.testing.data import generate_moe_tensors
from humming.tune import get_heuristics_config

from mirgen.bench.harness import as_tensor
from mirgen.ops import Mxfp4

_COMPUTE = json.dumps({"gemm_type": "indexed"})


class Products:
    """Runs on the same codes as the layer that it is compared with."""

    def __init__(self, gate_up: Mxfp4, down: Mxfp4) -> None:
        self._layers = [_layer(gate_up), _layer(down)]

    def prepare(self, x: Any, ids: Any) -> list[Any]:
        """Return the keywords of both products, for each call's choice of experts."""
        x, ids = as_tensor(x), as_tensor(ids)
        slots, both = ids[0].numel(), []
        inner = torch.randn(slots, self._layers[1].shape_k, dtype=x.dtype, device=x.device)
        for layer, inputs in zip(self._layers, (x, inner), strict=True):
            tuning = get_heuristics_config(layer.humming_config, slots, gemm_type="indexed")
            shared = {"inputs": inputs, "top_k": slots // len(inputs)}
            shared |= {"compute_config": _COMPUTE, "tuning_config": json.dumps(tuning)}
            names = "sorted_ids", "expert_ids", "num_tokens_padded"
            routes = (
                generate_moe_tensors(each, layer.num_experts, "indexed", tuning["block_shape"][0])
                for each in ids
            )
            both.append([shared | dict(zip(names, each[2:], strict=True)) for each in routes])
        return both

    def __call__(self, prepared: list[Any], index: int) -> Any:
        """Launch both, and return the first's result."""
        pairs = zip(self._layers, prepared, strict=True)
        results = [layer(**keywords[index]) for layer, keywords in pairs]
        return results[0][:, : self._layers[0].shape_n]


def _layer(weight: Mxfp4) -> Any:
    experts, rows, columns = weight.shape
    layer = HummingLayer(
        shape_n=rows,
        shape_k=columns,
        weight_config={"quant_method": "mxfp4"},
        num_experts=experts,
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        torch_dtype=torch.bfloat16,
    ).cuda()
    layer.load_from_tensors(
        {"weight": as_tensor(weight.codes), "weight_scale": as_tensor(weight.scales)}
    )
    layer.transform()
    return layer
