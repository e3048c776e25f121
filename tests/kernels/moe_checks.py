"""Random MoE layers, and each of their kernels compared with float64 NumPy."""

import numpy as np

from mirgen.ops.linear.references import activate
from mirgen.ops.moe import references as moe_references
from mirgen.ops.references import bf16
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.testing import assert_close
from tests.kernels.data import normal


class Layer:
    """Weights as [experts, rows, columns], and as a family stores them."""

    def __init__(self, family, random):
        self.family, f = family, family
        experts, hidden, inner = f.expert_count, f.input_features, f.output_features
        self.gate, self.up = normal(random, (2, experts, inner, hidden), scale=hidden**-0.5)
        self.down = normal(random, (experts, hidden, inner), scale=inner**-0.5)
        self.biases = *normal(random, (2, experts, inner)), normal(random, (experts, hidden))

    def _fuse(self, gate, up):
        axis = 2 if self.family.gate_up_layout == "fused_interleaved" else 1
        return np.stack([gate, up], axis).reshape(len(gate), -1, *gate.shape[2:])

    def stored(self, device):
        """The keyword arguments of `gated`, and those of the down projection."""
        f, (gate_bias, up_bias, down_bias) = self.family, self.biases

        def put(matrix, transposed):
            return device.array(matrix.swapaxes(1, 2) if transposed else matrix)

        if f.gate_up_layout == "separate":
            first = {
                "gate_weight": put(self.gate, f.gate_transposed),
                "up_weight": put(self.up, f.up_transposed),
                "gate_biases": device.array(gate_bias) if f.gate_bias else None,
                "up_biases": device.array(up_bias) if f.up_bias else None,
            }
        else:
            first = {"gate_weight": put(self._fuse(self.gate, self.up), f.gate_transposed)}
            if f.gate_bias or f.up_bias:
                first["gate_biases"] = device.array(self._fuse(gate_bias, up_bias))
        second = {
            "down_weight": put(self.down, f.down_transposed),
            "down_biases": device.array(down_bias) if f.down_bias else None,
        }
        return first, second

    def exists(self, ids):
        return (ids >= 0) & (ids < self.family.expert_count)

    def _rounded(self, x, ids, weight, bias):
        """The lowest and the highest bf16 that an f32 sum may round to. Mostly they are one."""
        sums, terms = moe_references.expert_products(x, ids.ravel(), weight, bias)
        return [bf16(sums + side * 2.0**-20 * terms).reshape(*ids.shape, -1) for side in (-1, 1)]

    def gated(self, x, ids):
        """The inner activations, and how far the rounding of gate and up may move them."""
        f, slots = self.family, np.repeat(x, ids.shape[1], axis=0)
        gates = self._rounded(slots, ids, self.gate, self.biases[0] if f.gate_bias else None)
        ups = self._rounded(slots, ids, self.up, self.biases[1] if f.up_bias else None)
        options = f.activation, f.alpha, f.limit, f.up_shift
        corners = np.array([activate(g, u, *options) for g in gates for u in ups])
        return corners[0] * self.exists(ids)[..., None], np.ptp(corners, axis=0) + 1e-12

    def projected(self, inner, ids):
        """Each slot's down projection, and how far its rounding may move it."""
        bias = self.biases[2] if self.family.down_bias else None
        low, high = self._rounded(inner.reshape(ids.size, -1), ids, self.down, bias)
        return low, high - low

    def combined(self, projected, slack, ids, routing):
        """The routed sum, and the tolerances of `assert_close` for it."""
        weights = np.where(self.exists(ids), routing.astype(float), 0)[..., None]
        projected = np.where(self.exists(ids)[..., None], projected, 0)
        tolerances = {
            "atol": (slack * abs(weights)).sum(1),
            "terms": abs(projected * weights).sum(1),
        }
        return (projected * weights).sum(1), tolerances


def routes(family, random, tokens, selected="i64", routing="f32"):
    """Ids that crowd a few experts, with some out of range and some twice in a token."""
    experts = family.expert_count
    choices = np.unique([0, 1 % experts, experts // 2, experts - 1])
    ids = random.choice(choices, (tokens, family.selected_count))
    ids[1:2], ids[2:3, -1], ids[3:4] = -1, experts, experts - 1
    weights = normal(random, ids.shape, routing)
    weights[1:2] = np.nan
    return ids.astype(numpy_dtype(selected)), weights


def gated(device, family, random, selected="i64", offset=0):
    layer, x = Layer(family, random), normal(random, (5, family.input_features))
    ids, _ = routes(family, random, 5, selected)
    output = device.poisoned((*ids.shape, family.output_features), "bf16", offset=offset)
    arrays = device.array(x, offset=offset), device.array(ids, offset=offset)
    family.gated(*arrays, output=output, **layer.stored(device)[0])
    expected, slack = layer.gated(x, ids)
    assert_close(output, expected, atol=slack)


def down(device, family, random, selected="i64", routing="f32", offset=0, *, fused):
    layer, (ids, weights) = Layer(family, random), routes(family, random, 5, selected, routing)
    inner = normal(random, (*ids.shape, family.output_features))
    arrays = [device.array(array, offset=offset) for array in (inner, ids, weights)]
    output = device.poisoned((5, family.input_features), "bf16", offset=offset)
    projected, slack = layer.projected(inner, ids)
    if fused:
        family.reduce(*arrays, output=output, **layer.stored(device)[1])
    else:
        partials = device.poisoned(projected.shape, "f32", offset=offset)
        family.project(*arrays, partials=partials, **layer.stored(device)[1])
        routed = np.where(layer.exists(ids), weights.astype(float), 0)[..., None]
        assert_close(partials, projected * routed, atol=slack * abs(routed))
        family.finalize(partials, output)
    expected, tolerances = layer.combined(projected, slack, ids, weights)
    assert_close(output, expected, **tolerances)


def group(device, family, random, offset=0):
    ids, _ = routes(family, random, 70, ("i64", "i32")[offset])
    words = device.array(ids, offset=offset).view("u4")
    schedule = family.group(words, slots=ids.size, batch_slots=16, id_words=ids.itemsize // 4)
    schedule, flat = device.numpy(schedule), ids.ravel()
    entries, slots = schedule[: -ids.size].reshape(-1, 4), schedule[-ids.size :]
    batches = [(expert, slots[start : start + count]) for expert, start, count, _ in entries]
    assert all((flat[own] == expert).all() and len(own) <= 16 for expert, own in batches)
    wanted = np.flatnonzero((flat >= 0) & (flat < family.expert_count))
    assert sorted(np.concatenate([own for _, own in batches])) == wanted.tolist()
    assert np.count_nonzero(entries[:, 2]) == np.ceil(np.bincount(flat[wanted]) / 16).sum()


def combine(device, family, random, routing="f32", input="bf16", offset=0):
    ids, weights = routes(family, random, 5, ("i64", "i32")[offset], routing)
    terms = normal(random, (*ids.shape, family.hidden), input)
    output = device.poisoned((5, family.hidden), input, offset=offset)
    arrays = (
        device.array(weights),
        device.array(terms.reshape(ids.size, -1)),
        device.array(ids).view("u4"),
    )
    family.combine(*arrays, output, id_words=ids.itemsize // 4)
    exists = (ids >= 0) & (ids < family.expert_count)
    routed = terms.astype(float) * np.where(exists, weights.astype(float), 0)[..., None]
    assert_close(output, routed.sum(1), terms=abs(routed).sum(1))
