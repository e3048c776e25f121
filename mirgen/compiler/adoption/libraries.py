"""What is known of the headers that are not a project's own, and of the names in them.

Those that need a host compiler are dropped. They bring much with them that kernels rely on, as nvcc
itself does, so a header is included for each name that the kept text uses.
"""

import re
from collections.abc import Collection, Iterable, Iterator

from mirgen import standard_library

_STANDARD = {name: header for header, names in standard_library.NAMES.items() for name in names}

_OF_C = re.compile(
    r"c?(assert|float|limits(?=\.h)|(?<=c)limits|math|stddef|stdint|stdio|stdlib)(\.h)?"
)
_OF_CUDA = re.compile(
    r"(cuda_(awbarrier|bf16|fp\d+|pipeline|tf32)\w*|cuComplex|math_constants|vector_\w+)\.h"
)
_BUILT_IN = ("cuda.h", "cuda_runtime.h", "device_launch_parameters.h")
# These take seconds to compile, so they are kept only where their namespace is used.
_HEAVY = {
    "cooperative_groups": re.compile(r"cooperative_groups(\.h|/.*)"),
    "cub": re.compile(
        r"cub/((block|warp|thread|iterator)/.*|(util_(arch|math|ptx|type)|version).cuh)"
    ),
    "cuda": re.compile(r"cuda/(?!stream|memory_|devices|launch|buffer)[^.]*"),
    "nvcuda": re.compile(r"mma\.h"),
    "thrust": re.compile(r"thrust/(complex|functional|pair|swap|tuple)\.h"),
    "NV_IF_TARGET": re.compile(r"nv/target"),
}
_OF_HOST = re.compile(
    r"""
      [a-z_]+
    | (ctype|dirent|dlfcn|errno|execinfo|fcntl|getopt|inttypes|io|locale|malloc|memory|mpi|nccl|omp
      |pthread|sched|semaphore|signal|stdarg|stdbool|string|strings|time|unistd|wchar|[wW]indows
      |Python|\w*intrin|builtin_types
      |(device|driver|library|math|sm_\d+)_\w*(functions|types|intrinsics)
      |cuda|cuda_(runtime_api|profiler_api|occupancy|device_runtime_api|\w+_interop)|cuda[A-Z]\w+
      |(cublas|cudnn|cufft|curand|cusolver|cusparse|npp|nvml|nvrtc|nvToolsExt)\w*)\.h
    | (arpa|ATen|bits|boost|c10|cub|experimental|GL|linux|netinet|nvtx3|pybind11|sys|THC?|thrust
      |torch)/.*
    | cuda/[^.]* | .*/cub/cub\.cuh
    """,
    re.VERBOSE,
)

_HOST_WORDS = re.compile(
    r"""
      <<< | throw | try | FILE | stderr | stdout | va_list | fprintf | s n? printf | fopen | getenv
    | (cublas|cudnn|cufft|cusolver|cusparse|nccl|nvtx)([A-Z_]\w*)?
    | curand(Create|Destroy|Generat|Get|Make|Set|Status)\w*
    | MPI_\w+ | TORCH_\w+ | AT_\w+
    """,
    re.VERBOSE,
)
_HOST_CALLS = re.compile(r"cuda(?!GridDependency|Trigger)[A-Z]\w+|exit|abort|s?rand")
_HOST_SCOPES = ("at", "c10", "py", "pybind11", "torch")

NAMESPACES = frozenset(
    "cooperative_groups cub cuda cute cutlass experimental nvcuda std wmma".split()  # noqa: SIM905
)
"""Those that a `using namespace` may name without the file's declaring them."""

