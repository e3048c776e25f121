"""Every name, parameter and flag of the first release is still there, and means the same."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import mirgen
from mirgen.runtime.jit import nvrtc
from tests.projects import SCALE_TEMPLATE, command, python
from tests.released import surface

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


def split(text):
    """Return the positional parameters, and those that a keyword reaches."""
    words = re.findall(r"(?:\([^()]*\)|[^,])+", text[1:-1].replace(", ", ","))
    star = next((index for index, word in enumerate(words) if word[0] == "*"), len(words))
    named = words[words.index("/") + 1 :] if "/" in words else words
    return [word for word in words[:star] if word != "/"], set(named) - {"*"}


def serves(now, then):
    """Tell whether every call that fitted `then` fits `now`, with the same defaults."""
    if not (then.startswith("(") and now.startswith("(")):
        return then in ("", now)
    (positional, named), (old_positional, old_named) = split(now), split(then)

    def kept(words):
        return {*words, *(word.partition("=")[0] for word in words)}

    in_place = len(positional) >= len(old_positional) and all(
        old in kept([new]) for old, new in zip(old_positional, positional, strict=False)
    )
    added = {*positional, *named} - {*old_positional, *old_named}
    return in_place and old_named <= kept(named) and all(re.search("[=*]", w) for w in added)


@pytest.mark.parametrize(
    ("now", "verdict"),
    [
        ("(a, b=(1, 2), *, c=1)", True),
        ("(a=0, b=(1, 2), c=1, d=2, **more)", True),
        ("(a, *, b=(1, 2), c=1)", False),
        ("(a, b=(1, 3), *, c=1)", False),
        ("(a, d=2, b=(1, 2), *, c=1)", False),
        ("(a, /, b=(1, 2), *, c=1)", False),
        ("(a, b=(1, 2), *, c=1, d)", False),
        ("(a, b=(1, 2))", False),
        ("", False),
    ],
)
def test_what_counts_as_a_break(now, verdict):
    assert serves(now, "(a, b=(1, 2), *, c=1)") == verdict


@pytest.mark.parametrize("part", RELEASED)
def test_nothing_is_gone_or_changed(part):
    if part.endswith(("torch", "transformers")):
        pytest.importorskip(part.rpartition(".")[2])
    now = surface.of_command() if part == "command" else surface.of_module(part)
    broken = {
        name: (then, now.get(name))
        for name, then in RELEASED[part].items()
        if name not in now or not serves(now[name], then)
    }
    assert not broken


HEADERS = """\
#include "mirgen/memory.cuh"
#include "mirgen/mma.cuh"
#include "mirgen/pipeline.cuh"
#include "mirgen/reduce.cuh"
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>

__device__ float everything(const float* x, float* y) {
    using namespace mirgen;
    __shared__ Vec<float> staged[32];
    wait_for_previous_kernel();
    allow_next_kernel();
    copy_async(staged, x);
    copy_async(staged, x, false);
    commit_copies();
    wait_for_copies();
    wait_for_copies<1>();
    store(y, load<Vec<float, 2>>(x));
    store(y, load_once<uint2>(x));
    store(y, load_once<uint4, true>(x));
    const uint4 a = load_matrices(staged), b = load_matrices<true>(staged);
    float sums[4] = {INFINITY, NAN, M_PI, FLT_MAX};
    int counts[4] = {INT_MAX, is_aligned(x), is_aligned(x, 8), bit_cast<int32_t>(x[0])};
    mma_bf16(sums, a.x, a.y, a.z, a.w, b.x, b.y);
    mma_i8(counts, a.x, a.y, a.z, a.w, b.x, b.y);
    const auto larger = [](float one, float other) { return fmaxf(one, other); };
    return warp_sum(sums[0]) + warp_sum<8>(counts[0]) + block_sum(x[0]) + warp_reduce(x[1], larger)
        + warp_reduce<4>(x[2], larger) + block_reduce(x[3], larger)
        + block_reduce<float>(x[4], larger);
}
"""


def test_the_headers_names(sandbox, emulator):
    template = SCALE_TEMPLATE.replace("2 * x[i]", "rows > 1 ? everything(x, y) : 2 * x[i]")
    run = sandbox.scale(template=HEADERS + template).load().Scale().run
    assert nvrtc.compile_unit(next(run._units()), "sm_90").image
    assert run(np.ones(4, "f4")).tolist() == [2] * 4


CAST = """
import numpy, mirgen, mirgen_kernels
with mirgen.emulate():
    mirgen_kernels.DenseCast().f32_to_bf16(numpy.ones(1, "f4"))
"""


def test_the_environment_s_variables(tmp_path):
    folders = {"XDG_CACHE_HOME": tmp_path / "a", "MIRGEN_CACHE_DIR": ""}
    assert str(tmp_path / "a/mirgen") in command("cache", **folders).stdout
    folders["MIRGEN_CACHE_DIR"] = tmp_path / "b"
    assert str(tmp_path / "b") in command("cache", **folders).stdout
    assert "CompileError" in python("-c", CAST, MIRGEN_ALLOW_COMPILE=0, **folders).stderr
    assert "found no absent++" in python("-c", CAST, CXX="absent++", **folders).stderr
    assert mirgen.__version__ in command("--version").stdout
