# blas.py: written by `mirgen build`. Do not edit.
# Its spec is kernels/rows.py
"""The kernels of Blas."""

from __future__ import annotations

import functools
from typing import Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class Blas(rt.Family):
    """The kernels of Blas."""

    _source = rt.Source.beside(__file__, "blas.cu")
    _fields = ()
    _kernel_names = ("axpy",)

    def __init__(self) -> None:
        self._seal()

    @functools.cached_property
    def axpy(self) -> _Blas_axpy:
        """The kernel `axpy`."""
        return _Blas_axpy(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "default": cls(),
        }


class _Blas_axpy(rt.Kernel[Blas]):
    """`Blas.axpy`. Call it, or `bind` it."""

    _name = "axpy"
    _adopted = rt.Adopted("blas::axpy<x_type>", (3, 2, 0, 4, 1))
    _buffers = (
        rt.Buffer("x", "in", ("f32",), ("n",), strided=1),
        rt.Buffer("y", "inout", ("f32",), ("n",)),
    )
    _scalars = (
        rt.Scalar("a", "f32"),
    )

    def __call__(
        self, x: rt.ArrayT, y: rt.ArrayT, *, a: float, stream: rt.Stream | None = None
    ) -> None:
        """Launch `axpy`.

        Args:
            x: f32[n], any stride on 1 leading axis.
            y: f32[n], changed in place.
            a: f32.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([x, y], (a,), stream)

    def bind(
        self, x: rt.ArrayT, y: rt.ArrayT, *, a: float, stream: rt.Stream | None = None
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([x, y], (a,), stream)

    def _plan(self, spec: Blas, call: rt.Call) -> rt.Launch:
        n = call.infer("n", "x", 0, (None,))
        call.expect("x", (n,))
        call.expect("y", (n,))
        return rt.Launch(
            grid=(rt.ceil_div(n, 32), 1, 1),
            block=(32, 1, 1),
            values=(("n", "i32", n), ("step", "i64", call.stride("x", 0))),
        )
