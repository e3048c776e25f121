"""Wrong calls, and exactly what they are told."""

import numpy as np
import pytest

import mirgen
from mirgen.testing import assert_same_bits
from mirgen_kernels import AffineEmbedding, DenseCast, DenseVector
from tests.kernels.data import BF16

DENSE = DenseVector.examples()["one_warp"]
EMBEDDING = AffineEmbedding.examples()["four_bits"]
CAST = DenseCast()

INPUT = "input must be bf16[tokens=1, input_features=40]"
WEIGHT = "weight must be bf16[output_features=50, input_features=40]"
OUTPUT = "output must be bf16|f32[tokens=1, output_features=50]"


def refusal(call, *arguments, **keywords):
    with pytest.raises(mirgen.ArgumentError) as caught:
        call(*arguments, **keywords)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("input", lambda new: new(40, "f64"), f"{INPUT}, got f64[40]"),
        ("input", lambda new: new(40, "f16"), f"{INPUT}, got f16[40]"),
        ("input", lambda new: new(40, "c8"), f"{INPUT}, got complex64[40]"),
        ("input", lambda new: None, "input must be a CuPy array or a PyTorch tensor, got None"),
        ("input", lambda new: [1.0], "input must be a CuPy array or a PyTorch tensor, got list"),
        (
            "input",
            lambda new: new(80, "bf16")[::2],
            "input must be contiguous, got bf16[40] with strides of (2) elements",
        ),
        (
            "input",
            lambda new: new((1, 80), "bf16")[:, ::2],
            "input must be contiguous after its first axis, got bf16[1, 40] with strides of "
            "(80, 2) elements",
        ),
        (
            "input",
            lambda new: new(41, "bf16"),
            "input must be bf16[tokens, input_features=40], got bf16[41]: "
            "41 is not a multiple of 40",
        ),
        ("input", lambda new: new((1, 41), "bf16"), f"{INPUT}, got bf16[1, 41]"),
        (
            "input",
            lambda new: new((1, 1, 40), "bf16"),
            "input must be bf16[tokens, input_features=40], got bf16[1, 1, 40]",
        ),
        (
            "input",
            lambda new: new((0, 40), "bf16"),
            "input must be bf16[tokens, input_features=40], got bf16[0, 40]: "
            "tokens must be at least 1",
        ),
        (
            "weight",
            lambda new: new((40, 50), "bf16"),
            f"{WEIGHT}, got bf16[40, 50]: its last two axes are swapped",
        ),
        (
            "weight",
            lambda new: new((40, 50), "bf16").T,
            "weight must be contiguous, got bf16[50, 40] with strides of (1, 50) elements",
        ),
        (
            "weight",
            lambda new: new(2001, "bf16"),
            f"{WEIGHT}, got bf16[2001]: it needs 2000 elements",
        ),
        (
            "weight",
            lambda new: new((50, 40), "bf16", offset=1),
            "weight must be aligned to 16 bytes, got an address 2 past that. Pass a copy",
        ),
        ("output", lambda new: new(49, "f32"), f"{OUTPUT}, got f32[49]: it needs 50 elements"),
        ("alpha", lambda new: "2", "alpha must be a number, got '2'"),
        ("alpha", lambda new: 1e39, "alpha is outside the range of f32, got 1e+39"),
    ],
)
def test_a_wrong_argument_writes_nothing_and_the_next_call_works(device, name, make, message):
    message = message if device.name == "gpu" else message.replace("CuPy", "NumPy")
    output = device.array(np.zeros(50), "f32")
    x, weight = device.array(np.ones(40), "bf16"), device.array(np.ones((50, 40)), "bf16")
    good = {"input": x, "weight": weight, "output": output}
    for call in (DENSE.execute, DENSE.execute.bind):
        assert (
            refusal(call, **good | {name: make(device.poisoned)})
            == f"DenseVector.execute: {message}"
        )
    assert not device.numpy(output).any()
    assert (device.numpy(DENSE.execute(**good)) == 40).all()


def test_a_missing_argument():
    x = np.ones(40, BF16)
    assert refusal(DENSE.execute, x) == "DenseVector.execute: the argument weight is missing"
    assert refusal(DenseVector, input_features=3) == (
        "DenseVector: output_features must be a positive integer, got nothing"
    )


