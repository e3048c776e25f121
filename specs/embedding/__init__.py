"""Quantized embeddings."""
