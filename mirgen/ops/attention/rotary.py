"""Rotary position embedding."""

import functools
from collections.abc import Mapping
from typing import Any, Generic

from mirgen import Program, empty, expect, program
from mirgen.errors import ArgumentError
from mirgen.ops.attention import steps
from mirgen.ops.attention.rates import rate_fields
from mirgen.ops.common import refusing_as
from mirgen.ops.formats.storage import dtype_of, positive_integer
from mirgen.ops.linear.gates import Fields
from mirgen.ops.norm.rms_norm import RmsNorm
from mirgen.ops.norm.steps import Norm
from mirgen.runtime import ArrayT, Stream
from mirgen_kernels._head_rotation import HeadRotation


class Rotary(Generic[ArrayT]):
    """Turns element i of each head against element `i + head_dim / 2`, by its token's position.

    Args:
        head_dim: A multiple of 16, up to 256.
        scaling: A config's `rope_parameters` or `rope_scaling`, with a `rope_type` of "default",
            "linear", "llama3" or "yarn". A `rope_theta` in it takes the place of `theta`.
    """

    def __init__(
        self, head_dim: int, theta: float = 10000.0, scaling: Mapping[str, Any] | None = None
    ) -> None:
        self._head_dim = positive_integer("Rotary", "head_dim", head_dim)
        fields = rate_fields(self._head_dim, theta, scaling)
        with refusing_as("Rotary", HeadRotation):
            HeadRotation(**fields)
        self._rates = tuple(fields.items())
        self._run = _program_for(self._rates)

    @property
    def head_dim(self) -> int:
        return self._head_dim

    def __call__(
        self,
        x: ArrayT,
        positions: ArrayT,
        output: ArrayT | None = None,
        *,
        norm: RmsNorm[ArrayT] | None = None,
        stream: Stream | None = None,
    ) -> ArrayT:
        """Return the rotated queries or keys, in the dtype of `x`.

        Args:
            x: bf16|f16[tokens, heads, head_dim]. Its first two axes may have any strides.
            positions: i32|i64[tokens].
            output: The same as `x` for a rotation in place, and allocated when omitted.
            norm: Is applied to each head first, with no rounding in between.
            stream: Defaults to the current stream of the arrays' library.
        """
        if norm is not None and not (isinstance(norm, RmsNorm) and norm.features == self._head_dim):
            raise ArgumentError(
                f"Rotary: norm must be an RmsNorm of {self._head_dim}, got {norm!r}"
            )
        result: ArrayT = self._run(
            x, positions, output, *(norm._norm if norm else ()), stream=stream
        )
        return result

    def __repr__(self) -> str:
        return f"<Rotary of {self._head_dim}>"


def _rotate(rates: Fields, x: Any, positions: Any, output: Any, *norm: Any) -> Any:
    axes = {"tokens": None, "heads": None, "head_dim": dict(rates)["head_dim"]}
    x = expect("x", x, "bf16|f16", axes, strided=2)
    positions = expect("positions", positions, "i32|i64", {"tokens": x.shape[0]})
    result = empty(x.shape, x.dtype) if output is None else output
    sizes = dict(zip(axes, x.shape, strict=True))
    output = expect("output", result, dtype_of(x), sizes, strided=2)
    steps.rotate(x, positions, rates, Norm(*norm) if norm else None, output)
    return result


@functools.lru_cache(256)
def _program_for(rates: Fields) -> Program[..., Any]:
    varying = "x", "positions", "output"
    return program(functools.partial(_rotate, rates), name="Rotary", varying=varying)
