"""Tunable fields, the search over them, and profiles, on a user's own kernel."""

import json
import sys
import types
import warnings

import attrs
import numpy as np
import pytest

import mirgen
from mirgen.bench import head_profile as heads
from mirgen.ops.head.planner import PROFILED, source_digest
from mirgen.runtime import profile
from mirgen.testing import Device, Trial
from mirgen.tuning.search import Tuner
from mirgen_kernels import DenseVector
from mirgen_kernels._tiled_experts import TiledExperts
from tests.projects import Sandbox, command, refusal

SPEC = """\
@family(template="scale.cu.j2", trials="scale_trials:trials")
@attrs.frozen(kw_only=True)
class Scale:
    width: Dim
    block: int = tunable(512, 32, 64, 96, 128)

    @rule
    def busy(self) -> bool:
        return self.block <= self.width

    @kernel
    def run(self) -> Kernel:
        return Kernel(
            x=InOut(f32, self.width),
            seen=Out(f32, 1),
            launch=Launch.for_elements(self.width, block=self.block),
        )

EXAMPLES = {"small": Scale(width=384)}
"""
# One candidate computes wrongly, and one leaves an output unwritten. `seen` tells the others apart,
# by less than the tolerance.
TEMPLATE = """\
{% kernel run %}
    const int i = blockIdx.x * block + threadIdx.x;
    if (i < width) x[i] *= block == 96 ? 3 : 2;
    if (i == 0 && block != 128) seen[0] = 1 + block / 32 * 0x1p-23f;
{% endkernel %}
"""
TRIALS = """\
from mirgen.testing import Trial

def trials(family, random):
    x = random.standard_normal(family.width, "f4")
    yield Trial("run", {"x": x}, {"x": 2 * x, "seen": [1.0]})
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("tuned")).scale(SPEC, TEMPLATE)
    project.write("scale_trials.py", TRIALS).build()
    return project


@pytest.fixture
def scale(project, monkeypatch, user_profile):
    monkeypatch.syspath_prepend(project.root)
    return project.load().Scale


def block_in_use(family):
    with mirgen.emulate():
        return round((float(family.run(np.ones(family.width, "f4"))[0]) - 1) * 2**28)


def tune(family, steps=None):
    """The larger the block, the faster."""
    tuner = Tuner(
        card="emulator",
        make_device=lambda: Device("emulator"),
        time=lambda launch: 1e-6 / (float(launch()[0]) - 1),
        progress=lambda *step: steps is None or steps.append(step),
    )
    return list(tuner.tune(family))


def test_rules_prune_the_candidates_and_the_first_left_is_the_default(scale):
    assert [each.block for each in scale(width=100).candidates()] == [32, 64, 96]
    assert (scale(width=100).block, scale(width=600).block) == (32, 512)
    assert scale(width=100, block=64).candidates() == [scale(width=100, block=64)]
    with pytest.raises(mirgen.ArgumentError, match="block must be one of 512, 32, 64, 96, 128"):
        scale(width=100, block=33)
    with pytest.raises(mirgen.ArgumentError, match="the rule busy is broken"):
        scale(width=31)


def test_the_fastest_right_candidate_wins_and_is_then_used(scale, user_profile):
    steps = []
    (outcome,) = tune(scale(width=384), steps)
    assert outcome.entry.values == {"block": 64} and outcome.timed == 2
    assert outcome.rejected["block=96"].startswith("it is wrong: x: 384 of 384 elements differ")
    assert "got nan" in outcome.rejected["block=128"]
    assert [done for _, done, _ in steps] == list(range(steps[0][2] + 1))

    assert block_in_use(scale(width=384)) == 32
    profile.record(user_profile, outcome.entry)
    assert block_in_use(scale(width=384)) == 64
    assert block_in_use(scale(width=384, block=32)) == 32


@pytest.mark.parametrize(
    "change",
    [
        {"source": "of an older kernel"},
        {"card": "another"},
        {"geometry": {"width": 385}},
        {"values": {"block": 512}},
        {"values": {"block": 65}},
        {"values": {"warps": 64}},
    ],
)
def test_an_entry_that_does_not_apply_is_skipped_and_kept(scale, user_profile, change):
    entry = attrs.evolve(tune(scale(width=384))[0].entry, **change)
    profile.record(user_profile, entry)
    assert block_in_use(scale(width=384)) == 32
    profile.record(user_profile, attrs.evolve(entry, kernel="Other.run"))
    assert profile.read(user_profile)[0] == entry


def test_a_profile_of_version_1_opens(scale, user_profile):
    entry = {"card": "emulator", "kernel": "Scale.run", "geometry": {"width": 384}}
    entry |= {"source": scale._source.digest, "values": {"block": 64}, "microseconds": {"tuned": 2}}
    document = {"version": 1, "note": "mine", "entries": [entry | {"note": "mine too"}]}
    user_profile.write_text(json.dumps(document))
    assert block_in_use(scale(width=384)) == 64
    profile.record(user_profile)
    assert json.loads(user_profile.read_text()) == document


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 1, "entr', "it is not JSON"),
        ("[" * 100_000, "it is not JSON"),
        ("[]", "it needs a version and a list of entries"),
        ('{"version": 1, "entries": [{"card": 5}]}', "entry 1 lacks a field"),
        ('{"version": 2}', "has format version 2"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_profile_gives_one_warning_and_is_left_as_it_is(
    scale, user_profile, text, message
):
    user_profile.write_text(text)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [block_in_use(scale(width=384)) for _ in range(2)] == [32, 32]
    assert [message in str(warning.message) for warning in caught] == [True]
    with pytest.raises(mirgen.FileError, match=message):
        profile.record(user_profile)
    assert user_profile.read_text() == text


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        ([], "must give one or more of mirgen.testing.Trial"),
        (Trial("walk", {}, {}), "Scale has no kernel 'walk'"),
        (Trial("run", {"y": 1}, {}), "a trial gives Scale.run y, which it does not take"),
        (Trial("run", {"x": np.ones(384, "f4")}, {}), r"a result for each of \['seen', 'x'\]"),
    ],
)
def test_bad_trials_are_explained(scale, monkeypatch, trials, message):
    module = types.SimpleNamespace(trials=lambda *_: trials)
    monkeypatch.setitem(sys.modules, "scale_trials", module)
    with pytest.raises(mirgen.MirgenError, match=message):
        tune(scale(width=384))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Out(f32, 1)", "Out(f32, self.block)", "`seen` depends on the tunable `block`"),
        ("block: int", "block: bool", "`block`"),
        ("512, 32", "1.5, 32", "tunable takes one or more integers"),
        ("scale_trials:trials", "scale_trials", "trials must name a function"),
    ],
)
def test_bad_specs_are_explained(sandbox, old, new, message):
    with pytest.raises(mirgen.SpecError, match=rf"specs/scale.py:\d+: .*{message}"):
        sandbox.scale(SPEC.replace(old, new), TEMPLATE).build()


@pytest.mark.slow
def test_the_command_refuses_before_it_measures(project, user_profile):
    assert "give the shape of an output head" in refusal("tune")
    assert "its fields (width, block), got 'w=1'" in refusal(
        "tune", "--geometry", "w=1", cwd=project.root
    )
    assert "no usable GPU" in refusal("tune", cwd=project.root, CUDA_VISIBLE_DEVICES="")
    user_profile.write_text("{")
    assert "Move it away" in refusal("tune", cwd=project.root)


@pytest.mark.gpu
def test_the_command_tunes_a_user_s_kernel(project, user_profile):
    result = command("tune", "--geometry", "small", "--geometry", "width=70", cwd=project.root)
    assert "rejected block=96, since it is wrong" in result.stdout, result.stderr
    entries = profile.read(user_profile)
    assert [entry.geometry for entry in entries] == [{"width": 384}, {"width": 70}]
    assert {entry.card for entry in entries} == {mirgen.device_info().name}


@pytest.mark.gpu
def test_the_command_tunes_a_head_for_the_planner(user_profile):
    result = command("tune", "--shape", "64x5000")
    assert result.returncode == 0 and "rejected" not in result.stdout, result.stdout + result.stderr
    assert "as measured on" in command("plan", "64x5000").stdout


@pytest.mark.gpu
def test_the_command_tunes_a_layer_of_experts_for_one_bucket(user_profile):
    fields = "input_features=128,output_features=64,expert_count=4,selected_count=2"
    result = command("tune", "--moe", fields, "--weights", "mxfp4", "--tokens", "3")
    assert result.returncode == 0 and "rejected" not in result.stdout, result.stdout + result.stderr
    tuned = [(entry.kernel, entry.geometry["token_bucket"]) for entry in profile.read(user_profile)]
    assert tuned == [("TiledExperts.multiply", 8)] * 2


@pytest.mark.parametrize("family", heads.families(64, 301), ids=repr)
def test_mirgen_s_own_trials_accept_the_default(family, monkeypatch):
    monkeypatch.setattr(type(family), "candidates", lambda self: [self])
    tuner = Tuner(card="emulator", make_device=lambda: Device("emulator"), time=lambda _: 1.0)
    (outcome,) = tuner.tune(family)
    assert (outcome.timed, outcome.rejected) == (1, {})


def test_the_shipped_profile_is_of_today_s_kernels():
    """After a change to a head's or the experts' kernels, make it again as docs/tuning.md says."""
    sources = {family._name: family._source.digest for family in heads.families(64, 301)}
    sources["TiledExperts"] = TiledExperts._source.digest
    entries = profile.read(DenseVector._source.folder / profile.SHIPPED)
    assert entries
    for entry in entries:
        name = entry.kernel.partition(".")[0]
        assert entry.source == (source_digest() if entry.kernel == PROFILED else sources[name])
