"""The instructions that work on a thread's own registers."""

import re
from collections.abc import Callable

import attrs

from mirgen.emulator.ptx.step import Step, Unknown, bits_of, c_type, harness_type, is_float

_S32 = "-0x80000000L, 0x7FFFFFFFL"
_PRODUCTS = {
    "lo": "{a} * {b}",
    "hi": "(({wide}){a} * {b} >> {bits})",
    "wide": "({wide}){a} * {b}",
}
_PRODUCT_24 = "(s64)({a} << 8 >> 8) * ({b} << 8 >> 8)"
_FUNNEL = "((u64){b} << 32 | {a})"
_HIGHEST = "HIGHEST_BIT((u64)({a} < 0 ? ~{a} : {a}))"
# The selectors of prmt's modes, for each value of the two lowest bits.
_PERMUTATIONS = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}

# A name with its modifiers, and its result in C. Sources are a to d, of the instruction's type
# unless they give another.
INTEGERS = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "add.sat": f"CLAMP((s64){{a}} + {{b}}, {_S32})",
    "sub.sat": f"CLAMP((s64){{a}} - {{b}}, {_S32})",
    **{f"mul.{part}": product for part, product in _PRODUCTS.items()},
    "mad.lo": _PRODUCTS["lo"] + " + {c}",
    "mad.hi": _PRODUCTS["hi"] + " + {c}",
    "mad.wide": _PRODUCTS["wide"] + " + {c:wide}",
    "mad.hi.sat": f"CLAMP({_PRODUCTS['hi']} + {{c}}, {_S32})",
    "mul24.lo": _PRODUCT_24,
    "mul24.hi": _PRODUCT_24 + " >> 16",
    "mad24.lo": _PRODUCT_24 + " + {c}",
    "mad24.hi": f"({_PRODUCT_24} >> 16) + {{c}}",
    "sad": "DISTANCE({a}, {b}) + {c}",
    "div": "{a} / mirgen_divisor({b})",
    "rem": "{a} % mirgen_divisor({b})",
    "abs": "{a} < 0 ? -{a} : {a}",
    "neg": "-{a}",
    "min": "LEAST({a}, {b})",
    "max": "MOST({a}, {b})",
    "min.relu": "MOST(LEAST({a}, {b}), 0)",
    "max.relu": "MOST(MOST({a}, {b}), 0)",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "not": "~{a}",
    "cnot": "!{a}",
    "lop3": "mirgen_lop3({a}, {b}, {c}, {d})",
    "shl": "{b:u32} < {bits} ? {a} << {b:u32} : 0",
    "shr": "{b:u32} < {bits} ? {a} >> {b:u32} : -({a} < 0)",
    "shf.l.wrap": _FUNNEL + " << {c} % 32 >> 32",
    "shf.r.wrap": _FUNNEL + " >> {c} % 32",
    "shf.l.clamp": _FUNNEL + " << LEAST({c}, 32) >> 32",
    "shf.r.clamp": _FUNNEL + " >> LEAST({c}, 32)",
    "popc": "__builtin_popcountl({a})",
    "clz": "{bits} - 1 - HIGHEST_BIT({a})",
    "brev": "mirgen_reverse({a}) >> (64 - {bits})",
    "bfind": _HIGHEST,
    "bfind.shiftamt": f"{_HIGHEST} < 0 ? -1 : {{bits}} - 1 - {_HIGHEST}",
    "fns": "mirgen_nth_bit({a}, {b}, {c})",
    "bfe": "mirgen_extract({a}, {b:u32}, {c:u32}, {bits}, {signed})",
    "bfi": "mirgen_insert({a}, {b}, {c:u32}, {d:u32}, {bits})",
    "bmsk.wrap": "mirgen_insert(-1, 0, {a} % 32, {b} % 32, 32)",
    "bmsk.clamp": "mirgen_insert(-1, 0, LEAST({a}, 32), LEAST({b}, 32), 32)",
    "szext.wrap": "mirgen_extract({a}, 0, {b:u32} % 32, 32, {signed})",
    "szext.clamp": "mirgen_extract({a}, 0, LEAST({b:u32}, 32), 32, {signed})",
    "prmt": "mirgen_permute({a}, {b}, {c})",
    **{
        f"prmt.{mode}": f"mirgen_permute({{a}}, {{b}}, {selectors}UL >> {{c}} % 4 * 16)"
        for mode, selectors in _PERMUTATIONS.items()
    },
    "dp4a": "mirgen_dot({a}, {b}, 4, {first_signed}, {signed}) + {c}",
    "dp2a.lo": "mirgen_dot({a}, {b}, 2, {first_signed}, {signed}) + {c}",
    "dp2a.hi": "mirgen_dot({a}, {b} >> 16, 2, {first_signed}, {signed}) + {c}",
}
# These only move bits, so they serve floats too.
MOVES = {
    "mov": "{a}",
    "selp": "{c:pred} ? {a} : {b}",
    "copysign": "({a} >> ({bits} - 1) << ({bits} - 1)) | ({b} << 1 >> 1)",
}
# A name, and the number of its sources.
FLOATS = {
    **dict.fromkeys(("rcp", "sqrt", "rsqrt", "abs", "neg", "ex2", "lg2", "sin", "cos", "tanh"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "min", "max"), 2),
    **dict.fromkeys(("fma", "mad"), 3),
}
_MODES = ["rn", "rz", "rm", "rp", "rna", "ftz", "sat", "satfinite", "relu", "NaN", "xorsign"]
_MODES += ["approx", "2pi"]
_WHOLE = ("rni", "rzi", "rmi", "rpi")

