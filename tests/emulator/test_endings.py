"""Whatever a kernel does, Python lives on, and Ctrl-C works."""

import faulthandler
import os
import signal
import threading
import time

import numpy as np
import pytest

import mirgen
from mirgen.runtime.jit import cache, nvrtc
from mirgen.testing import Device
from tests.emulator.cases import FROM_PTX, Cases

TOP = """\
__device__ int twice(int v) { return 2 * v; }
__device__ __noinline__ int down(int v) { volatile int a[9]; a[0] = v; return v < 0 ? 0 : down(a[0]) + a[0]; }
__device__ int (*table[2])(int) = {nullptr, twice};
struct Big { int v[40]; };
__device__ __noinline__ Big big(int v) { Big b; for (int& each : b.v) each = printf("") + v; return b; }
__device__ __noinline__ int sum(Big b) { int s = printf(""); for (int each : b.v) s += each; return s; }
"""  # noqa: E501
FLAG = "((volatile int*)y)[0]"
WAITS = {
    "barrier": "while (x[0] == 0) __syncthreads();",
    "vote": "while (!__any_sync(~0u, x[0])) {}",
    "sleep": f"for (int n = 1; {FLAG} == 0; n = min(2 * n, 99)) __nanosleep(n);",
    "volatile": f"while ({FLAG} == 0) {{}}",
    "atomic": "while (atomicCAS(y, 1, 2) != 1) {}",
    "one for all": f"__shared__ int s; do {{ if (!t) s = {FLAG}; __syncthreads(); }} "
    "while (!__syncthreads_or(s));",
    "counting": f"int n = 0; while ({FLAG} == 0) ++n; y[1] = n;",
}
LOOPS = {
    "registers": "int i = x[0]; while (i != 1) i += 2; y[0] = i;",
    "libm": "double v = 1; for (long i = x[0]; v != 5; ++i) v = fmod(1e300 + v, 1e-300); y[0] = v;",
    "large fills": "while (!t && x[0] == 0) { void* p = malloc(1 << 22); "
    "memset(p, t, 1 << 22); y[0] += ((volatile char*)p)[t] + 1; free(p); }",
    "writes": f"while (x[0] == 0) {{ if (!t) {FLAG} += 2; __syncthreads(); }}",
}
ENDS = {
    "null call": ("y[0] = table[x[0]](3);", "a call through a null or invalid"),
    "wild call": ("y[0] = ((int (*)(int))(x + x[0]))(3);", "a call through a null or invalid"),
    "division": ("y[0] = 5 % x[0];", "an integer division by zero"),
    "assert": ("assert(x[0] == 1);", "an assertion failed: x[0] == 1"),
    "printf": ('printf("%s", (const char*)(x + 9));', "a read of 1 bytes past the end of x"),
    "sincosf": ("sincosf(x[0], (float*)y, (float*)y + 2);", "a write of 4 bytes past the end of y"),
    "frexpf": ("y[0] = frexpf(x[0], y + 2);", "a write of 4 bytes past the end of y"),
    "heap": (
        "int* p = (int*)malloc(8); p[2 + x[0]] = 1; y[0] = (long)p;",
        "past the end of",
    ),
    "free": ("free(y + x[0]);", "free() of memory that is not from malloc()"),
    "recursion": ("y[0] = down(x[0]);", "the thread's stack overflowed"),
    "struct result": ("*(Big*)y = big(x[0]);", "past the end of y"),
    "struct argument": ("y[0] = sum(*(const Big*)x);", "past the end of x"),
}
# NVRTC has none of these, or leaves them out.
HOST_ENDS = {
    "abort": ("abort();", "the kernel called abort()"),
    "exit": ("exit(3);", "the kernel called exit()"),
    "trap": ("__builtin_trap();", "the kernel trapped"),
    "unreachable": ("if (!x[0]) __builtin_unreachable();", "reached __builtin_unreachable()"),
    "huge frame": ("((volatile char*)alloca(9000000 + x[0]))[0] = 1;", "stack overflowed"),
    "hoisted": ("const int v = x[0]; while (v == 0) {}", "a loop never ends"),
}
FINITE = {
    "barriers": "for (int i = 0; i < 100000 + x[0]; ++i) __syncthreads(); y[0] = 1;",
    "timeout": f"int n = 0; while ({FLAG} == 0 && n < 20000) ++n; __syncthreads(); y[1] = 1;",
    "sleeps": "for (int i = 0; i < 40000 + x[0]; ++i) __nanosleep(9); y[0] = 1;",
    "long": "unsigned v = x[0]; for (int i = 0; i < x[1]; ++i) v = v * v + i; y[0] = v | 1;",
}


def build(folder, ends, top):
    bodies = WAITS | LOOPS | FINITE | {name: body for name, (body, _) in ends.items()}
    return Cases(folder, bodies, top)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plain"), ENDS | HOST_ENDS, TOP)


@pytest.fixture(scope="module", params=["text", "ptx"])
def cases(request, tmp_path_factory, plain):
    if request.param == "text":
        return plain
    return build(tmp_path_factory.mktemp("ptx"), ENDS, TOP + FROM_PTX)


