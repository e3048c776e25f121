"""Matrix instructions, against the layouts in PTX's manual and NumPy's products."""
# ruff: noqa: E501

import ml_dtypes
import numpy as np
import pytest

from mirgen.testing import Device
from tests.emulator.cases import Cases, assert_rows

LANE = np.arange(32)[:, None]
GROUP, QUAD = LANE // 4, LANE % 4
DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "s32": np.int32,
}
SMALL = {"s4": 4, "u4": 4, "b1": 1}
# The shape, and the types of A, B and the sums.
MMA = [
    *(
        (16, 8, k, t, t, s)
        for k in (8, 16)
        for t, s in [("f16", "f16"), ("f16", "f32"), ("bf16", "f32")]
    ),
    *((16, 8, k, "tf32", "tf32", "f32") for k in (4, 8)),
    *((16, 8, 32, a, b, "f32") for a, b in [("e4m3", "e4m3"), ("e5m2", "e4m3")]),
    *((m, 8, k, "f64", "f64", "f64") for m, k in [(8, 4), (16, 4), (16, 8), (16, 16)]),
    *((m, 8, k, a, "s8", "s32") for m, k, a in [(8, 16, "s8"), (16, 16, "u8"), (16, 32, "s8")]),
    *((m, 8, k, a, "s4", "s32") for m, k, a in [(8, 32, "s4"), (16, 32, "u4"), (16, 64, "s4")]),
    *((m, 8, k, "b1", "b1", "s32") for m, k in [(8, 128), (16, 256)]),
]
C_TYPES = {"f16": "half", "bf16": "__nv_bfloat16", "s8": "signed char", "u8": "unsigned char"}
C_TYPES |= {"f32": "float", "tf32": "float", "f64": "double", "s32": "int"}
WMMA = [
    *(
        (m, n, 16, t, t, s)
        for m, n in [(16, 16), (32, 8), (8, 32)]
        for t, s in [("f16", "f32"), ("bf16", "f32"), ("s8", "s32")]
    ),
    (16, 16, 16, "f16", "f16", "f16"),
    (16, 16, 16, "u8", "u8", "s32"),
    (16, 16, 8, "tf32", "tf32", "f32"),
    (8, 8, 4, "f64", "f64", "f64"),
]
ROOM = 2048  # Words, for each matrix.


def bits_of(kind):
    return SMALL.get(kind) or 8 * np.dtype(DTYPES[kind]).itemsize


def packed(values, kind):
    """The words of some values, in order."""
    if kind not in SMALL:
        return np.ascontiguousarray(values, DTYPES[kind]).view(np.uint32).ravel()
    pieces = values.astype(np.int64).reshape(-1, 32 // SMALL[kind]) % 2 ** SMALL[kind]
    return (pieces << np.arange(0, 32, SMALL[kind])).sum(1).astype(np.uint32)


def operands(product, random, exact):
    """A, the transpose of B, and C. Small whole numbers leave nothing to round."""
    m, n, k, a, b, c = product

    def draw(shape, kind):
        if kind[0] in "sub" and kind != "bf16":
            low, size = (0, 999) if kind == "s32" else (-(kind[0] == "s"), 2 ** bits_of(kind))
            return random.integers(size, size=shape) + low * size // 2
        if exact:
            return random.integers(-4, 5, shape)
        return (random.normal(size=shape) * 2.0 ** random.integers(-3, 3, shape)).astype(
            DTYPES[kind]
        )

    return draw((m, k), a), draw((n, k), b), draw((m, n), c)


def operand_fragments(matrix, kind):
    """A register has neighbours along k. The next is eight rows down if there are any, or further along."""
    each, tiles = max(32 // bits_of(kind), 1), len(matrix) // 8
    register, element = np.divmod(np.arange(matrix.size // 32), each)
    return matrix[GROUP + register % tiles * 8, (QUAD + register // tiles * 4) * each + element]


def sum_fragments(matrix):
    element = np.arange(matrix.size // 32)
    return matrix[GROUP + element // 2 * 8, 2 * QUAD + element % 2]


def laid_out(*pieces):
    return np.concatenate([np.pad(piece, (0, ROOM - len(piece))) for piece in pieces])


def mma_body(m, n, k, a, b, c):
    words = [m * n * bits_of(c), m * k * bits_of(a), n * k * bits_of(b), m * n * bits_of(c)]
    letter, kind, each = ("d", "double", 2) if c == "f64" else ("r", "unsigned", 1)
    counts = [bits // 1024 // each for bits in words]
    numbers = iter(range(99))
    groups = ", ".join(
        "{" + ", ".join(f"%{next(numbers)}" for _ in range(count)) + "}" for count in counts
    )
    starts = ["y", "x", f"x + {ROOM}", f"x + {2 * ROOM}"]
    result, *sources = (
        ", ".join(
            f'"{"=" * (start == "y")}{letter}"((({kind}*)({start}))[t * {count} + {i}])'
            for i in range(count)
        )
        for start, count in zip(starts, counts, strict=True)
    )
    name = f"mma.sync.aligned.m{m}n{n}k{k}.row.col.{c}.{a}.{b}.{c}" + ".and.popc" * (a == "b1")
    return f'asm volatile("{name} {groups};" : {result} : {", ".join(sources)});'


def wmma_body(m, n, k, a, b, c, by_rows):
    """With `by_rows`, A and C are in rows and B is in columns. Otherwise it is the other way round."""
    first, second = ("row", "col") if by_rows else ("col", "row")
    kind = "precision::tf32" if a == "tf32" else C_TYPES[a]
    return f"""
        fragment<matrix_a, {m}, {n}, {k}, {kind}, {first}_major> a;
        fragment<matrix_b, {m}, {n}, {k}, {kind}, {second}_major> b;
        fragment<accumulator, {m}, {n}, {k}, {C_TYPES[c]}> c;
        for (int i = t; i < {ROOM}; i += 32) s[i] = x[i];
        __syncwarp();
        load_matrix_sync(a, (const {C_TYPES[a]}*)s, 32);
        load_matrix_sync(b, (const {C_TYPES[b]}*)(x + {ROOM}), 32);
        load_matrix_sync(c, (const {C_TYPES[c]}*)(x + {2 * ROOM}), 32, mem_{first}_major);
        mma_sync(c, a, b, c);
        store_matrix_sync(({C_TYPES[c]}*)y, c, 32, mem_{first}_major);
    """


def spread(matrix, by_rows):
    """A matrix with a stride of 32."""
    matrix = matrix if by_rows else matrix.T
    return np.pad(matrix, ((0, 0), (0, 32 - matrix.shape[1])))


def move_body(instruction, count, transposed):
    name = f"{instruction}.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    row = '"r"(unsigned(__cvta_generic_to_shared(s + 4 * (t ^ 5))))'
    registers = "{" + ", ".join(f"%{i}" for i in range(count)) + "}"
    if instruction == "ldmatrix":
        results = ", ".join(f'"=r"(y[{i} * 32 + t])' for i in range(count))
        return f"""
            for (int i = t; i < 128; i += 32) s[i] = x[i]; __syncwarp();
            asm volatile("{name} {registers}, [%{count}];" : {results} : {row} : "memory");
        """
    sources = ", ".join(f'"r"(x[{i} * 32 + t])' for i in range(count))
    return f"""
        asm volatile("{name} [%{count}], {registers};" :: {sources}, {row} : "memory"); __syncwarp();
        for (int i = t; i < {32 * count}; i += 32) y[i] = s[i];
    """


MOVES = [
    (i, count, t) for i in ("ldmatrix", "stmatrix") for count in (1, 2, 4) for t in (False, True)
]
WMMA_WAYS = [(*product, by_rows) for product in WMMA for by_rows in (True, False)]
SUM = "fragment<accumulator, %s, 16, float> c; load_matrix_sync(c, (const float*)x, 32, mem_row_major);"
LAYOUTS = {
    f"sums of {shape}": SUM % shape
    + "for (int i = 0; i < 8; ++i) y[8 * t + i] = __float_as_uint(c.x[i]);"
    for shape in ("16, 16", "32, 8", "8, 32")
}
LAYOUTS |= {
    f"{use} of {shape} {kind}": f"fragment<{use}, {shape}, 16, {kind}, {order}_major> f;"
    f"load_matrix_sync(f, (const {kind}*)x, 32); memcpy(y + 8 * t, &f, sizeof f);"
    for use, order in (("matrix_a", "row"), ("matrix_b", "col"))
    for shape in ("16, 16", "32, 8", "8, 32")
    for kind in ("half", "signed char")
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    bodies = {("mma", *each): mma_body(*each) for each in MMA}
    bodies |= {("wmma", *each): wmma_body(*each) for each in WMMA_WAYS}
    bodies |= {each: move_body(*each) for each in MOVES} | LAYOUTS
    bodies["movmatrix"] = (
        'asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(y[t]) : "r"(x[t]));'
    )
    bodies["half a warp"] = "if (t > 15) return;" + mma_body(*MMA[0])
    top = "#include <cuda_bf16.h>\n#include <mma.h>\nusing namespace nvcuda::wmma;\n"
    top += f"__shared__ __align__(128) unsigned s[{ROOM}];"
    return Cases(tmp_path_factory.mktemp("matrices"), bodies, top, dtype="u32")


def run(cases, device, name, x):
    return cases.run(device, name, x, np.zeros(ROOM), threads=32)


def products(cases, device, exact):
    """Yield each product's name, its result, and what NumPy gives."""
    random = np.random.default_rng(0)
    for name in [("mma", *each) for each in MMA] + [("wmma", *each) for each in WMMA_WAYS]:
        a, b, c = matrices = operands(name[1:7], random, exact)
        kinds, d = name[4:7], a.astype(float) @ b.astype(float).T + c.astype(float)
        if name[0] == "mma":
            given = *map(operand_fragments, (a, b), kinds), sum_fragments(c)
            d = sum_fragments(d)
        else:
            given, d = [spread(matrix, name[7]) for matrix in matrices], spread(d, name[7])
        d = packed(d, kinds[2])
        yield name, run(cases, device, name, laid_out(*map(packed, given, kinds)))[: len(d)], d


def test_products_that_need_no_rounding(cases, device):
    assert_rows(*zip(*products(cases, device, exact=True), strict=True))


def test_products_are_close(cases, device):
    for name, result, expected in products(cases, device, exact=False):
        got, wanted = (words.view(DTYPES[name[6]]) for words in (result, expected))
        error = {"f16": 0.05, "f32": 0.1 if name[4] == "tf32" else 1e-4}.get(name[6], 1e-12)
        np.testing.assert_allclose(got, wanted, atol=error, rtol=0, err_msg=str(name))


@pytest.mark.gpu
def test_the_emulator_rounds_products_as_an_h100_does(cases):
    """PTX does not define this, and other cards round in other ways."""
    results = {}
    for name in ("emulator", "gpu"):
        with Device(name) as device:
            names, results[name], _ = zip(*products(cases, device, exact=False), strict=True)
    assert_rows(names, results["emulator"], results["gpu"])


@pytest.mark.gpu
def test_the_emulator_lays_out_wmma_s_fragments_as_an_h100_does(cases):
    results = {}
    for name in ("emulator", "gpu"):
        with Device(name) as device:
            results[name] = [run(cases, device, each, np.arange(ROOM))[:256] for each in LAYOUTS]
    assert_rows(LAYOUTS, results["emulator"], results["gpu"])


def test_moves(cases, device):
    halves = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    results, expected = [], []
    for name in [*MOVES, "movmatrix"]:
        instruction, count, transposed = ("", 1, True) if name == "movmatrix" else name
        moved = halves[:count, np.arange(8) ^ 5] if instruction == "ldmatrix" else halves[:count]
        moved = moved.transpose(0, 2, 1) if transposed else moved
        moved = moved[:, np.arange(8) ^ 5] if instruction == "stmatrix" else moved
        expected.append(np.ascontiguousarray(moved).view(np.uint32))
        results.append(run(cases, device, name, halves.view(np.uint32))[: 32 * count])
    assert_rows([*MOVES, "movmatrix"], results, expected)


def test_bugs_are_reported(cases):
    report = cases.report("half a warp", np.zeros(3 * ROOM), np.zeros(ROOM), threads=32)
    assert "divergent warp: mma needs all 32 lanes" in report
    name = ("wmma", *WMMA_WAYS[0])
    report = cases.report(name, np.zeros(3 * ROOM), np.zeros(400), threads=32)
    assert "a write of 4 bytes past the end of y" in report
    assert cases.place(name) in report


@pytest.mark.slow
def test_they_are_all_real(cases):
    cases.assert_assembles()
