"""Reads only a model's head, without PyTorch, and lists the tokens that are most like one token."""

import contextlib

import mirgen
from mirgen.integrations.checkpoints import Checkpoint

checkpoint = Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")

with contextlib.nullcontext() if mirgen.device_count() else mirgen.emulate():
    head = checkpoint.output_head(execution="bf16")
    values, ids = head.top_k(checkpoint.weight(checkpoint.embedding_name)[7042], 5)

print(head, ids, values, sep="\n")
assert 7042 in ids.tolist()
