"""Sizes at which 32-bit offsets or the grid's limits would show."""

import numpy as np
import pytest

from mirgen.ops import Moe, OutputHead, references
from mirgen.testing import assert_close, assert_same_bits
from mirgen_kernels import AffineEmbedding, DenseCast
from tests.kernels.data import BF16, normal

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def memory(cupy):
    if cupy.cuda.runtime.memGetInfo()[0] < 2**34:
        pytest.skip("needs 16 GiB of GPU memory")
    yield
    cupy.get_default_memory_pool().free_all_blocks()


def test_a_cast_past_2_to_the_31(cupy, random):
    values, tail = cupy.ones(2**31 + 5, np.float16), normal(random, 5000, "f16")
    values[-5000:].set(tail)
    output = DenseCast().f16_to_bf16(values)
    assert_same_bits(output[-5000:], tail.astype(BF16))
    assert (output.view(np.uint16)[:-5000] == 0x3F80).all()


def test_an_embedding_whose_table_and_output_pass_2_to_the_31(cupy, random):
    family = AffineEmbedding(vocab=2**21 + 3, hidden=4096, group_size=128, bits=8)
    last = [random.integers(0, 2**32, (3, 1024), np.uint32), *normal(random, (2, 3, 32))]
    table = [cupy.zeros((family.vocab, part.shape[1]), part.dtype) for part in last]
    for whole, part in zip(table, last, strict=True):
        whole[-3:].set(part)
    output = family.execute(*table, cupy.arange(2**21 - 2**19, family.vocab))
    assert output.size > 2**31
    assert_same_bits(output[-3:], references.affine_embedding(*last, np.arange(3), 8))


@pytest.mark.parametrize("execution", ["bf16", "fp8_block_refined", "int8_bounded", "int4_bounded"])
def test_the_last_rows_of_a_weight_past_2_to_the_31(cupy, random, execution):
    rows, last, x = 513 * 2048, normal(random, (16, 2048)), normal(random, 2048)
    weight = cupy.zeros((rows, 2048), BF16)
    weight[-16:].set(last)
    values, ids = OutputHead(weight, execution).top_k(cupy.asarray(x), 3)
    expected, terms = references.product(x, last)
    best = references.largest(expected, 3)
    assert_same_bits(ids, best + rows - 16)
    assert_close(values, expected[best], terms=terms[best])


@pytest.mark.parametrize("execution", ["bf16", "fp8_block_refined", "int8_bounded", "int4_bounded"])
def test_70000_tokens_through_a_head(cupy, random, execution):
    weight, x = normal(random, (100, 64)), normal(random, (70_000, 64))
    head = OutputHead(cupy.asarray(weight), execution)
    expected, terms = references.product(x, weight)
    assert_close(head.logits(cupy.asarray(x)), expected, terms=terms)
    values, ids = head.top_k(cupy.asarray(x), 1)
    assert_close(values[:, 0], expected.max(1), terms=terms.max(1))
    assert_same_bits(head.sample(cupy.asarray(x), temperature=0), ids.get()[:, 0])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("size", "tokens"), [(2048, 1), (2048, 70), (2049, 1)])
def test_the_last_expert_of_weights_past_2_to_the_31(cupy, random, transposed, size, tokens):
    """The last of 513 experts gives what it gives as the only one."""
    only = [cupy.asarray(normal(random, (1, size, size), scale=0.03)) for _ in range(3)]
    many = [cupy.zeros((513, size, size), BF16) for _ in only]
    for whole, part in zip(many, only, strict=True):
        whole[-1].set(part[0].get())
    x, routing = cupy.asarray(normal(random, (tokens, size))), cupy.ones((tokens, 1), "f4")
    small, huge = (
        Moe(gate=gate, up=up, down=down, transposed=transposed)(
            x, cupy.full((tokens, 1), len(down) - 1), routing
        )
        for gate, up, down in (only, many)
    )
    assert small.get().any()
    assert_same_bits(huge, small)
