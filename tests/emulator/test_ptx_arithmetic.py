"""Each instruction that works on registers gives the bits that PTX's manual defines.

The references here are written from that manual, and hold for the emulator and the GPU alike. A
reference gives None where the result is not defined.
"""
# ruff: noqa: E501, B008

import functools
import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tests.emulator.cases import Cases, assert_rows
from tests.emulator.floats import FORMATS, ROUNDINGS, bits_of, samples, value_of, width

COUNT = 96
KINDS = [f"{sign}{bits}" for sign in "su" for bits in (8, 16, 32, 64)] + list(FORMATS)
INTEGERS = ["s16", "u16", "s32", "u32", "s64", "u64"]
DIRECTED = ["rn", "rz", "rm", "rp"]
ROWS = []


def row(text, result, sources, reference):
    """Add an instruction. Its operands are %0, %1 and so on, in order, unless it gives them."""
    sources = sources.split()
    if "%" not in text:
        text += " " + ", ".join(f"%{i}" for i in range(len(sources) + 1))
    ROWS.append((text if text.endswith("}") else text + ";", result, sources, reference))


def clamp(value, kind):
    low = -(2 ** (width(kind) - 1)) * (kind[0] == "s")
    return min(max(value, low), low + 2 ** width(kind) - 1)


def quotient(a, b):
    return math.trunc(Fraction(a, b))


def field(a, start, length, kind):
    bits = width(kind)
    sign = kind[0] == "s" and length and a >> min(start + length - 1, bits - 1) & 1
    return sum(
        (a >> start + i & 1 if i < length and start + i < bits else sign) << i for i in range(bits)
    )


def permute(a, b, selectors):
    picked = [(b << 32 | a) >> 8 * (s % 8) & 255 for s in selectors]
    return sum(
        (255 * (v >> 7) if s > 7 else v) << 8 * i
        for i, (v, s) in enumerate(zip(picked, selectors, strict=True))
    )


def parts(word, kind):
    return [value_of(kind, word >> shift) for shift in range(0, 32, width(kind))]


def integer_rows(t):
    n, two, three = width(t), f"{t} {t}", f"{t} {t} {t}"
    for name, function in {
        "add": operator.add,
        "sub": operator.sub,
        "mul.lo": operator.mul,
        "min": min,
        "max": max,
    }.items():
        row(f"{name}.{t}", t, two, function)
    row(f"mul.hi.{t}", t, two, lambda a, b: a * b >> n)
    row(f"mad.lo.{t}", t, three, lambda a, b, c: a * b + c)
    row(f"mad.hi.{t}", t, three, lambda a, b, c: (a * b >> n) + c)
    row(f"sad.{t}", t, three, lambda a, b, c: abs(a - b) + c)
    row(f"shr.{t}", t, f"{t} u32", lambda a, b: a >> min(b, n))
    for name, function in {"div": quotient, "rem": lambda a, b: a - b * quotient(a, b)}.items():
        text = f"{{ .reg .b{n} odd; or.b{n} odd, %2, 1; {name}.{t} %0, %1, odd; }}"
        row(text, t, two, lambda a, b, f=function: None if b | 1 == -1 else f(a, b | 1))
    if n < 64:
        wide = f"{t[0]}{2 * n}"
        row(f"mul.wide.{t}", wide, two, operator.mul)
        row(f"mad.wide.{t}", wide, f"{two} {wide}", lambda a, b, c: a * b + c)
    if n > 16:
        row(f"bfe.{t}", t, f"{t} u8:32 u8:32", lambda a, b, c: field(a, b, c, t))
        row(
            f"bfind.{t}",
            "u32",
            t,
            lambda a: a.bit_length() - 1 if a >= 0 else (~a).bit_length() - 1,
        )
        row(
            f"bfind.shiftamt.{t}",
            "u32",
            t,
            lambda a: n - (a if a >= 0 else ~a).bit_length() if a not in (0, -1) else -1,
        )
    if t[0] == "s":
        row(f"abs.{t}", t, t, abs)
        row(f"neg.{t}", t, t, operator.neg)
        return
    for name in ("and", "or", "xor"):
        row(f"{name}.b{n}", t, two, getattr(operator, f"__{name}__"))
    row(f"not.b{n}", t, t, operator.invert)
    row(f"cnot.b{n}", t, t, operator.not_)
    row(f"shl.b{n}", t, f"{t} u32", lambda a, b: a << min(b, n))
    if n > 16:
        row(f"popc.b{n}", "u32", t, int.bit_count)
        row(f"clz.b{n}", "u32", t, lambda a: n - a.bit_length())
        row(f"brev.b{n}", t, t, lambda a: int(f"{a:0{n}b}"[::-1], 2))
        row(
            f"bfi.b{n}",
            t,
            f"{two} u8:32 u8:32",
            lambda a, b, c, d: b & ~(2**d - 1 << c) | a % 2**d << c,
        )
        chain = f"{{ .reg .b{n} low; %s.cc.{t} low, %%1, %%2; %s.{t} %%0, %%3, %%4; }}"
        row(chain % ("add", "addc"), t, f"{two} {two}", lambda a, b, c, d: c + d + (a + b >> n))
        row(chain % ("sub", "addc"), t, f"{two} {two}", lambda a, b, c, d: c + d + (a >= b))
        row(chain % ("sub", "subc"), t, f"{two} {two}", lambda a, b, c, d: c - d - (a < b))
        text = f"{{ .reg .b{n} low; mad.lo.cc.{t} low, %1, %2, %3; madc.hi.{t} %0, %1, %2, %4; }}"
        row(text, t, f"{two} {two}", lambda a, b, c, d: (a * b + c >> n) + d)


