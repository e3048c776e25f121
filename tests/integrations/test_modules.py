import copy
import gc
import importlib.util

import pytest

import mirgen
from mirgen.ops import ClampedSilu, Moe, OutputHead, references
from mirgen.testing import assert_same_bits
from mirgen.testing.compare import to_numpy
from tests.head.common import COLUMNS, ROWS
from tests.integrations.models import assert_current
from tests.projects import python


@pytest.fixture
def normal(torch, place):
    return lambda *shape: torch.randn(shape, device=place).bfloat16()


@pytest.fixture
def head(modules, place):
    return modules.Head(COLUMNS, ROWS, bias=True, device=place, execution="int4_bounded")


@pytest.fixture
def experts(modules, normal):
    tensors = normal(4, 64, 32), normal(4, 16, 64), normal(4, 32), normal(4, 64)
    settings = {"transposed": True, "activation": ClampedSilu(1.702, 7, 1)}
    return modules.Experts(*tensors, layout="fused_interleaved", **settings)


@pytest.fixture
def embedding(torch, modules, place):
    weight = torch.randint(2**31, (37, 5), device=place).to(torch.uint32)
    scales, biases = torch.randn(2, 37, 5, device=place).half()
    return modules.QuantizedEmbedding(weight, scales, biases, bits=2, group_size=16)


def best(head, x, k=3):
    return (x.double() @ head.weight.double().T + head.bias.double()).topk(k).indices.tolist()


def test_the_head_is_a_linear_layer(torch, modules, normal, place):
    linear, x = torch.nn.Linear(COLUMNS, ROWS, device=place).bfloat16(), normal(2, 3, COLUMNS)
    head = modules.Head.from_linear(linear, execution="int8_bounded")
    assert isinstance(head, torch.nn.Linear) and head.weight is linear.weight
    assert head.plan.execution == "int8_bounded"
    assert list(head.state_dict()) == list(linear.state_dict())
    assert torch.equal(head(x), linear(x))
    head(x).sum().backward()
    assert linear.weight.grad.any()


def test_top_k_and_sample_take_any_leading_axes(torch, head, normal):
    x = normal(COLUMNS, 3, 2).permute(2, 1, 0)
    values, ids = head.top_k(x, 3)
    assert ids.tolist() == best(head, x) and values.shape == (2, 3, 3)
    assert head.top_k(x[0, 0], 3)[1].tolist() == best(head, x[0, 0])
    assert head.top_k(x[:0], 3)[1].shape == (0, 3, 3) and head.sample(x[:0], temperature=0).shape
    mask = torch.arange(ROWS, device=x.device) == 17
    assert (head.sample(x, temperature=0, mask=mask) == 17).all()

    heats, generator = x.new_tensor([[0], [50]]), ids.new_tensor([4, 0])
    drawn = head.sample(x, temperature=heats, top_p=0.9, generator=generator)
    plain, rows = OutputHead(head.weight, bias=head.bias), x.reshape(6, -1)
    settings = {"temperature": heats.float().repeat_interleave(3), "top_p": 0.9}
    expected = plain.sample(rows, generator=ids.new_tensor([4, 0]), **settings)
    assert torch.equal(drawn, expected.view(2, 3)) and generator.tolist() == [4, 6]


def load(head, weight):
    head.load_state_dict({"weight": weight, "bias": head.bias})


def assign(head, weight):
    head.load_state_dict({"weight": weight, "bias": head.bias}, assign=True)


def merge(head, weight):
    head.weight.data += weight - head.weight


def edit_through_an_alias(head, weight):
    alias = head.weight.data
    head.top_k(weight[0], 1)
    alias[7] = weight[7]


def resize(head, weight):
    head.weight.data, head.bias.data = weight[:20].clone(), head.bias[:20].clone()


def replace(head, weight):
    head.weight = type(head.bias)(weight)


def assign_the_same_memory_again(head, weight):
    head.weight.data = other = weight.flip(0)
    head.top_k(weight[0], 1)
    other.copy_(weight)
    head.weight.data = other


def step_a_fused_optimizer(head, weight):
    head.weight.grad = -weight
    importlib.import_module("torch").optim.Adam([head.weight], lr=1, fused=True).step()


def write_behind_pytorch_s_back(head, weight):
    head.weight.untyped_storage().copy_(weight.untyped_storage())
    head.refresh()


CHANGES = [load, assign, merge, edit_through_an_alias, resize, replace]
CHANGES += [assign_the_same_memory_again, step_a_fused_optimizer, write_behind_pytorch_s_back]


@pytest.mark.parametrize("change", CHANGES)
def test_the_low_bit_copy_is_never_stale(torch, head, normal, change):
    weight = normal(ROWS, COLUMNS)
    assert head.top_k(weight[7], 1)[1].item() != 7
    with torch.no_grad():
        change(head, weight)
    assert head.top_k(weight[7], 1)[1].item() == 7
    assert_current(head)


@pytest.mark.slow
def test_importing_leaves_optimizers_alone(torch):
    hooks = "from torch.optim.optimizer import _global_optimizer_post_hooks as hooks"
    result = python("-c", f"{hooks}; import mirgen.integrations.torch; print(len(hooks))")
    assert result.stdout == "0\n", result.stderr


