"""Runs Transformers' own code for a head, to see what it computes. This needs PyTorch.

The model is built with no memory. Its body is replaced by one that returns chosen hidden states,
and its head gets a narrow weight. The logits must then be `softcap * tanh(scale * (weight @ hidden
+ bias) / softcap)`, from products that are almost zero to ones that saturate any cap.
"""

import contextlib
import copy
import inspect
from typing import Any

import attrs
import torch
import transformers

_MAPPINGS = (
    "MODEL_FOR_MULTIMODAL_LM_MAPPING",
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING",
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING",
    "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING",
    "MODEL_FOR_CAUSAL_LM_MAPPING",
    "MODEL_FOR_MASKED_LM_MAPPING",
)
# The size of the hidden state at each position. Powers of two scale with no rounding.
_SIZES = [2.0**power for power in (-40, -4, 0, 2, 4, 6, 10, 40)]


@attrs.frozen
class Product:
    """A head that is a plain product, as the model's code has it."""

    logit_scale: float
    softcap: float | None
    layer: str
    takes_bias: bool
    """False if a bias is ignored or escapes the scale, which `OutputHead` cannot express."""


@attrs.frozen
class Other:
    """A head that is no plain product."""

    model: str


class _Output:
    """What a model's body returns: a hidden state, and None under every other name."""

    def __init__(self, hidden: torch.Tensor) -> None:
        self.last_hidden_state = hidden

    def __getattr__(self, name: str) -> None:
        return None

    def __getitem__(self, index: Any) -> Any:
        return (self.last_hidden_state,)[index]

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)

    def __contains__(self, name: str) -> bool:
        return name in vars(self)


def model_class(config: Any) -> Any:
    """Return the language model that a config names, or else the one of its type, or None."""
    for name in config.architectures if isinstance(config.architectures, list | tuple) else ():
        named: Any = getattr(transformers, str(name), None)
        if getattr(named, "config_class", None) is type(config) and named.can_generate():
            return named
    found = (getattr(transformers, name).get(type(config), None) for name in _MAPPINGS)
    kind = next(filter(None, found), None)
    return kind[0] if isinstance(kind, tuple) else kind


def measure(config: Any) -> Product | Other | None:
    """Return what the head of a config's model is, or None if the model cannot be tried."""
    config = copy.deepcopy(config)
    # Any other choice that the file makes may download a kernel.
    config._attn_implementation = config._experts_implementation = "eager"
    with torch.inference_mode(False), torch.no_grad():
        try:
            with torch.device("meta"):
                model = model_class(config)(config).eval()
            layer = _head_of(model)
        except Exception:  # It may need a package, or other sizes than the file's.
            return None
        with torch.device("cpu"), torch.autocast("cpu", enabled=False):
            return _measure(model, layer)


def _head_of(model: Any) -> str:
    for each in model.modules():
        if isinstance(each, transformers.PreTrainedModel):
            with contextlib.suppress(AttributeError, NotImplementedError):
                if (head := each.get_output_embeddings()) is not None:
                    return next(str(n) for n, module in model.named_modules() if module is head)
    raise LookupError("no head")


def _measure(model: Any, layer: str) -> Product | Other | None:
    head, other = model.get_submodule(layer), Other(type(model).__name__)
    if not isinstance(getattr(head, "weight", None), torch.Tensor) or head.weight.dim() != 2:
        return other
    models = [each for each in model.modules() if isinstance(each, transformers.PreTrainedModel)]
    holders = [each for each in models if any(module is head for module in each.modules())]
    bodies = [each for each in models if each not in holders]
    reached: list[object] = []
    head.register_forward_pre_hook(lambda *_: reached.append(head))
    # A model that needs a picture, or has no `forward`, leaves the logits to the one inside it.
    for holder in holders:
        reached.clear()
        try:
            # At two widths, since a scale must not come from the narrow weight's.
            found = {_fit(holder, bodies, head, width, False, reached) for width in (4, 8)}
            biased = _fit(holder, bodies, head, 4, True, reached)
        except Exception:
            if head in reached or (reached and holder is holders[-1]):
                return other
            continue
        if len(found) != 1 or (scaling := found.pop()) is None:
            return other
        return Product(*scaling, layer, biased == scaling)
    return None


def _fit(
    model: Any, bodies: list[Any], head: Any, width: int, biased: bool, reached: list[object]
) -> tuple[float, float | None] | None:
    """Return the scale and softcap that give all the model's logits, if any do."""
    rows, random = len(head.weight), torch.Generator().manual_seed(0)
    weight, bias, hidden = (
        torch.randn(shape, generator=random, dtype=torch.float64)
        for shape in ((rows, width), (rows,), (1, len(_SIZES), width))
    )
    hidden *= torch.tensor(_SIZES, dtype=torch.float64)[:, None]
    # The first logit, from which the scale is read, is a power of two.
    weight[0], bias[0], hidden[0, 0, 0] = torch.eye(width)[0], 0, _SIZES[0]
    head.weight = torch.nn.Parameter(weight.clone())
    head.bias = torch.nn.Parameter(bias.clone()) if biased else None

    def body(*_: Any, **__: Any) -> _Output:
        reached.append(body)
        return _Output(hidden.clone())

    for each in bodies:
        each.forward = body
    ids = torch.ones(1, len(_SIZES), dtype=torch.long)
    takes = inspect.signature(model.forward).parameters
    inputs = {name: ids for name in ("input_ids", "decoder_input_ids") if name in takes}
    logits = model(**inputs, return_dict=True).logits
    products = hidden @ weight.T + bias * biased
    if logits.shape != products.shape:
        return None
    scale, largest = logits[0, 0, 0].item() / _SIZES[0], logits[0, -1].abs().max().item()
    softcap = largest if largest < 2**20 * scale else None
    expected = scale * products
    if softcap:
        expected = softcap * torch.tanh(expected / softcap)
    # Some models sum in f32.
    tolerance = 1e-4 * expected.abs().amax(-1, keepdim=True)
    if not (scale > 0 and ((logits - expected).abs() <= tolerance).all()):
        return None
    if softcap or logits.dtype != torch.float64:  # Leave out the rounding of the model's code.
        return float(f"{scale:.7g}"), softcap and float(f"{softcap:.7g}")
    return scale, softcap
