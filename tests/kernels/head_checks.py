"""The checks of the output head's kernels, the bounded ones aside."""

import numpy as np

from mirgen.ops import references
from mirgen.ops.head import references as head_references
from mirgen.testing import assert_close, assert_same_bits
from mirgen_kernels import DenseVector
from tests.kernels.data import BF16, head_weight, normal


def check_product(logits, x, weight, bias):
    expected, terms = references.product(x, weight)
    assert_close(logits, expected + bias.astype(float), terms=terms)


def dense_vector(device, family, random, output="bf16", offset=0, tokens=11):
    weight, x = head_weight(family, random), normal(random, (tokens, family.input_features))
    bias = normal(random, len(weight), scale=offset)
    logits = device.poisoned((tokens, len(weight)), output, offset=offset)
    given = device.array(bias, offset=offset) if offset else None
    family.execute(device.array(x, offset=offset), device.array(weight), logits, given)
    check_product(logits, x, weight, bias)


def quantize(device, family, random, offset=0):
    source = head_weight(family, random)
    codes = device.poisoned(source.shape, "u8")
    scales = device.poisoned((len(source), family.blocks), "f32", offset=offset)
    family.quantize(device.array(source), codes, scales)
    expected_codes, expected_scales = head_references.quantize_fp8(source)
    assert_same_bits(codes, expected_codes)
    assert_same_bits(scales, expected_scales)


def finite_codes(random, shape):
    codes = random.integers(0, 256, shape, np.uint8)
    codes[codes & 0x7F == 0x7F] = 1
    return codes


def random_scales(random, *shape):
    return random.uniform(0.001, 0.1, shape).astype(np.float32)


def project(device, family, random, output="bf16", offset=0, tokens=11):
    rows, columns = family.output_features, family.input_features
    held = finite_codes(random, (rows, columns)), random_scales(random, rows, family.blocks)
    x, bias = normal(random, (tokens, columns)), normal(random, rows, scale=offset)
    logits = device.poisoned((tokens, rows), output, offset=offset)
    given = device.array(bias, offset=offset) if offset else None
    family.project(device.array(x, offset=offset), *map(device.array, held), logits, given)
    check_product(logits, x, head_references.dequantize_fp8(*held), bias)


def some_rows(family):
    """All the rows of a small head. Those of a large one would take the references too long."""
    return np.unique(np.linspace(0, family.output_features - 1, 5000).astype(int))


def quantize_rows(device, family, random, offset=0):
    source, picked = head_weight(family, random), some_rows(family)
    source[0] = 0
    expected = head_references.quantize_rows(source[picked], family.has_residual)
    outputs = {
        name: device.poisoned((len(source), *part.shape[1:]), part.dtype)
        for name, part in expected.items()
    }
    family.quantize(device.array(source), **outputs)
    for name, part in expected.items():
        assert_same_bits(device.numpy(outputs[name])[picked], part)


def round_input(device, family, random, offset=0):
    x = normal(random, (3, family.input_features), scale=[[0], [1e-30], [50]])
    levels, scales = device.poisoned(x.shape, "bf16"), device.poisoned((3, family.blocks), "f32")
    family.round_input(device.array(x, offset=offset), levels, scales)
    codes, expected_scales = head_references.quantize_fp8(x)
    assert_same_bits(levels, references.e4m3(codes).astype(BF16))
    assert_same_bits(scales, expected_scales)


