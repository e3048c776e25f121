"""For each kernel, a run on random data that is compared with its reference.

A check takes a device, a geometry, a random generator, and the dtype of each buffer that has a
choice. `offset` misaligns the activations, ids and outputs by that many elements.
"""

import functools

import numpy as np

from mirgen.runtime.libraries import numpy_dtype
from mirgen.testing import assert_close, assert_same_bits, references
from tests.kernels import moe_checks
from tests.kernels.data import BF16, normal


def cast(name, dtype):
    def check(device, family, random, offset=0, shape=(3, 1501)):
        values = normal(random, shape, dtype, 100)
        output = device.poisoned(shape, "bf16", offset=offset)
        getattr(family, name)(device.array(values, offset=offset), output)
        assert_same_bits(output, values.astype(BF16))

    return check


def table(family, random, scales="bf16"):
    weight = random.integers(0, 2**32, (family.vocab, family.words), np.uint32)
    return weight, *(normal(random, (family.vocab, family.groups), scales) for _ in range(2))


def embedding(device, family, random, scales="bf16", selected="i64", offset=0):
    arrays = table(family, random, scales)
    ids = np.r_[0, family.vocab - 1, -1, family.vocab, random.integers(0, family.vocab, 99)]
    ids = ids.astype(numpy_dtype(selected))
    output = device.poisoned((len(ids), family.hidden), "bf16", offset=offset)
    family.execute(*map(device.array, arrays), device.array(ids, offset=offset), output)
    expected = references.affine_embedding(*arrays, ids, family.bits, family.output_scale)
    assert_same_bits(output, expected)


def head_weight(family, random):
    """Rows and columns of differing sizes, so that a wrong scale shows."""
    rows, columns = family.output_features, family.input_features
    sizes = random.uniform(0.2, 5, (rows, 1)).astype("f4") * np.linspace(1, 9, columns, dtype="f4")
    return normal(random, (rows, columns), scale=sizes)


def dense_vector(device, family, random, output="bf16", offset=0, tokens=11):
    weight, x = head_weight(family, random), normal(random, (tokens, family.input_features))
    logits = device.poisoned((tokens, family.output_features), output, offset=offset)
    family.execute(device.array(x, offset=offset), device.array(weight), logits)
    expected, terms = references.product(x, weight)
    assert_close(logits, expected, terms=terms)


def quantize(device, family, random, offset=0):
    source = head_weight(family, random)
    codes = device.poisoned(source.shape, "u8")
    scales = device.poisoned((len(source), family.blocks), "f32", offset=offset)
    family.quantize(device.array(source), codes, scales)
    expected_codes, expected_scales = references.quantize_fp8(source)
    assert_same_bits(codes, expected_codes)
    assert_same_bits(scales, expected_scales)


def project(device, family, random, output="bf16", offset=0, tokens=11):
    rows, columns = family.output_features, family.input_features
    codes = random.integers(0, 256, (rows, columns), np.uint8)
    codes[codes & 0x7F == 0x7F] = 1
    scales = random.uniform(0.001, 0.1, (rows, family.blocks)).astype(np.float32)
    x = normal(random, (tokens, columns))
    logits = device.poisoned((tokens, rows), output, offset=offset)
    family.project(
        device.array(x, offset=offset), device.array(codes), device.array(scales), logits
    )
    expected, terms = references.product(x, references.dequantize_fp8(codes, scales))
    assert_close(logits, expected, terms=terms)


def collected(device, family, logits, k, finite_only):
    workspace = device.poisoned(len(logits) * family.words_per_rank * k, "u32")
    family.collect(logits, workspace, k=k, finite_only=finite_only)
    return workspace


def refine(device, family, random, logits="bf16", offset=0):
    weight, x = head_weight(family, random), normal(random, (2, family.input_features))
    before = normal(random, (2, family.output_features), logits)
    before[0, [1, 5, 7]] = np.inf, np.nan, -np.inf
    after = device.array(before, offset=offset)
    workspace = collected(device, family, after, family.refined, True)
    family.refine(device.array(x, offset=offset), device.array(weight), after, workspace)
    for token, row in enumerate(device.numpy(after)):
        best = references.shortlist(before[token])
        expected, terms = references.product(x[token], weight[best])
        assert_close(row[best], expected, terms=terms)
        assert_same_bits(np.delete(row, best), np.delete(before[token], best))


def rank(device, family, random, ids="i64", offset=0):
    # Rounded, so that there are many ties, zeros of both signs among them.
    scores = np.round(normal(random, (2, family.output_features), "f32", 3))
    scores[0, [1, 5, 7]] = np.inf, np.nan, -np.inf
    logits = device.array(scores, offset=offset)
    for k in (1, 37, family.max_k):
        values, found = device.poisoned((2, k), "f32"), device.poisoned((2, k), ids)
        family.rank(logits, collected(device, family, logits, k, False), values, found, k=k)
        expected = np.stack([references.largest(row, k) for row in scores])
        assert_close(found, expected)
        assert_same_bits(values, np.take_along_axis(scores, expected, 1))


def probe(device, family, random, offset=0):
    data = random.integers(0, 2**32, (3, family.block_words), np.uint32)
    parity = device.poisoned(3, "u32", offset=offset)
    family.read(device.array(data), parity)
    assert_same_bits(parity, np.bitwise_xor.reduce(data, axis=1))


CHECKS = {
    "AffineEmbedding.execute": embedding,
    "BlockFp8Linear.project": project,
    "BlockFp8Linear.quantize": quantize,
    "DenseCast.f16_to_bf16": cast("f16_to_bf16", "f16"),
    "DenseCast.f32_to_bf16": cast("f32_to_bf16", "f32"),
    "DenseVector.execute": dense_vector,
    **{
        f"GroupedMoe.{name}": moe_checks.grouped
        for name in ("group", "gated", "project", "combine")
    },
    "MemoryProbe.read": probe,
    "SelectedDenseMoe.finalize": functools.partial(moe_checks.down, fused=False),
    "SelectedDenseMoe.gated": moe_checks.gated,
    "SelectedDenseMoe.project": functools.partial(moe_checks.down, fused=False),
    "SelectedDenseMoe.reduce": functools.partial(moe_checks.down, fused=True),
    # Its keys mean nothing by themselves, so it is judged by what is refined from them.
    "Shortlist.collect": refine,
    "Shortlist.rank": rank,
    "Shortlist.refine": refine,
}
