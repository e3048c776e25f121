# __init__.py: written by `mirgen build`. Do not edit.
"""Typed, checked calls of CUDA kernels."""

from ._arrange import Arrange
from ._bounded_head import BoundedHead
from ._column_survey import ColumnSurvey
from ._elementwise import Elementwise
from ._expert_routes import ExpertRoutes
from ._memory_probe import MemoryProbe
from ._quantize import Quantize
from ._row_fp8_linear import RowFp8Linear
from ._sampler import Sampler
from ._shipped_weights import ShippedWeights
from ._shortlist import Shortlist
from ._tiled_experts import TiledExperts
from ._tiled_linear import TiledLinear
from .affine_embedding import AffineEmbedding
from .block_fp8_linear import BlockFp8Linear
from .dense_cast import DenseCast
from .dense_vector import DenseVector
from .enums import Activation, GateUpLayout, Pairing, WeightFormat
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
    Arrange,
    BlockFp8Linear,
    BoundedHead,
    ColumnSurvey,
    DenseCast,
    DenseVector,
    Elementwise,
    ExpertRoutes,
    MemoryProbe,
    Quantize,
    RowFp8Linear,
    Sampler,
    SelectedDenseMoe,
    ShippedWeights,
    Shortlist,
    TiledExperts,
    TiledLinear,
)
_INTERNAL_ENUMS = (Pairing, WeightFormat)