# Which of less (1), equal (2), greater (4) and unordered (8) make a comparison true.
_ORDERED = {"lt": 1, "eq": 2, "le": 3, "gt": 4, "ne": 5, "ge": 6}
_FLOAT_TESTS = _ORDERED | {f"{name}u": mask | 8 for name, mask in _ORDERED.items()}
_FLOAT_TESTS |= {"num": 7, "nan": 8}
_INTEGER_TESTS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INTEGER_TESTS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_LOGIC = {"and": "&", "or": "|", "xor": "^"}
# In terms of a float's magnitude, and the bits of an infinity and of the least normal number.
_CLASSES = {
    "finite": "{0} < {1}",
    "infinite": "{0} == {1}",
    "number": "{0} <= {1}",
    "notanumber": "{0} > {1}",
    "normal": "{0} < {1} && ({0} >= {2} || !{0})",
    "subnormal": "{0} && {0} < {2}",
}


@attrs.frozen
class _Source:
    """An operand in a formula. A format spec reads it as another type."""

    read: Callable[[str], str]

    def __format__(self, kind: str) -> str:
        return self.read(kind)


def _each_half(step: Step, kind: str) -> list[Callable[[str], str]]:
    """Return what reads an operand's one value, or one for each of its two."""
    if not kind.endswith("x2"):
        return [lambda operand: step.read(operand, kind)]
    half = kind.removesuffix("x2")
    return [
        lambda operand: f"({c_type(half)}){step.read(operand, kind)}",
        lambda operand: f"({c_type(half)})({step.read(operand, kind)} >> {bits_of(half)})",
    ]


def _joined(values: list[str], kind: str) -> str:
    if len(values) == 1:
        return values[0]
    half = bits_of(kind) // 2
    return f"(u{half})({values[0]}) | (u32)({values[1]}) << {half}"


def _mode(step: Step) -> str:
    words = [word for word in _MODES if step.take(word)]
    if "xorsign" in words:
        step.need("abs")
    if whole := step.take(*_WHOLE):
        words += [whole[:2], "whole"]
    return " | ".join(f"MIRGEN_{word.upper()}" for word in words) or "0"


def arithmetic(step: Step) -> str:
    """Translate an instruction of the tables above."""
    if is_float(step.type) and step.name not in MOVES:
        return _float(step)
    if step.name in ("addc", "subc", "madc") or "cc" in step.modifiers:
        return _with_carry(step)
    key, kind = ".".join([step.name, *step.modifiers]), step.type
    formula = "!{a}" if (key, kind) == ("not", "pred") else INTEGERS.get(key) or MOVES[key]
    step.modifiers.clear()
    target, *sources = step.operands
    if len(sources) != len(set(re.findall(r"\{([a-d])\b", formula))):
        raise Unknown
    wide = f"{c_type(kind)[0]}{2 * bits_of(kind)}"

    def result(read: Callable[[str], str]) -> str:
        def source(operand: str) -> _Source:
            return _Source(
                lambda spec: (
                    step.read(operand, wide if spec == "wide" else spec) if spec else read(operand)
                )
            )

        named = dict(zip("abcd", map(source, sources), strict=False))
        signs = {"signed": int(kind[0] == "s"), "first_signed": int(step.types[0][0] == "s")}
        return formula.format(bits=bits_of(kind), wide=wide, **signs, **named)

    if step.name in MOVES:
        return step.write(target, result(lambda operand: step.read(operand, kind)), kind)
    values = [result(read) for read in _each_half(step, kind)]
    return step.write(target, _joined(values, kind), wide if key.endswith("wide") else kind)


def _with_carry(step: Step) -> str:
    name, kind, bits = step.name[:3], step.type, bits_of(step.type)
    target, *sources = step.operands
    *first, last = (step.read(operand, kind) for operand in sources)
    if name == "mad":
        product = _PRODUCTS[step.need("lo", "hi")]
        first = [product.format(a=first[0], b=first[1], wide=f"{c_type(kind)[0]}128", bits=bits)]
    # A subtraction adds the complement, so its carry is the opposite of a borrow. The manual says
    # otherwise, but NVRTC's own division counts on it.
    subtracts = name == "sub"
    total = f"(u128)(u{bits})({first[0]}) + (u{bits}){'~' * subtracts}{last}"
    total += f" + {'carry' if step.name != name else int(subtracts)}"
    keep = f"carry = total >> {bits} & 1;" if step.take("cc") else ""
    return f"u128 total = {total}; {keep} {step.write(target, 'total', kind)}"