def test_an_output_that_is_read_must_be_given(emulator):
    assert refusal(DENSE.execute, np.ones(40, BF16), np.ones((50, 40), BF16), beta=1) == (
        "DenseVector.execute: output (bf16|f32[tokens=1, output_features=50]) must be given when "
        "beta != 0"
    )


def test_host_arrays_point_to_the_emulator():
    values = np.ones(4, np.float32)
    with mirgen.emulate():
        CAST.f32_to_bf16(values)
    assert refusal(CAST.f32_to_bf16, values) == (
        "DenseCast.f32_to_bf16: input is in host memory. Move it to the GPU, or run the kernel on "
        "the CPU inside `with mirgen.emulate():`"
    )


def test_addresses_are_checked_at_every_call(device):
    memory = device.array(np.arange(16), "f16")
    halves = memory.view(BF16)
    CAST.f16_to_bf16(memory[:8], halves[8:])
    for start in (0, 7):
        assert refusal(CAST.f16_to_bf16, memory[:8], halves[start : start + 8]) == (
            "DenseCast.f16_to_bf16: output is written by the kernel, but overlaps input"
        )
    assert_same_bits(halves[8:], np.arange(8).astype(BF16))


def test_a_read_only_output(emulator):
    output = np.zeros(4, BF16)
    CAST.f32_to_bf16(np.ones(4, np.float32), output)
    output.flags.writeable = False
    assert refusal(CAST.f32_to_bf16, np.ones(4, np.float32), output).endswith("but is read-only")


def test_the_other_byte_order(emulator):
    assert refusal(CAST.f32_to_bf16, np.ones(4, ">f4")).endswith("got >f4[4]")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"scales": np.ones((37, 9), "f4")},
            "scales must be bf16|f16[vocab=37, groups=9], got f32[37, 9]",
        ),
        (
            {"biases": np.ones((37, 9), "f2")},
            "biases must be bf16[vocab=37, groups=9], got f16[37, 9]: its dtype follows scales",
        ),
        (
            {"selected_start": 2, "tokens": 2},
            "The tokens must lie inside selected. Expected selected_start + tokens <= ids, got "
            "selected_start=2, tokens=2, ids=3",
        ),
        (
            {"selected_start": 3},
            "selected_start must lie inside selected. Expected selected_start < ids, got "
            "selected_start=3, ids=3",
        ),
        ({"tokens": 0}, "tokens must be a positive integer, got 0"),
        ({"tokens": 3.0}, "tokens must be a positive integer, got 3.0"),
        *(
            (
                {"selected_start": value},
                f"selected_start must be an integer from 0 to 4294967295 (u32), got {value}",
            )
            for value in (2**32, -1, 1.5, True, None)
        ),
    ],
)
def test_rules_at_the_call(emulator, change, message):
    ones = np.ones((37, 9), BF16)
    good = {
        "weight": np.ones((37, 72), "u4"),
        "scales": ones,
        "biases": ones,
        "selected": np.arange(3),
    }
    EMBEDDING.execute(**good, tokens=3)
    assert refusal(EMBEDDING.execute, **good | change) == f"AffineEmbedding.execute: {message}"


def test_tensors_without_plain_memory(emulator, torch):
    CAST.f32_to_bf16(torch.ones(4))
    for tensor in (torch.ones(4, device="meta"), torch.ones(4).to_sparse()):
        assert "input has no memory to launch on" in refusal(CAST.f32_to_bf16, tensor)
    (freed := torch.ones(4)).untyped_storage().resize_(0)
    assert "input has no memory: its storage was freed" in refusal(CAST.f32_to_bf16, freed)
    assert "must be contiguous" in refusal(CAST.f32_to_bf16, torch.ones(8)[::2])


def test_mixed_libraries_need_their_outputs(emulator, torch):
    x, weight = torch.ones(40, dtype=torch.bfloat16), np.ones((50, 40), BF16)
    assert "output must be given unless the arrays are all of one" in refusal(
        DENSE.execute, x, weight
    )
    assert (DENSE.execute(x, weight, torch.empty(50)) == 40).all()
