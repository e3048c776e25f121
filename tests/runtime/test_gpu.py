"""Streams, graphs, threads and array libraries, on a real GPU."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mirgen
from mirgen.ops import Moe, OutputHead, references
from mirgen.testing import assert_close, assert_same_bits
from mirgen_kernels import DenseCast, DenseVector
from tests.kernels.data import BF16, normal
from tests.projects import python

pytestmark = pytest.mark.gpu

CAST = DenseCast()
ROWS, COLUMNS = 8300, 192
VALUES = np.arange(256, dtype=np.float32)


@pytest.fixture
def weight(random):
    return normal(random, (ROWS, COLUMNS))


@pytest.fixture
def layer(cupy, random):
    gate, up, down = map(cupy.asarray, normal(random, (3, 4, 64, 64), scale=0.1))
    return Moe(gate=gate, up=up, down=down)


def routed(cupy, random, tokens):
    ids, routing = random.integers(0, 4, (tokens, 2)), normal(random, (tokens, 2), "f32")
    return [cupy.asarray(array) for array in (normal(random, (tokens, 64)), ids, routing)]


def best_ids(x, weight, k=5):
    return references.largest(references.product(x, weight)[0], k)


def stall(cupy):
    """Keep the current stream busy, so that work on any other stream would overtake it."""
    source = (
        'extern "C" __global__ void f() { for (auto t = clock64(); clock64() < t + 100000000;); }'
    )
    cupy.RawKernel(source, "f")((1,), (1,), ())


def test_device_info():
    info = mirgen.device_info()
    assert info.arch == "sm_{}{}".format(*info.compute_capability)
    assert info.multiprocessors > 0 and info.max_shared_memory >= 48 * 1024
    with pytest.raises(mirgen.DeviceError, match="no usable GPU 99"):
        mirgen.device_info(99)


@pytest.mark.parametrize("way", ["current", "argument", "handle", "bound", "bound argument"])
def test_a_call_is_ordered_on_its_stream_and_does_not_wait(cupy, way):
    values, source = cupy.zeros(256, np.float32), cupy.asarray(VALUES)
    bound, stream = CAST.f32_to_bf16.bind(values), cupy.cuda.Stream(non_blocking=True)
    output = bound()
    cupy.cuda.runtime.deviceSynchronize()
    with stream:
        stall(cupy)
        values.data.copy_from_device_async(source.data, source.nbytes, stream)
        if way == "current":
            CAST.f32_to_bf16(values, output)
        elif way == "bound":
            bound()
    if way == "bound argument":
        bound(stream=stream)
    elif way in ("argument", "handle"):
        CAST.f32_to_bf16(values, output, stream=stream if way == "argument" else stream.ptr)
    assert not stream.done
    stream.synchronize()
    assert_same_bits(output, VALUES.astype(BF16))


def test_tensors_follow_pytorch_s_current_stream(cuda_torch):
    torch, values = cuda_torch, cuda_torch.zeros(256, device="cuda")
    CAST.f32_to_bf16(values)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        values.fill_(3)
        first = CAST.f32_to_bf16(values)
    second = CAST.f32_to_bf16(values, stream=stream)
    stream.synchronize()
    assert isinstance(first, torch.Tensor) and first.dtype == torch.bfloat16
    assert (first == 3).all() and (second == 3).all()


def test_an_omitted_workspace_belongs_to_the_given_stream(cupy, random, weight):
    head, x = OutputHead(cupy.asarray(weight), "fp8_block_refined"), normal(random, COLUMNS)
    token, stream = cupy.asarray(x), cupy.cuda.Stream(non_blocking=True)
    head.top_k(token, 5)
    cupy.cuda.runtime.deviceSynchronize()
    with stream:
        stall(cupy)
    _, ids = head.top_k(token, 5, stream=stream)
    # Had the workspace come from the current stream's pool, one of these would now be it.
    others = [cupy.full(head.workspace_elements(1, 5), 7, np.uint32) for _ in range(4)]
    stream.synchronize()
    assert_same_bits(ids, best_ids(x, weight))
    assert all((other == 7).all() for other in others)


def test_a_layer_s_omitted_workspace_belongs_to_the_given_stream(cupy, random, layer):
    arrays, stream = routed(cupy, random, 9), cupy.cuda.Stream(non_blocking=True)
    expected = layer(*arrays).get()
    with stream:
        stall(cupy)
    output = layer(*arrays, stream=stream)
    others = [cupy.full(layer.workspace_elements(9, 2), 7, np.uint32) for _ in range(4)]
    stream.synchronize()
    assert_same_bits(output, expected)
    assert all((other == 7).all() for other in others)


def test_a_layer_s_graph_outlives_a_prefill_and_other_allocations(cupy, random, layer):
    arrays = routed(cupy, random, 1)
    with mirgen.capture() as graph:
        stream = cupy.cuda.get_current_stream()
        output = layer(*arrays)
    for _ in range(3):
        gc.collect()
        with stream:
            others = [cupy.full(layer.workspace_elements(1, 2), 7, np.uint32) for _ in range(4)]
        layer(*routed(cupy, random, 3000))
        arrays[0].set(normal(random, (1, 64)))
        cupy.cuda.runtime.deviceSynchronize()
        graph.replay()
        assert_same_bits(output, layer(*arrays))
        assert all((other == 7).all() for other in others)
        cupy.get_default_memory_pool().free_all_blocks()


def test_given_outputs_mean_no_allocation(cupy, random, weight):
    head, x = OutputHead(cupy.asarray(weight), "fp8_block_refined"), cupy.asarray(weight[0])
    values, ids = head.top_k(x, 5)
    workspace = cupy.empty(head.workspace_elements(1, 5), np.uint32)
    with cupy.cuda.using_allocator(lambda size: pytest.fail(f"allocated {size} bytes")):
        assert head.top_k(x, 5, values, ids, workspace=workspace)[1] is ids


@pytest.mark.parametrize("captured_by", ["mirgen", "cupy"])
@pytest.mark.parametrize("execution", ["fp8_block_refined", "int8_bounded", "int4_bounded"])
def test_a_graph_sees_new_input_and_keeps_its_workspace(
    cupy, random, weight, execution, captured_by
):
    head, x = OutputHead(cupy.asarray(weight), execution), cupy.asarray(weight[0])
    if captured_by == "mirgen":
        with mirgen.capture() as graph:
            stream = cupy.cuda.get_current_stream()
            _, ids = head.top_k(x, 5)
        replay = graph.replay
    else:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            _, ids = head.top_k(x, 5)
            replay = stream.end_capture().launch
    for _ in range(3):
        gc.collect()
        with stream:
            others = [cupy.full(head.workspace_elements(1, 5), 7, np.uint32) for _ in range(4)]
        head.top_k(cupy.asarray(normal(random, (100, COLUMNS))), 50)
        x.set(token := normal(random, COLUMNS))
        cupy.cuda.runtime.deviceSynchronize()
        replay()
        assert_same_bits(ids, best_ids(token, weight))
        assert all((other == 7).all() for other in others)
        cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("captured_by", ["mirgen", "torch"])
def test_tensors_in_a_graph(cuda_torch, captured_by):
    torch = cuda_torch
    weight = torch.randn(ROWS, COLUMNS, device="cuda").bfloat16()
    head, x = OutputHead(weight, "fp8_block_refined"), weight[0].clone()
    if captured_by == "mirgen":
        with mirgen.capture() as graph:
            _, ids = head.top_k(x, 1)
    else:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            _, ids = head.top_k(x, 1)
    for row in (17, 8000):
        x.copy_(weight[row])
        torch.cuda.empty_cache()
        graph.replay()
        assert ids.item() == row


def test_a_graph_where_pytorch_s_import_is_blocked(cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    values = cupy.asarray(VALUES)
    with mirgen.capture() as graph:
        output = CAST.f32_to_bf16(values)
    graph.replay()
    assert_same_bits(output, VALUES.astype(BF16))


def test_a_zeroed_workspace_is_zeroed_in_every_replay(cupy, trial):
    values = cupy.arange(-100, 900, dtype=np.int32)
    with mirgen.capture() as graph:
        positive = trial.Features().count(values)
    for _ in range(3):
        graph.replay()
        assert positive.get().tolist() == [899]


@pytest.mark.parametrize("captured_by", ["mirgen", "torch"])
def test_the_first_call_of_all_is_made_during_capture(cuda_torch, tmp_path, captured_by):
    script = f"""
