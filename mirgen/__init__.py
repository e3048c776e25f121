"""A code-generating CUDA kernel compiler. The kernels that ship with it are in `mirgen_kernels`."""

import importlib
from typing import TYPE_CHECKING

from mirgen.errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    EmulationError,
    FileError,
    MirgenError,
    SpecError,
)

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Bound",
    "CompileError",
    "DeviceError",
    "DeviceInfo",
    "EmulationError",
    "FileError",
    "Graph",
    "MirgenError",
    "Program",
    "SpecError",
    "Timer",
    "capture",
    "configure",
    "device_count",
    "device_info",
    "empty",
    "emulate",
    "expect",
    "models",
    "ops",
    "program",
    "runs_on",
]

# Imported at first use, so that `mirgen build` loads neither the runtime nor generated code.
_HOMES = {
    "Bound": "mirgen.runtime.call.bound",
    "DeviceInfo": "mirgen.runtime.cuda",
    "Graph": "mirgen.runtime.device.graphs",
    "Timer": "mirgen.runtime.device.graphs",
    "capture": "mirgen.runtime.device.graphs",
    "configure": "mirgen.runtime.settings",
    "device_count": "mirgen.runtime.cuda",
    "device_info": "mirgen.runtime.cuda",
    "empty": "mirgen.runtime.program.declare",
    "emulate": "mirgen.emulator",
    "expect": "mirgen.runtime.program.declare",
    "program": "mirgen.runtime.program.program",
    "Program": "mirgen.runtime.program.program",
    "runs_on": "mirgen.runtime.program.support",
}

if TYPE_CHECKING:
    from mirgen import models, ops
    from mirgen.emulator import emulate
    from mirgen.runtime.call.bound import Bound
    from mirgen.runtime.cuda import DeviceInfo, device_count, device_info
    from mirgen.runtime.device.graphs import Graph, Timer, capture
    from mirgen.runtime.program.declare import empty, expect
    from mirgen.runtime.program.program import Program, program
    from mirgen.runtime.program.support import runs_on
    from mirgen.runtime.settings import configure
else:

    def __getattr__(name: str) -> object:
        if name in ("models", "ops"):
            return importlib.import_module(f"mirgen.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'mirgen' has no attribute {name!r}")
        return globals().setdefault(name, getattr(importlib.import_module(_HOMES[name]), name))

    def __dir__() -> list[str]:
        return __all__
