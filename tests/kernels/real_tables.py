"""SmolLM2-135M's embedding, quantized by MLX, and a digest of MLX's own dequantization.

For a machine without MLX or a network, `python -m tests.kernels.real_tables FILE.npz` writes them
elsewhere, and MIRGEN_TEST_TABLES=FILE.npz makes the tests read that.
"""

import functools
import hashlib
import os
import sys

import numpy as np
import pytest

import mirgen
from mirgen.integrations.checkpoints import Checkpoint
from tests.kernels.data import BF16

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BITS = (2, 3, 4, 5, 6, 8)
# The whole table at 4 bits, and its first rows at the other widths.
SLICE_ROWS = 4096


def digest(rows):
    return hashlib.sha256(rows.tobytes()).hexdigest()


@functools.cache
def embedding():
    try:
        with mirgen.emulate():
            return Checkpoint(MODEL).weight("model.embed_tokens")
    except mirgen.MirgenError as error:
        pytest.skip(str(error))


def quantized(bits):
    mx = pytest.importorskip("mlx.core")
    table = embedding()[: None if bits == 4 else SLICE_ROWS]
    source = mx.array(table.astype(np.float32)).astype(mx.bfloat16)
    weight, *affine = mx.quantize(source, group_size=64, bits=bits)
    # MLX's bf16 path rounds the product and the sum separately.
    affine = [part.astype(mx.float32) for part in affine]
    rows = mx.dequantize(weight, *affine, group_size=64, bits=bits)
    return np.array(weight), *map(np.array, affine), digest(np.array(rows).astype(BF16))


def load(bits):
    if path := os.environ.get("MIRGEN_TEST_TABLES"):
        with np.load(path) as saved:
            weight, scales, biases, expected = (saved[f"{bits}_{part}"] for part in range(4))
    else:
        weight, scales, biases, expected = quantized(bits)
    return weight, scales.astype(BF16), biases.astype(BF16), str(expected)


if __name__ == "__main__":
    parts = {f"{bits}_{i}": part for bits in BITS for i, part in enumerate(quantized(bits))}
    np.savez_compressed(sys.argv[1], **parts)