import torch, mirgen, mirgen_kernels
x = torch.zeros(8, device="cuda")
graph = torch.cuda.CUDAGraph()
with mirgen.capture() if {captured_by == "mirgen"} else torch.cuda.graph(graph) as own:
    y = mirgen_kernels.DenseCast().f32_to_bf16(x)
x += 3
(own or graph).replay()
print(y.sum().item())
"""
    result = python("-c", script, MIRGEN_CACHE_DIR=tmp_path)
    assert result.stdout == "24.0\n", result.stderr


def test_a_failed_capture_leaves_the_gpu_usable(cupy):
    values = cupy.asarray(VALUES)
    with pytest.raises(mirgen.ArgumentError), mirgen.capture() as graph:
        CAST.f32_to_bf16(values[::2])
    with pytest.raises(mirgen.DeviceError, match="the capture has not ended, or it failed"):
        graph.replay()
    assert_same_bits(CAST.f32_to_bf16(values), VALUES.astype(BF16))


@pytest.mark.parametrize("execution", ["fp8_block_refined", "int4_bounded"])
def test_eight_threads_share_one_head(cupy, random, weight, execution):
    head = OutputHead(cupy.asarray(weight), execution)
    tokens = [cupy.asarray(weight[row]) for row in range(8)]
    cupy.cuda.runtime.deviceSynchronize()

    def work(row):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            results = [head.top_k(tokens[row], 1)[1] for _ in range(100)]
            stream.synchronize()
            return {int(ids[0]) for ids in results}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{row} for row in range(8)]


def test_eight_threads_share_one_kernel_and_one_layer(cupy, random, layer):
    inputs = [routed(cupy, random, tokens) for tokens in (1, 1, 1, 3, 3, 9, 30, 30)]
    expected = [layer(*arrays).get() for arrays in inputs]

    def work(index):
        with cupy.cuda.Stream(non_blocking=True):
            values = cupy.asarray(VALUES + index)
            results = [(layer(*inputs[index]), CAST.f32_to_bf16(values)) for _ in range(100)]
            for mixed, cast in results:
                assert_same_bits(mixed.get(), expected[index])
                assert_same_bits(cast.get(), (VALUES + index).astype(BF16))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_thread_that_has_never_touched_cuda(cupy):
    bound = CAST.f32_to_bf16.bind(cupy.asarray(VALUES), stream=0)
    with ThreadPoolExecutor(1) as pool:
        assert_same_bits(pool.submit(bound).result(), VALUES.astype(BF16))


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_other_dlpack_arrays_need_outputs_and_a_stream(cupy):
    target = cupy.zeros(256, BF16)
    values, output, stream = Foreign(cupy.asarray(VALUES)), Foreign(target), cupy.cuda.Stream()
    with pytest.raises(mirgen.ArgumentError, match="through DLPack, so stream= must be given"):
        CAST.f32_to_bf16(values, output)
    with pytest.raises(mirgen.ArgumentError, match="output must be given"):
        CAST.f32_to_bf16(values, stream=stream)
    assert CAST.f32_to_bf16(values, output, stream=stream) is output
    stream.synchronize()
    assert_same_bits(target, VALUES.astype(BF16))


def test_an_op_takes_dlpack_arrays_through_several_passes(cupy, weight):
    head, stream = OutputHead(cupy.asarray(weight)), cupy.cuda.Stream()
    x, ids = cupy.asarray(weight[:70]), cupy.zeros((70, 1), np.int64)
    arrays = x, cupy.zeros((70, 1), "f4"), ids, cupy.empty(head.workspace_elements(70, 1), "u4")
    tokens, values, found, workspace = map(Foreign, arrays)
    assert head.top_k(tokens, 1, values, found, workspace=workspace, stream=stream)[1] is found
    stream.synchronize()
    assert ids.get().ravel().tolist() == list(range(70))


def test_cupy_and_pytorch_together_need_a_stream(cupy, cuda_torch):
    values, output = cupy.asarray(VALUES), cuda_torch.empty(256, device="cuda").bfloat16()
    with pytest.raises(mirgen.ArgumentError, match="stream= must be given unless"):
        CAST.f32_to_bf16(values, output)
    assert_same_bits(CAST.f32_to_bf16(values, output, stream=0), VALUES.astype(BF16))


def test_arrays_in_the_wrong_place(cupy):
    values = cupy.asarray(VALUES)
    with pytest.raises(mirgen.ArgumentError, match="input is on GPU 0, but output is in host"):
        CAST.f32_to_bf16(values, np.zeros(256, BF16))
    with pytest.raises(mirgen.ArgumentError, match="stream must be a CuPy or PyTorch stream"):
        CAST.f32_to_bf16(values, stream="fast")
    CAST.f32_to_bf16(values)
    with mirgen.emulate(), pytest.raises(mirgen.ArgumentError, match="takes NumPy arrays"):
        CAST.f32_to_bf16(values)


def test_a_call_runs_on_its_arrays_device(cupy):
    if mirgen.device_count() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        values = cupy.asarray(VALUES)
    output = CAST.f32_to_bf16(values)
    assert (output.device.id, cupy.cuda.runtime.getDevice()) == (1, 0)
    assert_same_bits(output, VALUES.astype(BF16))


def test_the_same_input_gives_the_same_bits(cupy, weight):
    dense = DenseVector(input_features=COLUMNS, output_features=ROWS)
    arrays = cupy.asarray(weight[:9]), cupy.asarray(weight)
    first, *others = (dense.execute(*arrays, cupy.empty((9, ROWS), "f4")) for _ in range(5))
    assert_close(first, references.product(weight[:9], weight)[0], atol=1e-3)
    for other in others:
        assert_same_bits(other, first)


def test_a_timer_measures_the_work_of_its_block(cupy):
    stall(cupy)
    with mirgen.Timer() as idle:
        pass
    with mirgen.Timer() as busy:
        stall(cupy)
    assert 0 <= idle.seconds < busy.seconds
