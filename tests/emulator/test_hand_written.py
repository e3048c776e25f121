"""What CUDA does not promise and the card allows: it passes only in an adopted kernel."""

import numpy as np
import pytest

import mirgen
from mirgen.testing import Device
from tests.emulator.cases import FROM_PTX, Cases, assert_rows

T = np.arange(64)
X = T + 1
# A body, y afterwards, and what a template's kernel is told.
HABITS = {
    "idle threads leave": (
        "if (t >= x[39]) return; s[t] = x[t]; __syncthreads(); y[t] = s[39 - t];",
        (40 - T) * (T < 40),
        "another thread exited",
    ),
    "a shuffle orders": (
        "s[t] = x[t]; const int v = __shfl_xor_sync(~0u, x[t], 1); y[t] = v + s[t ^ 2];",
        X[T ^ 1] + X[T ^ 2],
        "missing barrier",
    ),
    "a branch for each warp": (
        "if (t < x[31]) { s[t] = x[t]; here(); y[t] = s[t + 32]; }"
        "else { s[t] = -x[t]; there(); y[t] = s[t - 32]; }",
        np.where(T < 32, -(X + 32), X - 32),
        "waits at a different one",
    ),
    "in place": ("y[t] = __ldg(y + t) + x[t];", X, "read-only load"),
    "absent lane": (
        "if (t < 8) y[t] = x[t] + __shfl_down_sync(0xFF, x[t], 4);",
        (X + (X + 4) * (T < 4)) * (T < 8),
        None,
    ),
}
BODIES = {name: body for name, (body, _, _) in HABITS.items()}
BODIES["skipped barrier"] = "if (t < x[15]) __syncthreads(); y[t] = 1;"
BODIES["fill and leave"] = "s[t] = x[t]; if (t >= x[31]) return; __syncthreads(); y[t] = s[t + 32];"
BODIES["stale"] = "y[t] = x[t]; __syncthreads(); s[t] = __ldg(y + (t ^ 1)); y[64 + t] = s[t];"
BODIES["split warp"] = "if (t < x[15]) { here(); y[t] = 1; } else { y[t] = 2; there(); }"
TOP = """\
__shared__ int s[64];
__device__ void here() { __syncthreads(); }
__device__ void there() { __syncthreads(); }"""


@pytest.fixture(scope="module", params=["text", "ptx"])
def adopted(request, tmp_path_factory):
    top = TOP + FROM_PTX * (request.param == "ptx")
    return Cases(tmp_path_factory.mktemp("adopted"), BODIES, top, adopted=True)


def test_they_pass_in_an_adopted_kernel(adopted, device):
    results = [adopted.run(device, name, X, np.zeros(64), threads=64) for name in HABITS]
    assert_rows(HABITS, results, [y for _, y, _ in HABITS.values()])


def test_a_thread_that_works_on_past_a_barrier_is_still_reported(adopted):
    report = adopted.report("skipped barrier", X, np.zeros(64), threads=64)
    assert "divergent barrier" in report
    assert adopted.place("skipped barrier") in report


def test_threads_that_fill_a_tile_and_leave_pass_only_on_request(adopted):
    report = adopted.report("fill and leave", X, np.zeros(64), threads=64)
    assert "after a write to memory. If that is meant, use emulate(check_races=False)" in report
    with mirgen.emulate(check_races=False):
        which, y = adopted.names.index("fill and leave"), np.zeros(32, "i4")
        adopted.kernel(X.astype("i4"), y, which=which, blocks=1, threads=64)
    assert y.tolist() == X[32:].tolist()


def test_the_report_of_a_stale_load_names_restricted_pointers(adopted):
    assert "not const __restrict__" in adopted.report("stale", X, np.zeros(128), threads=64)


def test_a_warp_that_splits_between_two_barriers_is_still_reported(adopted):
    assert "at a different one" in adopted.report("split warp", X, np.zeros(64), threads=64)


def test_a_template_is_held_to_cuda_s_rules(tmp_path):
    cases = Cases(tmp_path, BODIES, TOP)
    for name, (_, _, report) in HABITS.items():
        assert not report or report in cases.report(name, X, np.zeros(64), threads=64)
    with Device("emulator") as device:
        assert cases.run(device, "absent lane", X, np.zeros(64), threads=64)[7] == 8 - 1
