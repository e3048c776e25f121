"""The generated code agrees with the spec run as Python, on random geometries."""

import enum
import importlib
import importlib.util
import inspect
import math
import re
import sys
import typing

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mirgen
import mirgen_kernels
from mirgen import dsl
from mirgen.dsl.markers import ROLE_MARK
from mirgen.emulator.program import Emulator
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.device.arrays import HOST, View, dense_strides

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

sizes = st.one_of(
    st.integers(1, 70), st.integers(1, 80).map(lambda n: 64 * n), st.integers(1, 2**31)
)
eights = st.integers(1, 2000).map(lambda n: 8 * n)
STRATEGIES = {
    "bits": st.sampled_from([2, 3, 4, 5, 6, 8]),
    "group_size": st.sampled_from([1, 3, 8, 32, 64]),
    "output_scale": st.sampled_from([1.0, 0.5, 0.0, -1.0, math.inf]),
    "selected_start": st.integers(0, 9),
    "k": st.integers(0, 1100),
    "alpha": st.just(1.0),
    "beta": st.sampled_from([0.0, 2.0]),
    "offset": st.integers(-9, 9),
    "layout": st.sampled_from(["separate", "fused_contiguous", "fused_interleaved"]),
    "limit": st.sampled_from([7.0, 7.0, math.inf, 0.0]),
    "up_shift": st.just(1.0),
    "selected_count": st.integers(1, 4),
    "token_bucket": st.sampled_from([1, 3, 8, 16, 64, 512]),
    "weight_bits": st.sampled_from([4, 8, 16]),
    "record_columns": st.sampled_from([16, 48, 128]),
    **dict.fromkeys(("record_bytes", "factor_bytes"), st.sampled_from([0, 64])),
    **dict.fromkeys(("bias_kind", "format_variant", "first_row", "added"), st.integers(0, 2)),
    **dict.fromkeys(("sharers", "id_words", "rows_per_scale"), st.integers(1, 2)),
    **dict.fromkeys(("spread", "temperature", "top_p", "softcap"), st.sampled_from([0.0, 0.5])),
    "multiprocessors": st.just(Emulator(check_races=True).multiprocessors),
    "logit_scale": st.just(1.0),
    "new_bits": st.sampled_from([4, 16, 32]),
    **dict.fromkeys(("ShippedWeights.values", "ShippedWeights.columns"), st.integers(0, 64)),
    "Sampler.k": sizes,
    **dict.fromkeys(("LongLinear.input_features", "MediumLinear.input_features"), eights),
    **dict.fromkeys(("LongLinear.second_features", "LongLinear.third_features"), eights),
    "LongLinear.tile_tokens": st.sampled_from([32, 64, 256]),
    "MediumLinear.tile_rows": st.sampled_from([64, 128, 192, 256]),
    "MediumLinear.tile_tokens": st.sampled_from([16, 32, 64]),
    "BoundedHead.bits": st.sampled_from([4, 8]),
    "BoundedHead.tokens": st.integers(1, 17),
}


def strategy_of(family, name, kind):
    named = STRATEGIES.get(f"{family._name}.{name}", STRATEGIES.get(name))
    if named is not None:
        return named
    if isinstance(kind, enum.EnumMeta):
        return st.sampled_from(list(kind))
    return {bool: st.booleans(), float: st.sampled_from([1.0, 0.5, 0.0])}.get(kind, sizes)


def members(spec, role):
    return [
        name for name in dir(type(spec)) if getattr(getattr(type(spec), name), ROLE_MARK, 0) == role
    ]


def compare(data, spec_class, generated_class, enums=None):
    given = inspect.signature(generated_class).parameters
    kinds = typing.get_type_hints(spec_class)
    fields = {
        name: data.draw(strategy_of(generated_class, name, kinds[name]), label=name)
        for name in given
    }
    spec = spec_class(**fields | {name: kind(fields[name]) for name, kind in (enums or {}).items()})
    if not all(getattr(spec, rule)() for rule in members(spec, "rule")):
        with pytest.raises(mirgen.ArgumentError, match="is broken"):
            generated_class(**fields)
        return
    generated = generated_class(**fields)
    for name, _ in inspect.getmembers(spec_class, lambda member: isinstance(member, property)):
        assert getattr(generated, name) == getattr(spec, name), name
    for name in members(spec, "kernel"):
        compare_kernel(data, getattr(spec, name), generated, getattr(generated, name))


def compare_kernel(data, method, family, kernel):
    values = {}
    for name, parameter in inspect.signature(method).parameters.items():
        strategy = strategy_of(family, name, parameter.annotation)
        values[name] = data.draw(
            st.none() | strategy if parameter.default is None else strategy, label=name
        )
    try:
        expected = method(**values)
    except mirgen.ArgumentError as error:
        # With its rules off, the spec still says which arrays such a call would have.
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(method.__globals__, "require", lambda *_: None)
            arrays = method(**values).buffers
        with pytest.raises(mirgen.ArgumentError, match=str(error)):
            plan(family, kernel, arrays, values)
        return
    call, launch = plan(family, kernel, expected.buffers, values)
    assert (launch.grid, launch.block, launch.shared) == attrs.astuple(expected.launch)[:3]
    assert kernel._launch_bounds(family) == (expected.launch.block, expected.launch.resident)
    shapes = {name: buffer.shape for name, buffer in expected.buffers.items() if buffer.when}
    assert {name: view.shape for name, view in call.checked.items()} == shapes


def plan(family, kernel, buffers, values):
    """Give the generated checks the inputs that the spec describes. No memory is needed."""
    views = {}
    for name, buffer in buffers.items():
        if buffer.when and (
            buffer.read or buffer.optional or not isinstance(buffer, dsl.Out | dsl.Workspace)
        ):
            dtype = (
                buffers[buffer.dtype.buffer].dtype
                if isinstance(buffer.dtype, dsl.SameAs)
                else buffer.dtype
            )
            dtype = getattr(dtype, "options", [dtype])[0]
            strides = dense_strides(buffer.shape, dtype.itemsize)
            views[name] = View(dtype.name, dtype.itemsize, buffer.shape, strides, HOST)
    call = Call(kernel._owner, kernel._by_name, views, HOST, Emulator(check_races=True))
    planned = [values[scalar.name] for scalar in kernel._scalars if scalar.planned]
    return call, kernel._plan(family, call, *planned)


@pytest.mark.parametrize("family", mirgen_kernels._FAMILIES)
@seeded
@given(data=st.data())
def test_mirgen_s_own_kernels(family, data):
    spec = re.search(r"Its spec is (.*)\.py", inspect.getsource(sys.modules[family.__module__]))[1]
    module = importlib.import_module(spec.replace("/", "."))
    compare(data, getattr(module, family.__name__), family)


@pytest.fixture(scope="module")
def experts_spec(trial_project):
    found = importlib.util.spec_from_file_location(
        "experts", trial_project.root / "specs/experts.py"
    )
    sys.modules["experts"] = module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    yield module
    del sys.modules["experts"]


@settings(seeded, max_examples=600)
@given(data=st.data())
def test_branches_helpers_enums_and_every_operator(experts_spec, trial, data):
    compare(data, experts_spec.Experts, trial.Experts, {"layout": experts_spec.Layout})
