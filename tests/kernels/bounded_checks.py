"""The checks of the bounded head's kernels. Each stage is compared with a float64 model."""

import numpy as np

from mirgen.ops import references
from mirgen.ops.head import bounded_model
from mirgen.ops.head.bounded import WORST_CASE, random_rotation
from mirgen.testing import assert_close
from mirgen_kernels._bounded_head import BoundedHead
from tests.kernels.data import head_weight, normal

TOKENS = 11


class Chain:
    """Runs the stages in turn, with any mean and scales: the bound must hold for all."""

    def __init__(self, device, family, random, offset, tokens=TOKENS):
        self.device, self.family, columns = device, family, family.input_features
        self.weight, self.x = head_weight(family, random), normal(random, (tokens, columns))
        self.bias = normal(random, family.output_features, scale=30)
        self.balance = random.uniform(0.5, 2, (2, columns)).astype(np.float32)
        self.rounds = random_rotation(family, 0) if family.bits == 4 else np.empty((0, 0))
        rotation = device.array(self.rounds) if family.bits == 4 else None
        self.exact, balance = device.array(self.weight), device.array(self.balance)
        self.input = device.array(self.x, offset=offset)
        self.codes = device.poisoned(family.padded_rows * family.code_bytes, "u8")
        self.facts = device.poisoned((family.padded_rows, 3), "f32", offset=offset)
        self.records = device.poisoned(tokens * family.record_words, "u32")
        family.quantize(self.exact, balance, rotation, self.codes, self.facts)
        family.encode(self.input, balance, self.records, rotation, spread=WORST_CASE)

    def last_rows(self):
        """Return the ids, levels and facts of the rows of the last 100 tiles."""
        family = self.family
        ids = np.arange(max(0, family.padded_rows - 1600), family.output_features)
        codes = self.device.numpy(self.codes[ids[0] * family.code_bytes :])
        levels = bounded_model.unpack_codes(codes, family.input_features, family.bits)
        return ids, levels[: len(ids)], self.device.numpy(self.facts)[ids]

    def inputs(self):
        return bounded_model.read_inputs(self.family, self.device.numpy(self.records))

    def scan(self):
        bias = self.device.array(self.bias)
        self.family.scan(self.codes, self.facts, self.records, bias, tokens=TOKENS)
        return bias


def norms(rows):
    return np.linalg.norm(rows, axis=1)


def check_rounding(levels, scaled, top):
    """Within f32's rounding of a tie, either neighbour is right."""
    assert (abs(levels - np.clip(scaled, -top, top)) <= 0.5 + 2e-6 * max(top, 127)).all()


def quantize(device, family, random, offset=0):
    chain = Chain(device, family, random, offset)
    ids, levels, facts = chain.last_rows()
    mean, scales = chain.balance
    rows = bounded_model.rotate((chain.weight[ids].astype(float) - mean) * scales, chain.rounds)
    if family.bits == 4:
        step = 0.3352 * norms(rows) / np.sqrt(family.input_features)
        check_rounding(levels / 16, rows / step[:, None], 7.5)
        scale = norms(rows) ** 2 / (levels * rows).sum(axis=1)
    else:
        scale = abs(rows).max(axis=1) / 127
        check_rounding(levels, rows / scale[:, None], 127)
    errors = norms(levels * scale[:, None] - rows)
    assert_close(facts, np.stack([scale, errors, norms(rows)], axis=1), rtol=2e-5)


def encode(device, family, random, offset=0):
    chain = Chain(device, family, random, offset)
    levels, headers = chain.inputs()
    x, (mean, scales) = chain.x.astype(float), chain.balance
    rows, top = bounded_model.rotate(x / scales, chain.rounds), {4: 127, 8: 127 * 256}[family.bits]
    scale = abs(rows).max(axis=1) / top
    check_rounding(levels, rows / scale[:, None], top)
    norm, error = norms(rows), norms(levels * headers[:, :1].astype(float) - rows)
    terms = abs(x) @ mean
    expected = [scale, x @ mean, WORST_CASE * norm, WORST_CASE * error, 4 * (norm + error)]
    slack = np.zeros((TOKENS, 6))
    slack[:, 1], slack[:, 3] = terms, norm / 16
    assert_close(headers, np.stack([*expected, 4 * terms], axis=1), rtol=1e-5, terms=slack)


def scan(device, family, random, offset=0):
    chain = Chain(device, family, random, offset)
    chain.scan()
    check_ceilings(chain)


def wide_scan(device, family, random, offset=0):
    shape = {name: getattr(family, name) for name in ("input_features", "output_features", "bits")}
    chain = Chain(device, BoundedHead(**shape), random, offset, tokens=43)
    family.execute(
        chain.records.reshape(43, -1), chain.codes, chain.facts, device.array(chain.bias)
    )
    check_ceilings(chain)


def check_ceilings(chain):
    device, family = chain.device, chain.family
    ids, levels, facts = chain.last_rows()
    ceilings = bounded_model.read_ceilings(family, device.numpy(chain.records))[:, ids]
    expected, terms = bounded_model.ceilings(levels, facts, *chain.inputs())
    bias = chain.bias[ids].astype(float)
    assert_close(ceilings, expected + bias, terms=terms)
    assert (ceilings > references.product(chain.x, chain.weight[ids])[0] + bias).all()


def top_k(device, family, random, ids="i64", offset=0):
    chain, k = Chain(device, family, random, offset), 37 if offset else 1
    arrays = chain.input, chain.exact, chain.records, chain.scan()
    family.seed(*arrays, k=k)
    family.sift(*arrays, k=k)
    values, found = device.poisoned((TOKENS, k), "f32"), device.poisoned((TOKENS, k), ids)
    counts = device.poisoned(TOKENS, "i32")
    family.rank(chain.records, values, found, counts, tokens=TOKENS, k=k)
    logits, terms = references.product(chain.x, chain.weight)
    logits += chain.bias.astype(float)
    best = np.stack([references.largest(row, k) for row in logits])
    assert_close(found, best)
    assert_close(values, np.take_along_axis(logits, best, 1), terms=terms.max())
    assert all(k <= count <= family.output_features for count in device.numpy(counts))