def word_rows():
    words = "u32 u32 u32"
    row("add.sat.s32", "s32", "s32 s32", lambda a, b: clamp(a + b, "s32"))
    row("sub.sat.s32", "s32", "s32 s32", lambda a, b: clamp(a - b, "s32"))
    row("mad.hi.sat.s32", "s32", "s32 s32 s32", lambda a, b, c: clamp((a * b >> 32) + c, "s32"))
    row("max.relu.s32", "s32", "s32 s32", lambda a, b: max(a, b, 0))
    row("min.relu.s16x2", "s16x2", "s16x2 s16x2", lambda a, b: max(min(a, b), 0))
    row("max.u16x2", "u16x2", "u16x2 u16x2", max)
    row("add.s16x2", "s16x2", "s16x2 s16x2", operator.add)
    for t, (part, shift) in itertools.product(("s32", "u32"), {"lo": 0, "hi": 16}.items()):

        def product(a, b, c=0, t=t, shift=shift):
            return (value_of(t[0] + "24", a) * value_of(t[0] + "24", b) >> shift) + c

        row(f"mul24.{part}.{t}", t, f"{t} {t}", product)
        row(f"mad24.{part}.{t}", t, f"{t} {t} {t}", product)
    for mode, count in {"wrap": lambda c: c % 32, "clamp": lambda c: min(c, 32)}.items():
        row(f"shf.l.{mode}.b32", "u32", words, lambda a, b, c, f=count: (b << 32 | a) << f(c) >> 32)
        row(f"shf.r.{mode}.b32", "u32", words, lambda a, b, c, f=count: (b << 32 | a) >> f(c))
        row(f"bmsk.{mode}.b32", "u32", "u32 u32", lambda a, b, f=count: 2 ** f(b) - 1 << f(a))
        for t in ("s32", "u32"):
            row(f"szext.{mode}.{t}", t, f"{t} u32", lambda a, b, f=count, t=t: field(a, 0, f(b), t))
    row("lop3.b32 %0, %1, %2, %3, (0xF0 & 0xCC) | 0xAA", "u32", words, lambda a, b, c: a & b | c)
    row("lop3.b32 %0, %1, %2, %3, 0x1A", "u32", words, lambda a, b, c: (a & b | c) ^ a)
    row(
        "prmt.b32", "u32", words, lambda a, b, c: permute(a, b, [c >> 4 * i & 15 for i in range(4)])
    )
    for mode, pick in {
        "f4e": lambda c, i: c + i,
        "b4e": lambda c, i: (c - i) % 8,
        "rc8": lambda c, i: c,
        "ecl": max,
        "ecr": min,
        "rc16": lambda c, i: c % 2 * 2 + i % 2,
    }.items():
        row(
            f"prmt.b32.{mode}",
            "u32",
            words,
            lambda a, b, c, f=pick: permute(a, b, [f(c % 4, i) for i in range(4)]),
        )
    for s, t in itertools.product("su", repeat=2):
        for name, bits, skipped in (("dp4a", 8, 0), ("dp2a.lo", 16, 0), ("dp2a.hi", 16, 2)):

            def dot(a, b, c, first=f"{s}{bits}", second=f"{t}8", skipped=skipped):
                return c + sum(map(operator.mul, parts(a, first), parts(b, second)[skipped:]))

            row(f"{name}.{s}32.{t}32", "u32", words, dot)
    for count, kind in ((4, "u8"), (2, "u16")):

        def distances(a, b, kind=kind):
            return [abs(p - q) for p, q in zip(parts(a, kind), parts(b, kind), strict=True)]

        name = f"vabsdiff{count}.u32.u32.u32"
        row(f"{name}.add", "u32", words, lambda a, b, c, f=distances: c + sum(f(a, b)))
        row(
            name,
            "u32",
            words,
            lambda a, b, _, f=distances, n=32 // count: sum(
                v << n * i for i, v in enumerate(f(a, b))
            ),
        )
    row(
        "fns.b32 %0, %1, 3, 2",
        "u32",
        "u32",
        lambda a: [*(i for i in range(3, 32) if a >> i & 1), -1, -1][1],
    )
    row("fns.b32 %0, %1, 20, -1", "u32", "u32", lambda a: (a % 2**21).bit_length() - 1)
    row(
        "cvt.pack.sat.s16.s32",
        "u32",
        "s32 s32",
        lambda a, b: clamp(a, "s16") << 16 | clamp(b, "s16") % 2**16,
    )
    for t in ("u8", "s8", "s4"):

        def pack(a, b, c, t=t, n=width(t)):
            return (c << n | clamp(a, t) % 2**n) << n | clamp(b, t) % 2**n

        row(f"cvt.pack.sat.{t}.s32.b32", "u32", "s32 s32 u32", pack)
    row(
        "{ .reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, a}; }",
        "u32",
        "u32",
        lambda a: a << 16 | a >> 16,
    )
    row("mov.b64 {_, %0}, %1", "u32", "u64", lambda a: a >> 32)
    row("slct.u32.s32", "u32", "u32 u32 s32", lambda a, b, c: a if c >= 0 else b)
    row("slct.u32.f32", "u32", "u32 u32 f32", lambda a, b, c: a if c >= 0 else b)
    loop = (
        "{ .reg .pred p<2>; .reg .b32 n; and.b32 n, %1, 7; mov.b32 %0, 1; again: setp.eq.u32 p0|p1, n, 0; "
        "@p0 bra done; @!p0 mul.lo.u32 %0, %0, 3; @p1 sub.u32 n, n, 1; bra again; done: }"
    )
    row(loop, "u32", "u32", lambda a: 3 ** (a % 8))
    row(loop.replace("3;", "5;"), "u32", "u32", lambda a: 5 ** (a % 8))


