"""One layer of a decoder, as steps of a program.

For a step of a few tokens, a dense layer is five launches: q, k and v; attention, with the norms,
the rotation and the cache's update; the output; gate and up; and down. Its norms are deferred. With
experts, a router and a sum of their terms make it seven. Attention over many keys takes one more.
"""

from typing import Any, NamedTuple, Self

from mirgen import empty
from mirgen.errors import ArgumentError
from mirgen.models import network
from mirgen.ops import RmsNorm
from mirgen.ops.attention import steps as attention
from mirgen.ops.formats.storage import Matrix
from mirgen.ops.linear import steps as linear
from mirgen.ops.linear.gates import Fields, Gate
from mirgen.ops.moe import steps as experts
from mirgen.ops.moe.layer import layer_for
from mirgen.ops.moe.router import Routing
from mirgen.ops.moe.weights import Geometry, Weights
from mirgen.ops.norm import steps as norms
from mirgen.ops.norm.steps import Norm


class _Dense(NamedTuple):
    pair: tuple[Matrix, Matrix]
    gate: Gate
    down: Matrix


class _Experts(NamedTuple):
    routing: Routing
    geometry: Geometry
    gate: Gate
    weights: Weights


class Block(NamedTuple):
    """A layer, from its normalized input to the next one's. It is nested tuples and arrays only."""

    projections: tuple[Matrix, ...]
    head_norms: tuple[Norm, Norm] | None
    rates: Fields
    looking: attention.Looking
    output: Matrix
    after_attention: Norm | None
    feed_norm: Norm
    feed: _Dense | _Experts
    after_feed: Norm | None
    next_norm: Norm

    @classmethod
    def of(cls, layer: network.Layer, next_norm: RmsNorm[Any]) -> Self:
        feed: _Dense | _Experts
        if isinstance(own := layer.feed, network.Dense):
            gate = Gate((("activation", own.activation),))
            feed = _Dense((own.gate._matrix, own.up._matrix), gate, own.down._matrix)
        else:
            kernels = own.moe._layer
            feed = _Experts(own.router._routing, kernels.geometry, kernels.gate, own.moe._weights)
        query, key, after_attention, after_feed = (
            each._norm if each else None for each in layer[-4:]
        )
        if (query and query.scalars()) != (key and key.scalars()):
            raise ArgumentError("the norms of a layer's queries and keys must be of one kind")
        return cls(
            tuple(each._matrix for each in (layer.query, layer.key, layer.value)),
            (query, key) if query and key else None,
            layer.rotary._rates,
            layer.attention._looking,
            layer.output._matrix,
            after_attention,
            layer.feed_norm._norm,
            feed,
            after_feed,
            next_norm._norm,
        )

    def prompt(self, residual: Any, x: Any, pages: attention.Pages) -> Any:
        """Run the last tokens of one sequence."""
        fused, kv_heads = self._project(x, pages), pages.keys.shape[1]
        query, key = (
            attention.rotate(heads, pages.lengths, self.rates, norm, None, at_end=True)
            for heads, norm in zip(
                (fused[:, : -2 * kv_heads], fused[:, -2 * kv_heads : -kv_heads]),
                self.head_norms or (None, None),
                strict=True,
            )
        )
        attention.append(key[None], fused[None, :, -kv_heads:], pages)
        attention.attend(
            query[None], pages, self.looking, seen := empty((1, *query.shape), x.dtype)
        )
        return self._finish(residual, seen.reshape(x.shape[0], -1), None, False)

    def step(
        self, residual: Any, x: Any, pages: attention.Pages, arrivals: Any, defers_next: bool
    ) -> Any:
        """Run one token of each sequence. Norms are deferred only if `arrivals` is given."""
        fused = self._project(x, pages)
        seen = attention.advance(fused, pages, self.looking, self.rates, self.head_norms)
        return self._finish(residual, seen, arrivals, defers_next and arrivals is not None)

    def _project(self, x: Any, pages: attention.Pages) -> Any:
        features = sum(matrix.storage.rows for matrix in self.projections)
        fused = linear.product(x, features, self.projections)
        return fused.reshape(fused.shape[0], -1, pages.keys.shape[3])

    def _finish(self, residual: Any, seen: Any, arrivals: Any, defers_next: bool) -> Any:
        defers, feed = arrivals is not None, self.feed
        x = _add(residual, seen, self.output, self.after_attention, self.feed_norm, defers)
        if isinstance(feed, _Dense):
            inner = linear.product(x, feed.down.storage.columns, feed.pair, feed.gate)
            return _add(residual, inner, feed.down, self.after_feed, self.next_norm, defers_next)
        routing, geometry, gate, weights = feed
        if not isinstance(x, linear.Deferred):
            chosen = routing.choose(x, steady=True)
            mixed = layer_for(geometry, gate).run(x, *chosen, None, *weights)
            return norms.add(residual, mixed, self.next_norm, self.after_feed)
        ids, shares, factors = routing.choose_at_once(x, arrivals)
        bucket = experts.bucket_for(ids.shape[0], geometry.experts, routing.selected)
        routes = experts.Routes(geometry.experts, routing.selected, bucket, False)
        first, down = geometry.matrices(weights)
        terms = experts.project(x.rows, ids, first, gate, down, routes, _scratch, factors)
        return norms.add(residual, terms, self.next_norm, self.after_feed, shares)


def _add(
    residual: Any, x: Any, matrix: Matrix, inner: Norm | None, norm: Norm, defers: bool
) -> Any:
    """Add a product to the stream, and return the stream's norm."""
    if defers and not inner:
        return linear.add_product(residual, x, matrix, norm)
    return norms.add(residual, linear.product(x, matrix.storage.rows, [matrix]), norm, inner)


def _scratch(_: str, shape: tuple[int, ...], dtype: str) -> Any:
    return empty(shape, dtype)
