import importlib

import pytest


@pytest.fixture
def place(device, request, torch):
    """The PyTorch device that goes with `device`."""
    torch.manual_seed(0)
    return "cuda" if device.name == "gpu" and request.getfixturevalue("cuda_torch") else "cpu"


@pytest.fixture
def modules(torch):
    return importlib.import_module("mirgen.integrations.torch")


@pytest.fixture
def transformers(torch):
    module = pytest.importorskip("transformers", minversion="5.17")
    importlib.import_module("mirgen.integrations.transformers")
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
