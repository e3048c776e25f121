"""PTX that reaches memory and other threads gives what NumPy says, on the emulator and the GPU."""
# ruff: noqa: E501

import numpy as np
import pytest

from mirgen.testing import Device
from tests.emulator.cases import Cases, assert_rows

T = np.arange(64)
LANE, WARP = T % 32, T // 32 * 32
X = np.random.default_rng(0).integers(0, 2**32, 256, np.uint32).astype(np.int64)
A, B = X[:64], X[64:128]
TOP = """\
#define R(text, ...) asm volatile(text : "=r"(y[t]) : __VA_ARGS__ : "memory")
#define DO(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define AT(pointer) "r"(unsigned(__cvta_generic_to_shared(pointer)))
#define A "r"(x[t])
#define B "r"(x[64 + t])
__shared__ __align__(16) unsigned s[256];
__shared__ unsigned long long bar;
__constant__ unsigned primes[4] = {2, 3, 5, 7};
__device__ const char* names[2] = {"ab", "cd"};
struct Triple { unsigned v[3]; };
__device__ __noinline__ Triple turn(Triple given, int n) { return n ? turn({given.v[1], given.v[2], given.v[0]}, n - 1) : given; }
__device__ unsigned half_of(unsigned v) { return v / 2; }
__device__ unsigned third_of(unsigned v) { return v / 3; }
__device__ unsigned (*parts[2])(unsigned) = {half_of, third_of};
__device__ void start(int count) { if (!threadIdx.x) DO("mbarrier.init.shared.b64 [%0], %1;", AT(&bar), "r"(count)); __syncthreads(); }
__device__ void arrive() { DO("mbarrier.arrive.shared.b64 _, [%0];", AT(&bar)); }
__device__ void await(int parity) {
    DO("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }", AT(&bar), "r"(parity));
}"""


def per_warp(function, values):
    return np.repeat([function(values[:32]), function(values[32:])], 32)


def mask(flags):
    return sum(1 << int(lane) for lane in np.flatnonzero(flags))


