"""The ways in which an output head can compute."""

import enum
from typing import Literal


class Execution(enum.StrEnum):
    """How an output head computes its logits."""

    bf16 = "bf16"
    """The exact product."""
    fp8_blockwise = "fp8_blockwise"
    """E4M3 weights with a scale for each row, and E4M3 activations with one for each 128."""
    fp8_vectorized = "fp8_vectorized"
    """E4M3 weights with a scale for each row."""
    fp8_residual = "fp8_residual"
    """The same, plus a 4-bit residual with a scale for each 128 columns."""
    fp8_block_vectorized = "fp8_block_vectorized"
    """E4M3 weights with a scale for each 128 columns."""
    fp8_block_refined = "fp8_block_refined"
    """The same, and then the 128 largest logits again from the bf16 weight."""
    auto_refined = "auto_refined"
    """Refined for a top k of up to 64, and otherwise exact."""
    int8_bounded = "int8_bounded"
    """An 8-bit scan, then every row that a worst-case bound cannot rule out. It is exact."""
    int4_bounded = "int4_bounded"
    """A 4-bit scan, then every row that a statistical bound cannot rule out."""


ExecutionName = Literal[
    "bf16",
    "fp8_blockwise",
    "fp8_vectorized",
    "fp8_residual",
    "fp8_block_vectorized",
    "fp8_block_refined",
    "auto_refined",
    "int8_bounded",
    "int4_bounded",
]
