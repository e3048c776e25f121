"""The arrays of the bounded head's kernels, and what its scan computes, in plain NumPy."""

from typing import Any

import numpy as np

from mirgen.ops.references import Array, product


def random_levels(random: np.random.Generator, shape: tuple[int, int], bits: int) -> Array:
    """Return the signed bytes that some codes stand for."""
    return (
        16 * random.integers(-8, 8, shape) + 8 if bits == 4 else random.integers(-127, 128, shape)
    )


def pack_codes(levels: Array, bits: int) -> Array:
    """Lay out a multiple of 16 rows in tiles. At 4 bits, a byte holds columns c and c + 4."""
    own: Array = levels.astype(np.int8).view(np.uint8)
    if bits == 4:
        fours = own.reshape(len(own), -1, 2, 4)
        own = fours[:, :, 0] >> 4 | fours[:, :, 1] & 0xF0
    return own.reshape(len(own) // 16, 2, 8, -1, 4, 8).transpose(0, 3, 2, 4, 1, 5).ravel()


def unpack_codes(codes: Array, columns: int, bits: int) -> Array:
    """Undo `pack_codes`."""
    own = codes.reshape(-1, columns * bits // 256, 8, 4, 2, 8).transpose(0, 4, 2, 1, 3, 5)
    if bits == 4:
        fours = own.reshape(-1, 4)
        own = np.stack([fours << 4, fours & 0xF0], axis=1) | 8
    return own.reshape(-1, columns).view(np.int8).astype(int)


def rotate(rows: Array, rotation: Array) -> Array:
    """Apply each round's permutation, signs and Hadamard blocks, in float64."""
    hadamard = np.array([[(-1) ** (i & j).bit_count() for j in range(64)] for i in range(64)]) / 8
    for sources in rotation.astype(int):
        gathered = rows[:, sources & 0x7FFF] * np.where(sources >> 15, -1.0, 1.0)
        rows = (gathered.reshape(-1, 64) @ hadamard).reshape(rows.shape)
    return rows


def start_records(family: Any, inputs: Array, headers: Array) -> Array:
    """Return flat records that hold integer inputs, and the six floats of each header."""
    if family.bits == 8:
        eights = inputs.reshape(len(inputs), -1, 8)
        inputs = np.stack([eights + 128 >> 8, eights], axis=2).reshape(len(inputs), -1)
    words = inputs.astype(np.int8).view(np.uint32)
    records = np.zeros((len(inputs), family.record_words), np.uint32)
    records[:, :6] = headers.view(np.uint32)
    records[:, family.header_words : family.header_words + words.shape[1]] = words
    return records.ravel()


def read_inputs(family: Any, records: Array) -> tuple[Array, Array]:
    """Undo `start_records`."""
    rows, size = records.reshape(-1, family.record_words), family.code_bytes // 2
    inputs = (
        rows[:, family.header_words : family.header_words + size].copy().view(np.int8).astype(int)
    )
    if family.bits == 8:
        inputs = (inputs.reshape(-1, 2, 8) * [[256], [1]]).sum(axis=1).reshape(len(rows), -1)
    return inputs, rows[:, :6].copy().view(np.float32)


def read_ceilings(family: Any, records: Array) -> Array:
    """Return the ceilings that the scan left in flat records, as f32."""
    start = family._ceilings_start
    keys = records.reshape(-1, family.record_words)[:, start : start + family.output_features]
    return np.where(keys >> 31, keys & 0x7FFFFFFF, ~keys).view(np.float32)


def ceilings(levels: Array, facts: Array, inputs: Array, headers: Array) -> tuple[Array, Array]:
    """Return each token's and row's estimate plus its bound, and their terms' magnitudes."""
    row_scale, error, norm = facts.T.astype(float)
    scale, shift, per_error, per_norm, reach, mean_terms = headers.T[:, :, None].astype(float)
    warps = min(8, -(-levels.shape[1] // 128))
    rounding = (-(-levels.shape[1] // (64 * warps)) + 1) * 2.0**-16
    bound = per_error * error + per_norm * (norm + error)
    bound += rounding / 4 * (reach * (norm + error) + mean_terms)
    sums, terms = (part * row_scale * scale for part in product(inputs, levels))
    return sums + shift + bound, terms + abs(shift) + bound
