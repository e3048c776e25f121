"""A tensor means what PyTorch says it means, and a scalar's sign survives."""

import numpy as np
import pytest

import mirgen
from mirgen.ops import OutputHead
from mirgen_kernels import DenseCast
from tests.projects import SCALE_SPEC, SCALE_TEMPLATE

CAST = DenseCast().f32_to_bf16
CALLS = {
    "kernel": CAST,
    "bound": lambda *arrays: CAST.bind(*arrays)(),
    "program": mirgen.program(lambda x, y=None: CAST(x, y)),
    "bound program": lambda *arrays: CALLS["program"].bind(*arrays)(),
}


@pytest.mark.parametrize("way", CALLS)
def test_autograd_notices_a_write(emulator, torch, way):
    weight, saved = torch.ones(1, requires_grad=True), torch.ones(1).bfloat16()
    source = torch.tensor([3.0])
    loss = (weight * saved).sum()
    CALLS[way](source, saved)
    assert source._version == 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert CALLS[way](source, torch.empty(1).bfloat16()).item() == 3


def test_an_op_s_workspace_and_generator_count_as_written(emulator, torch):
    head, generator = OutputHead(torch.ones(8, 64).bfloat16()), torch.tensor([1, 0])
    workspace = torch.empty(head.workspace_elements(1, 8), dtype=torch.uint32)
    head.sample(torch.ones(64).bfloat16(), generator=generator, workspace=workspace)
    assert generator._version and workspace._version


@pytest.mark.parametrize("way", CALLS)
def test_a_lazy_negation_is_refused_even_after_a_call_of_the_same_layout(emulator, torch, way):
    both = torch.tensor([1 + 2j])
    assert CALLS[way](both.imag).item() == 2
    with pytest.raises(mirgen.ArgumentError, match=r"resolve_neg\(\)"):
        CALLS[way](both.conj().imag)
    with pytest.raises(mirgen.ArgumentError, match=r"resolve_neg\(\)"):
        CALLS[way](both.imag, torch._neg_view(torch.zeros(1).bfloat16()))


def test_a_tensor_of_lazy_zeros_is_refused(emulator, torch):
    with pytest.raises(mirgen.ArgumentError, match="has no memory"):
        CAST(torch._efficientzerotensor(1))


def test_the_two_zeros_are_different_scalars(emulator, sandbox):
    spec = SCALE_SPEC.replace("rows: Dim", "rows: Dim, a: float").replace(
        "launch=", "s=Scalar(f32, a * 2.0), launch="
    )
    run = sandbox.scale(spec, SCALE_TEMPLATE.replace("2 * x[i]", "s")).load().Scale().run
    x = np.ones((1, 4), "f4")
    for call in (run, mirgen.program(lambda x, a: run(x, a=a))):
        for zero in (0.0, -0.0, 0.0, np.float32(-0.0)):
            assert np.signbit(call(x, a=zero)).tolist() == [[np.signbit(zero)] * 4]
