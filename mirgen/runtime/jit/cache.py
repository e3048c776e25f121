"""A memory and disk cache of compiled code.

An entry is a checksum followed by its payload, and appears by an atomic rename. Processes
therefore need no lock: at worst two of them compile the same thing, and a damaged entry is
compiled again.
"""

import contextlib
import hashlib
import json
import os
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from mirgen.errors import CompileError
from mirgen.runtime.files import replacing
from mirgen.runtime.jit.reads import Reads
from mirgen.runtime.settings import allow_compile, cache_dir

SUFFIX = ".mirgen"
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_memory: dict[str, bytes] = {}
_making: dict[str, threading.Lock] = {}
_unwritable: set[Path] = set()
# A thread that was making an entry does not exist in a child.
os.register_at_fork(after_in_child=_making.clear)


def digest(*inputs: object) -> str:
    """Hash everything that an entry depends on. Each input must have a stable `repr`."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:40]


def entry_name(label: str, key: str, target: str) -> str:
    """Name an entry. `target` says what it runs on, and what made it."""
    return f"{label[:100]}.{key}.{target}{SUFFIX}"


def fetch(name: str, make: Callable[[], bytes], what: str) -> bytes:
    """Return the entry `name`, calling `make` if neither memory nor disk has it."""
    with _making.setdefault(name, threading.Lock()):
        if name not in _memory:
            path = cache_dir() / name
            if (payload := read(path)) is not None:
                # The time of its last use, for pruning.
                with contextlib.suppress(OSError):
                    os.utime(path)
            elif not allow_compile():
                raise CompileError(
                    f"{what} is {'damaged' if os.path.exists(path) else 'not'} in the cache, "  # noqa: PTH110
                    f"{path.parent}, and compiling is turned off. Add it by one run with "
                    "MIRGEN_ALLOW_COMPILE=1 or, for a GPU, with `mirgen compile`"
                )
            else:
                payload = make()
                _write(path, payload)
            _memory[name] = payload
        return _memory[name]


class Compiled(NamedTuple):
    """Code, and the name of its entry."""

    code: bytes
    name: str


class _Unsure(Exception):
    """Carries code past the cache, since what it was made from is not known."""


def fetch_compiled(
    name_of: Callable[[str], str],
    key: str,
    folders: Sequence[str],
    make: Callable[[], tuple[bytes, Reads | None]],
    what: str,
) -> Compiled:
    """Return code that depends on headers too. `make` compiles it, and says what it read.

    An entry holds the names of the headers, and their state. Where that is not their state now,
    the present one leads to the key of the next entry, so each version of a header has its own.

    Args:
        name_of: Gives the name of a key's entry.
        key: Covers all but the headers.
        folders: The user's include path.
    """
    made: list[bytes] = []

    def make_entry() -> bytes:
        started = time.time_ns()
        code, reads = make()
        state = reads and reads.state(folders)
        if reads is None or reads.changed_since(started, folders):
            raise _Unsure(code)
        made.append(code)
        return json.dumps([state, reads.read, reads.sought]).encode() + b"\n" + code

    while True:
        try:
            head, _, code = fetch(name := name_of(key), make_entry, what).partition(b"\n")
        except _Unsure as unsure:
            return Compiled(unsure.args[0], name)
        then, *names = json.loads(head)
        if made or (now := Reads(*names).state(folders)) == then:
            return Compiled(code, name)
        key = digest(key, now)


def read(path: Path) -> bytes | None:
    """Return an entry's payload, or None if it is absent or damaged."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return payload if hashlib.sha256(payload).digest() == checksum else None


def _write(path: Path, payload: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(hashlib.sha256(payload).digest() + payload)
    except OSError as error:
        if path.parent not in _unwritable:
            _unwritable.add(path.parent)
            warnings.warn(
                f"mirgen cannot write its compile cache in {path.parent} ({error.strerror}), so "
                "each process compiles its kernels again. Set MIRGEN_CACHE_DIR to another folder.",
                RuntimeWarning,
                stacklevel=2,
            )
