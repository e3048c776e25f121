"""Catches what a function does to real arrays while it is traced, which later calls would lose.

Each library needs its own way. PyTorch can report every operation. CuPy's work is sent to a stream
that is being captured, where it does not run and can be counted. NumPy's arrays are made read-only.
"""

import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from mirgen.errors import MirgenError
from mirgen.runtime.cuda import cupy
from mirgen.runtime.device import driver
from mirgen.runtime.device.arrays import HOST
from mirgen.runtime.device.libraries import NUMPY, library_of
from mirgen.runtime.device.streams import cupy_stream
from mirgen.runtime.program.held import base_of
from mirgen.runtime.program.reach import Reach
from mirgen.runtime.program.trace import Trace

ADVICE = "Do it outside the program. For new arrays, use mirgen.empty"

# PyTorch's functions that read no values and change nothing. The second lot may give a copy.
_TORCH_FACTS = (
    "__get__ __len__ __hash__ data_ptr dim element_size get_device is_contiguous is_floating_point "
    "is_neg ndimension nelement numel size storage_offset stride untyped_storage"
)
_TORCH_VIEWS = (
    "__getitem__ chunk contiguous detach expand flatten narrow permute ravel reshape select split "
    "squeeze swapaxes t to transpose unbind unflatten unsqueeze view view_as"
)

_NUMPY_LOCK = threading.RLock()


@contextlib.contextmanager
def forbidden(trace: Trace, exposed: Reach) -> Iterator[None]:
    """Refuse operations of the libraries that the user's code can reach."""
    with contextlib.ExitStack() as stack:
        if "numpy" in exposed.libraries:
            stack.enter_context(_numpy_read_only(trace, exposed.arrays))
        if "torch" in exposed.libraries:
            stack.enter_context(_torch_mode()(trace))
        if "cupy" in exposed.libraries and trace.device != HOST:
            stack.enter_context(_cupy_captured(trace))
        yield


@contextlib.contextmanager
def _numpy_read_only(trace: Trace, arrays: list[Any]) -> Iterator[None]:
    with _NUMPY_LOCK:
        # NumPy may refuse to unlock memory that is not its own, and unlocks owners first.
        ours = [a for a in arrays if library_of(a) is NUMPY and base_of(a).flags.owndata]
        locked = [a for a in ours if a.flags.writeable and base_of(a).flags.writeable]
        locked.sort(key=lambda array: array.base is not None)
        trace.held.unlocked = {id(base_of(array)) for array in locked}
        for array in locked:
            array.flags.writeable = False
        try:
            yield
        except ValueError as error:
            if isinstance(error, MirgenError) or "read-only" not in str(error):
                raise
            trace.refuse("a change to a NumPy array", ADVICE)
        finally:
            for array in locked:
                array.flags.writeable = True


@functools.cache
def _torch_mode() -> Any:
    torch = sys.modules["torch"]
    facts, views = set(_TORCH_FACTS.split()), set(_TORCH_VIEWS.split())

    def tensors_in(value: Any) -> list[Any]:
        leaves = torch.utils._pytree.tree_leaves(value)
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
        def __init__(self, trace: Trace) -> None:
            super().__init__()
            self._trace = trace

        def __torch_function__(
            self, function: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            name = function.__name__
            if name in facts:
                return function(*args, **kwargs or {})
            given = tensors_in((args, kwargs))
            if not given or (name in views and len(given) == 1):
                result = function(*args, **kwargs or {})
                memory = {tensor.untyped_storage().data_ptr() for tensor in given}
                if all(t.untyped_storage().data_ptr() in memory for t in tensors_in(result)):
                    return result
            return self._trace.refuse(f"PyTorch's `{name}`", ADVICE)

    return Mode


@contextlib.contextmanager
def _cupy_captured(trace: Trace) -> Iterator[None]:
    cuda, nodes = cupy().cuda, ctypes.c_size_t()
    with cuda.Device(trace.device):
        stream = cuda.Stream(non_blocking=True)
    with cupy_stream(stream.ptr, trace.device):
        cuda.runtime.streamBeginCapture(stream.ptr)
        try:
            yield
        except RuntimeError as error:
            if "captur" not in str(error).lower():
                raise
            trace.refuse("CuPy's wait for the device", ADVICE)
        finally:
            api, graph = driver.driver(), ctypes.c_void_p()
            if not (
                spoiled := api.cuStreamEndCapture(ctypes.c_void_p(stream.ptr), ctypes.byref(graph))
            ):
                api.cuGraphGetNodes(graph, None, ctypes.byref(nodes))
                api.cuGraphDestroy(graph)
    if spoiled or nodes.value:
        trace.refuse("an operation of CuPy", ADVICE)