def _float(step: Step) -> str:
    target, *sources = step.operands
    if len(sources) != FLOATS[step.name] or len(step.types) != 1:
        raise Unknown
    step.take("full")
    operation = "FMA" if step.name == "mad" else step.name.upper()
    start = f"mirgen_float(MIRGEN_{operation}, {harness_type(step.type)}, {_mode(step)}"
    values = [
        f"{start}, {', '.join([*map(read, sources), '0', '0'][:3])})"
        for read in _each_half(step, step.type)
    ]
    return step.write(target, _joined(values, step.type), step.type)


def _comparisons(step: Step) -> tuple[list[str], Callable[[str], str]]:
    """Return the test of each half, and what combines one with the last operand."""
    _, a, b, *other = step.operands
    kind = step.type
    if is_float(kind):
        mask, mode = _FLOAT_TESTS[step.need(*_FLOAT_TESTS)], _mode(step)
        test = f"!!(mirgen_compare({harness_type(kind)}, {mode}, {{}}, {{}}) & {mask})"
    else:
        test = f"({{}} {_INTEGER_TESTS[step.need(*_INTEGER_TESTS)]} {{}})"
    logic = step.take(*_LOGIC)
    rest = f" {_LOGIC[logic]} {step.read(other[0], 'pred')}" if logic else ""
    tests = [test.format(read(a), read(b)) for read in _each_half(step, kind)]
    return tests, lambda value: f"({value}{rest})"


def set_predicate(step: Step) -> str:
    (first, *second), combined = _comparisons(step)
    if "|" not in step.operands[0]:
        return step.write(step.operands[0], combined(first), "pred")
    one, other = (operand.strip() for operand in step.operands[0].split("|"))
    both = f"int one = {combined(first)}, other = {combined(second[0] if second else '!' + first)};"
    return f"{both} {step.write(one, 'one', 'pred')} {step.write(other, 'other', 'pred')}"


def set_number(step: Step) -> str:
    tests, combined = _comparisons(step)
    kind = step.types[0]
    true = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}.get(kind.removesuffix("x2"), -1)
    values = [f"{combined(test)} ? {true} : 0" for test in tests]
    return step.write(step.operands[0], _joined(values, "b32"), kind)


def select_by_sign(step: Step) -> str:
    target, a, b, c = step.operands
    kind, of_c = step.types
    chooser = step.read(c, of_c)
    test = f"mirgen_compare(MIRGEN_F32, {_mode(step)}, {chooser}, 0) & 6"
    test = test if is_float(of_c) else f"{chooser} >= 0"
    return step.write(target, f"{test} ? {step.read(a, kind)} : {step.read(b, kind)}", kind)


def classify(step: Step) -> str:
    target, source = step.operands
    limits = {"f32": (0x7F8 << 20, 1 << 23), "f64": (0x7FF << 52, 1 << 52)}[step.type]
    magnitude = f"({step.read(source, step.type)} << 1 >> 1)"
    return step.write(target, _CLASSES[step.need(*_CLASSES)].format(magnitude, *limits), "pred")


def convert(step: Step) -> str:
    if step.take("pack"):
        return _pack(step)
    target, *sources = step.operands
    to, source = step.types
    if not (is_float(to) or is_float(source) or "sat" in step.modifiers):
        return step.write(target, step.read(sources[0], source), to)
    # Two sources make a pair, whose high half is the first.
    values = [read(operand) for operand in sources[::-1] for read in _each_half(step, source)]
    if len(values) != 1 + to.endswith("x2"):
        raise Unknown
    start = f"mirgen_convert({harness_type(to)}, {harness_type(source)}, {_mode(step)}"
    return step.write(target, _joined([f"{start}, {value})" for value in values], to), to)


def _pack(step: Step) -> str:
    step.need("sat")
    target, a, b, *rest = step.operands
    bits, signed = bits_of(step.types[0]), step.types[0][0] == "s"
    low, high = (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
    a, b = (f"(CLAMP({step.read(x, 's32')}, {low}, {high}) & {(1 << bits) - 1})" for x in (a, b))
    above = f" | {step.read(rest[0], 'u32')} << {2 * bits}" if rest else ""
    return step.write(target, f"{a} << {bits} | {b}{above}", "u32")


def absolute_differences(step: Step) -> str:
    """Translate vabsdiff2 and vabsdiff4, as CUDA's SIMD intrinsics use them."""
    target, *sources = step.operands
    a, b, c = (step.read(operand, "u32") for operand in sources)
    bits, adds = 32 // int(step.name[-1]), step.take("add")
    first, second = (f"{kind[0]}{bits}" for kind in step.types[1:])
    shifts = range(0, 32, bits)
    parts = [f"DISTANCE(({first})({a} >> {s}), ({second})({b} >> {s}))" for s in shifts]
    merged = " | ".join(f"(u{bits}){part} << {s}" for part, s in zip(parts, shifts, strict=True))
    return step.write(target, " + ".join([c, *parts]) if adds else merged, "u32")
