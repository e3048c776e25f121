"""Operations that chain several kernels."""

from mirgen.ops.attention.attention import Attention
from mirgen.ops.attention.rotary import Rotary
from mirgen.ops.formats.floats import Fp8, Mxfp4, Nvfp4
from mirgen.ops.formats.integers import Integers
from mirgen.ops.formats.packed import Packed
from mirgen.ops.head.accuracy import Accuracy, measure_accuracy
from mirgen.ops.head.draws import Sample
from mirgen.ops.head.execution import Execution
from mirgen.ops.head.output_head import OutputHead
from mirgen.ops.head.planner import Hardware, HeadPlan, Planner, Policy
from mirgen.ops.head.refinement import Fp8Refinement
from mirgen.ops.linear.gates import ClampedSilu
from mirgen.ops.linear.linear import Linear
from mirgen.ops.moe.moe import Moe
from mirgen.ops.moe.router import Router
from mirgen.ops.norm.rms_norm import RmsNorm

__all__ = [
    "Accuracy",
    "Attention",
    "ClampedSilu",
    "Execution",
    "Fp8",
    "Fp8Refinement",
    "Hardware",
    "HeadPlan",
    "Integers",
    "Linear",
    "Moe",
    "Mxfp4",
    "Nvfp4",
    "OutputHead",
    "Packed",
    "Planner",
    "Policy",
    "RmsNorm",
    "Rotary",
    "Router",
    "Sample",
    "measure_accuracy",
]
