"""Calls a generated kernel inside `torch.compile`. A kernel of your own works the same way."""

import contextlib

import torch

import mirgen
from mirgen.integrations.torch import custom_op
from mirgen_kernels import DenseVector

device = "cuda" if torch.cuda.is_available() else "cpu"
project = custom_op(DenseVector(input_features=64, output_features=10).execute)


@torch.compile(fullgraph=True, mode="reduce-overhead")
def classify(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return project(x * 2, weight).argmax(-1)


weight = torch.eye(10, 64, dtype=torch.bfloat16, device=device)
with mirgen.emulate() if device == "cpu" else contextlib.nullcontext():
    classes = classify(weight[3:6], weight).tolist()
print(classes)
assert classes == [3, 4, 5]
