"""Keeps a fork from copying a lock that NVRTC holds in another thread."""

import contextlib
import os
import threading
from collections.abc import Iterator

_changed = threading.Condition()
_busy: list[int] = []


@contextlib.contextmanager
def held_back() -> Iterator[None]:
    """Make a fork wait until a `with` block has ended. Many threads may be in one."""
    with _changed:
        _busy.append(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _busy.remove(threading.get_ident())
            _changed.notify_all()


def _wait() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_busy) <= {threading.get_ident()})


os.register_at_fork(before=_wait, after_in_parent=_changed.release, after_in_child=_changed.release)
