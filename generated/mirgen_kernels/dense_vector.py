# dense_vector.py: written by `mirgen build`. Do not edit.
# Its spec is specs/dense_vector.py
"""Multiply a bf16 weight by one vector or a few, with f32 sums."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class DenseVector(rt.Family):
    """Multiply a bf16 weight by one vector or a few, with f32 sums."""

    _source = rt.Source.beside(__file__, "dense_vector.cu")
    _fields = ("input_features", "output_features")
    _kernel_names = ("execute",)

    def __init__(self, *, input_features: int, output_features: int) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
        self._seal()

    @property
    def _row_bytes(self) -> int:
        return 2 * self.input_features

    @property
    def _warps(self) -> int:
        """The warps that share a tile. They take turns at 128-byte pieces of its rows."""
        return min(8, rt.ceil_div(self._row_bytes, 2 * 128))

    @property
    def _turns(self) -> int:
        return rt.ceil_div(self._row_bytes, 128 * self._warps)

    @property
    def _batch(self) -> int:
        """The pieces that a warp loads before it uses any. DRAM is fastest on whole rows."""
        return min(3, self._turns)

    @property
    def _resident_warps(self) -> int:
        """Sets the registers. Left alone, ptxas saves some by not starting all loads at once."""
        return 32 if self._batch <= 2 else 24

    @functools.cached_property
    def execute(self) -> _DenseVector_execute:
        """Write `alpha * weight @ input + beta * output`. With beta 0, output is not read."""
        return _DenseVector_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "one_warp": cls(input_features=40, output_features=50),
            "odd": cls(input_features=333, output_features=21),
            "wide": cls(input_features=2888, output_features=35),
            "gpt_oss": cls(input_features=2880, output_features=201088),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.input_features <= 2 ** 30 and self.output_features <= 2 ** 30,
            "indexable",
            "Rows and columns are counted in 32 bits.",
            "input_features <= 2 ** 30 and output_features <= 2 ** 30",
            input_features=self.input_features,
            output_features=self.output_features,
        )

    def _constants(self) -> rt.Constants:
        return {
            "input_features": self.input_features,
            "output_features": self.output_features,
            "warps": self._warps,
            "turns": self._turns,
            "batch": self._batch,
        }


class _DenseVector_execute(rt.Kernel[DenseVector]):
    """`DenseVector.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("output", "out", ("bf16", "f32"), ("tokens", "output_features")),
    )
    _scalars = (
        rt.Scalar("alpha", "f32"),
        rt.Scalar("beta", "f32", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write `alpha * weight @ input + beta * output`. With beta 0, output is not read.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            weight: bf16[output_features, input_features], aligned to 16 bytes.
            output: bf16|f32[tokens, output_features], read too when beta != 0, allocated when
                omitted.
            alpha: f32. Defaults to 1.0.
            beta: f32. Defaults to 0.0.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([input, weight, output], (alpha, beta), stream)
        return result

    def bind(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, weight, output], (alpha, beta), stream)

    def _plan(self, spec: DenseVector, call: rt.Call, beta: float) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.expect("input", (tokens, spec.input_features))
        call.expect("weight", (spec.output_features, spec.input_features))
        call.expect(
            "output", (tokens, spec.output_features), needed="beta != 0" if beta != 0 else ""
        )
        return rt.Launch(
            grid=(rt.ceil_div(spec.output_features, 16) * rt.ceil_div(tokens, 8), 1, 1),
            block=(32 * spec._warps, 1, 1),
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: DenseVector) -> rt.Bounds:
        return (32 * spec._warps, 1, 1), min(16, spec._resident_warps // spec._warps)
