"""A step of the decoder, whose kernels are fused, gives what a prompt does, whose are not."""

import numpy as np
import pytest

import mirgen
from mirgen.models.decoder import PAGE, Decoder
from mirgen.models.network import Dense, Experts, Layer, Network
from mirgen.ops import Attention, Integers, Linear, Moe, RmsNorm, Rotary, Router
from mirgen.runtime.device.place import to_host
from tests.kernels.data import BF16

HIDDEN, DIM = 128, 64


def network(device, random, kind):
    def array(*shape, scale=None):
        return device.array((random.normal(size=shape) * (scale or shape[-1] ** -0.5)).astype(BF16))

    def linear(rows, columns):
        weight = array(rows, columns)
        return Linear(Integers.quantize(weight) if kind == "after" else weight, array(rows))

    def norm(size=HIDDEN):
        return RmsNorm(array(size, scale=0.2), offset=1)

    def layer():
        feed = Dense(linear(192, HIDDEN), linear(192, HIDDEN), linear(HIDDEN, 192), "silu")
        if kind == "experts":
            moe = Moe(
                gate=array(20, 64, HIDDEN), up=array(20, 64, HIDDEN), down=array(20, HIDDEN, 64)
            )
            # Two experts win by far, so that rounding cannot change the choice.
            favour = device.array((9 * (np.arange(20) % 16 == 2)).astype(BF16))
            feed = Experts(Router(Linear(array(20, HIDDEN), favour), 2), moe)
        projections = (linear(heads * DIM, HIDDEN) for heads in (4, 2, 2))
        looking = Attention(window=20, sinks=array(4)) if kind == "experts" else Attention()
        extra = [norm(DIM), norm(DIM), norm(), norm()][
            : {"dense": 2, "experts": 0, "after": 4}[kind]
        ]
        output = linear(HIDDEN, 4 * DIM)
        return Layer(norm(), *projections, output, Rotary(DIM), looking, norm(), feed, *extra)

    return Network(array(50, HIDDEN), (layer(), layer()), norm(), 3.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "width", "launches"), [("dense", 3, 5), ("experts", 3, 7), ("after", 64, 8)]
)
def test_steps_continue_a_prompt(device, random, kind, width, launches):
    decoder, ids = Decoder(network(device, random, kind)), random.integers(50, size=(2, 36))
    tables = np.full((3, width), -1, "i4")
    tables[:, :3] = random.permutation(9).reshape(3, 3)
    tables = device.array(tables)

    def run_prompts(lengths):
        cache = [device.poisoned((2, 9, 2, PAGE, DIM), "bf16") for _ in range(2)]
        return cache, [
            decoder.prompt(device.array(ids[n, :length]), cache, tables[n : n + 1], own)
            for n, length in enumerate(lengths)
            for own in [device.array(np.array([length], "i4"))]
        ]

    expected = [to_host(each).astype(float) for each in run_prompts([36, 36])[1]]
    cache, lengths = run_prompts([30, 14])[0], device.array(np.array([30, 14, -1], "i4"))
    step = mirgen.program(lambda ids: decoder.step(ids, cache, tables, lengths))
    for n in range(5):
        got = to_host(step(device.array(np.array([ids[0, 30 + n], ids[1, 14 + n], 99]))))
        error = got[:2].astype(float) - [expected[0][30 + n], expected[1][14 + n]]
        assert np.sqrt(np.mean(error**2)) < 0.015 and np.isfinite(got[2].astype(float)).all()
    assert lengths.tolist() == [35, 19, -1]
    assert step._launches <= 2 * launches + 2
