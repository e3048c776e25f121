# __init__.py: written by `mirgen build`. Do not edit.
"""Typed, checked calls of CUDA kernels."""

from ._bounded_head import BoundedHead
from ._column_survey import ColumnSurvey
from ._grouped_moe import GroupedMoe
from ._memory_probe import MemoryProbe
from ._row_fp8_linear import RowFp8Linear
from ._sampler import Sampler
from ._shortlist import Shortlist
from .affine_embedding import AffineEmbedding
from .block_fp8_linear import BlockFp8Linear
from .dense_cast import DenseCast
from .dense_vector import DenseVector
from .enums import Activation, GateUpLayout
from .selected_dense_moe import SelectedDenseMoe

__all__ = [
    "Activation",
    "AffineEmbedding",
    "BlockFp8Linear",
    "DenseCast",
    "DenseVector",
    "GateUpLayout",
    "SelectedDenseMoe",
]

_FAMILIES = (
    AffineEmbedding,
    BlockFp8Linear,
    BoundedHead,
    ColumnSurvey,
    DenseCast,
    DenseVector,
    GroupedMoe,
    MemoryProbe,
    RowFp8Linear,
    Sampler,
    SelectedDenseMoe,
    Shortlist,
)
