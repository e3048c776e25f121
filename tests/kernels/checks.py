"""For each kernel, a run on random data that is compared with its reference.

A check takes a device, a geometry, a random generator, and the dtype of each buffer that has a
choice. `offset` misaligns the activations, ids and outputs by that many elements.
"""

import functools

import numpy as np

from mirgen.ops import references
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.testing import assert_same_bits
from tests.kernels import bounded_checks, head_checks, moe_checks, shipped_checks, tile_checks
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


def probe(device, family, random, offset=0):
    data = random.integers(0, 2**32, (3, family.block_words), np.uint32)
    parity = device.poisoned(3, "u32", offset=offset)
    family.read(device.array(data), parity)
    assert_same_bits(parity, np.bitwise_xor.reduce(data, axis=1))


CHECKS = {
    "AffineEmbedding.execute": embedding,
    "BlockFp8Linear.project": head_checks.project,
    "BlockFp8Linear.quantize": head_checks.quantize,
    "BoundedHead.quantize": bounded_checks.quantize,
    "BoundedHead.encode": bounded_checks.encode,
    "BoundedHead.scan": bounded_checks.scan,
    **{f"BoundedHead.{name}": bounded_checks.top_k for name in ("seed", "sift", "rank")},
    "ColumnSurvey.execute": head_checks.survey,
    "DenseCast.f16_to_bf16": cast("f16_to_bf16", "f16"),
    "DenseCast.f32_to_bf16": cast("f32_to_bf16", "f32"),
    "DenseVector.execute": head_checks.dense_vector,
    "Elementwise.gate": tile_checks.gate,
    "Elementwise.gather": tile_checks.gather,
    "ExpertRoutes.combine": moe_checks.combine,
    "ExpertRoutes.group": moe_checks.group,
    "MemoryProbe.read": probe,
    "RowFp8Linear.project": head_checks.project_rows,
    "RowFp8Linear.quantize": head_checks.quantize_rows,
    "RowFp8Linear.round_input": head_checks.round_input,
    "Sampler.execute": head_checks.sample,
    "SelectedDenseMoe.finalize": functools.partial(moe_checks.down, fused=False),
    "SelectedDenseMoe.gated": moe_checks.gated,
    "SelectedDenseMoe.project": functools.partial(moe_checks.down, fused=False),
    "SelectedDenseMoe.reduce": functools.partial(moe_checks.down, fused=True),
    "ShippedWeights.decode": shipped_checks.decode,
    "ShippedWeights.transpose": shipped_checks.transpose,
    # Its keys mean nothing by themselves, so it is judged by what is refined from them.
    "Shortlist.collect": head_checks.refine,
    "Shortlist.rank": head_checks.rank,
    "Shortlist.refine": head_checks.refine,
    "Shortlist.rescore": head_checks.rescore,
    "TiledExperts.multiply": tile_checks.experts,
    "TiledLinear.multiply": tile_checks.linear,
    "WideScan.execute": bounded_checks.wide_scan,
    "WideVector.execute": head_checks.wide_vector,
}
