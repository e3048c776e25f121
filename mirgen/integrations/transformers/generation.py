"""The subclass by which `generate` runs on our decoder, or else takes a head's top k.

It does either only where nothing can tell. For the second, the head gives -inf for every other id,
and Transformers' own loop runs on that unchanged.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from transformers import GenerationMixin, LogitsProcessorList

from mirgen.errors import ArgumentError, CompileError, DeviceError
from mirgen.integrations.torch.head import Head
from mirgen.integrations.torch.narrowing import all_logits_inside
from mirgen.integrations.torch.quantized import QuantizedLinear
from mirgen.integrations.transformers import calls, hooks
from mirgen.integrations.transformers.decoding import Decoding
from mirgen.integrations.transformers.loan import Loan
from mirgen.integrations.transformers.settings import Need, needed_logits
from mirgen.runtime.device.backend import EMULATOR

_RUNNING = threading.local()


class _Widening(LogitsProcessorList):
    """Ends a step's top-k path, so that a streamer that calls the model gets all its logits."""

    def __init__(self, head: Head, processors: Any) -> None:
        super().__init__(processors)
        self._head = head

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._head._narrow(0)
        return super().__call__(*arguments, **keywords)


def _narrower(head: Head, need: Need, prompts: torch.Tensor) -> Callable[[torch.Tensor], None]:
    """Return what starts a step's top-k path, given the step's ids."""
    if not need.penalty:
        return lambda _: head._narrow(need.k)
    rows = len(head.weight)
    seen = prompts.new_zeros((len(prompts), rows + 1), dtype=torch.bool)

    def narrow(ids: torch.Tensor) -> None:
        """An id that the head lacks goes to the last column. A prompt may come in chunks."""
        history = need.history(ids if ids.shape[1] > prompts.shape[1] else prompts)
        head._narrow(need.k, seen.scatter_(1, history.long().clamp(0, rows), True)[:, :rows])

    return narrow


def obstacle(model: Any) -> str:
    """Return why the model's head, as it is now, cannot take the top-k path."""
    head = model.get_output_embeddings()
    if isinstance(head, QuantizedLinear):
        return "it is quantized, and already gives all its logits on mirgen's kernels"
    if type(head) not in (torch.nn.Linear, Head):
        name, package = type(head).__name__, type(head).__module__.partition(".")[0]
        return f"it is a {name}{f' of {package}' * (name == 'Linear')}, and not a plain nn.Linear"
    if any(map(hooks.is_hooked, hooks.around(model, head))):
        return "a hook or a wrapper may read or change its logits, or its input"
    if "prepare_inputs_for_generation" in vars(model):
        return "the model's prepare_inputs_for_generation has been replaced"
    if not isinstance(head.weight, torch.nn.Parameter) or hasattr(
        head.weight, "__tensor_flatten__"
    ):
        return "its weight is not a plain tensor"
    if (dtype := head.weight.dtype) != torch.bfloat16:
        return f"its weight is {dtype}, and not bfloat16"
    return misplaced(head.weight)


def misplaced(weight: torch.Tensor) -> str:
    """Return why no kernel can run where a weight is."""
    if weight.device.type == ("cpu" if EMULATOR.get() else "cuda"):
        return ""
    return f"it is on the {weight.device.type} device: move the model to a GPU first"


def can_install(model: Any) -> bool:
    """Tell whether the model generates through the loop that is known here."""
    owners = (kind for kind in type(model).__mro__ if "_sample" in vars(kind))
    return next((kind for kind in owners if _base(kind) is kind), None) is GenerationMixin


def install(model: Any, options: dict[str, Any]) -> None:
    """Convert the head. The model keeps its class's name, so it saves as it did."""
    Head._convert(head := model.get_output_embeddings(), options)
    model._mirgen_head_options = head._prepared.options
    _change_class(model)


def lend(model: Any, *, plans_head: bool) -> Loan:
    """From now on, each call of `generate` runs on the decoder if it can."""
    loan: Loan = vars(model).setdefault("_mirgen_loan", Loan(plans_head))
    loan.plans_head = plans_head
    _change_class(model)
    return loan


def decoder_obstacle(model: Any) -> str:
    """Return why the model, as it is now, cannot run on the decoder."""
    try:
        Loan(False).check(model, _base(type(model)))
    except ArgumentError as error:
        return str(error)
    return ""


def _change_class(model: Any) -> None:
    """`generate` looks its loop up on the class, where an attribute of the model cannot reach."""
    model.__class__ = _subclass(_base(type(model)))


