"""The headers that a compile read, in a form that can be checked later and on another machine.

The compiler itself lists the files. It does not list where it looked in vain, though a header that
turns up there would change its result, so those places are gathered from the text.
"""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mirgen.options import Options

_GAP = r"(?:\s|/\*.*?\*/)*"
_NAME = r'(?:<([^<>"\n]+)>|"([^"\n]+)")'
_NAMED = re.compile(rf"include(?:_next)?{_GAP}\(?{_GAP}{_NAME}")
_COMPUTED = re.compile(rf"(?:#{_GAP}include\b|__has_include{_GAP}\(){_GAP}\w")
_DEFINED = re.compile(rf"(?:define\s+|-D)\w+{_GAP}=?{_NAME}")
_FILE_LIKE = re.compile(r"[\w/-]+\.(?:cuh|h|hpp|inc|inl)\b")
_PREREQUISITE = re.compile(r"(?:\\[ #]|\S)+")


class Reads(NamedTuple):
    """Names of headers. One that starts with `./` or `/` is not looked up on the include path."""

    read: Sequence[str]
    """Their contents count."""
    sought: Sequence[str]
    """Only whether they are there counts."""

    def state(self, folders: Sequence[str]) -> str:
        """Hash what the names now lead to. The folders' own paths do not count."""
        state = hashlib.sha256()
        for name in self.read:
            for path in located(name, folders):
                with contextlib.suppress(OSError):
                    state.update(os.fsencode(name) + hashlib.sha256(path.read_bytes()).digest())
        for name in self.sought:
            state.update(os.fsencode(f"{name}\0") * len(located(name, folders)))
        return state.hexdigest()

    def changed_since(self, moment: int, folders: Sequence[str]) -> bool:
        """Tell whether a header was saved after a moment, which is in nanoseconds."""
        times = [path.stat().st_ctime_ns for name in self.read for path in located(name, folders)]
        return any(moment < saved <= time.time_ns() for saved in times)


def located(name: str, folders: Sequence[str]) -> list[Path]:
    """Return the files that a header's name leads to, on an include path."""
    # With pathlib, the thousand headers of CUB would make a warm start slow.
    paths = [name] if name.startswith(("./", "/")) else [f"{folder}/{name}" for folder in folders]
    return [Path(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113


def reads_of(text: str, options: Options, files: Iterable[str], tools: Sequence[Path]) -> Reads:
    """Describe a compile of `text` that opened `files`.

    Args:
        tools: Folders of headers whose version is part of the key already.
    """
    read: set[str] = set()
    sought = {*options.headers, *(f"./{name}" for name in options.headers)}
    texts = [("./", "\n".join([text, *options.macros]))]
    for path in (Path(file).absolute() for file in files):
        of_tools = _names_under(Path(os.path.normpath(path)), map(os.path.normpath, tools))
        names = _names_under(path, options.folders)
        if of_tools and min(map(len, of_tools)) < min(map(len, names), default=len(str(path))):
            # The user's folders come first, so a header of theirs could take its place.
            sought.update(of_tools)
        elif path.is_file():
            names = names or [f"./{name}" for name in _names_under(path, ["."])] or [str(path)]
            read.update(names)
            content = os.fsdecode(path.read_bytes())
            texts += [(name[: name.rfind("/") + 1], content) for name in names]
    return Reads(sorted(read), sorted({*sought, *_looked_for(texts)} - read))


def _names_under(path: Path, folders: Iterable[str]) -> list[str]:
    roots = (f"{Path(folder).absolute()}/".replace("//", "/") for folder in folders)
    return [str(path).removeprefix(root) for root in roots if str(path).startswith(root)]


def _looked_for(texts: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Yield the names that some texts, each with its folder, may have asked for."""
    texts = [(folder, re.sub(r"\\\r?\n", "", text)) for folder, text in texts]
    for folder, text in texts:
        names = _NAMED.findall(text)
        if _COMPUTED.search(text):
            for _, other in texts:
                names += _DEFINED.findall(other)
            names += [(name, "") for name in _FILE_LIKE.findall(text)]
        for angled, quoted in names:
            yield angled or quoted
            if quoted:
                yield folder + quoted


def prerequisites(rule: bytes) -> list[str]:
    """Return the headers in the rule that a host compiler's `-MD` writes."""
    words = _PREREQUISITE.findall(os.fsdecode(rule).replace("\\\n", " "))[2:]
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]
