"""A spec means what Python says that it means, and its CUDA text agrees with it."""

import re

import numpy as np
import pytest

import mirgen
from mirgen.emulator.program import Emulator
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.device.arrays import HOST, View
from tests.projects import PRELUDE

FAMILY = """
@family(template="k.cu.j2")
@attrs.frozen(kw_only=True)
class K({base}):
{members}
    @kernel
    def run(self, {parameters}) -> Kernel:
        {first}
        return Kernel(y=Out(i32, 2), launch=Launch(grid=1, block={block}))
"""


def project(sandbox, top="", block="1", body="y[0] = blockDim.x;", text="", **parts):
    parts = {"base": "", "members": "", "parameters": "", "first": "pass"} | parts
    sandbox.write("specs/k.py", PRELUDE + top + FAMILY.format(block=block, **parts))
    return sandbox.write(
        "templates/k.cu.j2", f"{text}\n{{% kernel run %}}\n{body}\n{{% endkernel %}}"
    )


def threads(package, *scalars):
    """Plan a call, which compiles nothing."""
    kernel = package.K().run
    call = Call("K.run", kernel._by_name, dict[str, View](), HOST, Emulator(check_races=True))
    return kernel._plan(package.K(), call, *scalars).block[0]


BASE = (
    "THREADS = 128\ndef threads(): return THREADS\nclass Base:\n    def size(self): return THREADS"
)


@pytest.mark.parametrize(
    ("top", "parts"),
    [
        ("from ._base import Base", {"base": "Base", "block": "self.size()"}),
        ("from ._base import threads", {"block": "threads()"}),
        ("from . import _base", {"block": "_base.THREADS"}),
        ("", {"members": "    THREADS = 128", "block": "self.THREADS"}),
        ("", {"first": "THREADS = 128", "block": "THREADS"}),
    ],
)
def test_a_constant_with_two_values_is_refused_if_cuda_uses_it(sandbox, top, parts):
    sandbox.write("specs/_base.py", BASE)
    top += "\nTHREADS = 256"
    assert threads(project(sandbox, top, **parts).load()) == 128
    message = r"specs/k.py:3: .*`THREADS`, which is 256 here but 128 at specs/(_base|k).py:\d"
    with pytest.raises(mirgen.SpecError, match=message):
        project(sandbox, top, body="y[1] = THREADS;", **parts).build()


@pytest.mark.parametrize(
    "top",
    [
        "def make(n):\n    def get(): return n\n    return get\nsize = make(64)",
        "n = 32\ndef make(n):\n    def get(): return n\n    return get\nsize = make(64)",
        "def make(min):\n    def get(): return min(32, 64)\n    return get\nsize = make(max)",
        "n = 64\ndef get(**others): return n\ndef size(): return get(n=32)",
        "import functools\ndef twice(f):\n    @functools.wraps(f)\n"
        "    def g(n=32): return 2 * f(n)\n    return g\n@twice\ndef size(n=1): return n",
    ],
)
def test_a_name_means_what_it_does_in_python(sandbox, top):
    assert threads(project(sandbox, top, "size()").load()) == 64


EVEN = "def even(n):\n    require(n % 2 == 0, 'n must be even.')\n    return True\n"


@pytest.mark.parametrize(
    "test",
    [
        "n == 1 or even(n)",
        "not (n != 1 and not even(n))",
        "n == 0 or n == 1 or (n > 0 and even(n))",
        "not 1 < n < int(even(n))",
    ],
)
def test_a_rule_applies_only_where_python_reaches_it(sandbox, test):
    package = project(sandbox, EVEN, f"2 if {test} else 1", parameters="n: U32").load()
    assert threads(package, 1) == threads(package, 4) == 2
    with pytest.raises(mirgen.ArgumentError, match="n must be even"):
        threads(package, 3)


def test_a_rule_in_a_default_applies_only_to_that_default(sandbox):
    first = "if m is None: m = n + int(even(n))"
    parts = {"parameters": "n: U32, m: U32 | None = None", "first": first}
    package = project(sandbox, EVEN, "m", **parts).load()
    assert (threads(package, 3, 7), threads(package, 4, None)) == (7, 5)
    with pytest.raises(mirgen.ArgumentError, match="n must be even"):
        threads(package, 3, None)


