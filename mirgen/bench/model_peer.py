"""The same models in Transformers, in bf16: their prompts, and their steps after `accelerate`."""

import copy
import gc
import statistics
import time
from typing import Any

import attrs
import torch
import transformers

from mirgen.bench.harness import Result, Section, checking
from mirgen.bench.model import Plan, prompt_name, step_name, time_prompts
from mirgen.bench.model_weights import Published
from mirgen.integrations.transformers import accelerate


def beside(section: Section, published: Published, plan: Plan, device: str = "cuda") -> Section:
    """Add Transformers' times to ours, unless its model does not fit."""
    try:
        results = _measure(list(section.results), published, plan, device)
    except torch.OutOfMemoryError:
        section = attrs.evolve(section, title=f"{section.title}. In Transformers, it does not fit")
    else:
        section = attrs.evolve(section, results=results)
    gc.collect()
    torch.cuda.empty_cache()
    return section


def _measure(results: list[Result], published: Published, plan: Plan, device: str) -> list[Result]:
    values = copy.deepcopy({**published.config, "eos_token_id": None, "pad_token_id": 0})
    config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(values)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()

    def generate(prompts: Any, new: int, **more: Any) -> None:
        ids = torch.as_tensor(prompts, device=device)
        mask = torch.ones_like(ids)
        model.generate(ids, attention_mask=mask, max_new_tokens=new, do_sample=False, **more).cpu()

    names = [result.name for result in results]
    for length in plan.prompts:
        taken = time_prompts(lambda ids: generate([ids], 1), length, config.vocab_size, plan)
        index = names.index(prompt_name(length))
        results[index] = attrs.evolve(results[index], peer="Transformers", peer_microseconds=taken)
    if published.weights != "bf16":
        return results

    report = accelerate(model)
    batch, times = plan.batches[0], []
    for _ in range(1 + plan.rounds):
        prompts, clock = torch.randint(config.vocab_size, (batch, plan.tokens_in)), _Clock()
        generate(prompts, plan.tokens_out, streamer=clock)
        times.append((clock.times[-1] - clock.times[1]) * 1e6 / (plan.tokens_out - 1))
    with checking("generate after accelerate"):
        assert report.last_call and report.last_call.changed, str(report)
    ours = results[names.index(step_name(batch))]
    name = f"{ours.name}, through Transformers' generate after accelerate"
    taken = statistics.median(times[1:])
    return [*results, Result(name, taken, ours.bytes_moved, "our generate", ours.microseconds)]


class _Clock:
    """A streamer, which gets the prompt first."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass
