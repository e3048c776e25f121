"""Operations that chain several kernels."""

from mirgen.ops.output_head import Execution, OutputHead
from mirgen.ops.refinement import Fp8Refinement

__all__ = ["Execution", "Fp8Refinement", "OutputHead"]
