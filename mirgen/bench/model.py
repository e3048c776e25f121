"""Whole models at their full depth, with random weights, timed through the public `generate`."""

import gc
import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np

from mirgen.bench.harness import Result, Section, checking
from mirgen.bench.model_profile import StepProbe
from mirgen.bench.model_weights import MODELS, Published, random_model
from mirgen.models import Model, card
from mirgen.runtime.cuda import cupy
from mirgen.runtime.device.arrays import HOST
from mirgen.runtime.device.place import Place, place_of

SAMPLING = {"temperature": 1.0, "top_k": 20, "top_p": 0.95, "seed": 0}

_CHECKED = 32
_EXCEPTIONS = "percent of packed weights that are exceptions"


@attrs.frozen(kw_only=True)
class Plan:
    """What to time for each model.

    Attributes:
        sampling: Also draw, at the first batch size.
        long_context: The context at which a step of one sequence is timed too, or 0.
        prompts: Prompts of a little less than these lengths are timed to their first token.
        transformers: Time its prompts too, and its `generate` after `accelerate`.
        unpacked: Time a model that is packed with `pack=False` too.
    """

    batches: tuple[int, ...] = (1, 8)
    rounds: int = 3
    tokens_in: int = 128
    tokens_out: int = 256
    sampling: bool = True
    long_context: int = 8192
    prompts: tuple[int, ...] = (512, 4096)
    profile: bool = False
    transformers: bool = False
    unpacked: bool = False


class _Run(NamedTuple):
    microseconds: float
    prompts: list[list[int]]
    results: list[list[int]]
    batch: Any


def run(names: list[str], plan: Plan) -> Iterator[Section]:
    """Time models on the current GPU. One that does not fit gets a section that says so."""
    place = place_of("bench", cupy().empty(1, np.uint8))
    for name in names:
        try:
            with card.memory_errors(name):
                sections = measure(name, MODELS[name], place, plan)
        except card.NoRoom as error:
            sections = [Section(f"{name} is left out: {error}", [])]
        gc.collect()
        card.trim(place)
        if plan.unpacked and _EXCEPTIONS in sections[0].facts:
            sections[0] = _beside_unpacked(sections[0], MODELS[name], place, plan)
        if plan.transformers and sections[0].results:
            peer = importlib.import_module("mirgen.bench.model_peer")
            sections[0] = peer.beside(sections[0], MODELS[name], plan)
        yield from sections


def _beside_unpacked(section: Section, published: Published, place: Place, plan: Plan) -> Section:
    plain = measure("unpacked", published, place, attrs.evolve(plan, profile=False), False)[0]
    gc.collect()
    card.trim(place)
    results = [
        attrs.evolve(ours, peer="pack=False", peer_microseconds=theirs.microseconds)
        for ours, theirs in zip(section.results, plain.results, strict=True)
    ]
    return attrs.evolve(section, results=results)


def measure(
    name: str, published: Published, place: Place, plan: Plan, pack: bool | None = None
) -> list[Section]:
    """Return a model's times, and then any profiles."""
    model, architecture = random_model(published, place, pack), published.architecture()
    random, middle = np.random.default_rng(0), plan.tokens_in + plan.tokens_out // 2
    results, facts, profiles = list[Result](), dict[str, float](), []

    def steps(batch: int, tokens_in: int, tokens_out: int, **settings: Any) -> _Run:
        all_prompts = random.integers(model.vocabulary, size=(plan.rounds, batch, tokens_in))
        runs = [_time(model, prompts.tolist(), tokens_out, settings) for prompts in all_prompts]
        return runs[-1]._replace(microseconds=statistics.median(r.microseconds for r in runs))

    for batch in plan.batches:
        greedy = steps(batch, plan.tokens_in, plan.tokens_out, temperature=0)
        probe = StepProbe(model, architecture, greedy.batch)
        experts, survivors = probe.work((1, int(SAMPLING["top_k"])))
        size = sum(size for _, size in probe.launches(middle, experts))
        results.append(Result(step_name(batch), greedy.microseconds, size))
        facts[f"tokens a second at batch {batch}"] = round(batch * 1e6 / greedy.microseconds)
        if experts and architecture.mixture:
            what = f"experts that a layer uses at batch {batch}, of {architecture.mixture.experts}"
            facts[what] = round(experts, 1)
        for k, rows in survivors.items():
            facts[f"rows that survive the head's scan at batch {batch}, for k = {k}"] = round(rows)
        if plan.profile and place.device != HOST:
            profiles.append(Section(f"{name}: a step at batch {batch}", probe.profile(experts)))
        del probe
        with checking(f"{name} at batch {batch}"):
            _check(model, place, greedy.prompts[-1], greedy.results[-1])
        if plan.sampling and batch == plan.batches[0]:
            drawn = steps(batch, plan.tokens_in, plan.tokens_out, **SAMPLING).microseconds
            results.append(Result("the same, with top k 20 and top-p 0.95", drawn, size))
            facts["percent that sampling adds"] = round(100 * (drawn / greedy.microseconds - 1), 1)
    if plan.long_context:
        new = plan.tokens_out // 4
        late = steps(1, plan.long_context - new, new, temperature=0)
        selected = architecture.mixture.selected if architecture.mixture else None
        launches = StepProbe(model, architecture, late.batch).launches(
            plan.long_context - new // 2, selected
        )
        what = f"a step at {plan.long_context} tokens of context"
        results.append(Result(what, late.microseconds, sum(size for _, size in launches)))
    for length in plan.prompts:
        taken = time_prompts(
            lambda ids: model.generate([ids], max_new_tokens=1), length, model.vocabulary, plan
        )
        results.append(Result(prompt_name(length), taken))
    if (packing := model.packing).packed:
        facts[_EXCEPTIONS] = round(100 * packing.exceptions / packing.weights, 3)
    title = f"{name}: {len(architecture.blocks)} layers, {published.weights}, random weights"
    return [Section(title, results, facts), *profiles]


def step_name(batch: int) -> str:
    return f"a greedy step at batch {batch}"


def prompt_name(length: int) -> str:
    return f"a prompt of about {length} tokens"


def time_prompts(
    first_token: Callable[[list[int]], object], about: int, vocabulary: int, plan: Plan
) -> float:
    """Return the median microseconds of prompts whose lengths are all new. One comes before."""
    random, times = np.random.default_rng(about), []
    for length in range(about - plan.rounds - 1, about):
        ids = random.integers(vocabulary, size=length).tolist()
        start = time.perf_counter()
        first_token(ids)
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times[1:])


def _time(model: Model, prompts: list[list[int]], new: int, settings: dict[str, Any]) -> _Run:
    """Time a step by the wall clock, from the first new token to the last."""
    tokens = model.generate(prompts, max_new_tokens=new, end_tokens=[], stream=True, **settings)
    results, times = [list[int]() for _ in prompts], []
    for token in tokens:
        times.append(time.perf_counter())
        results[token.prompt].append(token.id)
        batch = model._engine._seated()
    return _Run((times[-1] - times[0]) * 1e6 / (new - 1), prompts, results, batch)


def _check(model: Model, place: Place, prompt: list[int], new: list[int]) -> None:
    """Steps must choose as a prompt's kernels do, but where rounding flips a choice of expert."""
    last = new[-_CHECKED:]
    logits = place.download(model.logits(prompt + new[:-1])[-len(last) :])
    behind = logits.max(axis=1) - logits[np.arange(len(last)), last]
    assert np.mean(behind < 0.5) >= 0.75, f"its last tokens' logits trail the best by {behind}"
