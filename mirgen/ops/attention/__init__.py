"""Rotary embedding, and attention over a paged KV cache."""
