"""The heads of real models, with their hidden states on real text.

The text is Python's own reference, as `help()` shows it, and its licence is the calibration. For a
machine without a network, `python -m tests.head.real_heads FOLDER` writes them elsewhere, and
MIRGEN_TEST_HEADS=FOLDER makes the tests read that.
"""

import functools
import os
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest

from mirgen.testing.compare import to_numpy
from tests.kernels.data import BF16

MODELS = {"SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct", "GPT-2": "openai-community/gpt2"}
TOPICS = ("objects", "execmodel", "exceptions", "import", "debugger", "types", "try", "strings")
WINDOW = 256


def compute(name, windows):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[name])
        model = transformers.AutoModelForCausalLM.from_pretrained(MODELS[name], dtype=torch.float32)
    except OSError as error:
        pytest.skip(str(error))

    def states(text):
        ids = tokenizer(" ".join(text.split())[:5000], return_tensors="pt").input_ids[:, :WINDOW]
        with torch.no_grad():
            return to_numpy(model.base_model(ids).last_hidden_state[0].bfloat16())

    license._Printer__setup()
    calibration = states(" ".join(license._Printer__lines))
    hidden = np.concatenate([states(topics[topic]) for topic in TOPICS[:windows]])
    return to_numpy(model.lm_head.weight.bfloat16()), calibration, hidden


@functools.cache
def load(name, windows=8):
    """Return the weight, the calibration and 256 other hidden states for each window, in bf16."""
    if "MIRGEN_TEST_HEADS" not in os.environ:
        return compute(name, windows)
    path = Path(os.environ["MIRGEN_TEST_HEADS"], f"{name}.npz")
    if not path.exists():
        pytest.skip(f"there is no {path}")
    with np.load(path) as saved:
        weight, calibration, hidden = (part.view(BF16) for part in saved.values())
    return weight, calibration, hidden[: windows * WINDOW]


if __name__ == "__main__":
    for name in MODELS:
        np.savez(Path(sys.argv[1], name), *(part.view("u2") for part in load(name)))
