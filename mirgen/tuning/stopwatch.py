"""Times work on a GPU whose L2 holds none of its data."""

from collections.abc import Callable

from mirgen.runtime.cuda import cupy, device_info
from mirgen.runtime.device.graphs import Timer


class Stopwatch:
    """It flushes L2 by reading, since writing would leave lines that the timed work writes back."""

    def __init__(self) -> None:
        self._ballast = cupy().ones((device_info().l2_cache // 512, 1024), "f4")

    def __call__(self, call: Callable[[], object]) -> float:
        """Return the microseconds of what `call` launches. The flush hides the launch itself."""
        timer = Timer()
        self._ballast.sum(axis=1)
        with timer:
            call()
        return timer.seconds * 1e6
