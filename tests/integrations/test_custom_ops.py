"""Generated kernels, mirgen's own and a user's, as `torch.library` ops."""

import pickle

import pytest

import mirgen
from mirgen_kernels import AffineEmbedding, BlockFp8Linear, DenseCast, DenseVector
from mirgen_kernels._row_fp8_linear import RowFp8Linear

DENSE = DenseVector.examples()["one_warp"]


@pytest.fixture
def calls(torch, trial, place):
    """A kernel of each kind, with arrays and scalars for it."""

    def normal(*shape, dtype=torch.float32):
        return torch.randn(shape, device=place).to(dtype)

    table = torch.randint(2**31, (37, 5), device=place).to(torch.uint32)
    affine = [normal(37, 5, dtype=torch.bfloat16) for _ in range(2)]
    x, weight = normal(3, 40, dtype=torch.bfloat16), normal(50, 40, dtype=torch.bfloat16)
    source, features = normal(50, 64, dtype=torch.bfloat16), trial.Features(biased=True)
    return {
        "any shape": (DenseCast().f32_to_bf16, [normal(2, 3, 5)], {}),
        "a float": (DENSE.execute, [x, weight], {"alpha": 0.5}),
        "one flat token": (DENSE.execute, [x[0], weight], {}),
        "a scalar sets the shape": (
            AffineEmbedding.examples()["two_bits"].execute,
            [table, *affine, torch.arange(9, device=place)],
            {"selected_start": 2},
        ),
        "two outputs": (BlockFp8Linear.examples()["half_block"].quantize, [source], {}),
        "absent outputs": (RowFp8Linear.examples()["plain"].quantize, [source], {}),
        "strided, optional": (features.add, [normal(3, 2, 4)[:, 1], None, normal(4)], {}),
        "in place": (features.count, [normal(100, dtype=torch.int32)], {}),
    }


KINDS = ["any shape", "a float", "one flat token", "a scalar sets the shape", "two outputs"]
KINDS += ["absent outputs", "strided, optional", "in place"]


def copies(arrays):
    return [array if array is None else array.clone() for array in arrays]


@pytest.mark.parametrize("kind", KINDS)
def test_an_op_passes_opcheck_and_compiles(torch, modules, compiled, calls, kind):
    kernel, arrays, scalars = calls[kind]
    op = modules.custom_op(kernel)
    torch.library.opcheck(op.default, tuple(arrays), scalars)
    changed = copies(arrays)
    expected = kernel(*changed, **scalars)
    function = compiled(lambda *given: op(*given, **scalars))
    for call in (lambda *given: op(*given, **scalars), function, function, function):
        given = copies(arrays)
        torch.testing.assert_close(call(*given), expected, rtol=0, atol=0)
        torch.testing.assert_close(given, changed, rtol=0, atol=0)


def test_given_outputs(torch, modules, compiled, calls):
    _, (x, weight), _ = calls["a float"]
    op, before = modules.custom_op(DENSE.execute), torch.randn(3, 50, device=x.device)
    assert "Tensor(a2!)? output=None" in str(op.into._schema)
    torch.library.opcheck(op.into, (x, weight, before.clone()), {"beta": 2.0})
    expected = DENSE.execute(x, weight, before.clone(), beta=2)
    output = before.clone()
    assert op(x, weight, output=output, beta=2.0) is output and output._version > 0
    assert torch.equal(output, expected)
    assert torch.equal(compiled(lambda y: op(x, weight, y + 0, beta=2.0))(before), expected)

    quantize, (source,), _ = calls["two outputs"]
    with pytest.raises(mirgen.ArgumentError, match="Give scales too"):
        modules.custom_op(quantize)(source, torch.empty_like(source, dtype=torch.uint8))


def test_scalars_of_every_type(torch, modules, trial, place):
    seen = torch.zeros(7, dtype=torch.float64, device=place)
    modules.custom_op(trial.Features().scalars)(seen, a=-1, d=2**64 - 2048, e=2, g=True)
    assert seen.tolist() == [-1, 0, 0, 2**64 - 2048, 2, 0, 1]


@pytest.mark.slow
def test_inductor_compiles_once_for_every_batch(torch, modules, compiled, calls):
    _, (_, weight), _ = calls["a float"]
    op = modules.custom_op(DENSE.execute)
    function = compiled(lambda x: op(-x, weight) * 2, backend="inductor", dynamic=True)
    for tokens in (3, 17, 5):
        x = torch.randn(tokens, 40, device=weight.device).bfloat16()
        with torch.compiler.set_stance("default" if tokens == 3 else "fail_on_recompile"):
            assert torch.equal(function(x), DENSE.execute(-x, weight) * 2)


@pytest.mark.parametrize("compiling", [False, True])
def test_a_backward_pass_is_refused(torch, modules, compiled, place, compiling):
    op, x = modules.custom_op(DenseCast().f32_to_bf16), torch.ones(4, device=place)
    function = compiled(lambda x: op(x) + x) if compiling else lambda x: op(x) + x
    y = function(x.requires_grad_())
    assert y.tolist() == [2] * 4
    with pytest.raises(mirgen.MirgenError, match=r"DenseCast\.f32_to_bf16 is an inference kernel"):
        y.sum().backward()


def test_a_forward_derivative_is_refused(torch, modules, place):
    ones = (torch.ones(4, device=place),)
    with pytest.raises(mirgen.MirgenError, match="has no derivative"):
        torch.func.jvp(modules.custom_op(DenseCast().f32_to_bf16), ones, ones)


def test_writing_in_place_is_refused_where_a_gradient_would_be_lost(torch, modules, place):
    op = modules.custom_op(DenseCast().f32_to_bf16)
    x, y = torch.ones(4, device=place, requires_grad=True), torch.zeros(4, device=place).bfloat16()
    with pytest.raises(mirgen.ArgumentError, match=r"Call it under torch\.no_grad"):
        op(x, y)
    assert not y.any()
    with torch.no_grad():
        assert op(x, y).all()


def test_wrong_calls_get_the_kernel_s_own_message_with_or_without_memory(torch, modules, emulator):
    op = modules.custom_op(DENSE.execute)
    for where in ("cpu", "meta"):
        x = torch.ones(40, 50, dtype=torch.bfloat16, device=where)
        with pytest.raises(mirgen.ArgumentError, match="its last two axes are swapped"):
            op(x[0, :40], x)
    with pytest.raises(mirgen.ArgumentError, match="takes input, weight, output, bias, each once"):
        op(x, x, input=x)
    with pytest.raises(mirgen.ArgumentError, match="must be a kernel of a constructed family"):
        modules.custom_op(DENSE)


def test_equal_geometries_share_an_op(modules):
    op = modules.custom_op(DENSE.execute)
    assert op is modules.custom_op(DenseVector.examples()["one_warp"].execute)
    assert op is pickle.loads(pickle.dumps(op))
    assert op is not modules.custom_op(DenseVector.examples()["odd"].execute)
