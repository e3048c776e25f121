"""Which of Hopper's tiles is fastest for a product, by times measured on an H100.

Choices that go by a batch's bucket add no traces to a program.
"""

import functools

from mirgen.arithmetic import ceil_div
from mirgen.ops.formats.storage import Storage

SHORT_BATCH = 64
_LARGEST_BUCKET = 4096
# The card runs this many tiles at a time.
_WAVE = 132
# Rows and tokens.
_MEDIUM_TILES = (64, 16), (64, 32), (64, 64), (128, 32), (128, 64), (192, 32), (192, 64)
# The relative time of a long tile, by its tokens.
_LONG_TIMES = {256: 8, 128: 5, 64: 4}


def bucket_of(tokens: int, largest: int = _LARGEST_BUCKET) -> int:
    """Return the bucket whose tiles serve a batch."""
    bucket = 1 if tokens == 1 else 8
    while bucket < largest and bucket < tokens:
        bucket *= 2
    return bucket


@functools.lru_cache(1024)
def medium_tile(storages: tuple[Storage, ...], paired: bool, bucket: int) -> tuple[int, int] | None:
    """Return the rows and tokens of `MediumLinear`'s fastest tile, unless another kernel wins."""
    first = storages[0]
    heights = [2 * first.rows] if paired and len(storages) > 1 else [s.rows for s in storages]

    def waves(rows: int, tokens: int) -> int:
        tiles = sum(ceil_div(height, rows) for height in heights) * ceil_div(bucket, tokens)
        return ceil_div(tiles, _WAVE)

    rows, tokens = min(_MEDIUM_TILES, key=lambda t: waves(*t) * (t[0] + 32) * (t[1] + 50))
    if bucket > SHORT_BATCH:
        # A long tile has 128 rows, and hides its epilogue behind the next one.
        wins = bucket < _LARGEST_BUCKET and rows <= 128 and waves(rows, tokens) == 1
    elif bucket == SHORT_BATCH:
        # The usual kernel starts a microsecond sooner, and keeps up with weights in place.
        wins = not first.in_place or first.width >= 4096
    else:
        wins = bucket > 16 and not first.in_place and sum(heights) > 32 * _WAVE
    return (rows, tokens) if wins else None


def long_tile(rows: int, tokens: int) -> int:
    """Return the tokens of `LongLinear`'s fastest tile."""

    def time(size: int) -> int:
        return ceil_div(ceil_div(rows, 128) * ceil_div(tokens, size), _WAVE) * _LONG_TIMES[size]

    return min(_LONG_TIMES, key=time)
