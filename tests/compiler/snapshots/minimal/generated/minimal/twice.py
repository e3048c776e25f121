# twice.py: written by `mirgen build`. Do not edit.
# Its spec is specs/twice.py
"""The kernels of Twice."""

from __future__ import annotations

import functools
from typing import Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class Twice(rt.Family):
    """The kernels of Twice."""

    _source = rt.Source.beside(__file__, "twice.cu")
    _fields = ()
    _kernel_names = ("run",)

    def __init__(self) -> None:
        self._seal()

    @functools.cached_property
    def run(self) -> _Twice_run:
        """The kernel `run`."""
        return _Twice_run(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "default": cls(),
        }


class _Twice_run(rt.Kernel[Twice]):
    """`Twice.run`. Call it, or `bind` it."""

    _name = "run"
    _buffers = (
        rt.Buffer("x", "in", ("f32",), ("n",)),
        rt.Buffer("y", "out", ("f32",), ("n",)),
    )

    def __call__(
        self, x: rt.ArrayT, y: rt.ArrayT | None = None, *, stream: rt.Stream | None = None
    ) -> rt.ArrayT:
        """Launch `run`.

        Args:
            x: f32[n].
            y: f32[n], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            y
        """
        result: rt.ArrayT = self._run([x, y], (), stream)
        return result

    def bind(
        self, x: rt.ArrayT, y: rt.ArrayT | None = None, *, stream: rt.Stream | None = None
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([x, y], (), stream)

    def _plan(self, spec: Twice, call: rt.Call) -> rt.Launch:
        n = call.infer("n", "x", 0, (None,))
        call.expect("x", (n,))
        call.expect("y", (n,))
        return rt.Launch(
            grid=(rt.ceil_div(n, 128), 1, 1), block=(128, 1, 1), values=(("n", "i64", n),)
        )

    def _launch_bounds(self, spec: Twice) -> rt.Bounds:
        return (128, 1, 1), 0
