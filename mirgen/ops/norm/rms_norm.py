"""RMSNorm."""

import math
from typing import Any, Generic

from mirgen import expect, program
from mirgen.errors import ArgumentError
from mirgen.ops.common import on_rows
from mirgen.ops.formats.storage import own_dtype
from mirgen.ops.norm import steps
from mirgen.runtime import ArrayT, Stream
from mirgen.runtime.call import scalars


class RmsNorm(Generic[ArrayT]):
    """Computes `x / sqrt(mean(x * x) + eps) * (weight + offset)` in f32, along the last axis.

    Args:
        weight: bf16|f16|f32[features], used in place.
        offset: 1 for Gemma.
    """

    def __init__(self, weight: ArrayT, eps: float = 1e-6, *, offset: float = 0.0) -> None:
        eps = scalars.converter("RmsNorm", "eps", "f32")(eps)
        offset = scalars.converter("RmsNorm", "offset", "f32")(offset)
        if not 0 <= eps < math.inf:
            raise ArgumentError(f"RmsNorm: eps must be finite and not negative, got {eps}")
        if not math.isfinite(offset):
            raise ArgumentError(f"RmsNorm: offset must be finite, got {offset}")
        self._features: int = _check(weight)
        self._norm = steps.Norm(weight, eps, offset)

    @property
    def features(self) -> int:
        return self._features

    def __call__(
        self, x: ArrayT, output: ArrayT | None = None, *, stream: Stream | None = None
    ) -> ArrayT:
        """Return the result in the dtype of `x`.

        Args:
            x: bf16|f16[..., features]. With two axes, it may have any row stride.
            output: Like `x`, and allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        result: ArrayT = _run(x, output, *self._norm, stream=stream)
        return result

    def __repr__(self) -> str:
        return f"<RmsNorm of {self._features}>"


def _declare(weight: Any) -> int:
    return len(expect("weight", weight, own_dtype(weight, "bf16|f16|f32"), {"features": None}))


def _normalize(x: Any, output: Any, weight: Any, eps: float, offset: float) -> Any:
    features = {"features": _declare(weight)}
    norm = steps.Norm(weight, eps, offset)
    return on_rows(x, features, output, features, lambda x, y: steps.normalize(x, norm, y))


_check = program(_declare, name="RmsNorm")
_run = program(_normalize, name="RmsNorm", varying=("x", "output"))
