"""The names of GPU architectures, and the devices that each stands for."""

import re
from collections.abc import Sequence

_NAME = re.compile(r"sm_([1-9]\d{1,2})(a?)")


def number_of(name: str) -> int:
    """Return 90 for sm_90 and sm_90a, and 0 for what is no architecture."""
    return int(match[1]) if (match := _NAME.fullmatch(name)) else 0


def name_of(compute_capability: tuple[int, int]) -> str:
    """Return a device's plain name, such as sm_90."""
    return "sm_{}{}".format(*compute_capability)


def target_for(declared: Sequence[str], device: str) -> str:
    """Return what a family is compiled for on a device, or "" if it does not run there."""
    if f"{device}a" in declared:
        return f"{device}a"
    oldest = [number_of(name) for name in declared if not name.endswith("a")]
    return device if not declared or any(n <= number_of(device) for n in oldest) else ""


def needs(declared: Sequence[str]) -> str:
    """Word a family's architectures for a message."""
    words = (
        "{} (compute capability {}.{}{})".format(
            name, *divmod(number_of(name), 10), " only" if name.endswith("a") else " or later"
        )
        for name in declared
    )
    return " or ".join(words)
