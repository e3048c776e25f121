"""Generated Python keeps users' text as text, and is clean under ruff and mypy."""

import ast
import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mirgen
from mirgen.compiler import python_text
from mirgen.runtime.jit import nvrtc
from tests.projects import ROOT, SCALE_SPEC, python

NASTY = 'say """hi""" \\n \\ */ {{ 1 + 1 }} {% raw %} #{x} é \x00\x1b\u2028 math.pi Literal \\'

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
texts = st.text(st.sampled_from('"\\ \n\r#(),ab') | st.characters(), max_size=300)


def test_docstrings_messages_and_names_stay_text(sandbox, emulator):
    doc = repr(NASTY)
    spec = SCALE_SPEC.replace("class Scale:", f"class Scale:\n    {doc}").replace(
        "-> Kernel:", f"-> Kernel:\n        {doc}\n        require(rows < 2, {doc})"
    )
    scale = sandbox.scale(f"{spec}\nEXAMPLES = {{{doc}: Scale()}}").load().Scale
    assert '\n// say """hi""" /n / */ {{ 1 + 1 }} {% raw %}' in scale._source.text
    assert nvrtc.compile_unit(next(scale().run._units()), "sm_90").image
    assert scale.__doc__.split() == NASTY.split()
    assert inspect.getdoc(scale().run.__call__).split()[: len(NASTY.split())] == NASTY.split()
    assert list(scale.examples()) == [NASTY]
    assert scale().run(np.ones(4, "f4")).tolist() == [2] * 4
    with pytest.raises(mirgen.ArgumentError) as refusal:
        scale().run(np.ones(8, "f4"))
    assert " ".join(NASTY.split()) in str(refusal.value)


def test_a_template_s_name_stays_text(sandbox, emulator):
    name = 'it\'s "odd".cu.j2'
    sandbox.scale(SCALE_SPEC.replace('"scale.cu.j2"', repr(name)))
    (sandbox.root / "templates/scale.cu.j2").rename(sandbox.root / "templates" / name)
    assert sandbox.load().Scale().run(np.ones(4, "f4")).tolist() == [2] * 4


@seeded
@given(texts)
def test_any_text_survives_quoting_and_folding(text):
    code = python_text.fold_module(f"f({python_text.string(text)}, 1)")
    assert eval(code, {"f": lambda first, _: first}) == text
    assert max(map(len, code.split("\n"))) <= python_text.WIDTH


@seeded
@given(texts)
def test_any_text_stays_inside_its_docstring(text):
    (statement,) = ast.parse(python_text.fold_module(python_text.docstring(text, 0))).body
    assert statement.value.value.split() == text.split()


def test_generated_code_is_clean(trial_project):
    pytest.importorskip("ruff")
    config = ROOT / "pyproject.toml"
    ruff = python("-m", "ruff", "check", "--no-cache", "--config", config, trial_project.output)
    assert ruff.returncode == 0, ruff.stdout


USES = """\
import numpy as np
import mirgen
from mirgen.ops import OutputHead
from mirgen_kernels import AffineEmbedding, BlockFp8Linear, DenseCast
from {package} import Experts, Layout

a: np.ndarray = np.zeros(1)
table = AffineEmbedding(vocab=8, hidden=64, group_size=64, bits=4)
rows: np.ndarray = table.execute(a, a, a, a, selected_start=1)
bound: mirgen.Bound[np.ndarray] = DenseCast().f32_to_bf16.bind(a)
linear = BlockFp8Linear(input_features=64, output_features=1)
pair: tuple[np.ndarray, np.ndarray] = linear.quantize(a)
Experts(hidden=1, inner=1, experts=1, selected=1, layout=Layout.separate)
Experts(hidden=1, inner=1, experts=1, selected=1, layout="separate")
Experts(hidden=1, inner=1, experts=1, selected=1, layout="seperate")  # arg-type
AffineEmbedding(vocab=8, hidden=64, group_size=64, bits=7)  # arg-type
AffineEmbedding(vocab=8, hiden=64, hidden=64, group_size=64, bits=4)  # call-arg
table.execute(a, a, a, a, selected_strat=1)  # call-arg
table.execute(a, a, a)  # call-arg
table.execute(a, a, a, a, tokens=1.5)  # arg-type
DenseCast().f32_to_bf16([1.0])  # type-var
table.vocab = 3  # misc
OutputHead(a, "fp8_block")  # arg-type
"""


def test_mypy_passes_generated_code_and_catches_wrong_calls(trial_project, tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "uses.py").write_text(USES.format(package=trial_project.package))
    search = f"{ROOT / 'generated'}:{trial_project.output.parent}"
    result = python("-m", "mypy", "--strict", tmp_path / "uses.py", MYPYPATH=search)
    errors = [line for line in result.stdout.splitlines() if ": error: " in line]
    found = [(int(line.split(":")[1]), line.rpartition("[")[2][:-1]) for line in errors]
    lines = enumerate(USES.splitlines(), 1)
    assert found == [(n, line.partition("# ")[2]) for n, line in lines if "# " in line], (
        result.stdout
    )
