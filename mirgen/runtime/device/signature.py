"""The parameters of a kernel, as a generated module declares them."""

from collections.abc import Sequence
from typing import Literal

import attrs

from mirgen.runtime.device.arrays import View


@attrs.frozen
class Buffer:
    """An array parameter. The options are those of the spec's buffer."""

    name: str
    role: Literal["in", "out", "inout", "workspace"]
    dtypes: tuple[str, ...] | str
    """The dtypes that fit, or the name of the buffer whose dtype it must have."""
    axes: tuple[str, ...]
    """A name for each axis, for messages. Empty where the extent is not a plain name."""
    align: int = attrs.field(default=1, kw_only=True)
    any_shape: bool = attrs.field(default=False, kw_only=True)
    at_least: bool = attrs.field(default=False, kw_only=True)
    strided: int = attrs.field(default=0, kw_only=True)
    optional: bool = attrs.field(default=False, kw_only=True)
    may_alias: str | None = attrs.field(default=None, kw_only=True)
    zeroed: bool = attrs.field(default=False, kw_only=True)
    conditional: bool = attrs.field(default=False, kw_only=True)
    """The spec says `when=`."""
    table: bool = attrs.field(default=False, kw_only=True)

    @property
    def required(self) -> bool:
        return self.role in ("in", "inout") and not (self.optional or self.conditional)


@attrs.frozen
class Scalar:
    """A number that the caller passes."""

    name: str
    kind: str
    planned: bool = attrs.field(default=False, kw_only=True)
    """Shapes, rules or the launch depend on it."""
    optional: bool = attrs.field(default=False, kw_only=True)
    """It may be None, and the plan then works out its value."""


def zeroed_spans(buffers: Sequence[tuple[Buffer, View | None]]) -> list[tuple[int, int]]:
    """Return the index and the bytes of each buffer that is cleared before the launch."""
    return [(i, view.span) for i, (buffer, view) in enumerate(buffers) if buffer.zeroed and view]
