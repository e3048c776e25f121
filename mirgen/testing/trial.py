"""A call of a kernel with its right result, which is what `mirgen tune` needs."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy.typing as npt


@attrs.frozen
class Trial:
    """One call that each candidate must get right, and is timed on.

    Attributes:
        kernel: The kernel's name.
        arguments: NumPy arrays and scalars, by name. Outputs and workspaces may be left out.
        expected: For each buffer that the kernel writes, workspaces aside, its reference for
            `assert_close`, or a function that takes the result and raises `AssertionError`.
    """

    kernel: str
    arguments: Mapping[str, Any]
    expected: Mapping[str, npt.ArrayLike | Callable[[npt.NDArray[Any]], object]]
