"""Stand-ins for the standard headers that hand-written kernels include, since NVRTC has none."""

import functools
import re

from mirgen.runtime.jit import cache

# `int64_t` is `long`, as it is to nvcc. But under NVRTC some of NVIDIA's headers declare it too, as
# `long long`, and beside those it must be theirs.
FOR_CCCL = "-DMIRGEN_CCCL"
USES_CCCL = re.compile(
    r"include *[<\"](cooperative_groups|cub/|cuda/|cuda_pipeline|cuda_awbarrier)"
)
CLASHES_WITH_CCCL = re.compile(r'invalid redeclaration of type name "u?int(64|ptr)_t"')

_INTEGERS = {
    "int8_t": "signed char",
    "uint8_t": "unsigned char",
    "int16_t": "short",
    "uint16_t": "unsigned short",
    "int32_t": "int",
    "uint32_t": "unsigned",
    **dict.fromkeys(("int64_t", "intptr_t"), "MIRGEN_LONG"),
    **dict.fromkeys(("uint64_t", "uintptr_t"), "unsigned MIRGEN_LONG"),
}


def _macros(**values: str) -> str:
    return "".join(f"#ifndef {n}\n#define {n} {value}\n#endif\n" for n, value in values.items())


_TEXTS = {
    # NVRTC has `assert`, `printf` and the math functions built in.
    **dict.fromkeys(("assert", "stddef", "stdio", "stdlib"), "\n"),
    "float": _macros(FLT_MAX="0x1.fffffep127f", FLT_MIN="0x1p-126f", FLT_EPSILON="0x1p-23f"),
    "limits": _macros(INT_MAX="0x7FFFFFFF", INT_MIN="(-INT_MAX - 1)", UINT_MAX="0xFFFFFFFFu"),
    "math": _macros(
        INFINITY="__int_as_float(0x7F800000)",
        NAN="__int_as_float(0x7FFFFFFF)",
        M_PI="3.14159265358979323846",
    ),
    "stdint": "#if defined(MIRGEN_CCCL) || !defined(__LP64__)\n#define MIRGEN_LONG long long\n"
    + "#else\n#define MIRGEN_LONG long\n#endif\n"
    + "".join(
        f"using {name} = {kind};\nnamespace std {{ using ::{name}; }}\n"
        for name, kind in _INTEGERS.items()
    ),
}

HEADERS = {name: text for stem, text in _TEXTS.items() for name in (f"{stem}.h", f"c{stem}")}


@functools.cache
def digest() -> str:
    """Tell these headers from those of another mirgen."""
    return cache.digest(HEADERS)


def header_of(name: str) -> str | None:
    """Return the header that defines a name, if one of these does."""
    defining = (s for s, text in _TEXTS.items() if re.search(rf"(define|using) {name} ", text))
    return next((f"c{stem}" for stem in defining), None)