def exact(function, rounding, *values):
    """The result of IEEE arithmetic, before it is rounded."""
    if all(map(math.isfinite, values)) and not (function is operator.truediv and values[1] == 0):
        if result := function(*map(Fraction, values)):
            return result
        if rounding == "rm" and function not in (operator.mul, operator.truediv):
            # A sum of zero is then negative, unless both terms are positive.
            mirrored = [-values[0], *values[1:-1], -values[-1]]
            return -function(*mirrored)
    # Only signs and special values count here, and nothing must overflow.
    small = [np.float64(v if not (v and math.isfinite(v)) else math.copysign(1, v)) for v in values]
    with np.errstate(all="ignore"):
        return float(
            function(*(values if all(map(math.isfinite, values)) and all(values) else small))
        )


def root(a):
    if not 0 < a < math.inf:
        return math.nan if a < 0 else a
    whole = math.isqrt(scaled := int(Fraction(a) * 4**700))
    return Fraction(2 * whole + (whole**2 != scaled), 2**701)


def extreme(function, nan=False):
    def reference(*values):
        numbers = [v for v in values if v == v]
        if len(numbers) < (len(values) if nan else 1):
            return math.nan
        return function(numbers, key=lambda v: (v, math.copysign(1, v)))

    return reference


def flush(kind, value):
    """Returns None where it matters whether a result is flushed before it is rounded, or after."""
    least = value_of(kind, 1 << FORMATS[kind][1])
    if least * 0.99 < abs(value) < least and not isinstance(value, float):
        return None
    return value if not 0 < abs(value) < least else -0.0 if value < 0 else 0.0


