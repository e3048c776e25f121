"""Stand-ins for the standard headers that hand-written kernels include, since NVRTC has none."""

import re

_INTEGERS = {
    "int8_t": "signed char",
    "uint8_t": "unsigned char",
    "int16_t": "short",
    "uint16_t": "unsigned short",
    "int32_t": "int",
    "uint32_t": "unsigned",
    **dict.fromkeys(("int64_t", "intptr_t"), "decltype((char*)0 - (char*)0)"),
    **dict.fromkeys(("uint64_t", "uintptr_t"), "decltype(sizeof 0)"),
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
    "stdint": "".join(
        f"using {name} = {kind};\nnamespace std {{ using ::{name}; }}\n"
        for name, kind in _INTEGERS.items()
    ),
}

HEADERS = {name: text for stem, text in _TEXTS.items() for name in (f"{stem}.h", f"c{stem}")}


def header_of(name: str) -> str | None:
    """Return the header that defines a name, if one of these does."""
    defining = (s for s, text in _TEXTS.items() if re.search(rf"(define|using) {name} ", text))
    return next((f"c{stem}" for stem in defining), None)
