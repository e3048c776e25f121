# enums.py: written by `mirgen build`. Do not edit.
"""The enums of the specs. Wherever one is taken, its string value will do."""

import enum


class Activation(enum.StrEnum):
    """How gate and up are combined."""

    silu = "silu"
    gelu_tanh = "gelu_tanh"
    clamped_silu = "clamped_silu"


class GateUpLayout(enum.StrEnum):
    """Where an expert's gate rows and up rows are."""

    separate = "separate"
    fused_contiguous = "fused_contiguous"
    fused_interleaved = "fused_interleaved"
