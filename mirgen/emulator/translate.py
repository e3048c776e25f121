"""The few changes to CUDA text that macros cannot make. Every line keeps its number."""

import re

from mirgen.runtime.jit.source import Unit

_DYNAMIC_SHARED = re.compile(
    r"\b(?:extern\s+(?P<before>[^;{}#\n]*?)__shared__|__shared__\s+extern\b)"
    r"(?P<type>[^;{}#]*?)\b(?P<name>\w+)\s*\[\s*\](?P<rest>[^;]*);"
)
# The shim has all that these declare for a device, and they would undo it.
_REPLACED = re.compile(
    r'^[ \t]*#[ \t]*include[ \t]*[<"](cuda_runtime|device_launch_parameters|c?assert)(\.h)?[>"]',
    re.MULTILINE,
)
_ALIGNMENT = re.compile(r"\b(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)")
_SHARED_ALIGNAS = re.compile(r"(?<=__shared__)(\s+)alignas(\s*\((?:[^()]|\([^()]*\))*\))")
# How mirgen/pipeline.cuh hid these two from the emulator, in packages that were generated earlier.
_HIDDEN_CONTROL = re.compile(
    r"^#if(?:ndef | !defined\()MIRGEN_EMULATOR\b.*\n"
    r'\s*asm volatile\("griddepcontrol\.(wait|launch_dependents);"[^;\n]*;(?=\n#endif)',
    re.MULTILINE,
)
_CONTROLS = {"wait": "wait_for_previous_kernel", "launch_dependents": "allow_next_kernel"}
_DECLARED = re.compile(
    r"^\[\[maybe_unused\]\] constexpr .* (\w+) = |^enum class \w+ \{(.*)\};$", re.MULTILINE
)


def host_text(unit: Unit) -> str:
    """Return a unit as C++, with an entry point `mirgen_kernel` that runs one thread."""
    text = _DYNAMIC_SHARED.sub(_pointer, _REPLACED.sub("", unit.source.text))
    # `__shared__` becomes a storage class, after which C++ does not allow `alignas`.
    text = _SHARED_ALIGNAS.sub(r"\1__attribute__((aligned\2))", text)
    text = _HIDDEN_CONTROL.sub(lambda match: f"#if 1\nmirgen_{_CONTROLS[match[1]]}();", text)
    # A spec's name, such as MAX_INPUT, may be a macro of the host's headers.
    names = re.findall(r"\b[A-Z]\w+", " ".join(map("".join, _DECLARED.findall(text))))
    # This is how hand-written text hides its host code.
    text = text.replace("__CUDACC_RTC__", "MIRGEN_EMULATOR")
    function = f"&{unit.adopted.function}" if unit.adopted else unit.entry
    return (
        "".join(f"#undef {name}\n" for name in names)
        + f'#line 1 "{unit.source.name}"\n{text}\n'
        + 'extern "C" __attribute__((visibility("default"))) MIRGEN_UNCHECKED\n'
        + "void mirgen_kernel(void** arguments) {\n"
        + f"    mirgen::emulator::call({function}, arguments);\n}}\n"
    )


def _pointer(match: re.Match[str]) -> str:
    """Turn an `extern __shared__` array into a pointer to the harness's memory."""
    element = _ALIGNMENT.sub("", f"{match['before'] or ''} {match['type']}")
    name = match["name"]
    declaration = f"{element} (*const {name}){match['rest']}"
    declaration += f" = (decltype({name}))mirgen_shared;"
    return " ".join(declaration.split()) + "\n" * match[0].count("\n")
