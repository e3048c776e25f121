"""In a chain, an overlapping kernel is checked against those that may still be running."""

import re
import threading
from pathlib import Path

import numpy as np
import pytest

import mirgen
from mirgen.runtime.device.backend import EMULATOR
from mirgen.testing import assert_same_bits
from tests.projects import SCALE_SPEC

LINES = (Path(__file__).parent.parent / "project/templates/overlaps.cu.j2").read_text().split("\n")
WAYS = {"plain": 0} | {
    match[2]: int(match[1])
    for line in LINES
    if (match := re.search(r"way == (\d+).*// (.*)", line))
}
EARLY = "before wait_for_previous_kernel(), while Overlaps.first may still"
READ_ONLY = "a read-only load (load_once, __ldg) of"


@pytest.fixture
def arrays():
    return list(np.zeros((5, 2, 64), np.float32))


@pytest.fixture
def first(trial):
    return trial.Overlaps().first


@pytest.fixture
def follow(trial):
    kernel = trial.Overlaps().next
    return lambda x, y, way="plain": kernel(x, y, way=WAYS[way])


@pytest.fixture
def chain(emulator):
    with EMULATOR.get().chain():
        yield EMULATOR.get()


def report(call, *arguments):
    with pytest.raises(mirgen.EmulationError) as fault:
        call(*arguments)
    return str(fault.value)


def place(mark):
    number = next(n for n, line in enumerate(LINES, 1) if line.endswith(f"// {mark}"))
    return f"at templates/overlaps.cu.j2:{number}: "


@pytest.mark.parametrize(
    ("way", "reads", "writes", "what"),
    [
        ("read", 1, 2, f"missing wait: a read of x {EARLY} write it as its y"),
        ("copy", 1, 2, f"missing wait: a read of x {EARLY} write it as its y"),
        ("one waits for itself", 1, 2, f"missing wait: a read of x {EARLY} write it as its y"),
        ("write", 2, 1, f"missing wait: a write of y {EARLY} write it as its y"),
        ("write", 2, 0, f"missing wait: a write of y {EARLY} read it as its x"),
        ("atomic", 2, 0, f"missing wait: an atomic update of y {EARLY} read it as its x"),
        ("load_once", 1, 2, f"{READ_ONLY} x, which Overlaps.first may still be writing as its y"),
        ("__ldg", 1, 2, f"{READ_ONLY} x, which Overlaps.first may still be writing as its y"),
    ],
)
def test_touching_a_kernel_in_flight(chain, first, follow, arrays, way, reads, writes, what):
    first(arrays[0], arrays[1])
    text = report(follow, arrays[reads], arrays[writes], way)
    assert text.startswith(f"Overlaps.next: {what}")
    assert place(way) in text


@pytest.mark.parametrize(
    ("way", "reads"),
    [
        *((way, 0) for way in ("read", "copy", "load_once")),
        *((way, 1) for way in ("plain", "write", "one waits for the block")),
        ("one waits for the warp", 1),
        ("load_streaming", 1),
    ],
)
def test_what_is_allowed(chain, first, follow, arrays, way, reads):
    first(arrays[0], arrays[1])
    follow(arrays[reads], arrays[2], way)
    assert (arrays[2] == reads + 1).all()


@pytest.mark.parametrize(
    ("middle", "reported"),
    [("plain", False), ("allow early", True), ("allow early in one block", False), ("exit", True)],
)
@pytest.mark.parametrize("way", ["read", "load_once"])
def test_earlier_kernels_stay_in_flight(chain, first, follow, arrays, middle, reported, way):
    first(arrays[0], arrays[1])
    follow(arrays[0], arrays[2], "allow early")
    follow(arrays[0], arrays[3], middle)
    if reported:
        assert "Overlaps.first may still" in report(follow, arrays[1], arrays[4], way)
    else:
        follow(arrays[1], arrays[4], way)
        assert (arrays[4] == 2).all()


def test_zeroing_and_a_plain_launch_wait_for_all(chain, first, follow, arrays):
    first(arrays[0], arrays[1])
    chain.zero(arrays[4].ctypes.data, 4, 0)
    follow(arrays[1], arrays[2], "read")
    first(arrays[0], arrays[3])
    follow(arrays[2], arrays[4], "read")
    assert (arrays[4] == 3).all()


def test_the_gaps_of_a_strided_buffer_are_free(chain, first, follow, arrays):
    wide = np.zeros((2, 192), np.float32)
    first(arrays[0], wide[:, :64])
    follow(wide[:, 64:128], arrays[1], "read")
    first(arrays[0], wide[:, :64])
    assert "thread (0, 0, 0)" in report(follow, wide[:, 60:124], arrays[1], "read")


def test_a_chain_is_one_thread_s_and_ends_with_its_block(emulator, first, follow, arrays):
    def elsewhere():
        with mirgen.emulate():
            follow(arrays[1], arrays[2], "read")

    with EMULATOR.get().chain():
        first(arrays[0], arrays[1])
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        with EMULATOR.get().chain():
            assert "missing wait" in report(follow, arrays[1], arrays[3], "read")
    follow(arrays[1], arrays[3], "read")
    assert (arrays[2] + arrays[3] == 4).all()


def test_a_read_only_load_of_the_kernel_s_own_writes(emulator, follow, arrays):
    later = report(follow, arrays[0], arrays[0], "load_once")
    assert "a write of bytes of y that this kernel reads with a read-only load" in later
    assert place("result") in later
    assert place("load_once") in later
    earlier = report(follow, arrays[1], arrays[2], "own result")
    assert f"{READ_ONLY} bytes of y that this kernel writes" in earlier
    follow(arrays[1], arrays[3], "other half")
    assert (arrays[3] == (np.arange(64) < 32)).all()


@pytest.mark.parametrize("way", ["load_streaming", "whole line"])
def test_streaming_loads(device, first, follow, way):
    x, y, z = (device.array(np.full((2, 64), value), "f32") for value in (1, np.nan, np.nan))
    first(x, y)
    follow(y, z, way)
    assert_same_bits(z, np.full((2, 64), 3, np.float32))


def test_the_wait_of_a_package_that_was_generated_earlier_counts(chain, sandbox, arrays):
    template = """\
        __device__ void wait_for_previous_kernel() {
        #if !defined(MIRGEN_EMULATOR) && __CUDA_ARCH__ >= 900
            asm volatile("griddepcontrol.wait;" ::: "memory");
        #endif
        }
        {% kernel run %}
            wait_for_previous_kernel();
            y[threadIdx.x] = x[threadIdx.x] + 1;
        {% endkernel %}
    """
    spec = SCALE_SPEC.replace("block=self.width", "block=self.width, overlap=True")
    run = sandbox.scale(spec, template).load().Scale().run
    assert run(run(arrays[0][0, :4])).tolist() == [2] * 4
