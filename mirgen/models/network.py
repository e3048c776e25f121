"""A model's weights as ops: all that the decoder needs."""

from typing import Any, Literal, NamedTuple

from mirgen.ops import Attention, Linear, Moe, RmsNorm, Rotary, Router


class Dense(NamedTuple):
    gate: Linear[Any]
    up: Linear[Any]
    down: Linear[Any]
    activation: Literal["silu", "gelu_tanh"]


class Experts(NamedTuple):
    router: Router[Any]
    moe: Moe[Any]


class Layer(NamedTuple):
    """Each of its two branches adds to the residual stream.

    Attributes:
        query_norm, key_norm: Of each head, before its rotation.
        after_attention, after_feed: Of a branch's result, before it is added.
    """

    attention_norm: RmsNorm[Any]
    query: Linear[Any]
    key: Linear[Any]
    value: Linear[Any]
    output: Linear[Any]
    rotary: Rotary[Any]
    attention: Attention[Any]
    feed_norm: RmsNorm[Any]
    feed: Dense | Experts
    query_norm: RmsNorm[Any] | None = None
    key_norm: RmsNorm[Any] | None = None
    after_attention: RmsNorm[Any] | None = None
    after_feed: RmsNorm[Any] | None = None


class Network(NamedTuple):
    """All but the head.

    Attributes:
        embedding: bf16|f16[vocabulary, hidden].
        dtype: Of activations and the KV cache. The residual stream is f32.
    """

    embedding: Any
    layers: tuple[Layer, ...]
    final_norm: RmsNorm[Any]
    embedding_scale: float = 1.0
    dtype: Literal["bf16", "f16"] = "bf16"
