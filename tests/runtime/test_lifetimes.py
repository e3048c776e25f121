"""Arrays live as long as a graph or a launch needs them, of any library and stream."""

import gc
import time
import weakref

import numpy as np
import pytest

import mirgen
from mirgen.testing import assert_same_bits
from mirgen_kernels import DenseCast
from tests.kernels.data import BF16
from tests.runtime.test_gpu import VALUES, Foreign, stall

pytestmark = pytest.mark.gpu

CAST, N = DenseCast().f32_to_bf16, 2**20
every_call = pytest.mark.parametrize(
    "cast", [CAST, mirgen.program(lambda x, y=None: CAST(x, y))], ids=["kernel", "program"]
)


@pytest.fixture
def jnp(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.01")
    return pytest.importorskip("jax.numpy")


@every_call
def test_pytorch_s_temporaries_live_as_long_as_the_graph(cuda_torch, cast):
    torch = cuda_torch
    x, y = torch.ones(N, device="cuda"), torch.zeros(N, device="cuda").bfloat16()
    for _ in range(2):
        with mirgen.capture() as graph:
            stream = torch.cuda.current_stream()
            cast((x + 1) * 2, y)
    with torch.cuda.stream(stream):
        later = [torch.zeros_like(x) for _ in range(4)]
    torch.cuda.empty_cache()
    later += [torch.zeros_like(x) for _ in range(4)]
    torch.cuda.synchronize()
    version = y._version
    graph.replay()
    assert (y == 4).all() and not any(each.any() for each in later) and y._version > version


@every_call
def test_cupy_s_temporaries_and_given_arrays_live_as_long_as_the_graph(cupy, cast):
    x, given, y, z = cupy.ones(N, "f4"), cupy.full(N, 5, "f4"), *cupy.zeros((2, N), BF16)
    (x + 1) * 2
    with mirgen.capture() as graph:
        stream = cupy.cuda.get_current_stream()
        cast((x + 1) * 2, y)
        cast(given, z)
    del given
    with stream:
        later = [cupy.zeros_like(x) for _ in range(4)]
    later += [cupy.zeros_like(x) for _ in range(4)]
    cupy.cuda.runtime.deviceSynchronize()
    graph.replay()
    assert (y.get() == 4).all() and (z.get() == 5).all() and not any(each.any() for each in later)


@every_call
@pytest.mark.parametrize("library", ["cupy", "cuda_torch", "jnp"])
def test_a_temporary_outlives_its_launch_on_a_busy_side_stream(request, cupy, cast, library):
    module, y = request.getfixturevalue(library), cupy.zeros(N, BF16)
    options = {"device": "cuda"} if library == "cuda_torch" else {"dtype": "float32"}
    side = cupy.cuda.Stream(non_blocking=True)
    x = module.full((N,), 5.0, **options)
    cast(module.full((N,), 7.0, **options), y, stream=side)
    cupy.cuda.runtime.deviceSynchronize()
    with side:
        stall(cupy)
    cast(x, y, stream=side)
    gone = weakref.ref(x)
    del x
    later = [module.full((N,), 7.0, **options) for _ in range(8)]
    side.synchronize()
    assert (y.get() == 5).all() and later
    deadline = time.monotonic() + 10
    while gone() is not None and time.monotonic() < deadline:
        gc.collect()
    assert gone() is None


@every_call
def test_an_immutable_array_is_not_written(cupy, jnp, cast):
    output = jnp.zeros(256, "bfloat16")
    with pytest.raises(mirgen.ArgumentError, match="is written by the kernel, but is read-only"):
        cast(cupy.asarray(VALUES), output, stream=0)
    assert not output.any()


class Flagged(Foreign):
    """It sets DLPack's read-only flag."""

    def __init__(self, array):
        self._array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        import ctypes

        from mirgen.runtime.device import foreign

        capsule = self._array.__dlpack__(**options)
        ctypes.c_uint64.from_address(
            foreign._pointer(capsule, b"dltensor_versioned") + 24
        ).value = 1
        return capsule


class Old(Flagged):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)


@every_call
def test_read_only_and_old_producers(cupy, cast):
    x, y = cupy.asarray(VALUES), cupy.zeros(256, BF16)
    with pytest.raises(mirgen.ArgumentError, match="read-only"):
        cast(Old(x), Flagged(y), stream=0)
    cast(Flagged(x), Old(y), stream=0)
    assert_same_bits(y, VALUES.astype(BF16))


@every_call
@pytest.mark.parametrize("stream", [0, 1, 2, "accelerator", "current"])
def test_every_spelling_of_a_stream(cupy, cuda_torch, cast, stream):
    torch = cuda_torch
    streams = {"accelerator": torch.Stream("cuda"), "current": torch.accelerator.current_stream()}
    for x in (cupy.asarray(VALUES), torch.tensor(VALUES, device="cuda")):
        torch.cuda.synchronize()
        y = cast(x, stream=streams.get(stream, stream))
        torch.cuda.synchronize()
        assert_same_bits(y, VALUES.astype(np.dtype(BF16)))
