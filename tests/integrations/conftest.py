import importlib

import pytest

from mirgen.ops import OutputHead


@pytest.fixture
def place(device, request, torch):
    """The PyTorch device that goes with `device`."""
    torch.manual_seed(0)
    return "cuda" if device.name == "gpu" and request.getfixturevalue("cuda_torch") else "cpu"


@pytest.fixture
def modules(torch):
    return importlib.import_module("mirgen.integrations.torch")


@pytest.fixture
def transformers(torch, monkeypatch):
    """Here each model stands for one that the decoder does not run. See also tests/models."""
    module = pytest.importorskip("transformers", minversion="5.17")
    for name in ("inspection", "loading"):
        own = importlib.import_module(f"mirgen.integrations.transformers.{name}")
        monkeypatch.setattr(own, "KINDS", {})
    return module


@pytest.fixture
def accelerate(transformers):
    return importlib.import_module("mirgen.integrations.transformers").accelerate


@pytest.fixture
def compiled(torch, place):
    """Compile a function whole: into CUDA graphs on a GPU, and up to code generation on the CPU."""
    torch.compiler.reset()
    settings = {"mode": "reduce-overhead"} if place == "cuda" else {"backend": "aot_eager"}
    return lambda function, **more: torch.compile(function, fullgraph=True, **settings | more)


@pytest.fixture
def ks(monkeypatch):
    """The k of each call of a head's `top_k`."""
    calls, top_k = [], OutputHead.top_k

    def counted(head, x, k, *arguments, **keywords):
        calls.append(k)
        return top_k(head, x, k, *arguments, **keywords)

    monkeypatch.setattr(OutputHead, "top_k", counted)
    return calls


@pytest.fixture
def generate(torch, place):
    def run(model, batch=2, **settings):
        torch.manual_seed(1)
        ids = torch.tensor([[5, 9, 200], [7, 7, 100]], device=place)[:batch]
        result = model.generate(ids, max_new_tokens=3, pad_token_id=0, **settings)
        return getattr(result, "sequences", result).tolist()

    return run
