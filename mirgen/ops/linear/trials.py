"""The trials of a linear layer's kernel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mirgen.ops.formats.samples import PERIOD, sample
from mirgen.ops.linear.references import finished
from mirgen.ops.references import Array, product
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.testing import Trial, assert_close
from mirgen_kernels._tiled_linear import TiledLinear

_JUDGED = 160


def judged_rows(count: int) -> Array:
    """Return the rows of a result to judge: all of a few, and else some of every batch."""
    return np.unique(np.linspace(0, count - 1, min(count, _JUDGED)).astype(int))


def periodic_product(x: Array, values: Array, bias: Array) -> tuple[Array, Array]:
    """Return the sums and their terms' magnitudes, for a matrix that repeats `values`."""
    sums, terms = (part[:, np.arange(len(bias)) % PERIOD] for part in product(x, values))
    return sums + bias.astype(float), terms + abs(bias.astype(float))


def linear(
    family: TiledLinear, random: np.random.Generator, dtype: str = "bf16", tokens: int = 0
) -> Iterator[Trial]:
    tokens, sizes = (
        tokens or family.token_bucket,
        (family.output_features, family.second_features, family.third_features),
    )
    x = random.standard_normal((tokens, family.input_features), np.float32).astype(
        numpy_dtype(dtype)
    )
    arguments: dict[str, Any] = {"input": x}
    judged, products = judged_rows(tokens), []
    rows_in = x[judged].astype(float)
    if features := family.deferred_features:
        arguments["squares"] = random.uniform(1, 99, (tokens, features // 16)).astype(np.float32)
        rows_in /= np.sqrt(arguments["squares"][judged].sum(1, keepdims=True) / features)
    for name, rows in zip(("weight", "second", "third"), sizes, strict=True):
        if rows:
            arguments[name], values = sample(family, rows, random)
            bias = random.standard_normal(rows).astype(numpy_dtype("bf16"))
            arguments[f"{name}_bias".removeprefix("weight_")] = bias.view(np.uint16)
            products.append(periodic_product(rows_in, values, bias))
    expected, slack = finished(family, products, x.dtype)
    name = "sums" if family.keeps_sums else "output"
    yield Trial(
        "multiply", arguments, {name: lambda y: assert_close(y[judged], expected, atol=slack)}
    )
