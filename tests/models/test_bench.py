"""`mirgen bench model`."""

import json
import math

import attrs
import pytest

from mirgen.bench import model as bench
from mirgen.bench.model_rehearsal import Stage, units_of
from mirgen.bench.model_weights import MODELS, Published
from mirgen.models import engine
from mirgen.runtime.device.place import place_of
from tests.models.twins import TINY
from tests.projects import command, refusal

SMALL = bench.Plan(batches=(8,), rounds=1, tokens_in=16, tokens_out=3, long_context=0, prompts=(8,))


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("GPT-OSS-20B", 20.9),
        ("GPT-OSS-120B", 116.8),
        ("Qwen3-30B-A3B", 30.5),
        ("Qwen3-8B", 8.2),
        ("Llama-3.2-1B", 1.2),
    ],
)
def test_the_sizes_are_the_published_ones(name, billions):
    architecture = MODELS[name].architecture()
    roles = [role for role in architecture.roles() if role.kind != "head" or not architecture.tied]
    count = sum(math.prod(role.shape) * (3 if role.kind == "experts" else 1) for role in roles)
    assert round(count / 1e9, 1) == billions


def test_two_layers_rehearse_all_kernels():
    stage, published = Stage("", (9, 0)), MODELS["GPT-OSS-20B"]
    few, more = (units_of(published.with_layers(n), bench.Plan(), stage) for n in (2, 5))
    assert {*few} == {*more} and "BoundedHead.scan" in {unit.kernel for unit in few}


@pytest.mark.slow
def test_random_weights_spread_tokens_over_the_experts(device, monkeypatch):
    monkeypatch.setattr(engine, "CHUNK", 8)
    published = Published(MODELS["GPT-OSS-20B"].config | TINY, "mxfp4")
    place = place_of("test", device.array([0]))
    (section,) = bench.measure("small", published, place, attrs.evolve(SMALL, sampling=False))
    assert section.facts["experts that a layer uses at batch 8, of 32"] >= 17, section
    assert all(result.microseconds > 0 for result in section.results)


@pytest.mark.slow
def test_transformers_stands_beside(torch, emulator, monkeypatch):
    pytest.importorskip("transformers")
    from mirgen.bench.harness import Result, Section
    from mirgen.bench.model_peer import beside

    monkeypatch.setattr(engine, "CHUNK", 8)
    published = Published(MODELS["Qwen3-8B"].config | TINY)
    ours = Section("", [Result(bench.step_name(8), 1), Result(bench.prompt_name(8), 1)])
    _, prompt, through = beside(ours, published, SMALL, "cpu").results
    assert prompt.peer_microseconds > 0 and through.microseconds > 0


def test_refusals():
    assert "must be one of GPT-OSS-20B, " in refusal("bench", "model", "--model", "GPT-5")
    assert "for `mirgen bench model`" in refusal("bench", "head", "--profile")


@pytest.mark.gpu
def test_the_command_times_and_profiles_a_model(tmp_path):
    options = [
        "--model",
        "llama-3.2-1b",
        "--batch",
        "1",
        "--rounds",
        "1",
        "--profile",
        "--skip",
        "prompts",
    ]
    result = command("bench", "model", *options, "--json", tmp_path / "out.json")
    assert result.returncode == 0, result.stdout + result.stderr
    times, profile = json.loads((tmp_path / "out.json").read_text())["sections"]
    step, (*parts, whole) = times["results"][0], profile["results"]
    # This holds only while nothing else uses the card.
    assert 0.8 < step["microseconds"] / whole["microseconds"] < 1.3, result.stdout
    read = sum(int(part["name"].split()[0]) * part["bytes_moved"] for part in parts)
    assert read == whole["bytes_moved"] == pytest.approx(step["bytes_moved"], rel=0.01)
    # No card reads 20 TB/s. Other work on it can only make these longer.
    assert min(step["microseconds"], whole["microseconds"]) > read / 20e6, result.stdout
