"""Stand-ins for the standard headers that hand-written kernels include, since NVRTC has none."""

import functools
import math
import re
from collections.abc import Iterable, Sequence

from mirgen import standard_library as standard
from mirgen.runtime.jit import cache
from mirgen.runtime.jit.reads import located

# `int64_t` is `long`, as it is to nvcc. But under NVRTC some of NVIDIA's headers declare it too, as
# `long long`, and beside those it must be theirs.
FOR_CCCL = "-DMIRGEN_CCCL"
USES_CCCL = re.compile(
    r'include *[<"](cooperative_groups|cub/|cuda/|cuda_pipeline|cuda_awbarrier|thrust/|'
    rf"({'|'.join(standard.FROM_CCCL)}|limits)>)"
)
CLASHES_WITH_CCCL = re.compile(r'invalid redeclaration of type name "u?int(64|ptr|max)_t"')

_WIDTHS = {"8": "char", "16": "short", "32": "int"}

_ALGORITHM = """
namespace std {
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr T min(initializer_list<T> all) {
    T least = *all.begin();
    for (const T& each : all) least = each < least ? each : least;
    return least;
}
template <class T> constexpr T max(initializer_list<T> all) {
    T most = *all.begin();
    for (const T& each : all) most = most < each ? each : most;
    return most;
}
template <class T> constexpr const T& clamp(const T& value, const T& low, const T& high) {
    return value < low ? low : high < value ? high : value;
}
template <class I, class O> constexpr O copy(I first, I end, O out) {
    while (first != end) *out++ = *first++;
    return out;
}
template <class I, class T> constexpr void fill(I first, I end, const T& value) {
    while (first != end) *first++ = value;
}
template <class I, class T> constexpr I lower_bound(I first, I end, const T& value) {
    while (first != end) {
        const I middle = first + (end - first) / 2;
        if (*middle < value) first = middle + 1; else end = middle;
    }
    return first;
}
template <class I, class T> constexpr I upper_bound(I first, I end, const T& value) {
    while (first != end) {
        const I middle = first + (end - first) / 2;
        if (value < *middle) end = middle; else first = middle + 1;
    }
    return first;
}
}
"""
# A program may specialize it, as it could not a name that a `using` brings in.
_LIMITS = """
#include <cuda/std/limits>
namespace std { template <class T> struct numeric_limits : ::cuda::std::numeric_limits<T> {}; }
namespace std {
using ::cuda::std::float_denorm_style, ::cuda::std::denorm_absent, ::cuda::std::denorm_present;
using ::cuda::std::float_round_style, ::cuda::std::round_indeterminate;
using ::cuda::std::round_to_nearest, ::cuda::std::round_toward_zero;
}
"""
# With nvcc these are calls on two numbers of one type.
_MIXED_LONGS = "".join(
    f"inline {sign} long long {name}({sign} {a} a, {sign} {b} b) "
    f"{{ return a {order} b ? a : b; }}\n"
    for name, order in (("min", "<"), ("max", ">"))
    for sign in ("signed", "unsigned")
    for a, b in (("long", "long long"), ("long long", "long"))
)


def _macros(**values: object) -> str:
    return "".join(f"#ifndef {n}\n#define {n} {value}\n#endif\n" for n, value in values.items())


def _in_std(names: Iterable[str], home: str = "") -> str:
    return f"namespace std {{ {' '.join(f'using {home}::{name};' for name in names)} }}\n"


def _cccl_first(name: str) -> str:
    """Its macros are spelled otherwise, so they would be redefinitions if they came later."""
    return f"#ifdef MIRGEN_CCCL\n#include <cuda/std/{name}>\n#endif\n"


def _integers() -> str:
    text = _cccl_first("cstdint") + "#if defined(MIRGEN_CCCL) || !defined(__LP64__)\n"
    text += (
        f"#define MIRGEN_LONG long long\n{_MIXED_LONGS}#else\n#define MIRGEN_LONG long\n#endif\n"
    )
    for name in standard.INTEGERS:
        size, unsigned = name.removeprefix("u")[3:-2], name.startswith("u")
        bits, macro = int(size) if size.isdigit() else 64, name[:-2].upper()
        text += f"using {name} = {'un' * unsigned}signed {_WIDTHS.get(size, 'MIRGEN_LONG')};\n"
        suffix = "U" * (unsigned and bits >= 32) + "L" * (bits == 64)
        text += _macros(**{f"{macro}_MAX": f"{2 ** (bits - 1 + unsigned) - 1}{suffix}"})
        text += _macros(**{f"{macro}_MIN": f"(-{macro}_MAX - 1)"}) * (not unsigned)
        text += (
            f"#ifndef {macro}_C\n#define {macro}_C(n) (n{f'##{suffix}' * bool(suffix)})\n#endif\n"
        )
    return text + _in_std(standard.INTEGERS)