def saturate(value):
    return None if value == 0 else min(value, 1) if value > 0 else 0.0


def relu(value):
    return None if value == 0 else 0.0 if value < 0 else value


OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "fma": lambda a, b, c: a * b + c,
}
TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def float_rows(t):
    one = t.removesuffix("x2")
    full, two = one in ("f32", "f64"), f"{t} {t}"
    for (name, function), r in itertools.product(OPERATIONS.items(), DIRECTED if full else ["rn"]):
        sources, result = (
            f"{two} {t}" if name == "fma" else two,
            functools.partial(exact, function, r),
        )
        row(f"{name}.{r}.{t}", f"{t}.{r}", sources, result)
        if r == "rn" and one in ("f16", "f32"):
            row(f"{name}.rn.sat.{t}", t, sources, lambda *v, f=result: saturate(f(*v)))
            row(
                f"{name}.rn.ftz.{t}",
                t,
                sources,
                lambda *v, f=result: flush(one, f(*(flush(one, x) for x in v))),
            )
        if name == "fma" and not full:
            row(f"fma.rn.relu.{t}", t, sources, lambda *v, f=result: relu(f(*v)))
    for r in DIRECTED * full:
        row(f"div.{r}.{t}", f"{t}.{r}", two, functools.partial(exact, operator.truediv, r))
        row(f"rcp.{r}.{t}", f"{t}.{r}", t, functools.partial(exact, operator.truediv, r, 1.0))
        row(f"sqrt.{r}.{t}", f"{t}.{r}", t, root)
    row(f"abs.{t}", t, t, abs)
    row(f"neg.{t}", t, t, operator.neg)
    for function in (min, max):
        row(f"{function.__name__}.{t}", t, two, extreme(function))
        if one != "f64":
            row(f"{function.__name__}.NaN.{t}", t, two, extreme(function, nan=True))

            def xorsign(a, b, f=extreme(function)):
                sign = math.copysign(1, a) * math.copysign(1, b)
                return sign * f(abs(a), abs(b)) if a == a and b == b else None

            row(f"{function.__name__}.xorsign.abs.{t}", t, two, xorsign)
    tests = {name: lambda a, b, f=f: a == a and b == b and f(a, b) for name, f in TESTS.items()}
    tests |= {
        f"{name}u": lambda a, b, f=f: a != a or b != b or f(a, b) for name, f in TESTS.items()
    }
    tests |= {"num": lambda a, b: a == a and b == b, "nan": lambda a, b: a != a or b != b}
    for name, test in tests.items():
        if t == one:
            row(
                f"{{ .reg .pred p; setp.{name}.{t} p, %1, %2; selp.u32 %0, 1, 0, p; }}",
                "u32",
                two,
                test,
            )
        else:
            row(f"set.{name}.{t}.{t}", t, two, lambda a, b, f=test: float(f(a, b)))
    if t != one:
        row(f"set.lt.u32.{t}", "u16x2", two, lambda a, b: -(a < b))
    if full:
        row(f"copysign.{t}", t, two, lambda a, b: math.copysign(b, a) if a == a else None)
        # Unless a float instruction uses it, CUDA 13.0's assembler makes this the integer 1.
        text = f"{{ .reg .f32 r; set.le.f32.{t} r, %1, %2; add.f32 %0, r, r; }}"
        row(text, "f32", two, lambda a, b: 2.0 * (a <= b))
        for name, test in {
            "finite": math.isfinite,
            "infinite": math.isinf,
            "notanumber": math.isnan,
            "number": lambda a: a == a,
            "subnormal": lambda a: a == a and flush(t, a) != a,
            "normal": lambda a: math.isfinite(a) and flush(t, a) == a if a else None,
        }.items():
            row(
                f"{{ .reg .pred p; testp.{name}.{t} p, %1; selp.u32 %0, 1, 0, p; }}", "u32", t, test
            )