def project_rows(device, family, random, output="bf16", offset=0, tokens=11):
    rows, columns, picked = family.output_features, family.input_features, some_rows(family)
    held = {"weight": finite_codes(random, (rows, columns)), "scales": random_scales(random, rows)}
    if family.has_residual:
        held["residual"] = random.integers(0, 256, (rows, columns // 2), np.uint8)
        held["residual_scales"] = random_scales(random, rows, family.blocks)
    model = head_references.dequantize_rows(**{name: part[picked] for name, part in held.items()})
    x = stands_for = normal(random, (tokens, columns))
    if family.rounds_input:
        held["input_scales"] = random_scales(random, tokens, family.blocks)
        stands_for = x.astype(float) * np.repeat(held["input_scales"], 128, 1)[:, :columns]
    held["bias"] = normal(random, rows)
    logits = device.poisoned((tokens, rows), output, offset=offset)
    arrays = {name: device.array(part) for name, part in held.items()}
    family.project(device.array(x, offset=offset), **arrays, output=logits)
    check_product(device.numpy(logits)[:, picked], stands_for, model, held["bias"][picked])


def collected(device, family, logits, k, finite_only=False):
    workspace = device.poisoned(len(logits) * family.words_per_rank * k, "u32")
    family.collect(logits, workspace, k=k, finite_only=finite_only)
    return workspace


def ranked(device, family, keys, tokens, k, count, ids="i64"):
    results = device.poisoned((tokens, k), "f32"), device.poisoned((tokens, k), ids)
    family.rank(keys, *results, tokens=tokens, k=k, count=count)
    return map(device.numpy, results)


def refine(device, family, random, logits="bf16", offset=0):
    weight, x = head_weight(family, random), normal(random, (2, family.input_features))
    before = normal(random, (2, family.output_features), logits)
    before[0, [1, 5, 7]] = np.inf, np.nan, -np.inf
    after = device.array(before, offset=offset)
    workspace = collected(device, family, after, family.refined, True)
    family.refine(device.array(x, offset=offset), device.array(weight), after, workspace)
    for token, row in enumerate(device.numpy(after)):
        best = head_references.shortlist(before[token])
        expected, terms = references.product(x[token], weight[best])
        assert_close(row[best], expected, terms=terms)
        assert_same_bits(np.delete(row, best), np.delete(before[token], best))


def rescore(device, family, random, offset=0):
    weight, x = head_weight(family, random), normal(random, (2, family.input_features))
    coarse, count = normal(random, (2, family.output_features), "f32"), family.refined
    keys = collected(device, family, device.array(coarse), count)
    exact, k = device.poisoned(4 * count, "u32"), min(count, len(weight))
    family.rescore(device.array(x, offset=offset), device.array(weight), keys, exact)
    for token, found in enumerate(zip(*ranked(device, family, exact, 2, k, count), strict=True)):
        values, ids = found
        assert sorted(ids) == sorted(head_references.shortlist(coarse[token]))
        assert (np.diff(values) <= 0).all()
        expected, terms = references.product(x[token], weight[ids])
        assert_close(values, expected, terms=terms)


def rank(device, family, random, ids="i64", offset=0):
    # Rounded, so that there are many ties, zeros of both signs among them.
    scores = np.round(normal(random, (2, family.output_features), "f32", 3))
    scores[0, [1, 5, 7]] = np.inf, np.nan, -np.inf
    logits = device.array(scores, offset=offset)
    for k in (1, 37, family.max_k):
        keys = collected(device, family, logits, k)
        values, found = ranked(device, family, keys, 2, k, family.chunks * k, ids)
        expected = np.stack([references.largest(row, k) for row in scores])
        assert_close(found, expected)
        assert_same_bits(values, np.take_along_axis(scores, expected, 1) + np.float32(0))


def wide_vector(device, family, random, output="bf16", offset=0):
    """It has the very bits of `DenseVector`."""
    rows, columns = family.output_features, family.input_features
    weight, bias = device.array(head_weight(family, random)), device.array(normal(random, rows))
    x = device.array(normal(random, (70, columns)), offset=offset)
    ours, theirs = (device.poisoned((70, rows), output, offset=offset) for _ in range(2))
    family.execute(x, weight, ours, bias)
    DenseVector(input_features=columns, output_features=rows).execute(x, weight, theirs, bias)
    assert_same_bits(ours, theirs)


def survey(device, family, random, offset=0):
    matrix = normal(random, (150, 131))
    matrix[0, :2] = np.nan, -np.inf
    moments, hashes = device.poisoned((3, 3, 131), "f64"), device.poisoned((3, 131), "i64")
    family.execute(device.array(matrix, offset=offset), moments, hashes)
    finite = np.nan_to_num(matrix.astype(float), posinf=0, neginf=0)
    expected = np.stack([np.isfinite(matrix), finite, finite**2]).sum(axis=1)
    assert_close(device.numpy(moments).sum(axis=0), expected, atol=1e-12)

    words = np.arange(150, dtype="u8")[:, None] << 16 | matrix.view("u2")
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ words >> shift) * factor
    assert_same_bits(device.numpy(hashes).view("u8").sum(0), (words ^ words >> 31).sum(0))


def sample(device, family, random, ids="u32", output="i64", generator="i64", offset=0):
    """NumPy has the same generator, so every draw is known."""
    tokens, k, seed, counter = 40, 70, 2**62 + 5, 9
    values = -np.sort(-normal(random, (tokens, k), "f32"))
    best = random.permutation(tokens * k).reshape(tokens, k)
    heats, shares = random.uniform(0.3, 1.2, (2, tokens)).astype(np.float32)
    drawn = device.poisoned(tokens, output, offset=offset)
    state = device.array([seed, counter], generator, offset=offset)
    arrays = device.array(values), device.array(best, ids), drawn, state
    family.execute(*arrays, device.array(heats), device.array(shares), temperature=0, top_p=0)

    # NumPy adds 1 to the counter before each four words.
    words = np.random.Philox(key=seed, counter=counter - 1).random_raw(4 * tokens)[::4]
    chances = [probabilities(*row) for row in zip(values, heats, shares, strict=True)]
    picks = (np.cumsum(chances, axis=1) <= words[:, None] / 2.0**64).sum(axis=1)
    assert_close(drawn, best[np.arange(tokens), picks])
    assert device.numpy(state).tolist() == [seed, counter + tokens]


def probabilities(descending, temperature, top_p):
    weights = np.exp((descending.astype(float) - descending[0]) / temperature)
    weights[np.cumsum(weights) - weights >= top_p * weights.sum()] = 0
    return weights / weights.sum()
