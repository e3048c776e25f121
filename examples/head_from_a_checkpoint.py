"""Reads only a model's head, without PyTorch, and ranks the vocabulary for one vector."""

import contextlib

import mirgen
from mirgen.integrations.checkpoints import Checkpoint

checkpoint = Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")

with contextlib.nullcontext() if mirgen.device_count() else mirgen.emulate():
    head = checkpoint.output_head(execution="bf16")
    x = checkpoint.weight(checkpoint.embedding_name)[7042]
    values, ids = head.top_k(x, 5)
    logits = head.logits(x).astype("float32")

print(head, ids, values, sep="\n")
assert logits[ids[0]] == logits.max()
