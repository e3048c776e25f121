"""Generated CUDA text, and one entry point of it with its constants bound."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import attrs

from mirgen.architectures import target_for
from mirgen.errors import os_errors
from mirgen.options import Options, read_options
from mirgen.runtime.jit import cache
from mirgen.runtime.settings import SETTINGS

_REMARK = re.compile(r'("(?:[^"\\\n]|\\.)*")|//.*|^#line .*', re.MULTILINE)


@attrs.frozen
class Source:
    """A generated `.cu` file, with its family's NVRTC options and architectures."""

    name: str
    text: str = attrs.field(repr=False)
    options: tuple[str, ...] = ()
    folder: Path = attrs.field(default=Path(), eq=False, repr=False)
    architectures: tuple[str, ...] = ()

    @classmethod
    def beside(
        cls,
        module_file: str,
        name: str,
        options: tuple[str, ...] = (),
        architectures: tuple[str, ...] = (),
    ) -> "Source":
        """Read the file now, so that a rebuild cannot pair this wrapper with other CUDA text."""
        with os_errors("a generated package is incomplete", "Build or install it again"):
            folder = Path(module_file).parent
            text = (folder / name).read_text(encoding="utf-8")
            return cls(name, text, options, folder, architectures)

    def target(self, arch: str) -> str:
        """Return what it is compiled for on a device like `sm_90`, or "" if it cannot run there."""
        return target_for(self.architectures, arch)

    @functools.cached_property
    def digest(self) -> str:
        """Tells this code from any other. Line comments and layout do not count."""
        return cache.digest(_REMARK.sub(r"\1", self.text).split(), self.options)[:16]


class Adopted(NamedTuple):
    """A hand-written function, and where each of its parameters is among the packed arguments.

    Attributes:
        structs: These follow the packed arguments. Each has its size, and for each member the
            argument that it is and its offset.
        constants: Each variable that a call fills, and the argument to fill it with.
        tables: Each buffer that gets the addresses of others, the first of those, and their number.
    """

    function: str
    order: tuple[int, ...]
    structs: tuple[tuple[int, tuple[tuple[int, int], ...]], ...] = ()
    constants: tuple[tuple[str, int], ...] = ()
    tables: tuple[tuple[int, int, int], ...] = ()

    @property
    def symbols(self) -> tuple[str, ...]:
        """What must be found in the compiled code: the function, and then each variable."""
        return (self.function, *(f"&{name}" for name, _ in self.constants))


@attrs.frozen
class Unit:
    """What one compile turns into one function."""

    kernel: str
    """The name that messages use, such as `DenseCast.f32_to_bf16`."""
    source: Source
    entry: str
    constants: tuple[tuple[str, int], ...]
    adopted: Adopted | None = None

    def defines(self) -> list[str]:
        """Return the `-D` options that select the entry point and bind the constants."""
        bound = [f"-DMIRGEN_{name}={value}" for name, value in self.constants]
        return [f"-DMIRGEN_ENTRY_{self.entry}", *bound]

    def options(self) -> Options:
        """Return the family's options, then the process's, then its include paths."""
        includes = [f"-I{path}" for path in SETTINGS.include_paths]
        return read_options((*self.source.options, *SETTINGS.compile_options, *includes))
