"""Each bug is reported with its kernel, block, thread and line, and the mended kernel passes."""

import re
from pathlib import Path

import numpy as np
import pytest

import mirgen
from mirgen.testing import assert_same_bits

TEMPLATE = (Path(__file__).parent.parent / "project/templates/bugs.cu.j2").read_text().splitlines()
X = np.arange(128, dtype=np.float32).reshape(2, 64)


def line_of(kernel, mark):
    """The number of the line that ends in the comment `mark`, in a kernel's body."""
    start = TEMPLATE.index(f"{{% kernel {kernel} %}}") if kernel else 0
    return next(
        n for n, text in enumerate(TEMPLATE, 1) if n > start and text.endswith(f"// {mark}")
    )


def report(kernel, planted, x=X):
    with mirgen.emulate(), pytest.raises(mirgen.EmulationError) as fault:
        kernel(x, planted=planted)
    return str(fault.value)


@pytest.mark.parametrize("kernel", ["memory", "barriers"])
def test_the_mended_kernels_pass(device, trial, kernel):
    assert_same_bits(getattr(trial.Bugs(), kernel)(device.array(X), planted=0), X[:, ::-1])


@pytest.mark.parametrize(
    ("kernel", "planted", "what", "block", "thread"),
    [
        ("memory", 1, "a read of 4 bytes past the end of x: at byte 512 of 512", 1, (15, 3)),
        ("memory", 2, "a read of 4 bytes before the start of x: at byte -4 of 512", 0, (0, 0)),
        (
            "memory",
            3,
            "a misaligned access at byte 4 of x: it needs a multiple of 16 bytes, and its address "
            "is 4 past one",
            0,
            (0, 0),
        ),
        ("memory", 4, "the index 64 is outside an array of type 'float", 0, (15, 3)),
        ("memory", 5, "a write of 4 bytes past the end of dynamic shared memory", 0, (15, 3)),
        ("memory", 6, "a write of 4 bytes into the read-only x: at byte 0 of 512", 0, (0, 0)),
        ("memory", 7, "a read of 4 bytes through a null pointer", 0, (0, 0)),
        ("memory", 8, "an integer division by zero", 0, (0, 0)),
        ("memory", 9, "a write of 8 bytes past the end of y: at byte 508 of 512", 0, (0, 0)),
        ("memory", 10, "an atomic update of 4 bytes past the end of y", 0, (0, 0)),
        ("memory", 11, "the kernel called __trap()", 0, (5, 0)),
        ("memory", 12, "a write of 4 bytes past the end of y: at byte 512 of 512", 1, (15, 3)),
        ("barriers", 1, "divergent barrier: another thread exited without reaching it", 0, (0, 0)),
        (
            "barriers",
            2,
            "missing barrier: a write of shared memory that another thread wrote",
            0,
            (1, 0),
        ),
        ("barriers", 4, "divergent barrier: another thread waits at a different one", 0, (0, 0)),
        (
            "barriers",
            5,
            "missing barrier: a write of shared memory that another thread read, with no "
            "__syncthreads() between them",
            0,
            (0, 2),
        ),
        (
            "barriers",
            6,
            "missing barrier: a write of shared memory that another thread read",
            0,
            (0, 2),
        ),
        ("barriers", 7, "divergent warp: __shfl_sync with the mask 0xffffffff waits for", 0, None),
        (
            "barriers",
            8,
            "lane 31 calls __shfl_sync with the mask 0x0000ffff, which leaves",
            0,
            (15, 1),
        ),
        ("barriers", 9, "a loop never ends. If it waits for another block", 0, None),
    ],
)
def test_a_planted_bug_is_reported(trial, kernel, planted, what, block, thread):
    function = getattr(trial.Bugs(), kernel)
    first, second, *rest = report(function, planted).split("\n")
    assert first.startswith(f"Bugs.{kernel}: {what}")
    where = rf"\({thread[0]}, {thread[1]}, 0\)" if thread else r"\(\d+, \d, 0\)"
    assert re.fullmatch(rf"  in block \({block}, 0, 0\), thread {where}", second)
    line = line_of(kernel, planted if (kernel, planted) != ("barriers", 7) else 8)
    assert f"    at templates/bugs.cu.j2:{line}: {TEMPLATE[line - 1].strip()}" in rest
    with mirgen.emulate():
        assert_same_bits(function(X, planted=0), X[:, ::-1])


def test_a_race_names_both_threads_and_both_lines(trial):
    write, read = line_of("barriers", 3) - 3, line_of("barriers", 3)
    assert report(trial.Bugs().barriers, 3) == (
        "Bugs.barriers: missing barrier: a write of shared memory that another thread read, with "
        "no __syncwarp() or __syncthreads() between them\n"
        "  in block (0, 0, 0), thread (1, 0, 0)\n"
        f"    at templates/bugs.cu.j2:{write}: staged[t] = -1;\n"
        "  the other is thread (0, 0, 0)\n"
        f"    at templates/bugs.cu.j2:{read}: const float neighbour = staged[t ^ 1];  // 3"
    )


def test_a_fault_in_a_helper_names_the_helper_and_its_caller(trial):
    lines = re.findall(r"bugs\.cu\.j2:(\d+)", report(trial.Bugs().memory, 2))
    assert lines == [str(line_of(None, "fetch")), str(line_of("memory", 2))]


def test_the_gaps_of_a_strided_buffer_are_not_part_of_it(trial):
    wide = np.zeros((2, 128), np.float32)
    assert "between the rows of x: at byte 256" in report(trial.Bugs().memory, 1, wide[:, :64])


def test_without_the_race_check_a_missing_barrier_still_spoils_the_result(trial):
    with mirgen.emulate(check_races=False):
        assert not np.array_equal(trial.Bugs().barriers(X, planted=5), X[:, ::-1])


def test_shared_memory_starts_as_nan_in_every_block(sandbox, emulator):
    body = """\
        {% kernel run %}
            __shared__ float s[4];
            y[blockIdx.x * 4 + threadIdx.x] = s[threadIdx.x];
            s[threadIdx.x] = 1;
        {% endkernel %}
    """
    assert np.isnan(sandbox.scale(template=body).load().Scale().run(X[0, :8])).all()


def test_endless_recursion_is_reported(sandbox, emulator):
    body = """\
        __device__ float down(float v) { volatile float a[99]; a[0] = v; return v < 0 ? 0 : down(a[0]) + a[0]; }
        {% kernel run %}
            y[0] = down(x[0]);
        {% endkernel %}
    """  # noqa: E501
    with pytest.raises(mirgen.EmulationError, match="the thread's stack overflowed"):
        sandbox.scale(template=body).load().Scale().run(X[0, :4])
