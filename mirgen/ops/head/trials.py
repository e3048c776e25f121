"""The trials of the output head's kernels."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mirgen.ops import references
from mirgen.ops.head import bounded_model
from mirgen.ops.head import references as head_references
from mirgen.ops.references import Array
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.testing import Trial, assert_close
from mirgen_kernels import BlockFp8Linear, DenseVector
from mirgen_kernels._bounded_head import BoundedHead
from mirgen_kernels._row_fp8_linear import RowFp8Linear

TOKENS = (1, 2, 4, 8, 16)
# A weight's rows repeat after a prime number of tiles, which keeps its reference cheap.
_PERIOD = 16 * 127


def _normal(random: np.random.Generator, rows: int, columns: int) -> Array:
    return random.standard_normal((rows, columns), np.float32).astype(numpy_dtype("bf16"))


def _repeated(rows: Array, count: int) -> Array:
    return rows[np.arange(count) % len(rows)]


def _products(
    kernel: str, family: Any, held: dict[str, Array], model: Array, random: np.random.Generator
) -> Iterator[Trial]:
    """`held` and `model` are one period of the kernel's arrays, and of what they stand for."""
    rows = family.output_features
    whole = {name: _repeated(array, rows) for name, array in held.items()}
    for tokens in TOKENS:
        x = stands_for = _normal(random, tokens, family.input_features)
        inputs = {"input": x}
        if getattr(family, "rounds_input", False):
            codes, inputs["input_scales"] = head_references.quantize_fp8(x)
            inputs["input"] = references.e4m3(codes).astype(x.dtype)
            stands_for = head_references.dequantize_fp8(codes, inputs["input_scales"])
        sums, terms = (_repeated(part.T, rows).T for part in references.product(stands_for, model))
        output = np.full((tokens, rows), np.nan, np.float32)
        check = functools.partial(assert_close, expected=sums, terms=terms)
        yield Trial(kernel, {**inputs, **whole, "output": output}, {"output": check})


def dense_vector(family: DenseVector, random: np.random.Generator) -> Iterator[Trial]:
    weight = _normal(random, _PERIOD, family.input_features)
    return _products("execute", family, {"weight": weight}, weight, random)


def block_fp8(family: BlockFp8Linear, random: np.random.Generator) -> Iterator[Trial]:
    codes, scales = head_references.quantize_fp8(_normal(random, _PERIOD, family.input_features))
    model = head_references.dequantize_fp8(codes, scales)
    return _products("project", family, {"weight": codes, "scales": scales}, model, random)


def row_fp8(family: RowFp8Linear, random: np.random.Generator) -> Iterator[Trial]:
    weight = _normal(random, _PERIOD, family.input_features)
    held = head_references.quantize_rows(weight, family.has_residual)
    return _products("project", family, held, head_references.dequantize_rows(**held), random)


def bounded(family: BoundedHead, random: np.random.Generator) -> Iterator[Trial]:
    rows, columns = family.output_features, family.input_features
    levels = bounded_model.random_levels(random, (_PERIOD, columns), family.bits)
    facts = random.uniform(0.5, 2, (_PERIOD, 3)).astype(np.float32)
    tiles = bounded_model.pack_codes(levels, family.bits).reshape(_PERIOD // 16, -1)
    held = {
        "codes": _repeated(tiles, family.padded_rows // 16).ravel(),
        "row_facts": _repeated(facts, family.padded_rows),
    }
    for tokens in TOKENS:
        top = 127 if family.bits == 4 else 127 * 256
        inputs = random.integers(-top, top, (tokens, columns), endpoint=True)
        headers = random.uniform(0.5, 2, (tokens, 6)).astype(np.float32)
        model = bounded_model.ceilings(levels, facts, inputs, headers)
        expected, terms = (_repeated(part.T, rows).T for part in model)

        def check(records: Array, expected: Array = expected, terms: Array = terms) -> None:
            assert_close(bounded_model.read_ceilings(family, records), expected, terms=terms)

        records = bounded_model.start_records(family, inputs, headers)
        yield Trial("scan", {**held, "records": records, "tokens": tokens}, {"records": check})
