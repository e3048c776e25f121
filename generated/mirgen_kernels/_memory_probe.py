# _memory_probe.py: written by `mirgen build`. Do not edit.
# Its spec is specs/probe/memory_probe.py
"""Reads memory and does next to nothing with it."""

from __future__ import annotations

import functools
from typing import Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class MemoryProbe(rt.Family):
    """Reads memory and does next to nothing with it."""

    _source = rt.Source.beside(__file__, "_memory_probe.cu")
    _fields = ()
    _kernel_names = ("read",)

    def __init__(self) -> None:
        self._seal()

    @functools.cached_property
    def block_words(self) -> int:
        return 256 * 4 * 4

    @functools.cached_property
    def read(self) -> _MemoryProbe_read:
        """Write the exclusive or of each row."""
        return _MemoryProbe_read(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "default": cls(),
        }

    def _constants(self) -> rt.Constants:
        return {
            "block_words": self.block_words,
        }


class _MemoryProbe_read(rt.Kernel[MemoryProbe]):
    """`MemoryProbe.read`. Call it, or `bind` it."""

    _name = "read"
    _buffers = (
        rt.Buffer("data", "in", ("u32",), ("blocks", "block_words"), align=16),
        rt.Buffer("parity", "out", ("u32",), ("blocks",)),
    )

    def __call__(
        self, data: rt.ArrayT, parity: rt.ArrayT | None = None, *, stream: rt.Stream | None = None
    ) -> rt.ArrayT:
        """Write the exclusive or of each row.

        Args:
            data: u32[blocks, block_words], aligned to 16 bytes.
            parity: u32[blocks], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            parity
        """
        result: rt.ArrayT = self._run([data, parity], (), stream)
        return result

    def bind(
        self, data: rt.ArrayT, parity: rt.ArrayT | None = None, *, stream: rt.Stream | None = None
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([data, parity], (), stream)

    def _plan(self, spec: MemoryProbe, call: rt.Call) -> rt.Launch:
        blocks = call.infer("blocks", "data", 0, (None, spec.block_words))
        call.expect("data", (blocks, spec.block_words))
        call.expect("parity", (blocks,))
        return rt.Launch(
            grid=(blocks, 1, 1), block=(256, 1, 1), values=(("blocks", "i64", blocks),)
        )

    def _launch_bounds(self, spec: MemoryProbe) -> rt.Bounds:
        return (256, 1, 1), 0