def comparison_rows():
    for (name, test), t in itertools.product(TESTS.items(), ("s16", "u32", "s64")):
        row(f"set.{name}.u32.{t}", "u32", f"{t} {t}", lambda a, b, f=test: -f(a, b))
    for logic in ("and", "or", "xor"):

        def both(a, b, c, f=getattr(operator, f"__{logic}__")):
            return 2 * f(a < b, not c) + f(a >= b, not c)

        text = (
            f"{{ .reg .pred p, q, r; setp.ne.u32 r, %3, 0; setp.lo.{logic}.u32 p|q, %1, %2, !r; "
            "selp.u32 %0, 2, 0, p; not.pred r, q; @!r add.u32 %0, %0, 1; }"
        )
        row(text, "u32", "u32 u32 u32", both)


def whole(value, rounding):
    return math.copysign(ROUNDINGS[rounding](value), value) if math.isfinite(value) else value


def conversion_rows():
    floats, integers = ["f16", "bf16", "f32", "f64"], KINDS[:8]
    for to, source in itertools.permutations(integers, 2):
        row(f"cvt.{to}.{source}", to, source, lambda a: a)
        if any(clamp(edge, to) != edge for edge in (clamp(-(2**64), source), clamp(2**64, source))):
            row(f"cvt.sat.{to}.{source}", to, source, functools.partial(clamp, kind=to))
    for real, r in itertools.product(floats, DIRECTED):
        row(f"cvt.{r}i.{real}.{real}", real, real, functools.partial(whole, rounding=r))
        for integer in integers if r in ("rn", "rz") and real != "bf16" else ["s32", "u64"]:

            def to_integer(a, r=r, to=integer, real=real):
                if a != a:
                    return (
                        None
                        if width(to) < 32
                        else 2 ** (width(to) - 1) * (64 in (width(to), width(real)))
                    )
                return clamp(int(whole(min(max(a, -1e30), 1e30), r)), to)

            row(f"cvt.{r}i.{integer}.{real}", integer, real, to_integer)
            row(f"cvt.{r}.{real}.{integer}", f"{real}.{r}", integer, lambda a: a)
    for to, source in itertools.permutations(floats, 2):
        for r in [""] if width(to) > width(source) else ["rn"] if width(source) == 16 else DIRECTED:
            row(
                f"cvt.{r}.{to}.{source}".replace("..", "."),
                f"{to}.{r or 'rn'}",
                source,
                lambda a: a,
            )
    row("cvt.sat.f32.f32", "f32", "f32", saturate)
    row("cvt.ftz.f32.f32", "f32", "f32", functools.partial(flush, "f32"))
    for r in ("rna", "rn", "rz"):
        row(
            f"cvt.{r}.tf32.f32",
            "u32",
            "f32",
            lambda a, r=r: bits_of("tf32", a, r) << 13 if a == a else None,
        )
    for to, options in [
        *itertools.product(("f16", "bf16"), ("rn", "rz", "rn.relu", "rn.satfinite")),
        *itertools.product(("e4m3", "e5m2"), ("rn.satfinite", "rn.satfinite.relu")),
    ]:

        def narrow(*values, to=to, options=options):
            values = [relu(v) if "relu" in options else v for v in values]
            if None in values or any(v != v for v in values):
                return None
            high, low = (bits_of(to, v, options[:2], "satfinite" in options) for v in values)
            return high << width(to) | low

        row(f"cvt.{options}.{to}x2.f32", f"u{2 * width(to)}", "f32 f32", narrow)
    for small in ("e4m3", "e5m2"):
        row(f"cvt.rn.f16x2.{small}x2", "f16x2", f"{small}x2", lambda a: a)
        row(f"cvt.rn.satfinite.{small}x2.f16x2", f"{small}x2.rn.finite", "f16x2", lambda a: a)


