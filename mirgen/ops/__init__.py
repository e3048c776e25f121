"""Operations that chain several kernels."""

from mirgen.ops.head.accuracy import Accuracy, measure_accuracy
from mirgen.ops.head.execution import Execution
from mirgen.ops.head.output_head import OutputHead
from mirgen.ops.head.planner import Hardware, HeadPlan, Planner, Policy
from mirgen.ops.head.refinement import Fp8Refinement
from mirgen.ops.moe.layer import ClampedSilu
from mirgen.ops.moe.moe import Moe

__all__ = [
    "Accuracy",
    "ClampedSilu",
    "Execution",
    "Fp8Refinement",
    "Hardware",
    "HeadPlan",
    "Moe",
    "OutputHead",
    "Planner",
    "Policy",
    "measure_accuracy",
]
