"""Operations that chain several kernels."""

from mirgen.ops.moe import ClampedSilu, Moe
from mirgen.ops.output_head import Execution, OutputHead
from mirgen.ops.refinement import Fp8Refinement

__all__ = ["ClampedSilu", "Execution", "Fp8Refinement", "Moe", "OutputHead"]