for kind in INTEGERS:
    integer_rows(kind)
for kind in ("f32", "f64", "f16", "f16x2", "bf16", "bf16x2"):
    float_rows(kind)
word_rows()
comparison_rows()
conversion_rows()


def halves(kind):
    """A type such as `f16x2.rz` or `u8:32`, as its element and their number."""
    name = kind.partition(".")[0].partition(":")[0]
    return name.removesuffix("x2"), 1 + name.endswith("x2")


def register(kind):
    one, count = halves(kind)
    bits = int(kind.partition(":")[2] or max(16, count * width(one)))
    return {16: ("h", "unsigned short"), 32: ("r", "unsigned"), 64: ("l", "unsigned long long")}[
        bits
    ]


@functools.cache
def inputs():
    """For each type, four operands of two halves each."""
    random = np.random.default_rng(0)
    return {k: [[samples(k, random, COUNT) for _ in range(2)] for _ in range(4)] for k in KINDS}


def operand(kind, position):
    one, count = halves(kind)
    low, high = inputs()[one][position]
    return [a | (b << width(one)) * (count - 1) for a, b in zip(low, high, strict=True)]


def canonical(kind, bits):
    """Drop the bits that a register has beyond its type, and make all NaNs alike."""
    one, count = halves(kind)
    pieces = [bits >> i * width(one) & 2 ** width(one) - 1 for i in range(count)]
    pieces = [bits_of(one, v) if (v := value_of(one, p)) != v else p for p in pieces]
    return sum(piece << i * width(one) for i, piece in enumerate(pieces))


def expected(result, sources, reference):
    (one, count), options = halves(result), result.split(".")[1:]
    columns = []
    for half in range(count):
        values = [
            [value_of(halves(k)[0], b) for b in inputs()[halves(k)[0]][i][half]]
            for i, k in enumerate(sources)
        ]
        results = list(map(reference, *values))
        columns.append(
            [
                None
                if v is None
                else bits_of(one, v, *options)
                if one in FORMATS
                else v % 2 ** width(one)
                for v in results
            ]
        )
    return [
        None if None in each else sum(v << i * width(one) for i, v in enumerate(each))
        for each in zip(*columns, strict=True)
    ]


OPERANDS = sorted({(kind, i) for _, _, sources, _ in ROWS for i, kind in enumerate(sources)})


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    lines = []
    for index, (text, result, sources, _) in enumerate(ROWS):
        given = ", ".join(
            f'"{register(k)[0]}"(({register(k)[1]})x[{OPERANDS.index((k, i)) * COUNT} + t])'
            for i, k in enumerate(sources)
        )
        letter, kind = register(result)
        lines.append(
            f'{{ {kind} r; asm volatile("{text}" : "={letter}"(r) : {given}); y[{index * COUNT} + t] = r; }}'
        )
    function = "__device__ void all(const unsigned long long* x, unsigned long long* y, int t) {"
    top = "\n".join([function, *lines, "}"])
    return Cases(tmp_path_factory.mktemp("arithmetic"), {"": "all(x, y, t);"}, top, dtype="u64")


def test_every_instruction(cases, device):
    x = np.array([operand(*each) for each in OPERANDS], np.uint64)
    y = cases.run(device, "", x, np.zeros((len(ROWS), COUNT)), threads=COUNT).tolist()
    results = [
        np.array([canonical(r[1], bits) for bits in got], object)
        for r, got in zip(ROWS, y, strict=True)
    ]
    assert_rows(
        [text for text, *_ in ROWS],
        results,
        [expected(*each[1:]) for each in ROWS],
        lambda row, i: [operand(kind, position)[i] for position, kind in enumerate(ROWS[row][2])],
    )


@pytest.mark.slow
def test_they_are_all_real(cases):
    cases.assert_assembles()
