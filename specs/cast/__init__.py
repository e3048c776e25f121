"""Casts to bf16."""
