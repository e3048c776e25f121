"""The checks that depend on where arrays are: alignment, and memory that two of them share."""

from typing import NamedTuple

from mirgen.errors import ArgumentError
from mirgen.runtime.device.arrays import View, share_memory


class Access(NamedTuple):
    """What a launch may do to one array."""

    name: str
    address: int
    view: View
    written: bool
    may_alias: str | None = None
    """The name of an input that it may be the very same array as."""


def check_address(owner: str, name: str, address: int, alignment: int) -> None:
    """Refuse a freed or misaligned array."""
    if not address:
        raise ArgumentError(f"{owner}: {name} has no memory: its storage was freed")
    if past := address % alignment:
        raise misaligned(owner, name, alignment, past)


def misaligned(owner: str, name: str, alignment: int, past: int) -> ArgumentError:
    """Build the refusal of an address that is `past` bytes after an aligned one."""
    return ArgumentError(
        f"{owner}: {name} must be aligned to {alignment} bytes, got an address {past} past that. "
        "Pass a copy"
    )


def check_apart(owner: str, first: Access, second: Access) -> None:
    """Refuse a written array that overlaps another."""
    other, written = (first, second) if second.written else (second, first)
    distance = written.address - other.address
    if not written.written or not -written.view.span < distance < other.view.span:
        return
    hint = ""
    if written.may_alias == other.name:
        if not distance and other.view == written.view:
            return
        hint = f" without being the same array as {other.name}"
    if share_memory(other.address, other.view, written.address, written.view):
        raise ArgumentError(
            f"{owner}: {written.name} is written by the kernel, but overlaps {other.name}{hint}"
        )
