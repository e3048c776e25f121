"""The trials of the experts' kernel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mirgen.ops.formats.samples import sample
from mirgen.ops.linear.references import finished
from mirgen.ops.linear.trials import judged_rows, periodic_product
from mirgen.ops.moe.references import schedule
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.testing import Trial, assert_close
from mirgen_kernels._tiled_experts import TiledExperts


def experts(
    family: TiledExperts, random: np.random.Generator, dtype: str = "bf16", tokens: int = 0
) -> Iterator[Trial]:
    """The routing is even. Each expert has a copy of one matrix, and biases of its own."""
    tokens, count, rows = tokens or family.token_bucket, family.expert_count, family.output_features
    ids = (
        random.random((tokens, count))
        .argsort()[:, : family.selected_count]
        .astype(np.uint32)
        .ravel()
    )
    sharers = 1 if family.routes_ready else family.selected_count
    x = random.standard_normal((ids.size // sharers, family.input_features), np.float32).astype(
        numpy_dtype(dtype)
    )
    arguments: dict[str, Any] = {"input": x, "selected": ids, "sharers": sharers, "id_words": 1}
    if family.scheduled:
        arguments["schedule"] = schedule(ids, count, family.batch_slots)
    judged, products = judged_rows(ids.size), []
    rows_in = x[judged // sharers].astype(float)
    if family.scaled_inputs:
        arguments["factors"] = random.uniform(0.5, 2, tokens).astype(np.float32)
        rows_in *= arguments["factors"][judged // family.selected_count, None]
    for name in ("weight", "second")[: 1 + (family.pairing == "separate")]:
        words, values = sample(family, rows, random)
        biases = random.standard_normal((count, rows)).astype(numpy_dtype("bf16"))
        arguments[name] = np.broadcast_to(words, (count, *words.shape))
        arguments[f"{name}_bias".removeprefix("weight_")] = biases.view(np.uint16)
        sums, terms = periodic_product(rows_in, values, np.zeros(rows))
        own = biases[ids[judged]].astype(float)
        products.append((sums + own, terms + abs(own)))
    expected, slack = finished(family, products, x.dtype)
    yield Trial(
        "multiply", arguments, {"output": lambda y: assert_close(y[judged], expected, atol=slack)}
    )
