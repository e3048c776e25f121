"""The arrays that a program's function holds, such as weights, as opposed to its arguments."""

import weakref
from collections.abc import Iterable
from typing import Any

from mirgen.runtime.device.libraries import is_tensor, library_of, storage_of


def base_of(array: Any) -> Any:
    """Return the NumPy or CuPy array that owns a view's memory."""
    while library_of(getattr(array, "base", None)):
        array = array.base
    return array


class Held:
    """Those that one trace uses.

    An array that the function makes would be made once, and then be stale or shared. PyTorch's are
    caught as they are made. Any other that was not seen before the trace is held weakly, to see
    whether it outlives the function.

    Attributes:
        unlocked: By `id`, NumPy arrays that are read-only just while the function runs.
    """

    def __init__(self, reachable: Iterable[Any] = ()) -> None:
        self._reachable = reachable
        self._known: set[int] | None = None
        self._doubtful: dict[int, tuple[str, weakref.ref[Any]]] = {}
        self.unlocked: set[int] = set()
        self.storage: dict[int, Any] = {}
        self.written_tensors: dict[int, Any] = {}

    def note(self, name: str, array: Any) -> bool:
        """Take an array that is in use, and tell whether it is known to be older than the trace."""
        base = storage_of(array) if is_tensor(array) else base_of(array)
        if self._known is None:
            self._known = {id(base_of(each)) for each in self._reachable}
        if is_tensor(array) or id(base) in self._known:
            self.storage[id(base)] = base
            return True
        if id(base) not in self._doubtful:
            self._doubtful[id(base)] = name, weakref.ref(base)
        return False

    def made_inside(self) -> str | None:
        """Once the function has returned, name an array that it made, if there is one."""
        for name, reference in self._doubtful.values():
            if (base := reference()) is None:
                return name
            self.storage[id(base)] = base
        return None

    def tensors(self) -> list[Any]:
        """Return the user's tensors whose memory is in use. `.data =` may give them another."""
        tensors = filter(is_tensor, self._reachable if self.storage else ())
        return [t for t in tensors if not t.is_sparse and id(storage_of(t)) in self.storage]