def signed(values, bits=32):
    return (values + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def special(name):
    return f'R("mov.u32 %0, %%{name};", "r"(0));'


def shuffle(mode, step, clamp):
    text = f"shfl.sync.{mode}.b32 %0|p, %1, {step}, {clamp}, -1; @!p not.b32 %0, %0;"
    return f'R("{{ .reg .pred p; {text} }}", A);'


def voted(instruction, bit):
    text = f"setp.ne.u32 p, %1, 0; {instruction} q, p, -1; selp.u32 %0, 1, 0, q;"
    return f'R("{{ .reg .pred p, q; {text} }}", "r"(unsigned({bit})));'


def atomic(instruction, first, value="A"):
    """Every thread updates one word of shared memory, in any order."""
    return (
        f"if (!t) s[0] = {first}; __syncthreads(); "
        f'DO("red.shared.{instruction} [%0], %1;", AT(s), {value}); __syncthreads(); y[t] = s[0];'
    )


def own(instruction, operands):
    """Each thread updates its own word of global memory, and adds three times the old value."""
    return (
        f'y[t] = x[t]; unsigned old; asm volatile("{instruction}" : "=r"(old) : "l"(y + t), '
        f'{operands} : "memory"); y[t] += 3 * old;'
    )


def floats(words, dtype):
    return np.asarray(words).astype(np.uint32).view(dtype)


def words(values):
    return np.ascontiguousarray(values).view(np.uint32).astype(np.int64)


SMALL = 0x3FFF3FFF
COPY = 'DO("cp.async.ca.shared.global [%0], [%1], 4;", AT(s + t), "l"(x + t));'
WAIT = 'DO("cp.async.wait_all;", "r"(0)); __syncthreads();'
# A body, and y afterwards.
RIGHT = {
    "laneid": (special("laneid"), LANE),
    "lanemask_eq": (special("lanemask_eq"), 1 << LANE),
    "lanemask_lt": (special("lanemask_lt"), (1 << LANE) - 1),
    "lanemask_le": (special("lanemask_le"), (2 << LANE) - 1),
    "lanemask_gt": (special("lanemask_gt"), -2 << LANE),
    "lanemask_ge": (special("lanemask_ge"), -1 << LANE),
    "ntid": (special("ntid.x"), [64] * 64),
    "dynamic_smem_size": (special("dynamic_smem_size"), [1024] * 64),
    "clock": ("const auto from = clock64(); while (clock64() - from < 99999) {} y[t] = 1;", T >= 0),
    "shfl.up": (shuffle("up", 3, 0x1800), np.where(T % 8 >= 3, A[T - 3], ~A)),
    "shfl.down": (shuffle("down", 5, 0x101F), np.where(T % 16 < 11, A[(T + 5) % 64], ~A)),
    "shfl.bfly": (shuffle("bfly", 9, 0x181F), np.where(T & 8, A[T ^ 9], ~A)),
    "shfl.idx": (shuffle("idx", 38, 0x1C1F), A[T // 4 * 4 + 2]),
    "vote.all": (voted("vote.sync.all.pred", "t != 40"), T < 32),
    "vote.any": (voted("vote.sync.any.pred", "t == 40"), T >= 32),
    "vote.uni": (voted("vote.sync.uni.pred", "t == 40"), T < 32),
    "ballot": ("y[t] = __ballot_sync(~0u, x[t] & 1);", per_warp(mask, A & 1)),
    "match.any": (
        "y[t] = __match_any_sync(~0u, (x[t] & 3ull) << 40);",
        [mask(A[w : w + 32] & 3 == a & 3) for w, a in zip(WARP, A, strict=True)],
    ),
    "match.all": ("int all; y[t] = __match_all_sync(~0u, t == 40, &all) - all;", -2 * (T < 32)),
    "redux.add": ("y[t] = __reduce_add_sync(~0u, x[t]);", per_warp(np.sum, A)),
    "redux.min": ("y[t] = __reduce_min_sync(~0u, int(x[t]));", per_warp(np.min, signed(A))),
    "redux.max": ("y[t] = __reduce_max_sync(~0u, x[t]);", per_warp(np.max, A)),
    "redux.xor": ("y[t] = __reduce_xor_sync(~0u, x[t]);", per_warp(np.bitwise_xor.reduce, A)),
    "elect": (
        'R("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }", "r"(0));'
        "y[t] = __reduce_add_sync(~0u, y[t]);",
        T >= 0,
    ),
    "activemask": ("if (x[t] & 1) y[t] = __activemask();", per_warp(mask, A & 1) * (A & 1)),
    "bar.red": (
        "y[t] = 4 * __syncthreads_count(x[t] & 1) + 2 * __syncthreads_or(t == 9) + __syncthreads_and(t);",
        [4 * (A & 1).sum() + 2] * 64,
    ),
    "bar.arrive": (
        'if (t >= 32) { s[t] = x[t]; DO("bar.arrive 1, 64;", "r"(0)); }'
        'else { DO("bar.sync 1, 64;", "r"(0)); y[t] = s[t + 32]; }',
        A[T ^ 32] * (T < 32),
    ),
    "a barrier for each warp": (
        's[t] = x[t]; DO("bar.sync %0, 32;", "r"(1 + t / 32)); y[t] = s[t ^ 1];',
        A[T ^ 1],
    ),
    "volatile lanes": (
        "volatile unsigned* v = s; s[t] = x[t] % 99; s[64 + t] = 0; __syncthreads(); if (t < 32) { "
        "v[t] += v[t + 32]; v[t] += v[t + 16]; v[t] += v[t + 8]; v[t] += v[t + 4]; "
        "v[t] += v[t + 2]; v[t] += v[t + 1]; } __syncthreads(); y[t] = s[0];",
        [(A % 99).sum()] * 64,
    ),
    "exit": ('y[t] = 1; if (t % 2) DO("exit;", "r"(0)); y[t] = 2;', 2 - T % 2),
    "ld.s8": ('R("ld.global.nc.L1::no_allocate.L2::128B.s8 %0, [%1+1];", "l"(x + t));', signed(A >> 8, 8)),
    "ld.u16": ('R("ld.relaxed.gpu.u16 %0, [%1+-2];", "l"(x + t + 1));', A >> 16),
    "ld.v4": (
        'R("{ .reg .b32 a<4>; ld.global.cs.v4.u32 {a0, a1, a2, a3}, [%1]; sub.u32 %0, a3, a1; }", "l"(x + 4 * t));',
        X[3::4] - X[1::4],
    ),
    "vector register": (
        'R("{ .reg .v2 .b32 v; ld.global.v2.b32 v, [%1]; sub.u32 %0, v.y, v.x; }", "l"(x + 2 * t));',
        X[1:128:2] - X[:128:2],
    ),
    "own shared variable": (
        'R("{ .shared .b32 one[2]; /* ; */ st.shared.u32 [one + 4], 8 / 2; ld.shared.u32 %0, [one+4]; }", "r"(0));',
        [4] * 64,
    ),
    "cache hint": (
        'R("{ .reg .b64 h; createpolicy.fractional.L2::evict_first.b64 h, 1.0; prefetch.global.L2 [%1];'
        'ld.global.L2::cache_hint.u32 %0, [%1], h; }", "l"(x + t));',
        A,
    ),
    "st.v2": (
        'DO("st.shared.v2.u16 [%0], {%1, %2};", AT(s + t), "h"(short(t)), "h"(short(1))); __syncthreads();'
        'DO("st.release.gpu.global.u32 [%0], %1;", "l"(y + t), "r"(s[t ^ 1]));',
        (T ^ 1) + 2**16,
    ),
    "spaces": (
        "unsigned own[2] = {}; const void* volatile all[] = {x, s, own, primes}; const void* p = all[t % 4];"
        "y[t] = __isShared(p) + 2 * __isLocal(p) + 4 * (t % 4 < 3 && __isGlobal(p));",
        np.array([4, 1, 2, 0])[T % 4],
    ),
    "variables": ("y[t] = primes[t % 4] + names[t % 2][1];", np.array([2, 3, 5, 7])[T % 4] + 98 + T % 2 * 2),
    "calls": ("y[t] = parts[t % 2](turn({1, 60, 600}, t % 5).v[0]);", np.array([1, 60, 600])[T % 5 % 3] // (2 + T % 2)),
    "heap": ("unsigned* p = new unsigned[2]; p[x[t] % 2] = t; y[t] = p[x[t] % 2]; delete[] p;", T),
    "red.add": (atomic("add.u32", 5), [A.sum() + 5] * 64),
    "red.min": (atomic("min.s32", 0), [signed(A).min()] * 64),
    "red.max": (atomic("max.u32", 0), [A.max()] * 64),
    "red.and": (atomic("and.b32", -1, '"r"(~(1 << t % 9))'), [-512] * 64),
    "red.or": (atomic("or.b32", 0, '"r"(1 << t % 9)'), [511] * 64),
    "red.xor": (atomic("xor.b32", 0), [np.bitwise_xor.reduce(A)] * 64),
    "red.inc": (atomic("inc.u32", 0, '"r"(9)'), [4] * 64),
    "red.dec": (atomic("dec.u32", 0, '"r"(9)'), [6] * 64),
    "red.f32": (atomic("add.f32", 0, '"r"(3)'), [192] * 64),
    "atom.exch": (own("atom.acq_rel.gpu.exch.b32 %0, [%1], %2;", "B"), B + 3 * A),
    "atom.cas": (
        own("atom.global.cas.b32 %0, [%1], %2, %3;", '"r"(x[t] | 1), B'),
        np.where(A & 1, B, A) + 3 * A,
    ),
    "atom.f16x2": (
        f"y[t] = x[t] & {SMALL}; "
        f'DO("red.global.add.noftz.f16x2 [%0], %1;", "l"(y + t), "r"(x[64 + t] & {SMALL}));',
        words(floats(A & SMALL, "f2") + floats(B & SMALL, "f2")),
    ),
    "atom.v2.f32": (
        'DO("red.global.add.v2.f32 [%0], {%1, %2};", "l"(y + t % 32 * 2), "f"(1.0f), "f"(2.5f));',
        words(np.float32([2, 5] * 32)),
    ),
    "atom.u64": ("atomicAdd((unsigned long long*)y + t % 32, 3ull << 30);", [2**31, 1] * 32),
    "cp.async": (f"{COPY} {WAIT} y[t] = s[63 - t];", A[::-1]),
    "cp.async with zeros": (
        'DO("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;", AT(s + 4 * t), "l"(x + 4 * t), "r"(t % 5 * 4));'
        f"{WAIT} y[t] = s[4 * t + 1] + s[4 * t + 3];",
        X[1::4] * (T % 5 > 1) + X[3::4] * (T % 5 > 3),
    ),
    "cp.async of nothing": (
        'DO("{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 8, p; }",'
        f'AT(s + 2 * t), "l"(x + 2 * t), "r"(t % 2)); {WAIT} y[t] = s[2 * t + 1];',
        X[1:128:2] * (1 - T % 2),
    ),
    "mbarrier": (
        "start(64); for (int i = 0; i < 3; ++i) { s[64 * i + t] = x[t] + i; arrive(); await(i % 2); "
        "y[t] += s[64 * i + 63 - t]; }",
        3 * A[::-1] + 3,
    ),
    "mbarrier token": (
        'start(64); s[t] = x[t]; DO("{ .reg .b64 k; .reg .pred p; mbarrier.arrive.shared.b64 k, [%0];'
        'more: mbarrier.test_wait.shared.b64 p, [%0], k; @!p bra more; }", AT(&bar)); y[t] = s[63 - t];',
        A[::-1],
    ),
    "mbarrier of copies": (
        f'start(64); {COPY} DO("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", AT(&bar)); await(0); y[t] = s[63 - t];',
        A[::-1],
    ),
    "bulk copy": (
        'start(1); if (t == 40) { DO("fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;", AT(&bar));'
        'DO("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];",'
        'AT(s), "l"(x), AT(&bar)); } await(0); y[t] = s[t];',
        A,
    ),
}  # fmt: skip
MISSING = "missing barrier: a"
WRONG = {
    "overrun": ('R("ld.global.u32 %0, [%1+772];", "l"(x + t));', "a read of 4 bytes past the end of x"),
    "read-only": ('DO("st.global.u8 [%0], 1;", "l"(x));', "a write of 1 bytes into the read-only x"),
    "misaligned": ('R("ld.u32 %0, [%1+2];", "l"(x));', "a misaligned access at byte 2 of x"),
    "shared overrun": ("s[200 + t] = 1;", "past the end of the shared s: at byte 1024 of 1024"),
    "constant overrun": ("y[t] = primes[t];", "past the end of the variable primes: at byte 16 of 16"),
    "local overrun": ("unsigned own[4] = {}; own[t] = 1; y[t] = own[x[t] % 4];", "a local array"),
    "no wait": (f"{COPY} __syncthreads(); {WAIT[:-16]} y[t] = s[63 - t];", MISSING),
    "no arrival": ("start(65); arrive(); await(0);", "a loop never ends"),
    "no mbarrier": ("arrive();", "an mbarrier is used before it is initialized"),
    "late write": ("start(64); arrive(); s[t] = 1; await(0); y[t] = s[63 - t];", MISSING),
    "other warp": ('s[t] = 1; DO("bar.sync %0, 32;", "r"(1 + t / 32)); y[t] = s[t ^ 32];', MISSING),
    "too few": ('DO("bar.sync 1, 96;", "r"(0));', "fewer threads reach it than it waits for"),
    "early exit": ("if (t > 40) return; __syncthreads(); y[t] = 1;", "another thread exited"),
}  # fmt: skip
UNKNOWN = {
    "blackwell": "tcgen05.fence::before_thread_sync",
    "modifier": "add.carefully.u32 %0, 1, 2",
    "register": "mov.u32 %0, %%pm0",
    "operands": "add.u32 %0, 1",
    "texture": "txq.width.b32 %0, [%0]",
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    bodies = {name: body for name, (body, _) in (RIGHT | WRONG).items()}
    return Cases(tmp_path_factory.mktemp("threads"), bodies, TOP, dtype="u32")


def test_every_instruction(cases, device):
    results = [cases.run(device, name, X, np.zeros(64), threads=64) for name in RIGHT]
    assert_rows(RIGHT, results, [np.int64(y) % 2**32 for _, y in RIGHT.values()])


@pytest.mark.slow
def test_they_are_all_real(cases):
    cases.assert_assembles()


@pytest.mark.parametrize("name", WRONG)
def test_a_bug_is_reported(cases, name):
    report = cases.report(name, X, np.zeros(64), threads=64)
    assert WRONG[name][1] in report.partition("\n")[0]
    assert cases.place(name) in report


def test_an_unknown_instruction_is_an_error_only_if_it_is_reached(tmp_path):
    bodies = {name: f'asm volatile("{text};" : "=r"(y[0]));' for name, text in UNKNOWN.items()}
    guarded = '"{ .reg .pred p; setp.ne.u32 p, %0, 0; @p tcgen05.wait::ld; }" :: "r"(x[0])'
    cases = Cases(tmp_path, bodies | {"guarded": f"asm volatile({guarded}); y[0] = 5;"})
    with Device("emulator") as device:
        assert cases.run(device, "guarded")[0] == 5
    for name, text in UNKNOWN.items():
        report = cases.report(name)
        assert f"the emulator cannot run the PTX instruction `{text.split()[0]}" in report
        assert cases.place(name) in report


@pytest.mark.parametrize(("text", "options"), [("a: a: exit;", []), ("exit;", ["-dlto"])])
def test_what_cannot_be_translated_gets_one_line(tmp_path, text, options):
    report = Cases(tmp_path, {"": f'asm volatile("{text}");'}, options=options).report("")
    assert report.startswith("Cases.run: the emulator cannot translate the kernel")
    assert "\n" not in report


def test_printf(tmp_path, capfd):
    line = 'printf("%d%% %-4s|%5.2f %llx %c\\n", -t, "ab", 0.125 * x[0], 1ull << 40, 65 + t);'
    for name, more in {"text": "", "ptx": 'asm("");'}.items():
        with Device("emulator") as device:
            Cases(tmp_path / name, {"": line + more}).run(device, "", [4], threads=2)
        assert (
            capfd.readouterr().out == "0% ab  | 0.50 10000000000 A\n-1% ab  | 0.50 10000000000 B\n"
        )