@pytest.fixture(autouse=True)
def no_hang():
    faulthandler.dump_traceback_later(200, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def assert_still_works(cases):
    with Device("emulator") as device:
        assert cases.run(device, "long", [0, 1])[0] == 1


@pytest.mark.parametrize("name", WAITS)
def test_an_endless_wait_is_reported(cases, name):
    report = cases.report(name, [0], [0, 0], blocks=3, threads=64)
    assert "a loop never ends" in report
    assert "endless wait" in report
    assert cases.place(name) in report


@pytest.mark.parametrize(
    ("name", "y"), [("barriers", [1, 0]), ("sleeps", [1, 0]), ("timeout", [0, 1])]
)
def test_a_long_wait_is_not(cases, name, y):
    with Device("emulator") as device:
        assert cases.run(device, name, [0], [0, 0], threads=33).tolist() == y


@pytest.mark.parametrize("name", LOOPS)
def test_ctrl_c_ends_any_loop(cases, name):
    if name == "registers" and "needs_ptx" in (cases.project.root / cases.file).read_text():
        name = "long"  # NVRTC takes every loop to end, and so drops the other.
    assert_still_works(cases)
    timer = threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT))
    started = time.monotonic()
    with Device("emulator") as device, pytest.raises(KeyboardInterrupt):
        try:
            timer.start()
            cases.run(device, name, [0, 2**31 - 1], threads=64)
        finally:
            timer.cancel()
    assert time.monotonic() - started < 5
    assert_still_works(cases)


def test_ctrl_c_says_where_the_kernel_was(cases):
    pauses = []

    def interrupt_at_the_third_pause(_, frame):
        pauses.append(frame.f_code.co_qualname == "Library.run")
        if pauses[-1] and sum(pauses) == 3:
            raise KeyboardInterrupt

    assert_still_works(cases)
    before = signal.signal(signal.SIGALRM, interrupt_at_the_third_pause)
    with Device("emulator") as device, pytest.raises(KeyboardInterrupt) as interrupt:
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
            cases.run(device, "long", [0, 2**31 - 1], threads=64)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)
    (note,) = interrupt.value.__notes__
    assert note.startswith("Cases.run: interrupted\n  in block (0, 0, 0), thread")
    assert cases.place("long") in note


@pytest.mark.parametrize("name", ENDS)
def test_a_crash_is_a_report(cases, name):
    report = cases.report(name, [0], [0, 0])
    assert ENDS[name][1] in report.partition("\n")[0]
    assert cases.place(name) in report or name == "recursion"
    assert_still_works(cases)


@pytest.mark.parametrize("name", HOST_ENDS)
def test_what_only_the_host_s_compiler_takes(plain, name):
    report = plain.report(name)
    assert HOST_ENDS[name][1] in report.partition("\n")[0]
    assert plain.place(name) in report
    assert_still_works(plain)


def test_an_initializer_never_runs_on_the_host(tmp_path):
    top = "int zero() { return 0; }\n__device__ int start = 1 / zero();"
    with Device("emulator") as device, pytest.raises(mirgen.CompileError, match="initializ"):
        Cases(tmp_path, {"": "y[0] = start;"}, top).run(device, "")


def test_a_signal_handler_cannot_start_a_second_launch(plain):
    previous = signal.signal(signal.SIGALRM, lambda *_: assert_still_works(plain))
    try:
        assert_still_works(plain)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        assert "interrupts another's launch" in plain.report("writes")
    finally:
        signal.signal(signal.SIGALRM, previous)


def in_child(work):
    """Fork, and return the exit status of the child, which does some work."""
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_can_launch_though_another_thread_was_launching(plain):
    x, y = np.zeros(4, np.int32), np.zeros(4, np.int32)

    def launch():
        with mirgen.emulate():
            plain.kernel(x, y, which=plain.names.index("writes"), blocks=1, threads=1)

    (thread := threading.Thread(target=launch)).start()
    while not y[0]:
        time.sleep(0.01)
    try:
        assert in_child(lambda: assert_still_works(plain)) == 0
    finally:
        x[0] = 1
        thread.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_can_compile_what_another_thread_was_compiling(tmp_path, monkeypatch):
    monkeypatch.setenv("MIRGEN_CACHE_DIR", str(tmp_path))
    started, forked = threading.Event(), threading.Event()

    def slowly():
        started.set()
        return bytes(forked.wait())

    (thread := threading.Thread(target=cache.fetch, args=("forked", slowly, ""))).start()
    started.wait()
    try:
        assert in_child(lambda: cache.fetch("forked", bytes, "")) == 0
    finally:
        forked.set()
        thread.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_nvrtc_whose_locks_a_child_would_keep(plain, monkeypatch):
    started, ended = threading.Event(), []

    def slowly(*_):
        started.set()
        time.sleep(0.2)
        ended.append(True)
        raise mirgen.CompileError

    def compile_once():
        with pytest.raises(mirgen.CompileError):
            nvrtc.compile_to_ptx(next(plain.kernel._units()))

    monkeypatch.setattr(nvrtc, "_run", slowly)
    (thread := threading.Thread(target=compile_once)).start()
    started.wait()
    assert in_child(ended.pop) == 0
    thread.join()
