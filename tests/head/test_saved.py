"""Saving, loading and refreshing a prepared head."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import mirgen
from mirgen.ops import OutputHead
from mirgen.ops.head import references as head_references
from mirgen.testing import assert_close, assert_same_bits
from tests.head.common import COLUMNS, ROWS, both_bounded, every_execution
from tests.kernels.data import BF16, normal

# Files of each released format. They are never written again.
RELEASED = sorted(Path(__file__).with_name("saved").glob("*.safetensors"))


def fixed_weight():
    """It needs no random generator, whose numbers could change."""
    return (np.arange(20 * COLUMNS).reshape(20, -1) ** 3 % 251 / 128 - 1).astype(BF16)


def assert_same_results(one, other, x):
    for ours, theirs in zip(one.top_k(x, 5), other.top_k(x, 5), strict=True):
        assert_same_bits(ours, theirs)


@every_execution
def test_a_loaded_head_is_the_saved_one(device, random, tmp_path, execution):
    weight, x, bias = (device.array(normal(random, s)) for s in ((ROWS, COLUMNS), COLUMNS, ROWS))
    settings = {"calibration": weight[:9], "sigmas": 7, "seed": 3, "logit_scale": 2, "softcap": 9}
    head = OutputHead(weight, execution, bias=bias, **settings)
    head.save(tmp_path / "head")
    loaded = OutputHead.load(tmp_path / "head", weight, bias=bias)
    assert (loaded.execution, loaded.prepared_bytes) == (execution, head.prepared_bytes)
    assert_same_results(loaded, head, x)
    assert_same_bits(*(h.sample(x, generator=device.array([1, 2])) for h in (loaded, head)))
    loaded.refresh(weight)
    loaded.save(tmp_path / "again")
    first, second = (mirgen.ops.head.storage.read(tmp_path / name) for name in ("head", "again"))
    assert first[0] == second[0] and first[0].sigmas == 7
    np.testing.assert_equal(first[1], second[1])


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_released_format_opens(device, random, path):
    weight, x = fixed_weight(), normal(random, (2, COLUMNS))
    head = OutputHead.load(path, device.array(weight))
    assert path.stem.endswith(head.execution)
    logits, terms = head_references.head_logits(x, weight, head.execution)
    assert_close(head.top_k(device.array(x), 2)[0], -np.sort(-logits)[:, :2], terms=terms.max())


@pytest.fixture
def saved(emulator, tmp_path):
    OutputHead(fixed_weight(), "int4_bounded").save(tmp_path / "head")
    return tmp_path / "head"


def test_another_weight_is_refused(saved):
    changed, weight = fixed_weight(), fixed_weight()
    changed.view("u2")[19, 63] ^= 1
    for other in (changed, weight[::-1].copy(), weight[:, ::-1].copy()):
        with pytest.raises(mirgen.FileError, match="prepared from a weight with other values"):
            OutputHead.load(saved, other)
    with pytest.raises(mirgen.FileError, match=r"of \[20, 64\], but this one is \[19, 64\]"):
        OutputHead.load(saved, weight[1:])
    with pytest.raises(mirgen.ArgumentError, match="has no bias, so bias must be omitted"):
        OutputHead.load(saved, weight, bias=weight[:, 0].copy())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "is cut short or is not a safetensors file"),
        (lambda data: b"", "is cut short or is not a safetensors file"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "its checksum is wrong"),
        (lambda data: data.replace(b"6.0", b"1.0"), "its checksum is wrong"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "has format version 2"),
        (lambda data: safetensors.numpy.save({}), "not one that OutputHead.save wrote"),
    ],
)
def test_a_damaged_file_is_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(mirgen.FileError, match=message):
        OutputHead.load(saved, fixed_weight())


def test_a_failed_save_leaves_what_was_there(saved, monkeypatch):
    head, before = OutputHead(fixed_weight(), "int4_bounded", seed=1), saved.read_bytes()
    with pytest.raises(mirgen.FileError, match=r"cannot write .*: No such file or directory"):
        head.save(saved.parent / "absent/head")
    with pytest.raises(mirgen.FileError, match="cannot be read: No such file or directory"):
        OutputHead.load(saved.parent / "absent", fixed_weight())

    def fill_the_disk(arrays, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(mirgen.FileError, match="No space left on device"):
        head.save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


@every_execution
def test_refresh(device, random, execution):
    weight, other, x = (device.array(normal(random, (n, COLUMNS))) for n in (ROWS, ROWS, 1))
    head = OutputHead(weight, execution)
    weight.view("u2")[...] = other.view("u2")
    if "refined" in execution or not execution.startswith("fp8"):
        head.refresh()
    else:
        with pytest.raises(mirgen.ArgumentError, match="keeps no bf16 weight, so give it"):
            head.refresh()
        head.refresh(weight)
    assert_same_results(head, OutputHead(other, execution), x)
    with pytest.raises(mirgen.ArgumentError, match=r"output_features=301.*got bf16\[300, 64\]"):
        head.refresh(weight[1:])


@pytest.mark.gpu
@both_bounded
def test_a_graph_outlives_a_refresh_but_cannot_hold_one(cupy, random, execution):
    weight, x = cupy.asarray(normal(random, (ROWS, COLUMNS))), normal(random, COLUMNS)
    head, token = OutputHead(weight, execution), cupy.asarray(x)
    with mirgen.capture() as graph:
        _, ids = head.top_k(token, 1)
    weight[123].set(x)
    head.refresh()
    graph.replay()
    assert ids.item() == 123
    with pytest.raises(mirgen.ArgumentError, match="before the CUDA graph's"), mirgen.capture():
        head.refresh()
