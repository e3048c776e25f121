"""The manual's GEMM, and what the emulator says of the usual bugs in it."""

import numpy as np
import pytest

import mirgen
from mirgen.runtime.jit import nvrtc
from mirgen.testing import Device, assert_close
from tests.projects import Sandbox
from tests.test_docs import files_of

FILES = files_of("hopper.md")
TEMPLATE = "templates/gemm.cu.j2"
WRITE_BACK = "*reinterpret_cast<__nv_bfloat162*>(place) ="
WRONG_COUNT = "a wrong byte count: this wait never ends, since its mbarrier has got"
REFILLED = "a stage is refilled while in use"
# Each has the right text, the wrong one, how its report starts, and some lines that it must show.
BUGS = {
    "too many bytes": (
        "full[s].arrive_expecting(sizeof(Stage))",
        "full[s].arrive_expecting(sizeof(Stage) + 16)",
        f"{WRONG_COUNT} 16 bytes fewer",
        ["full[s].wait"],
    ),
    "too few bytes": (
        "full[s].arrive_expecting(sizeof(Stage))",
        "full[s].arrive_expecting(sizeof(Stage) - 16)",
        f"{WRONG_COUNT} 16 bytes more",
        ["full[s].wait"],
    ),
    "the bytes of one load": (
        "full[s].arrive_expecting(sizeof(Stage))",
        "full[s].arrive_expecting(sizeof(Stage) / 2)",
        "a stage is ",
        ["wgmma_bf16", "multicast_tile"],
    ),
    "the producer's phase": (
        "empty[s].wait((lap + 1) % 2)",
        "empty[s].wait(lap % 2)",
        "a loop never ends: it waits for an mbarrier's phase of parity 0",
        ["empty[s].wait", "full[s].wait"],
    ),
    "the consumer's phase": (
        "full[s].wait(lap % 2)",
        "full[s].wait(0)",
        "a stage is ",
        ["wgmma_bf16"],
    ),
    "too many arrivals expected": (
        "empty[t].init(2 * PAIR)",
        "empty[t].init(2 * PAIR + 1)",
        "a loop never ends: it waits for an mbarrier's phase of parity 0, which lacks 1 of its 5",
        ["empty[s].wait"],
    ),
    "too few arrivals expected": (
        "empty[t].init(2 * PAIR)",
        "empty[t].init(PAIR)",
        REFILLED,
        ["multicast_tile"],
    ),
    "no wait for a stage": (
        "full[s].wait(lap % 2)",
        "step ? void() : full[s].wait(0)",
        "a stage is read before it arrives",
        ["wgmma_bf16"],
    ),
    "handed back early": (
        "wgmma_wait<1>()",
        "wgmma_wait<2>()",
        f"{REFILLED}: a wgmma",
        ["wgmma_bf16", "load_tile"],
    ),
    "sums read early": (
        "wgmma_wait(sum)",
        "void()",
        "missing wait: a read of the accumulators",
        [WRITE_BACK, "wgmma_bf16"],
    ),
    "no first fence": (
        "wgmma_fence(sum)",
        "void()",
        "missing fence: a warpgroup's first wgmma",
        ["wgmma_bf16"],
    ),
    "no proxy fence": (
        "fence_async_proxy()",
        "void()",
        "missing fence: a bulk store reads",
        ["store_tile", WRITE_BACK],
    ),
    "no barrier for the store": (
        "barrier_sync(1 + group, 128)",
        "__syncwarp()",
        "a stage is ",
        ["store_tile", WRITE_BACK],
    ),
    "no wait for the store": (
        "wait_for_stores()",
        "void()",
        "missing wait: a thread exits",
        ["store_tile"],
    ),
}


@pytest.fixture(scope="module")
def gemm(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("gemm"))
    for name, text in FILES.items():
        project.write(name, text)
    return project.load().Gemm()


def test_the_gemm(gemm, card, random):
    shapes = [(200, 136, 600), (1, 8, 8)] + [(1500, 2056, 4104)] * (card.name == "gpu")
    for m, n, k in shapes:
        a, b = (card.array(random.normal(size=(rows, k)), "bf16") for rows in (m, n))
        c = gemm.run(a, b)
        a, b = (card.numpy(x).astype(np.float64) for x in (a, b))
        assert_close(c, a @ b.T, terms=abs(a) @ abs(b).T)


@pytest.mark.slow
def test_the_assembler_has_no_complaint(gemm):
    cubin = nvrtc.compile_unit(next(gemm.run._units()), "sm_90")
    assert "Performance" not in cubin.log and "(C75" not in cubin.log, cubin.log
    assert not cubin.spilled_bytes


@pytest.fixture(scope="module")
def buggy(tmp_path_factory):
    """The same kernel, with a number that picks its bug."""
    project, text = Sandbox(tmp_path_factory.mktemp("buggy")), FILES[TEMPLATE]
    for number, (right, wrong, *_) in enumerate(BUGS.values()):
        assert text.count(right) == 1
        text = text.replace(right, f"(bug == {number} ? {wrong} : {right})")
    project.write("specs/gemm.py", FILES["specs/gemm.py"].replace("k: Dim", "k: Dim, bug: int"))
    return project.write(TEMPLATE, text).load().Gemm(), text.splitlines()


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_reported_with_its_lines(buggy, name):
    (gemm, lines), (*_, start, shown) = buggy, BUGS[name]
    with Device("emulator") as device, pytest.raises(mirgen.EmulationError) as raised:
        a = device.array(np.ones((8, 640)), "bf16")
        gemm.run(a, a, bug=list(BUGS).index(name))
    report = str(raised.value)
    assert report.startswith(f"Gemm.run: {start}"), report
    for text in shown:
        [number] = [number for number, line in enumerate(lines, 1) if text in line]
        assert f"at {TEMPLATE}:{number}: " in report, report