WAIT = "mirgen::wait_for_previous_kernel();"
HELPERS = f"""
#define WAIT() {WAIT}
__device__ void idle() {{}}
namespace a::b {{
template <int N, bool = (N < 4)> __device__ __forceinline__ void wait() {{ {WAIT} }} }}
template <class T> __device__ auto indirectly(T x) -> T {{ a::b::wait<1>(); return x; }}
struct __align__(8) Tile {{
    __device__ Tile() : a{{1}}, b{{2}} {{}}
    __device__ void load() const {{ {WAIT} }}
    __device__ void rest() {{}}
    __device__ void later();
  private:
    int a, b;
}};
__device__ void Tile::later() {{ WAIT() }}
struct Other {{ __device__ void load() {{}} }};
struct Guard {{ __device__ ~Guard() {{ {WAIT} }} }};
struct Functor {{ __device__ void operator()() {{ {WAIT} }} }};
using Alias = Functor;
"""
TWO_KERNELS = """
@family(template="k.cu.j2")
@attrs.frozen(kw_only=True)
class K:
    @kernel
    def first(self) -> Kernel:
        return Kernel(y=Out(i32, 1), launch=Launch(grid=1, block=1, overlap=True))

    @kernel
    def second(self) -> Kernel:
        return Kernel(y=Out(i32 | u32, 1), launch=Launch(grid=1, block=1, overlap=True))
"""


def two_kernels(sandbox, body):
    sandbox.write("specs/k.py", PRELUDE + TWO_KERNELS).write("templates/helpers.cuh", HELPERS)
    text = '#include "mirgen/pipeline.cuh"\n#include "helpers.cuh"\n'
    for name, line in (("first", WAIT), ("second", body)):
        text += f"{{% kernel {name} %}}\n{line}\n{{% endkernel %}}\n"
    return sandbox.write("templates/k.cu.j2", text)


@pytest.mark.parametrize(
    "body",
    [
        "WAIT()",
        "y[0] = indirectly(1);",
        "Tile tile; tile.load();",
        "Tile().later();",
        "{ Guard guard; }",
        "Alias()();",
        'asm volatile("griddepcontrol.wait;");',
    ],
)
def test_a_kernel_may_wait_through_whatever_it_calls(sandbox, body):
    assert two_kernels(sandbox, body).build()


@pytest.mark.parametrize(
    "body",
    [
        "",
        f"idle(); /* {WAIT} */",
        f"#if 0\n{WAIT}\n#endif",
        "Tile tile; tile.rest();",
        "Other().load();",
        "int wait = 1; y[0] = wait;",
        f'{{% if dtype.y == "i32" %}}{WAIT}{{% endif %}}',
    ],
)
def test_each_kernel_that_overlaps_must_wait(sandbox, body):
    with pytest.raises(mirgen.SpecError, match=r"k.py:12: .*`second` must call mirgen::wait_for"):
        two_kernels(sandbox, body).build()


@pytest.mark.parametrize(
    "text",
    [
        "__constant__ int c;\n#define C c",
        "__constant__ int c, b[] = {1};\n#define C c",
        "static __device__ __constant__ int b = 1, c[2];\n__device__ int f() { return c[0]; }\n"
        "#define C f()",
    ],
)
def test_a_template_s_constant_variable_needs_an_initializer(sandbox, text):
    message = re.escape("k.cu.j2:1: the __constant__ variable `c` has no initializer")
    with pytest.raises(mirgen.SpecError, match=message):
        project(sandbox, text=text, body="y[0] = C;").build()


def test_one_that_has_it_or_is_not_used_is_fine(sandbox, emulator):
    text = "__constant__ int a = 1, b[] = {2}, c;\n__constant__ int d{4};"
    package = project(sandbox, text=text, body="int c = 8; y[0] = a + b[0] + c + d;").load()
    assert package.K().run(np.zeros(2, "i4"))[0] == 15