def _promotions() -> str:
    """Add the calls that the host's <cmath> works out in double, and NVRTC finds ambiguous."""
    text = "template <class T> using MirgenOfInteger = decltype(T() % 2, 0.0);\n"
    for name in ("ceil", "cos", "exp", "exp2", "fabs", "floor", "log", "log2", "sin", "sqrt"):
        text += (
            f"template <class T> MirgenOfInteger<T> {name}(T x) {{ return {name}(double(x)); }}\n"
        )
    for name in ("atan2", "copysign", "fmax", "fmin", "fmod", "hypot", "pow"):
        body = f"{{ return {name}(double(x), double(y)); }}\n"
        text += "template <class T, class U, class = MirgenOfInteger<U>> MirgenOfInteger<T> "
        text += f"{name}(T x, U y) {body}"
        for x, y in (("float", "double"), ("double", "float")):
            text += f"template <class = void> double {name}({x} x, {y} y) {body}"
    return text


def _integer_limits() -> str:
    text = _cccl_first("climits") + _macros(CHAR_BIT=8, CHAR_MAX=127, CHAR_MIN="(-128)")
    kinds = (
        ("CHAR", 8, ""),
        ("SHRT", 16, ""),
        ("INT", 32, ""),
        ("LONG", 64, "L"),
        ("LLONG", 64, "LL"),
    )
    for name, bits, suffix in kinds:
        signed = name.replace("CHAR", "SCHAR")
        values = {
            f"{signed}_MAX": f"{2 ** (bits - 1) - 1}{suffix}",
            f"{signed}_MIN": f"(-{signed}_MAX - 1)",
            f"U{name}_MAX": f"{2**bits - 1}{'U' * (bits >= 32)}{suffix}",
        }
        text += _macros(**values)
    return text


# NVRTC has `assert`, `printf`, `memcpy` and the math functions built in.
_OF_C = {
    "assert": "",
    "float": _cccl_first("cfloat")
    + _macros(FLT_MAX="0x1.fffffep127f", FLT_MIN="0x1p-126f", FLT_EPSILON="0x1p-23f")
    + _macros(DBL_MAX="0x1.fffffffffffffp1023", DBL_MIN="0x1p-1022", DBL_EPSILON="0x1p-52")
    + _macros(FLT_TRUE_MIN="0x1p-149f", FLT_MANT_DIG=24, DBL_MANT_DIG=53),
    "limits": _integer_limits(),
    "math": _macros(INFINITY="__builtin_bit_cast(float, 0x7F800000)", HUGE_VALF="INFINITY")
    + _macros(NAN="__builtin_bit_cast(float, 0x7FFFFFFF)", HUGE_VAL="double(INFINITY)")
    + _macros(M_PI=math.pi, M_PI_2=math.pi / 2, M_PI_4=math.pi / 4, M_1_PI=1 / math.pi)
    + _macros(M_2_PI=2 / math.pi, M_2_SQRTPI="1.12837916709551257390", M_E=math.e)
    + _macros(M_SQRT2=math.sqrt(2), M_SQRT1_2=math.sqrt(0.5), M_LN2=math.log(2))
    + _macros(M_LN10=math.log(10), M_LOG2E=math.log2(math.e), M_LOG10E=math.log10(math.e))
    + _promotions()
    + _in_std(standard.MATH),
    "stddef": "#ifndef offsetof\n#define offsetof(T, m) __INTADDR__(&((T*)0)->m)\n#endif\n"
    + "namespace std { using nullptr_t = decltype(nullptr); }\n"
    + _in_std(("ptrdiff_t", "size_t")),
    "stdint": _integers() + _macros(SIZE_MAX="(~size_t(0))"),
    "stdio": _in_std(("printf", "size_t")),
    "stdlib": _in_std(("abs", "size_t")),
    "string": _in_std(("memcpy", "memset", "size_t")),
    "inttypes": "#include <stdint.h>\n",
}
_OF_CPP = {
    **{
        header: f"#include <cuda/std/{header}>\n{_in_std(names, '::cuda::std')}"
        for header, names in standard.FROM_CCCL.items()
    },
    "algorithm": _ALGORITHM,
    "initializer_list": "",
    "limits": _LIMITS,
}


def _once(name: str, text: str) -> str:
    return f"#ifndef MIRGEN_HAS_{name}\n#define MIRGEN_HAS_{name}\n{text}\n#endif\n"


def headers(folders: Sequence[str] = ()) -> dict[str, str]:
    """Return each header's text, less the C++ headers that the user's folders have."""
    texts = {n: _once(f"c{s}", text) for s, text in _OF_C.items() for n in (f"{s}.h", f"c{s}")}
    for name, text in _OF_CPP.items():
        if not located(name, folders):
            texts[name] = _once(name, text)
    return texts


@functools.cache
def digest() -> str:
    """Tell these headers from those of another mirgen."""
    return cache.digest(headers())


def header_of(name: str) -> str | None:
    """Return the header that defines a name, if one of these does."""
    defining = (s for s, text in _OF_C.items() if re.search(rf"(define|using) {name} ", text))
    in_std = (header for header, names in standard.NAMES.items() if name in names)
    return next((f"c{stem}" for stem in defining), None) or next(in_std, None)
