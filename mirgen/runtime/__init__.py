"""All that generated code imports.

The names here are the interface between a generated module and the runtime. They are not for
hand-written programs. A module records the interface version that it was generated for, and every
later runtime keeps serving that version.
"""

from mirgen.arithmetic import ceil_div, round_up
from mirgen.errors import MirgenError
from mirgen.runtime.call.bound import Bound
from mirgen.runtime.call.family import Constants, Family
from mirgen.runtime.call.kernel import Bounds, Kernel
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.call.tables import Arrays, KernelWithTables
from mirgen.runtime.device.arrays import Array, ArrayT
from mirgen.runtime.device.launch import Launch
from mirgen.runtime.device.signature import Buffer, Scalar
from mirgen.runtime.device.streams import Stream
from mirgen.runtime.jit.source import Adopted, Source

__all__ = [
    "Adopted",
    "Array",
    "ArrayT",
    "Arrays",
    "Bound",
    "Bounds",
    "Buffer",
    "Call",
    "Constants",
    "Family",
    "Kernel",
    "KernelWithTables",
    "Launch",
    "Scalar",
    "Source",
    "Stream",
    "ceil_div",
    "require_interface",
    "round_up",
]

INTERFACE = 2


def require_interface(version: int, module: str) -> None:
    """Refuse a module that a later mirgen generated for a runtime newer than this one."""
    if version > INTERFACE:
        raise MirgenError(
            f"{module} needs runtime interface {version}, but this mirgen has {INTERFACE}. "
            "Upgrade mirgen, or run `mirgen build` with this version."
        )