def test_a_weight_is_watched_only_while_a_head_needs_it(torch, modules, normal, place):
    from torch.optim.optimizer import _global_optimizer_post_hooks as hooks

    gc.collect()
    linear, x = torch.nn.Linear(COLUMNS, ROWS, device=place).bfloat16(), normal(COLUMNS)
    heads = [modules.Head.from_linear(linear, execution="bf16")]
    heads[0].top_k(x, 1)
    assert not hooks and type(linear.weight) is torch.nn.Parameter

    heads += [modules.Head.from_linear(linear, execution="int8_bounded") for _ in range(2)]
    assert len({head.top_k(x, 1)[1].item() for head in heads}) == 1 == len(hooks)
    del heads[1]
    gc.collect()
    for change in (merge, step_a_fused_optimizer):
        with torch.no_grad():
            change(heads[1], normal(ROWS, COLUMNS))
        assert_current(heads[1])
    del heads[1]
    gc.collect()
    assert not hooks and type(linear.weight) is torch.nn.Parameter and not vars(linear.weight)


def test_writes_through_data_stay_hidden_from_autograd(head, normal):
    loss = head(normal(COLUMNS).requires_grad_()).sum()
    head.top_k(normal(COLUMNS), 1)
    head.weight.data.copy_(head.weight.roll(32, 1))
    loss.backward()
    assert_current(head)


def test_an_exported_graph_needs_its_head(torch, modules, normal, place):
    class Best(torch.nn.Module):
        def forward(self, x):
            return self.head.top_k(x, 1)[1]

    model, x = Best(), normal(2, COLUMNS)
    model.head = modules.Head(COLUMNS, ROWS, device=place, execution="int8_bounded")
    exported = torch.export.export(model, (x,)).module()
    assert torch.equal(exported(x), model(x))
    del model.head._prepared
    gc.collect()
    with pytest.raises(mirgen.MirgenError, match="only while the Head that it was traced from"):
        exported(x)


def test_a_weight_that_has_no_version(torch, modules, normal, place):
    with torch.inference_mode():
        head = modules.Head(COLUMNS, ROWS, device=place, execution="int4_bounded")
        for row in (7, 8):
            head.weight[row] = x = normal(COLUMNS)
            assert head.top_k(x, 1)[1].item() == row
            assert_current(head)


def test_a_misaligned_weight_is_moved_and_stays_tied(torch, head, normal):
    tied = head.weight = torch.nn.Parameter(normal(ROWS * COLUMNS + 1)[1:].view(ROWS, COLUMNS))
    assert head.top_k(tied[7], 1)[1].item() == 7 and head.weight is tied


def test_the_experts(torch, experts, normal, place):
    x, routing = normal(64, 3, 2).permute(2, 1, 0), normal(2, 3, 4)[..., ::2]
    ids = torch.randint(-1, 5, (2, 3, 2), device=place)
    names = "gate_up_proj", "down_proj", "gate_up_proj_bias", "down_proj_bias"
    assert tuple(experts.state_dict()) == names
    moe = Moe(
        **{name.replace("_proj", ""): getattr(experts, name) for name in names},
        layout="fused_interleaved",
        transposed=True,
        activation=ClampedSilu(1.702, 7, 1),
    )
    expected = moe(*(each.reshape(6, -1).contiguous() for each in (x, ids, routing)))
    assert torch.equal(experts(x, ids, routing), expected.view(2, 3, 64))
    assert torch.equal(experts(x[0, 0], ids[0, 0], routing[0, 0]), expected[0])
    assert experts(x[:0], ids[:0], routing[:0]).shape == (0, 3, 64)


def test_the_embedding(torch, embedding, place):
    assert list(embedding.state_dict()) == ["weight", "scales", "biases"]
    tables, ids = map(to_numpy, embedding.buffers()), torch.arange(-1, 39, device=place)
    expected = references.affine_embedding(*tables, to_numpy(ids), 2).reshape(5, 8, 80)
    assert_same_bits(embedding(ids.view(5, 8).T), expected.swapaxes(0, 1))
    assert_same_bits(embedding.bfloat16().float()(ids[1]), expected[0, 1])
    assert embedding(ids[:0]).shape == (0, 80)


@pytest.fixture
def decoder(torch, embedding, experts, head):
    class Decoder(torch.nn.Module):
        def forward(self, tokens, generator):
            x = self.embedding(tokens)[..., :COLUMNS]
            routing, ids = x[..., :4].softmax(-1).topk(2)
            x = self.experts(x, ids, routing)
            return *self.head.top_k(x, 3), self.head.sample(x, temperature=9.0, generator=generator)

    decoder = Decoder()
    decoder.embedding, decoder.experts, decoder.head = embedding, experts, head
    return decoder


