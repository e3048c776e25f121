"""A few dozen tokens, on Hopper's own kernel."""

import itertools

import numpy as np
import pytest

import mirgen
from mirgen.ops import Linear, Packed, references
from mirgen.ops.formats.storage import Storage, in_place
from mirgen.ops.linear import steps, tiles
from mirgen.ops.linear.gates import Gate
from mirgen.testing import Device, assert_close, assert_same_bits
from mirgen_kernels._medium_linear import MediumLinear
from tests.kernels.data import normal
from tests.linear.shipped import FORMATS, MAIN, make
from tests.linear.test_linear import check

slow = pytest.mark.slow
NAMES = ["packed", *MAIN, "fp8 rows", "int2 by 16", "int5 by 48", "int4 by 256", "mlx f32"]


@pytest.fixture
def use_tile(device, monkeypatch):
    """Small matrices take the tile of a large one."""
    if not mirgen.runs_on(MediumLinear, device.array(np.ones(1, "f4"))):
        pytest.skip("needs compute capability 9.0")
    chosen, choose = [], steps._kernels
    monkeypatch.setattr(steps, "_kernels", lambda *a, **k: chosen.append(a[0]) or choose(*a, **k))
    yield lambda *tile: monkeypatch.setattr(steps, "medium_tile", lambda *_: tile)
    assert set(chosen) == {MediumLinear}


def layer(device, random, name, shape, bias=None):
    weight, values = make(name if name in FORMATS else "bf16", device, random, shape)
    return Linear(Packed(weight) if name == "packed" else weight, bias), values


def cases():
    for name, tile in zip(NAMES, itertools.cycle(tiles._MEDIUM_TILES)):
        dtype = "f16" if name in ("f16", "awq", "mlx f32") else "bf16"
        yield pytest.param(name, dtype, tile, marks=() if name == "int4" else slow, id=name)


@pytest.mark.parametrize(("name", "dtype", "tile"), list(cases()))
def test_every_format_is_exact(device, use_tile, random, name, dtype, tile):
    use_tile(*tile)
    bias = normal(random, 200, "f32")
    linear, values = layer(device, random, name, (200, 296), device.array(bias))
    check(device, random, linear, values, 41, dtype, bias)
    check(device, random, linear, values, 35, dtype, bias, offset=1)


@slow
def test_the_ring_goes_round(device, use_tile, random):
    use_tile(64, 64)
    check(device, random, *layer(device, random, "int4", (19, 4139)), 70)


@slow
def test_three_matrices_side_by_side(device, use_tile, random):
    use_tile(128, 32)
    made = [layer(device, random, "bf16", (rows, 72)) for rows in (136, 8, 200)]
    matrices, x = [linear._matrix for linear, _ in made], normal(random, (40, 72), "bf16")
    output = mirgen.program(lambda x: steps.product(x, 344, matrices))(device.array(x))
    sums, terms = references.product(x, np.vstack([values for _, values in made]))
    assert_close(output, sums, terms=4 * terms)


@slow
@pytest.mark.parametrize("name", ["bf16", "nvfp4"])
def test_a_pair_is_gated(device, use_tile, random, name):
    use_tile(192, 64)
    pair = [layer(device, random, name, (104, 304))[0] for _ in range(2)]
    matrices, gate = [each._matrix for each in pair], Gate((("activation", "silu"),))
    x = device.array(normal(random, (50, 304), "bf16"))
    output = mirgen.program(lambda x: steps.product(x, 104, matrices, gate))(x)
    apart = device.poisoned((50, 104), "bf16")
    steps.elementwise(gate.fields).gate(*(each(x) for each in pair), apart)
    assert_same_bits(output, device.numpy(apart))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["packed", *MAIN])
def test_real_sizes_in_every_tile(random, monkeypatch, name):
    with Device("gpu") as device:
        linear, values = layer(device, random, name, (1000, 4160))
        for tile in tiles._MEDIUM_TILES:
            monkeypatch.setattr(steps, "medium_tile", lambda *_, tile=tile: tile)
            check(device, random, linear, values, 59, "f16" if name == "f16" else "bf16")


@pytest.mark.parametrize(
    ("heights", "paired", "bucket", "tile"),
    [
        ([24576], False, 16, None),
        ([24576], False, 64, (192, 64)),
        ([12288, 12288], True, 32, (192, 32)),
        ([14336, 14336], True, 64, (128, 64)),
        ([4096, 1024, 1024], False, 64, (64, 64)),
        ([4096], False, 32, None),
        ([4096], False, 64, (64, 32)),
        ([4096], False, 256, (128, 64)),
        ([4096], False, 512, None),
        ([32], False, 4096, None),
    ],
)
def test_the_choice_of_tile(heights, paired, bucket, tile):
    fields = ("input_features", 4096), ("weight_format", "integers")
    storages = tuple(Storage(rows, 4096, fields) for rows in heights)
    assert tiles.medium_tile(storages, paired, bucket) == tile


def test_small_weights_in_place_keep_the_usual_kernel():
    assert tiles.medium_tile((in_place("bf16", 2048, 2048),), False, 64) is None
