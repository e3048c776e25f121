"""Models of Transformers, with random weights and four layers, before and after `accelerate`."""

import contextlib
import copy
import functools
import inspect
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

from mirgen.bench.harness import Bench, Result, Section, checking
from mirgen.integrations.transformers import accelerate, experts
from mirgen.ops import Policy

LAYERS, PROMPT, NEW_TOKENS, ROUNDS = 4, 100, 64, 7
# The others wait for the host, or download their kernels.
BUILT_IN = ("batched_mm", "grouped_mm")

_COMMON = {"num_hidden_layers": LAYERS, "eos_token_id": None, "pad_token_id": 0}
CONFIGS = {
    "GPT-OSS-20B": lambda: transformers.GptOssConfig(
        vocab_size=201088,
        hidden_size=2880,
        intermediate_size=2880,
        num_local_experts=32,
        num_experts_per_tok=4,
        num_attention_heads=64,
        num_key_value_heads=8,
        head_dim=64,
        sliding_window=128,
        **_COMMON,
    ),
    "Qwen3-30B-A3B": lambda: transformers.Qwen3MoeConfig(
        vocab_size=151936,
        hidden_size=2048,
        moe_intermediate_size=768,
        num_experts=128,
        num_experts_per_tok=8,
        norm_topk_prob=True,
        num_attention_heads=32,
        num_key_value_heads=4,
        head_dim=128,
        **_COMMON,
    ),
}


def run(bench: Bench) -> Iterator[Section]:
    """Time a decode step in a CUDA graph, and a token of plain `generate`."""
    for name in CONFIGS:
        with torch.no_grad():
            section = _measure(bench, name, build(name))
        yield section
        torch.cuda.empty_cache()


def build(name: str) -> Any:
    """Return a model on the GPU."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(CONFIGS[name](), dtype=torch.bfloat16)
    return model.eval()


def variant(model: Any, implementation: str, policy: Policy | None = None) -> Any:
    """Return a model that shares the weights. With a policy, it has the planned head."""
    other = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    if policy:
        report = accelerate(other, policy)
        assert report.experts.changed, report
    other.set_experts_implementation(implementation)
    return other


def check(model: Any, ids: Any) -> dict[str, float]:
    """Return relative differences of the logits. Ours must be as near float32's as eager's are.

    All take eager's routing: rounding can flip a choice of expert, which then changes everything.
    """
    routes: dict[str, tuple[Any, ...]] = {}

    def pinned(name: str, _: object, given: tuple[Any, ...]) -> tuple[Any, ...]:
        chosen, weights = routes.setdefault(name, given[1:])
        return given[0], chosen, weights.to(given[2].dtype)

    def logits(other: Any) -> Any:
        for name, layer in other.named_modules():
            if experts.is_experts(layer):
                layer.register_forward_pre_hook(functools.partial(pinned, name))
        return other(ids).logits.float()

    def difference(one: Any, other: Any) -> float:
        return float((one - other).norm() / other.norm())

    eager, ours = logits(variant(model, "eager")), logits(variant(model, experts.NAME))
    exact = logits(copy.deepcopy(variant(model, "eager")).float())
    found = {
        "ours from eager": difference(ours, eager),
        "ours from float32": (error := difference(ours, exact)),
        "eager from float32": (rounding := difference(eager, exact)),
    }
    assert error < 1.2 * rounding, found
    return found


def _measure(bench: Bench, name: str, model: Any) -> Section:
    ids = torch.randint(model.config.vocab_size, (1, PROMPT), device=model.device)
    with checking(name):
        differences = check(model, ids)
    peers = [_capture_step(bench, variant(model, each), ids) for each in BUILT_IN]
    _, best, peer = min(zip(bench.time_in_turns(*peers), BUILT_IN, peers, strict=True))
    changed = {
        "the experts": variant(model, experts.NAME),
        "the head": variant(model, best, Policy()),
        "both": variant(model, experts.NAME, Policy()),
        "both, with a 4-bit head": variant(
            model, experts.NAME, Policy("throughput", "experimental")
        ),
    }
    # The gap between a graph's kernels can change within a process, so all must be timed together.
    before, *after = bench.time_in_turns(
        peer, *(_capture_step(bench, other, ids) for other in changed.values())
    )
    results = [
        Result(f"a step in a graph, {what}", step, 0, best, before)
        for what, step in zip(changed, after, strict=True)
    ]
    times = _time_generate([changed["both"], model, *(variant(model, e) for e in BUILT_IN)], ids)
    results.append(Result("a token of generate", times[0], 0, "the best built in", min(times[1:])))
    facts = {
        "tokens a second": round(1e6 / times[0]),
        "tokens a second, unmodified": round(1e6 / min(times[1:])),
        **{f"logits of {what}, in millionths": round(1e6 * d) for what, d in differences.items()},
    }
    return Section(f"{name}, {LAYERS} layers", results, facts)


def _capture_step(bench: Bench, model: Any, ids: Any) -> Callable[[], object]:
    """Each step takes another token after the same prompt, as greedy `generate` would."""
    keyword = (
        "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    )
    prompt = transformers.DynamicCache(config=model.config)
    model(ids, **{keyword: prompt})
    # One token sees its whole cache, and making the masks would wait for the host.
    masks = dict.fromkeys(getattr(model.config, "layer_types", None) or ())
    mask = masks if "sliding_attention" in masks else None
    held = [tensor for layer in prompt.layers for tensor in vars(layer).values()]
    shared = {id(tensor): tensor for tensor in held if torch.is_tensor(tensor)}

    def step(index: int) -> Any:
        cache = {keyword: copy.deepcopy(prompt, dict(shared))}
        return model(ids[:, index : index + 1], attention_mask=mask, **cache).logits.argmax(-1)

    head = model.get_output_embeddings()
    with head._narrowed(1) if hasattr(head, "_narrowed") else contextlib.nullcontext():
        return bench.capture(step, peer=True)


def _time_generate(models: list[Any], ids: Any) -> list[float]:
    """Return the microseconds of a token, prefill included. The models take turns."""
    samples = [list[float]() for _ in models]
    for _ in range(1 + ROUNDS):
        for model, times in zip(models, samples, strict=True):
            start = time.perf_counter()
            model.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS
            ).cpu()
            times.append((time.perf_counter() - start) * 1e6 / NEW_TOKENS)
    return [statistics.median(times[1:]) for times in samples]
