"""CUDA's built-in functions give what NumPy says, on the emulator and on the GPU alike."""

import ml_dtypes
import numpy as np

from mirgen.ops import references
from mirgen.testing import assert_close
from tests.kernels.data import BF16, normal

T = np.arange(64)
LANE, WARP = T % 32, T // 32 * 32


def per_warp(function, values):
    return np.repeat([function(values[:32]), function(values[32:])], 32)


def bitwise(function, *arrays):
    return [function(*map(int, values)) for values in zip(*arrays, strict=True)]


def mask(flags):
    return sum(1 << int(lane) for lane in np.flatnonzero(flags))


def dot_bytes(a, b, dtype):
    return (a.view(dtype).astype(int) * b.view(dtype)).reshape(64, 4).sum(1)


def test_integers(device, trial, random):
    a, b, c = x = random.integers(0, 2**32, (3, 64), np.uint32)
    expected = [
        a[WARP + b % 32],
        a[T // 8 * 8 + 3],
        a[np.where(T % 16 >= 3, T - 3, T)],
        a[np.where(LANE < 29, T + 3, T)],
        a[T ^ 5],
        np.where(T % 2, a[T ^ 2], b[T ^ 4]),
        per_warp(mask, a & 1),
        T >= 32,
        T < 32,
        [mask(a[WARP[t] : WARP[t] + 32] & 3 == a[t] & 3) for t in T],
        per_warp(np.sum, a),
        per_warp(np.min, a.view(np.int32)),
        [(a & 1).sum()] * 64,
        [1] * 64,
        [0] * 64,
        bitwise(int.bit_count, a),
        bitwise(lambda v, lane: 32 - (v >> lane).bit_length(), a, LANE),
        bitwise(lambda v: (v & -v).bit_length(), a),
        bitwise(lambda v: int(f"{v:032b}"[::-1], 2), a),
        bitwise(
            lambda p, q, s: sum(
                ((q << 32 | p) >> 8 * (s >> 4 * i & 7) & 255) << 8 * i for i in range(4)
            ),
            *x,
        ),
        bitwise(lambda p, q, s: (q << 32 | p) >> s % 32, *x),
        bitwise(lambda p, q, s: (q << 32 | p) << s % 32 >> 32, *x),
        bitwise(lambda p, q: p * q >> 32, a, b),
        dot_bytes(a, b, np.int8) + c,
        dot_bytes(a, b, np.uint8) + c,
        np.minimum(a.view(np.int32), b.view(np.int32)),
        np.array([2, 3, 5, 7])[a % 4],
    ]
    results = device.poisoned((len(expected), 64), "u32")
    trial.Intrinsics().integers(device.array(x), results)
    assert_close(results, [[int(value) % 2**32 for value in row] for row in expected])


def test_floats(device, trial, random):
    a, b, c = x = normal(random, (3, 64), "f32", 1.5)

    def rounded(values, dtype):
        return np.asarray(values).astype(dtype).astype(float)

    expected = [
        abs(a),
        abs(a) ** -0.5,
        np.exp(a),
        np.log(abs(a)),
        a / b,
        a.clip(0, 1),
        np.rint(a * np.float32(1e9)).clip(-(2**31), 2**31 - 1),
        np.maximum(a, b),
        np.tanh(a),
        (T + 1) * 1e-39 * 0.5 * 1e30,
        rounded(rounded(b, "f2") ** 2 + rounded(c, "f2"), "f2"),
        rounded(rounded(a, BF16) * rounded(b, BF16), BF16),
        rounded((a * 300).clip(-448, 448), ml_dtypes.float8_e4m3fn),
        rounded(a, ml_dtypes.float8_e5m2),
        rounded(a, "f2")[T ^ 1],
        a[np.where(LANE < 31, T + 1, T)],
    ]
    results = device.poisoned((len(expected), 64), "f32")
    trial.Intrinsics().floats(device.array(x), results)
    # __logf's error is absolute near 1.
    assert_close(results, expected, rtol=1e-5, atol=1e-6 * (np.arange(len(expected)) == 3)[:, None])


def test_atomics(device, trial, random):
    x = random.integers(-5000, 5000, 192, np.int32)
    cells, total = device.array(np.zeros(10), "i32"), device.array([0], "f32")
    trial.Intrinsics().atomics(device.array(x), cells, total)
    either, parity = np.bitwise_or.reduce(x & 0xFF0), np.bitwise_xor.reduce(x)
    assert_close(cells, [x.sum(), -x.sum(), x.min(), x.max(), either, parity, 92, 384, 7, 0])
    assert_close(total, [x.sum()])


def test_mma(device, trial, random):
    a, b = normal(random, (16, 16)), normal(random, (8, 16))
    expected, terms = references.product(a, b)
    result = trial.Intrinsics().matrix(device.array(a), device.array(b))
    assert_close(result, expected + 1, terms=terms + 1)