_TYPES = {
    "uint": "unsigned",
    "ushort": "unsigned short",
    "ulong": "unsigned long",
    "ssize_t": "long",
    "u_char": "unsigned char",
    **{f"u_int{bits}_t": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
}
_IMPLIED = {
    "cfloat": re.compile(r"(FLT|DBL)_[A-Z_]+"),
    "climits": re.compile(r"[SU]?(CHAR|SHRT|INT|L?LONG)_(MIN|MAX|BIT)"),
    "cmath": re.compile(r"INFINITY|NAN|HUGE_VALF?|M_(E|PI|PI_\d|\d_PI|2_SQRTPI|SQRT\w+|L[NO]\w+)"),
    "cstddef": re.compile("offsetof"),
    "cstdint": re.compile(r"(u_?)?int(\d+|ptr|max)_t|U?INT(\d+|PTR)_(MIN|MAX|C)|SIZE_MAX"),
    "cuda.h": re.compile(r"CU(tensorMap\w*|deviceptr|texObject|surfObject)"),
    "cuda_runtime.h": re.compile(r"cuda(?!GridDependency|Trigger)[A-Z]\w+"),
    "cuda_fp16.h": re.compile(r"(nv_)?half2?|__\w*half\w*|__h(add|sub|mul|div|fma|max|min)2?"),
    "cuda_bf16.h": re.compile(r"(__\w*|nv_)bfloat16\w*"),
    "cuda_fp8.h": re.compile(r"__nv_\w*fp8\w*"),
    "cuComplex.h": re.compile(r"(make_)?cu(Float|Double)?Complex"),
    "math_constants.h": re.compile(r"CUDART_(?!VERSION)\w+"),
    "curand_kernel.h": re.compile(r"curand(4|State\w*|_[a-z]\w+)?"),
    "mma.h": re.compile("nvcuda"),
    "cooperative_groups.h": re.compile("cooperative_groups"),
}
_CUB = {
    f"cub/{kind}/{kind}_{name}.cuh": re.compile(
        f"{kind.title()}{name.title().replace('_', '')}\\w*|{kind.upper()}_{name.upper()}_\\w+"
    )
    for kind, names in {
        "block": "adjacent_difference discontinuity exchange histogram load merge_sort radix_rank "
        "radix_sort reduce run_length_decode scan shuffle store",
        "warp": "exchange load merge_sort reduce scan store",
    }.items()
    for name in names.split()
} | {
    "cub/block/block_load.cuh": re.compile(r"BlockLoad\w*|BLOCK_LOAD_\w+|LoadDirect\w+"),
    "cub/block/block_store.cuh": re.compile(r"BlockStore\w*|BLOCK_STORE_\w+|StoreDirect\w+"),
    "cub/thread/thread_load.cuh": re.compile("ThreadLoad"),
    "cub/thread/thread_store.cuh": re.compile("ThreadStore"),
    "cub/thread/thread_operators.cuh": re.compile("cub"),
    "cub/util_ptx.cuh": re.compile("Shuffle(Up|Down|Index)"),
    "cub/util_type.cuh": re.compile("cub"),
}
_CUDA_STD = dict.fromkeys(("max", "maximum", "min", "minimum"), "cuda/functional") | {
    name: f"cuda/std/{header}"
    for name, header in _STANDARD.items()
    if header in (*standard_library.FROM_CCCL, "cmath", "limits")
}
# CUB 3 dropped these, which most kernels that reduce are written with.
_OF_OLD_CUB = {
    name: f"struct {name} {{ template <class A, class B> __device__ "
    f"auto operator()(A a, B b) const {{ return {result}; }} }};"
    for name, result in (("Sum", "a + b"), ("Max", "b > a ? b : a"), ("Min", "b < a ? b : a"))
} | {
    "CTA_SYNC": "inline __device__ void CTA_SYNC() { __syncthreads(); }",
    "FpLimits": "template <class T> struct FpLimits { using Of = ::cuda::std::numeric_limits<T>; "
    "static __device__ T Max() { return Of::max(); } "
    "static __device__ T Lowest() { return Of::lowest(); } };",
    "LaneId": "inline __device__ unsigned LaneId() "
    "{ return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }",
}
# nvcc has these constants of GCC's, and NVRTC does not.
_OF_GCC = {
    f"__builtin_{name}{suffix}": f"(...) {type_}(__builtin_bit_cast(float, {bits}))"
    for name, bits in (("huge_val", "0x7F800000"), ("inf", "0x7F800000"), ("nan", "0x7FC00000"))
    for suffix, type_ in (("f", "float"), ("", "double"))
}
_CPP20 = re.compile(
    r"\{ \. \w+ [={]|\bconcept \w+ =|[>)] requires\b|\bconsteval \w|\[ (?:[&=] )?\] <|"
    rf"\bstd :: (?:{'|'.join(standard_library.NAMES['concepts'])}) (?:\.\.\. )?\w"
)
_VERSION = """\
#if !defined({0}) && defined(__CUDACC_VER_MAJOR__)
#define {0} (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#elif !defined({0})
#define {0} 13000
#endif"""


def is_library(header: str) -> bool:
    """Tell whether a header is CUDA's, the system's or a well-known library's."""
    patterns = (_OF_C, _OF_CUDA, _OF_HOST, *_HEAVY.values())
    return header in _BUILT_IN or any(pattern.fullmatch(header) for pattern in patterns)


def needs_host(header: str) -> bool:
    """Tell whether a header is one that no kernel's file could have under NVRTC alone."""
    patterns = (_OF_C, _OF_CUDA, *_HEAVY.values())
    fit = header in _BUILT_IN or any(pattern.fullmatch(header) for pattern in patterns)
    return is_library(header) and not fit


def is_wanted(header: str, words: Collection[str]) -> bool:
    """Tell whether to keep a library's header in a text that has these words."""
    heavy = (word in words and pattern.fullmatch(header) for word, pattern in _HEAVY.items())
    return bool(_OF_CUDA.fullmatch(header) or any(heavy))


def is_host_name(name: str, scope: str, *, called: bool) -> bool:
    """Tell whether a name that the file does not declare is one that only the host has."""
    if scope == "std":
        return name not in _STANDARD and name not in ("value", "type")
    if scope == "thrust":
        return name.endswith("_vector") or name.startswith("device")
    pattern = _HOST_WORDS.fullmatch(name) or (called and _HOST_CALLS.fullmatch(name))
    return scope in _HOST_SCOPES or (scope != "." and bool(pattern))


def standard_header(name: str) -> str | None:
    """Return the header of `std::name`, if a kernel can use that."""
    return _STANDARD.get(name)


def implied_headers(words: Collection[str], of_cuda: Collection[str]) -> Iterator[str]:
    """Yield the headers of the names, outside `std`, that a text uses and does not declare."""
    tables = _IMPLIED | (_CUB if "cub" in words else {})
    yield from (h for h, pattern in tables.items() if any(map(pattern.fullmatch, words)))
    if "cuda" in words:
        yield from sorted({_CUDA_STD[word] for word in of_cuda if word in _CUDA_STD})


def implied_text(words: Collection[str], of_cub: Collection[str]) -> Iterator[str]:
    """Yield the lines that declare what else such a text takes for granted."""
    yield from (f"typedef {t} {name};" for name, t in _TYPES.items() if name in words)
    for name in ("CUDA_VERSION", "CUDART_VERSION"):
        if name in words:
            yield from _VERSION.format(name).split("\n")
    for name, text in _OF_OLD_CUB.items():
        if name in of_cub:
            yield from ("#if CUB_VERSION >= 300000", f"namespace cub {{ {text} }}", "#endif")


def implied_builtins(words: Collection[str]) -> Iterator[str]:
    """Yield the lines that give NVRTC those of GCC's built-in functions that a text uses."""
    if macros := [f"#define {name}{text}" for name, text in _OF_GCC.items() if name in words]:
        yield from ("#ifndef MIRGEN_EMULATOR", *macros, "#endif")


def needs_cpp20(words: Iterable[str]) -> bool:
    """Tell whether some tokens have what NVRTC refuses in C++17, though nvcc may not."""
    return bool(_CPP20.search(" ".join(words)))


def same_header(header: str) -> str:
    """Return one name for `math.h` and `cmath`."""
    return f"c{match[1]}" if (match := _OF_C.fullmatch(header)) else header
