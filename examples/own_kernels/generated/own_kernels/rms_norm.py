# rms_norm.py: written by `mirgen build`. Do not edit.
# Its spec is specs/rms_norm.py
"""RMSNorm, fused with the residual addition before it."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class RmsNorm(rt.Family):
    """RMSNorm, fused with the residual addition before it."""

    _source = rt.Source.beside(__file__, "rms_norm.cu")
    _fields = ("width", "epsilon")
    _kernel_names = ("execute",)

    def __init__(self, *, width: int, epsilon: float = 1e-06) -> None:
        self.width: Final = self._integer("width", width, "dim")
        self.epsilon: Final = self._float("epsilon", epsilon, "f32")
        self._seal()

    @functools.cached_property
    def threads(self) -> int:
        """Whole warps, with up to 32 values for each thread."""
        return (self.width + 1023) // 1024 * 32

    @functools.cached_property
    def execute(self) -> _RmsNorm_execute:
        """Add x to the residual, in place, and return the normalized sum times the weight."""
        return _RmsNorm_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "ragged": cls(width=2056, epsilon=1e-06),
            "llama": cls(width=4096, epsilon=1e-06),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.width % 8 == 0 and self.threads <= 1024,
            "whole_vectors",
            "One block holds a row in its registers, eight values at a time.",
            "width % 8 == 0 and threads <= 1024",
            width=self.width,
            threads=self.threads,
        )

    def _constants(self) -> rt.Constants:
        return {
            "width": self.width,
            "threads": self.threads,
        }


class _RmsNorm_execute(rt.Kernel[RmsNorm]):
    """`RmsNorm.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("x", "in", ("bf16", "f16"), ("rows", "width"), align=16),
        rt.Buffer("residual", "inout", "x", ("rows", "width"), align=16),
        rt.Buffer("weight", "in", "x", ("width",), align=16),
        rt.Buffer("y", "out", "x", ("rows", "width"), align=16),
    )

    def __call__(
        self,
        x: rt.ArrayT,
        residual: rt.ArrayT,
        weight: rt.ArrayT,
        y: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Add x to the residual, in place, and return the normalized sum times the weight.

        Args:
            x: bf16|f16[rows, width], aligned to 16 bytes.
            residual: [rows, width], with the dtype of x, aligned to 16 bytes, changed in place.
            weight: [width], with the dtype of x, aligned to 16 bytes.
            y: [rows, width], with the dtype of x, aligned to 16 bytes, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            y
        """
        result: rt.ArrayT = self._run([x, residual, weight, y], (), stream)
        return result

    def bind(
        self,
        x: rt.ArrayT,
        residual: rt.ArrayT,
        weight: rt.ArrayT,
        y: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([x, residual, weight, y], (), stream)

    def _plan(self, spec: RmsNorm, call: rt.Call) -> rt.Launch:
        rows = call.infer("rows", "x", 0, (None, spec.width))
        call.expect("x", (rows, spec.width))
        call.expect("residual", (rows, spec.width))
        call.expect("weight", (spec.width,))
        call.expect("y", (rows, spec.width))
        return rt.Launch(
            grid=(rows, 1, 1),
            block=(spec.threads, 1, 1),
            overlap=True,
            values=(("rows", "i64", rows), ("epsilon", "f32", spec.epsilon)),
        )

    def _launch_bounds(self, spec: RmsNorm) -> rt.Bounds:
        return (spec.threads, 1, 1), 0
