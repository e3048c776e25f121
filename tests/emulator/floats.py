"""Floats of any format in exact arithmetic, as a reference for the card's and the emulator's."""

import math
from fractions import Fraction

# The bits of the exponent and of the fraction.
FORMATS = {
    "f16": (5, 10),
    "bf16": (8, 7),
    "f32": (8, 23),
    "f64": (11, 52),
    "tf32": (8, 10),
    "e4m3": (4, 3),
    "e5m2": (5, 2),
}
ROUNDINGS = {
    "rn": round,
    "rz": math.trunc,
    "rm": math.floor,
    "rp": math.ceil,
    "rna": lambda v: math.trunc(v + Fraction(1 if v > 0 else -1, 2)),
}


def width(kind):
    return 1 + sum(FORMATS[kind]) if kind in FORMATS else int(kind[1:])


def largest(kind):
    """The bits of the largest number."""
    exponent, fraction = FORMATS[kind]
    return 0x7E if kind == "e4m3" else ((1 << exponent) - 1 << fraction) - 1


def value_of(kind, bits):
    """An integer, or a Python float, which holds any of these exactly."""
    bits %= 1 << width(kind)
    top = bits >> width(kind) - 1
    if kind not in FORMATS:
        return bits - (top << width(kind)) * (kind[0] == "s")
    exponent, fraction = FORMATS[kind]
    power, rest = divmod(magnitude := bits % (1 << exponent + fraction), 1 << fraction)
    if magnitude > largest(kind):
        return math.nan if rest else math.inf * (-1) ** top
    scale = max(power, 1) - (1 << exponent - 1) + 1 - fraction
    return math.ldexp(rest + (power > 0) * (1 << fraction), scale) * (-1) ** top


def bits_of(kind, value, rounding="rn", finite=False):
    """Round a number. Every NaN gets the same bits."""
    exponent, fraction = FORMATS[kind]
    if value != value:
        return (1 << exponent + fraction) - 1
    negative = value < 0 or (value == 0 and math.copysign(1, value) < 0)
    if isinstance(value, float) and math.isinf(value):
        bits = largest(kind) + (not finite)
    elif value:
        exact, lowest = Fraction(value), 2 - (1 << exponent - 1)
        power = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
        power = max(power - (abs(exact) < Fraction(2) ** power), lowest)
        steps = abs(ROUNDINGS[rounding](exact / Fraction(2) ** (power - fraction)))
        reaches = rounding in ("rn", "rna", "rm" if negative else "rp") and not finite
        bits = min((power - lowest << fraction) + steps, largest(kind) + reaches)
    else:
        bits = 0
    return negative << exponent + fraction | bits


def samples(kind, random, count):
    """Bits of the special values of a type, then of random ones."""
    bits = width(kind)
    if kind not in FORMATS:
        edges = [0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 255, 256, -1, -2, 2**24 + 1, 2**24 + 3]
        edges += [2 ** (bits - 1) + step for step in (-1, 0, 1)]
        others = [
            int(random.integers(2**63)) * 2 + 1 >> int(random.integers(64)) for _ in range(99)
        ]
        others += [int(random.integers(2**63)) * 2 for _ in range(99)]
    else:
        values = [0.0, 1, 0.5, 1.5, 2.5, 255.5, 448, 464, 57344, 65520, 2.0**31, 2.0**32, 2.0**64]
        edges = [bits_of(kind, v, finite=True) for v in values]
        normal = 1 << FORMATS[kind][1]
        edges += [1, normal - 1, normal, largest(kind), largest(kind) + 1, 2 ** (bits - 1) - 1]
        edges += [edge + 2 ** (bits - 1) for edge in edges]
        # Short fractions make ties.
        others = [
            bits_of(kind, int(v) / 2**12, finite=True) for v in random.normal(size=60) * 2**14
        ]
        others += [bits_of(kind, v, finite=True) for v in random.normal(size=99)]
        others += [int(random.integers(2**63)) * 2 + 1 for _ in range(39)]
    picks = [edges if random.random() < 0.45 else others for _ in range(count - len(edges))]
    chosen = edges + [pool[random.integers(len(pool))] for pool in picks]
    return [int(chosen[i]) % 2 ** int(bits) for i in random.permutation(count)]
