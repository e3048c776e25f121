# __init__.py: written by `mirgen build`. Do not edit.
"""Typed, checked calls of CUDA kernels."""

from ._arrange import Arrange
from ._bounded_head import BoundedHead
from ._bounded_search import BoundedSearch
from ._column_survey import ColumnSurvey
from ._draw import Draw
from ._elementwise import Elementwise
from ._exact_search import ExactSearch
from ._expert_choice import ExpertChoice
from ._expert_routes import ExpertRoutes
from ._head_rotation import HeadRotation
from ._hopper_attention import HopperAttention
from ._long_experts import LongExperts
from ._long_linear import LongLinear
from ._medium_linear import MediumLinear
from ._memory_probe import MemoryProbe
from ._pack import Pack
from ._page_writer import PageWriter
from ._prompt_attention import PromptAttention
from ._quantize import Quantize
from ._residual_linear import ResidualLinear
from ._routing_linear import RoutingLinear
from ._row_fp8_linear import RowFp8Linear
from ._row_norm import RowNorm
from ._sampler import Sampler
from ._score_survey import ScoreSurvey
from ._shipped_weights import ShippedWeights
from ._shortlist import Shortlist
from ._step_attention import StepAttention
from ._tiled_experts import TiledExperts
from ._tiled_linear import TiledLinear
from ._wide_scan import WideScan
from ._wide_vector import WideVector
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
    BoundedSearch,
    ColumnSurvey,
    DenseCast,
    DenseVector,
    Draw,
    Elementwise,
    ExactSearch,
    ExpertChoice,
    ExpertRoutes,
    HeadRotation,
    HopperAttention,
    LongExperts,
    LongLinear,
    MediumLinear,
    MemoryProbe,
    Pack,
    PageWriter,
    PromptAttention,
    Quantize,
    ResidualLinear,
    RoutingLinear,
    RowFp8Linear,
    RowNorm,
    Sampler,
    ScoreSurvey,
    SelectedDenseMoe,
    ShippedWeights,
    Shortlist,
    StepAttention,
    TiledExperts,
    TiledLinear,
    WideScan,
    WideVector,
)
_INTERNAL_ENUMS = (Pairing, WeightFormat)
