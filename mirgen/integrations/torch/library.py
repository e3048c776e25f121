"""Registers ops that have no derivative with `torch.library`.

`torch.library.custom_op` would lose the gradient of an op that writes in place with no error, and
takes more host time than our launches do.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from mirgen.errors import ArgumentError, MirgenError

_LIBRARY = torch.library.Library("mirgen", "FRAGMENT")
_TAGS = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)


@torch.library.custom_op("mirgen::refuse_backward", mutates_args=())
def _refuse_backward(
    gradient: torch.Tensor, shape: list[int], dtype: torch.dtype, owner: str
) -> torch.Tensor:
    """As an op, it raises when a backward pass runs, and not when `torch.compile` traces one."""
    raise MirgenError(
        f"{owner} is an inference kernel, and has no backward pass. Detach its result, or train "
        "with PyTorch's own layer"
    )


@_refuse_backward.register_fake
def _(gradient: torch.Tensor, shape: list[int], dtype: torch.dtype, owner: str) -> torch.Tensor:
    return gradient.new_empty(shape, dtype=dtype)


class _NoDerivative(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, owner: str, call: Callable[[], Any], *tracked: torch.Tensor) -> Any:
        context.owner, context.inputs = owner, [(tensor.shape, tensor.dtype) for tensor in tracked]
        return call()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradient = next(each for each in gradients if each is not None and each.is_floating_point())
        refusals = [_refuse_backward(gradient, *form, context.owner) for form in context.inputs]
        return None, None, *refusals


def is_plain(x: torch.Tensor) -> bool:
    """Tell whether nothing traces or differentiates this call, so that it can skip the dispatcher.

    Eager decoding is bound by the host, and the dispatcher takes longer than our launches do.
    """
    return not (
        torch.compiler.is_compiling()
        or torch.is_grad_enabled()
        or type(x) is not torch.Tensor
        or x.is_meta
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
        or forward_ad._current_level >= 0
    )


def _has_tangent(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def define(owner: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register an op in the namespace `mirgen`, and return its overload."""
    _LIBRARY.define(schema, tags=_TAGS)
    name = schema.partition("(")[0]
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.mirgen, packet), overload or "default")
    written = [index for index, argument in enumerate(op._schema.arguments) if argument.is_write]

    def guard(*tensors: Any, **numbers: Any) -> Any:
        def call() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return op(*tensors, **numbers)

        if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):
            raise MirgenError(f"{owner} is an inference kernel, and has no derivative")
        tracked = torch.is_grad_enabled() and [
            tensor for tensor in tensors if getattr(tensor, "requires_grad", False)
        ]
        if tracked and written:
            raise ArgumentError(
                f"{owner} writes in place and has no backward pass, but an argument requires a "
                "gradient. Call it under torch.no_grad()"
            )
        return _NoDerivative.apply(owner, call, *tracked) if tracked else call()

    def run_and_count(*tensors: Any, **numbers: Any) -> Any:
        """Autograd must notice a change to a tensor that it has saved."""
        result = run(*tensors, **numbers)
        changed = [tensors[i] for i in written if i < len(tensors) and tensors[i] is not None]
        torch.autograd.graph.increment_version(changed)
        return result

    _LIBRARY.impl(name, guard, "Autograd")
    _LIBRARY.impl(name, run_and_count if written else run, "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    return op
