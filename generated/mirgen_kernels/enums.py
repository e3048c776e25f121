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


class Pairing(enum.StrEnum):
    """Whether rows are gates and ups that meet: of two matrices, or neighbours in one."""

    none = "none"
    separate = "separate"
    interleaved = "interleaved"


class WeightFormat(enum.StrEnum):
    """The first two are 16-bit matrices that are read in place. The others are prepared."""

    row_major = "row_major"
    column_major = "column_major"
    mxfp4 = "mxfp4"
    nvfp4 = "nvfp4"
    fp8 = "fp8"
    integers = "integers"
    packed = "packed"