def test_the_modules_compile_whole_and_follow_a_loaded_weight(
    torch, decoder, compiled, normal, place
):
    function = compiled(decoder)
    for step in range(6):
        if step == 4:
            load(decoder.head, normal(ROWS, COLUMNS))
        if step == 5:
            resize(decoder.head, normal(ROWS, COLUMNS))
            # PyTorch does not notice a parameter that is resized through `.data`.
            torch.compiler.reset()
        tokens = torch.randint(37, (2, 2), device=place)
        with torch.no_grad():
            ours, eager = (f(tokens, tokens.new_tensor([3, step])) for f in (function, decoder))
        assert torch.equal(ours[1], eager[1]) and torch.equal(ours[2], eager[2])


def test_the_modules_ops_pass_opcheck_and_refuse_a_backward_pass(torch, head, experts, normal):
    x, ids = normal(2, 64), torch.tensor([[0], [3]], device=head.weight.device)
    weights = [each.detach() for each in experts.parameters()]
    torch.library.opcheck(
        torch.ops.mirgen.moe, (x, ids, normal(2, 1), *weights, *experts._settings)
    )
    arguments = x, head.weight.detach(), head.bias.detach(), None, 3, head._key, False
    torch.library.opcheck(torch.ops.mirgen.head_top_k, arguments)
    for result in (head.top_k(x, 3)[0], experts(x.requires_grad_(), ids, normal(2, 1))):
        with pytest.raises(mirgen.MirgenError, match="has no backward pass"):
            result.sum().backward()


@pytest.mark.parametrize("saved", [False, True])
def test_a_copy_has_its_own_weights(torch, head, experts, embedding, normal, tmp_path, saved):
    x = normal(COLUMNS)
    before = head.top_k(x, 3)[1].tolist()
    torch.save(whole := torch.nn.ModuleList([head, experts, embedding]), tmp_path / "whole")
    other, _, table = (
        torch.load(tmp_path / "whole", weights_only=False) if saved else copy.deepcopy(whole)
    )
    other.weight.data[7] = x
    assert other.top_k(x, 1)[1].item() == 7 and head.top_k(x, 3)[1].tolist() == before
    ids = torch.tensor(5, device=x.device)
    assert torch.equal(table(ids), embedding(ids))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_moving_between_devices_frees_the_copy(torch, decoder, place):
    tokens = torch.arange(4, device=place)
    expected = decoder(tokens, tokens[:2].clone())[1]
    held = torch.cuda.memory_allocated()
    decoder.cpu()
    assert torch.cuda.memory_allocated() < held - 2.5 * ROWS * COLUMNS
    with pytest.raises(mirgen.ArgumentError, match="host memory"):
        decoder(tokens.cpu(), tokens[:2].cpu())
    assert torch.equal(decoder.to(place)(tokens, tokens[:2].clone())[1], expected)


@pytest.mark.parametrize("device", ["emulator"], indirect=True)
def test_refusals(torch, modules, head, experts, embedding, normal):
    x, ids = normal(2, 64), torch.zeros(2, 1, dtype=torch.int64)
    buffers = [*embedding.buffers()]
    for call, message in [
        (lambda: head.top_k(x.T, 1), r"Head: x must be \[\.\.\., 64\], got \[64, 2\]"),
        (lambda: head.top_k(x, 302), "k must be an integer from 1 to 301, got 302"),
        (lambda: head.sample(x, top_k=None), "top_k must be an integer from 1 to 1024, got None"),
        (lambda: head.sample(x, generator=torch.Generator()), "an i64 tensor .* got Generator"),
        (lambda: head.top_k(x, 1, mask=normal(3, ROWS) > 0), r"broadcast to \[2, 301\], got"),
        (lambda: head.top_k([1.0], 1), "x must be a tensor, got list"),
        (lambda: modules.Head(1, 1, policy="fast"), "policy must be a mirgen.ops.Policy"),
        (lambda: head.top_k(x.float(), 1), r"x must be bf16\[.*got f32"),
        (lambda: head.sample(x), "generator must be an i64 tensor"),
        (lambda: head.sample(x, temperature=0, top_p=2), "top_p must be from 0 to 1, got 2"),
        (lambda: head.float().top_k(x, 1), r"weight must be bf16\[.*got f32"),
        (lambda: modules.Head.from_linear(experts), "must be an nn.Linear, got Experts"),
        (lambda: experts(x, ids, x), r"must both be \[2, 'K'\], got \[2, 1\] and \[2, 64\]"),
        (lambda: modules.Experts(x, x, layout="fused_contiguous"), "a tensor of 3 axes"),
        (lambda: embedding(x), r"selected must be u32\|i32\|i64"),
        (
            lambda: modules.QuantizedEmbedding(*buffers, bits=4, group_size=16),
            r"^QuantizedEmbedding.*weight must be u32\[vocab=37, words=10\], got u32\[37, 5\]",
        ),
    ]:
        with pytest.raises(mirgen.ArgumentError, match=message):
            call()


@pytest.mark.parametrize("extra", ["torch", "transformers"])
def test_a_missing_extra_is_named(monkeypatch, extra):
    spec = importlib.util.find_spec(f"mirgen.integrations.{extra}")
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(ImportError, match=f"install mirgen with its `{extra}` extra"):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
