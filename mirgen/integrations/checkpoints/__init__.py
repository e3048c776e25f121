"""Reads a language model from a safetensors checkpoint, with or without PyTorch."""

from mirgen.integrations.checkpoints.checkpoint import Checkpoint

__all__ = ["Checkpoint"]
