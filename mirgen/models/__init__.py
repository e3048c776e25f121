"""Whole language models on mirgen's kernels."""
