"""Device selection, against a stand-in for CuPy that has two GPUs and records what it is told."""

import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import mirgen
from mirgen.runtime import cuda
from mirgen.runtime.device import driver as own_driver
from mirgen.runtime.device import place
from mirgen.runtime.device.gpu import GpuFunction
from mirgen.runtime.jit import nvrtc
from mirgen_kernels import DenseCast
from tests.kernels.data import BF16


class Array:
    def __init__(self, dtype, device, address):
        self.dtype, self.itemsize = np.dtype(dtype), np.dtype(dtype).itemsize
        self.shape, self.strides = (8,), (self.itemsize,)
        self.data = SimpleNamespace(ptr=address, device_id=device)


@pytest.fixture
def driver(monkeypatch):
    """Device n has the context 100 + n and the current stream 200 + n."""
    state = SimpleNamespace(context=100, launches=[])
    properties = dict.fromkeys(("multiProcessorCount", "totalGlobalMem", "l2CacheSize"), 1)
    properties |= {"name": b"Fake", "major": 9, "minor": 0, "sharedMemPerBlockOptin": 49152}
    fake = SimpleNamespace(
        get_current_stream=lambda device: SimpleNamespace(ptr=200 + device),
        runtime=SimpleNamespace(
            CUDARuntimeError=OSError,
            setDevice=lambda device: setattr(state, "context", 100 + device),
            getDeviceProperties=lambda device: properties,
        ),
        driver=SimpleNamespace(
            CUDADriverError=OSError,
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES=0,
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK=1024,
            funcGetAttribute=lambda attribute, function: attribute,
            ctxGetCurrent=lambda: state.context,
            ctxSetCurrent=lambda context: setattr(state, "context", context),
            moduleLoadData=lambda image: state.context,
            moduleGetFunction=lambda module, name: module,
        ),
    )

    def launch(function, *rest):
        state.launches.append((function, state.context, rest[7]))

    def launch_with_attributes(config, function, *_):
        launch(function.value, *struct.unpack_from("7IP", config))

    fake.driver.launchKernel = launch
    library = SimpleNamespace(
        cuLaunchKernelEx=launch_with_attributes, cuStreamIsCapturing=lambda *_: 0
    )
    monkeypatch.setattr(own_driver, "driver", lambda: library)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array, cuda=fake))
    monkeypatch.setattr(nvrtc, "compile_unit", lambda unit, arch: nvrtc.Cubin(b"", "", ""))
    caches = (cuda.cupy, cuda._describe, place._gpu)
    for cached in caches:
        cached.cache_clear()
    yield state
    for cached in caches:
        cached.cache_clear()


@pytest.mark.parametrize("overlaps", [False, True])
def test_a_call_runs_on_its_arrays_device_and_restores_the_current_one(
    driver, monkeypatch, overlaps
):
    monkeypatch.setattr(GpuFunction, "overlaps", lambda *_: overlaps)
    cast = DenseCast().f32_to_bf16
    for device in (1, 0, 1):
        cast(Array("f4", device, 1024), Array(BF16, device, 2048))
        assert driver.context == 100
    assert driver.launches == [(101, 101, 201), (100, 100, 200), (101, 101, 201)]


def test_arrays_or_a_stream_on_two_devices_are_refused(driver):
    cast = DenseCast().f32_to_bf16
    with pytest.raises(mirgen.ArgumentError, match="input is on GPU 0, but output is on GPU 1"):
        cast(Array("f4", 0, 1024), Array(BF16, 1, 2048))
    stream = SimpleNamespace(cuda_stream=5, device_index=0)
    with pytest.raises(
        mirgen.ArgumentError, match="stream is on GPU 0, but the arrays are on GPU 1"
    ):
        cast(Array("f4", 1, 1024), Array(BF16, 1, 2048), stream=stream)
    assert not driver.launches
