"""Where C puts the members of a struct, given those that a spec lists."""

from typing import NamedTuple

from mirgen.arithmetic import round_up
from mirgen.compiler.model import Kernel, Part, Scalar
from mirgen.dtypes import BY_NAME

_POINTER_BYTES = 8


class Placed(NamedTuple):
    """A part at an offset, with the way to it from the outermost one, as in `.sizes[1]`."""

    part: Part
    path: str
    offset: int
    size: int


def placed(kernel: Kernel, part: Part, path: str = "", offset: int = 0) -> list[Placed]:
    """Return a part, and then all that is inside it."""
    if part.leaf:
        return [Placed(part, path, offset, _alignment(kernel, part))]
    inside: list[Placed] = []
    end = offset
    for index, item in enumerate(part.items):
        step = f".{item.cuda_label}" if item.label else f"[{index}]"
        own = placed(kernel, item, path + step, round_up(end, _alignment(kernel, item)))
        end = own[0].offset + own[0].size
        inside += own
    size = round_up(max(1, end - offset), _alignment(kernel, part))
    return [Placed(part, path, offset, size), *inside]


def _alignment(kernel: Kernel, part: Part) -> int:
    if not part.leaf:
        return max([part.align, *(_alignment(kernel, item) for item in part.items)])
    leaf = kernel.leaf(part)
    return BY_NAME[leaf.kind].itemsize if isinstance(leaf, Scalar) else _POINTER_BYTES
