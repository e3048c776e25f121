"""Puts an architecture and some weights together."""

import functools
from typing import Any, Literal, Protocol

from mirgen.errors import ArgumentError
from mirgen.models.architecture import Architecture, Block, Role, Rope
from mirgen.models.network import Dense, Experts, Layer, Network
from mirgen.models.parts import Parts
from mirgen.ops import Attention, Execution, Linear, Moe, OutputHead, RmsNorm, Rotary, Router
from mirgen.ops.head.planner import Hardware, Planner
from mirgen.runtime.call import scalars
from mirgen.runtime.device.backend import Backend
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.runtime.device.place import place_of


class Source(Protocol):
    """Gives the weights of each role, on one device and in one library's arrays."""

    @property
    def dtype(self) -> Literal["bf16", "f16"]:
        """That of the activations."""

    def array(self, role: Role) -> Any:
        """Return a vector, or the embedding in 16 bits."""

    def linear(self, role: Role) -> Linear[Any]: ...

    def experts(self, role: Role, activation: Any) -> Moe[Any]: ...

    def head(self, role: Role) -> Any:
        """Return a bf16 array for an `OutputHead` to be made of, or else the finished op."""


def assemble(
    architecture: Architecture, source: Source, *, head: str | None = None, name: str = ""
) -> Parts:
    """Return a model. `head` is an `Execution`, and by default the fastest that is exact."""
    parts: dict[int | None, dict[str, Any]] = {}
    for role in architecture.roles():
        parts.setdefault(role.layer, {})[role.name] = _part(architecture, source, role, head)

    @functools.cache
    def rotary(rope: Rope) -> Any:
        return Rotary(architecture.head_dim, rope.theta, dict(rope.scaling) or None)

    layers = (
        _layer(architecture, block, parts[number], rotary(block.rope))
        for number, block in enumerate(architecture.blocks)
    )
    outer, scale = parts[None], numpy_dtype(source.dtype).type(architecture.embedding_scale)
    return Parts(
        network=Network(
            outer["embedding"], tuple(layers), outer["final_norm"], float(scale), source.dtype
        ),
        head=outer["head"],
        softcap=architecture.softcap,
        vocabulary=architecture.vocabulary,
        context=architecture.context,
        end_tokens=architecture.end_tokens,
        name=name or architecture.kind,
    )


def execution_for(architecture: Architecture, backend: Backend, asked: str | None) -> Execution:
    """Return what the user asked for, or else the planner's choice if that is exact."""
    if asked is not None:
        chosen: Execution = scalars.choose("load", "head", asked, Execution)
        return chosen
    planner = Planner(Hardware(backend.compute_capability, backend.card))
    planned = planner.plan_output_head(architecture.hidden, architecture.vocabulary).execution
    return planned if planned is Execution.int8_bounded else Execution.bf16


def refuse_execution(asked: str | None) -> None:
    """A head that is a `Linear` has no executions."""
    if asked is not None:
        raise ArgumentError(
            f"load: head={str(asked)!r} needs a head and activations in bf16, but this model's are "
            "f16 or quantized. Leave it out"
        )


def _part(architecture: Architecture, source: Source, role: Role, head: str | None) -> Any:
    if role.kind == "linear":
        return source.linear(role)
    if role.kind == "experts":
        assert architecture.mixture
        return source.experts(role, architecture.mixture.activation)
    if role.kind == "head":
        return _head(architecture, source.head(role), head)
    if role.kind == "embedding" or role.name == "sinks":
        return source.array(role)
    return RmsNorm(source.array(role), architecture.eps, offset=architecture.norm_offset)


def _head(architecture: Architecture, found: Any, asked: str | None) -> Any:
    if isinstance(found, Linear | OutputHead):
        refuse_execution(asked)
        return found
    execution = execution_for(architecture, place_of("load", found).backend, asked)
    return OutputHead(found, execution, softcap=architecture.softcap)


def _layer(architecture: Architecture, block: Block, own: dict[str, Any], rotary: Any) -> Layer:
    feed: Dense | Experts
    if (mixture := architecture.mixture) and block.has_experts:
        router = Router(own.pop("router"), mixture.selected, normalize=mixture.normalize)
        feed = Experts(router, own.pop("experts"))
    else:
        feed = Dense(own.pop("gate"), own.pop("up"), own.pop("down"), architecture.activation)
    scale, sinks = architecture.attention_scale, own.pop("sinks", None)
    attention = Attention(scale=scale, window=block.window, sinks=sinks)
    return Layer(rotary=rotary, attention=attention, feed=feed, **own)
