"""The first layers of SmolLM2, plain and quantized by MLX, against Transformers in f32.

For a machine without MLX or a network, `python -m tests.models.test_real_slice FOLDER` writes them
elsewhere, and MIRGEN_TEST_SLICES=FOLDER makes the tests read that.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import mirgen
from mirgen.ops import Packed
from mirgen.testing import assert_same_bits
from mirgen.testing.compare import to_numpy
from tests.head.real_heads import MODELS
from tests.models.twins import error, their_logits

LAYERS, VOCABULARY = 3, 8192
TEXT = "The city is on a river, and many of the people who live there work in the old part of it."
QUANTIZATION = {"group_size": 64, "bits": 4}


def write(root):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    mx, name = pytest.importorskip("mlx.core"), MODELS["SmolLM2-135M"]
    try:
        ids = np.array(transformers.AutoTokenizer.from_pretrained(name)(TEXT).input_ids)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.bfloat16, num_hidden_layers=LAYERS
        )
    except OSError as problem:
        pytest.skip(str(problem))
    model.resize_token_embeddings(VOCABULARY)
    model.save_pretrained(root / "bf16")
    model.config.quantization = QUANTIZATION
    model.config.save_pretrained(root / "mlx")
    plain, quantized, decoded = mx.load(str(root / "bf16" / "model.safetensors")), {}, {}
    for key, weight in plain.items():
        quantized[key] = weight
        if weight.ndim == 2:
            quantized[key], *affine = mx.quantize(weight, **QUANTIZATION)
            quantized[key[:-6] + "scales"], quantized[key[:-6] + "biases"] = affine
            affine = [part.astype(mx.float32) for part in affine]
            decoded[key] = torch.tensor(
                np.array(mx.dequantize(quantized[key], *affine, **QUANTIZATION))
            )
    mx.save_safetensors(str(root / "mlx" / "model.safetensors"), quantized)
    for folder, changed in ("bf16", {}), ("mlx", decoded):
        twin = type(model).from_pretrained(root / "bf16", dtype=torch.float32)
        assert not twin.load_state_dict(changed, strict=False).unexpected_keys
        exact, rough = their_logits(twin, ids), their_logits(twin.bfloat16(), ids)
        np.savez(root / f"{folder}.npz", ids=ids, exact=exact, rounding=error(rough, exact))


@pytest.fixture(scope="module")
def slices(tmp_path_factory):
    if given := os.environ.get("MIRGEN_TEST_SLICES"):
        return Path(given)
    write(root := tmp_path_factory.mktemp("slices"))
    return root


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bf16", "mlx"])
def test_logits_and_a_step(slices, device, kind):
    with np.load(slices / f"{kind}.npz") as saved:
        ids, exact, rounding = saved["ids"].tolist(), saved["exact"], saved["rounding"]
    model = mirgen.models.load(slices / kind)
    found = error(to_numpy(model.logits(ids)), exact)
    print(f"our error is {found:.4f}, and that of Transformers in bf16 {rounding:.4f}")
    assert found <= 1.5 * rounding
    ((first, second),) = model.generate([ids], max_new_tokens=2, temperature=0, end_tokens=[])
    later = to_numpy(model.logits([*ids, first]))[-1]
    assert exact[-1].max() - exact[-1, first] <= 4 * rounding
    assert later.max() - later[second] <= 4 * rounding


@pytest.mark.slow
def test_packing_gives_back_every_bit(slices, device):
    tensors = load_file(slices / "bf16" / "model.safetensors")
    matrices = [weight for weight in tensors.values() if weight.ndim == 2]
    assert len(matrices) == 7 * LAYERS + 1
    exceptions = 0
    for weight in matrices:
        packed = Packed(device.array(weight))
        assert packed.is_packed
        assert_same_bits(packed.decode(), weight.astype("f4"))
        exceptions += packed.exceptions
    assert exceptions


if __name__ == "__main__":
    write(Path(sys.argv[1]))
