"""Runs every kernel against its reference, and shows that this reaches every branch."""

import enum
import itertools
import re
import typing

import pytest

import mirgen_kernels
from mirgen.runtime.call.kernel import kernels_of
from tests.kernels.checks import CHECKS

# These pass private layouts to each other, so tests/linear, tests/attention, tests/head and
# tests/models judge them through their ops.
THROUGH_OPS = (
    *("Arrange", "Pack", "Quantize", "ResidualLinear", "RowNorm", "ExpertChoice", "RoutingLinear"),
    *("LongExperts", "LongLinear", "MediumLinear"),
    *("HeadRotation", "HopperAttention", "PageWriter", "PromptAttention", "StepAttention"),
    *("BoundedSearch", "Draw", "ExactSearch", "ScoreSurvey"),
)
FAMILIES = [family for family in mirgen_kernels._FAMILIES if family._name not in THROUGH_OPS]
# Their examples take some choices only. tests/linear takes the rest.
TILED = ("Elementwise", "TiledExperts", "TiledLinear")
# These examples are real models' sizes, and run on a GPU only.
FULL_SIZE = {"gpt_oss"}


def small_examples(family):
    return {name: value for name, value in family.examples().items() if name not in FULL_SIZE}


def runs():
    """Each kernel at each example and in each variant. The shorter of the two lists repeats."""
    for family in FAMILIES:
        examples = small_examples(family)
        for kernel in kernels_of(next(iter(examples.values()))) if examples else ():
            variants = list(itertools.product(*(buffer.dtypes for buffer in kernel._choices)))
            pairs = zip(itertools.cycle(examples), itertools.cycle(variants))
            for example, dtypes in itertools.islice(pairs, max(len(examples), len(variants))):
                name = "-".join([kernel._owner, example, *dtypes])
                yield pytest.param(family, example, kernel._name, dtypes, id=name)


@pytest.mark.parametrize(("family", "example", "name", "dtypes"), list(runs()))
def test_matches_its_reference(device, random, family, example, name, dtypes):
    geometry = family.examples()[example]
    kernel = getattr(geometry, name)
    assert kernel._owner in CHECKS, "every kernel needs a check in tests/kernels/checks.py"
    chosen = {buffer.name: dtype for buffer, dtype in zip(kernel._choices, dtypes, strict=True)}
    for offset in (0, 1):
        CHECKS[kernel._owner](device, geometry, random, offset=offset, **chosen)
    assert [launched for _, launched in kernel._functions] == [dtypes]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
@pytest.mark.parametrize(
    ("geometry", "name"),
    {
        # Kernels that share a check run once.
        CHECKS[kernel._owner]: pytest.param(geometry, kernel._name, id=f"{kernel._owner}-{example}")
        for family in FAMILIES
        for example, geometry in family.examples().items()
        if example in FULL_SIZE
        for kernel in kernels_of(geometry)
    }.values(),
)
def test_matches_its_reference_at_full_size(device, random, geometry, name):
    CHECKS[getattr(geometry, name)._owner](device, geometry, random)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family._name not in TILED])
def test_examples_take_every_choice_of_every_field(family):
    examples = small_examples(family).values()
    assert examples
    for field, hint in typing.get_type_hints(family.__init__).items():
        kinds = typing.get_args(hint)
        if hint is bool:
            choices = {False, True}
        elif typing.get_origin(hint) is typing.Literal:
            choices = set(kinds)
        elif kinds and isinstance(kinds[0], enum.EnumType):
            choices = set(kinds[0])
        else:
            continue
        assert {getattr(example, field) for example in examples} == choices


def holds(condition, geometry):
    """Evaluate a C++ condition that is made of a spec's constants."""
    for cpp, python in {"&&": " and ", r"\|\|": " or ", "!(?!=)": " not ", "/": "//"}.items():
        condition = re.sub(cpp, python, condition)
    condition = re.sub(r"\w+::(\w+)", r"'\1'", condition)
    return bool(eval(condition.strip(), {"__builtins__": {}}, geometry._constants()))


@pytest.mark.parametrize("family", FAMILIES)
def test_examples_take_both_sides_of_every_compile_time_branch(family):
    text = family._source.text
    conditions = re.findall(r"if constexpr \((.*)\) \{", text)
    assert len(conditions) == text.count("if constexpr"), "write it as `if constexpr (...) {`"
    for condition in conditions:
        taken = {holds(condition, example) for example in small_examples(family).values()}
        assert taken == {False, True}, f"add an example for the other side of `{condition}`"