def _changed_head(model: Any) -> Head | None:
    """Return the head if `accelerate` has changed it, and it can still take the top-k path."""
    if "_mirgen_head_options" not in vars(model) or obstacle(model):
        return None
    head: Head = model.get_output_embeddings()
    if not isinstance(head, Head):  # Resizing the vocabulary makes a new layer.
        Head._convert(head, model._mirgen_head_options)
    return head


def _decode(
    model: Any,
    ids: Any,
    processors: Any,
    stopping_criteria: Any,
    generation_config: Any,
    streamer: Any = None,
    **inputs: Any,
) -> Any:
    """Run a call on the decoder, or note why not and return None."""
    loan, config = model._mirgen_loan, generation_config
    with contextlib.ExitStack() as stack:
        try:
            calls.check_settings(model, config, inputs)
            runner = loan.runner(model, _base(type(model)))
            stack.callback(loan.trim, runner)
            call, ranking = calls.read_call(model, runner.architecture, ids, config, inputs), None
            if need := needed_logits(processors, config):
                prepared = (head := _changed_head(model)) and head._prepared
                ranking = loan.ranking_head(runner, model.lm_head, prepared), need
            decoding = Decoding(runner, call, config, stopping_criteria, ranking)
            stack.callback(decoding.rows.close)
            decoding.start()
        except (ArgumentError, CompileError, DeviceError, torch.OutOfMemoryError) as error:
            if not isinstance(error, ArgumentError):
                loan.end()
            loan.last_call[:] = False, str(error)
            return None
        loan.last_call[:] = True, "it ran on mirgen's decoder"
        return decoding.run(processors, streamer)


def _base(kind: type) -> type:
    """A class that someone has derived from ours is theirs."""
    base: type = vars(kind).get("_mirgen_base", kind)
    return base


@functools.cache
def _subclass(base: Any) -> Any:
    @functools.wraps(base._sample)
    def sample(model: Any, input_ids: Any, logits_processor: Any, **keywords: Any) -> Any:
        loop = functools.partial(base._sample, model, input_ids, **keywords)
        # Neither a subclass nor a new model of this class has been through `accelerate`.
        if type(model) is not subclass:
            return loop(logits_processor)
        if "_mirgen_loan" in vars(model):
            result = _decode(model, input_ids, logits_processor, **keywords)
            if result is not None:
                return result
        need = needed_logits(logits_processor, keywords["generation_config"])
        outer, _RUNNING.step = getattr(_RUNNING, "step", None), None
        try:
            if not need or (head := _changed_head(model)) is None:
                return loop(logits_processor)
            _RUNNING.step = model, _narrower(head, need, input_ids)
            with head._narrowed(0), all_logits_inside(hooks.hooked_beside(model, head)):
                return loop(_Widening(head, logits_processor))
        finally:
            _RUNNING.step = outer

    @functools.wraps(base.prepare_inputs_for_generation)
    def prepare_inputs(model: Any, *arguments: Any, **keywords: Any) -> Any:
        inputs = base.prepare_inputs_for_generation(model, *arguments, **keywords)
        if (step := getattr(_RUNNING, "step", None)) and step[0] is model:
            step[1](arguments[0] if arguments else keywords["input_ids"])
        return inputs

    @functools.wraps(base.generate)
    def generate(model: Any, *arguments: Any, **keywords: Any) -> Any:
        if loan := vars(model).get("_mirgen_loan"):
            loan.last_call[:] = False, "it did not reach the loop for greedy search and sampling"
        return base.generate(model, *arguments, **keywords)

    def apply(model: Any, *arguments: Any, **keywords: Any) -> Any:
        """A move or a cast must free the tensors that the decoder has borrowed."""
        if loan := vars(model).get("_mirgen_loan"):
            loan.end()
        return base._apply(model, *arguments, **keywords)

    def reduce(model: Any, protocol: int) -> Any:
        if type(model) is not subclass:
            return object.__reduce_ex__(model, protocol)
        return _blank, (base,), model.__getstate__()

    members = {
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__reduce_ex__": reduce,
        "_apply": apply,
        "_mirgen_base": base,
        "_sample": sample,
        "generate": generate,
        "prepare_inputs_for_generation": prepare_inputs,
    }
    subclass: Any = type(base.__name__, (base,), members)
    return subclass


def _blank(base: type) -> object:
    return object.__new__(_subclass(base))
