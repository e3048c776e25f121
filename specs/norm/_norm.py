"""What the kernels that normalize share."""

from mirgen.dsl import In, u16

SQUARES_SPAN = 16
"""A deferred norm gets one sum of squares for each this many features."""


def words_of(count: int, kind: int) -> int:
    """The 16-bit words of some numbers that are bf16, f16 or f32, for a `kind` of 0, 1 or 2."""
    return 2 * count if kind == 2 else count


def numbers(count: int, kind: int) -> In:
    return In(u16, words_of(count, kind))


def optional_numbers(count: int, kind: int) -> In:
    return In(u16, words_of(count, kind), optional=True)
