"""An architecture as data: what its layers compute, and which tensors they need."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import attrs

from mirgen.ops import ClampedSilu


class Rope(NamedTuple):
    """A rotary embedding. `scaling` has the items of Transformers' rope parameters."""

    theta: float
    scaling: tuple[tuple[str, Any], ...] = ()


class Block(NamedTuple):
    """What may differ from one layer to the next."""

    window: int | None
    rope: Rope
    has_experts: bool


class Mixture(NamedTuple):
    """The layers of experts. With `normalize`, the weights of those selected sum to 1."""

    experts: int
    selected: int
    inner: int
    normalize: bool
    activation: Literal["silu", "gelu_tanh"] | ClampedSilu


class Role(NamedTuple):
    """A tensor, or a layer with its bias, that a model needs.

    Attributes:
        name: A key of `Architecture.names`, or "head".
        shape: [outputs, inputs] of a matrix, and [experts, hidden, inner] of experts.
        layer: None outside the layers.
    """

    kind: Literal["vector", "linear", "experts", "embedding", "head"]
    name: str
    shape: tuple[int, ...]
    layer: int | None = None
    has_bias: bool = False


@attrs.frozen(kw_only=True)
class Architecture:
    """All about a model but its weights.

    Attributes:
        kind: Its `model_type`.
        names: Where each role may be, under a layer or else under the body. A vector's is that of
            a tensor, and any other that of a module. A part that is not here is not computed.
        biased: The roles that have a bias.
        norm_offset: What each norm adds to its weight.
        embedding_scale: It is rounded to the dtype of the activations.
        tied: Whether the head may be the embedding.
    """

    kind: str
    names: Mapping[str, tuple[str, ...]] = attrs.field(hash=False, repr=False)
    vocabulary: int
    context: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head_dim: int
    blocks: tuple[Block, ...]
    eps: float
    activation: Literal["silu", "gelu_tanh"]
    attention_scale: float
    tied: bool
    end_tokens: tuple[int, ...]
    biased: frozenset[str] = frozenset()
    mixture: Mixture | None = None
    norm_offset: float = 0.0
    embedding_scale: float = 1.0
    softcap: float | None = None

    def roles(self) -> Iterator[Role]:
        """Yield all that the model needs."""
        yield Role("embedding", "embedding", (self.vocabulary, self.hidden))
        for layer in range(len(self.blocks)):
            yield from self._roles_in(layer)
        yield Role("vector", "final_norm", (self.hidden,))
        yield Role("head", "head", (self.vocabulary, self.hidden))

    def _roles_in(self, layer: int) -> Iterator[Role]:
        hidden, queries, keys = (
            self.hidden,
            self.heads * self.head_dim,
            self.kv_heads * self.head_dim,
        )
        norms = "attention_norm", "feed_norm", "after_attention", "after_feed"
        lengths = dict.fromkeys(norms, hidden) | {"sinks": self.heads}
        lengths |= dict.fromkeys(("query_norm", "key_norm"), self.head_dim)
        for name, length in lengths.items():
            if name in self.names:
                yield Role("vector", name, (length,), layer)
        shapes = {"query": (queries, hidden), "key": (keys, hidden), "value": (keys, hidden)}
        shapes["output"] = hidden, queries
        if self.mixture and self.blocks[layer].has_experts:
            shapes["router"] = self.mixture.experts, hidden
            sizes = self.mixture.experts, hidden, self.mixture.inner
            yield Role("experts", "experts", sizes, layer, "experts" in self.biased)
        else:
            shapes |= dict.fromkeys(("gate", "up"), (self.inner, hidden))
            shapes["down"] = hidden, self.inner
        for name, shape in shapes.items():
            yield Role("linear", name, shape, layer, name in self.biased)

    def places(self, role: Role) -> list[str]:
        """Return the names that a role other than the head may have, under the model's body."""
        start = "" if role.layer is None else f"layers.{role.layer}."
        return [start + name for name in self.names[role.name]]
