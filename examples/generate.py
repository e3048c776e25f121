"""Generates text with SmolLM2-135M, whose head mirgen plans. With no GPU, it uses the emulator."""

import contextlib

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import mirgen
from mirgen.integrations.transformers import accelerate

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16).to(device)
inputs = tokenizer("The capital of France is", return_tensors="pt").to(device)

with mirgen.emulate() if device == "cpu" else contextlib.nullcontext():
    print(accelerate(model))
    tokens = model.generate(**inputs, max_new_tokens=6)

text = tokenizer.decode(tokens[0])
print(text)
assert "Paris" in text
