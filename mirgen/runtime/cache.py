"""A memory and disk cache of compiled code.

An entry is a checksum followed by its payload, and appears by an atomic rename. Processes
therefore need no lock: at worst two of them compile the same thing, and a damaged entry is
compiled again.
"""

import hashlib
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

from mirgen.runtime.files import replacing
from mirgen.runtime.settings import cache_dir

_CHECKSUM_BYTES = hashlib.sha256().digest_size

_memory: dict[str, bytes] = {}
_making: dict[str, threading.Lock] = {}
_unwritable: set[Path] = set()


def digest(*inputs: object) -> str:
    """Hash everything that an entry depends on. Each input must have a stable `repr`."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:40]


def fetch(name: str, make: Callable[[], bytes]) -> bytes:
    """Return the entry `name`, calling `make` if neither memory nor disk has it."""
    with _making.setdefault(name, threading.Lock()):
        if name not in _memory:
            path = cache_dir() / name
            payload = _read(path)
            if payload is None:
                payload = make()
                _write(path, payload)
            _memory[name] = payload
        return _memory[name]


def _read(path: Path) -> bytes | None:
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
