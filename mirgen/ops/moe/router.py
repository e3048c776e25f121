"""The router of a mixture-of-experts layer."""

import functools
from typing import Any, Generic, NamedTuple

from mirgen import Program, empty, program
from mirgen.errors import ArgumentError
from mirgen.ops.common import Batch, refusing_as
from mirgen.ops.formats.storage import Matrix, Storage, positive_integer
from mirgen.ops.linear import steps
from mirgen.ops.linear.linear import Linear
from mirgen.ops.linear.tiles import bucket_of
from mirgen.runtime import ArrayT, Stream
from mirgen.runtime.call import scalars
from mirgen_kernels._expert_choice import ExpertChoice
from mirgen_kernels._routing_linear import RoutingLinear


class Router(Generic[ArrayT]):
    """Chooses each token's experts by their f32 logits. Ties go to the lower id.

    Args:
        linear: Gives a logit for each of at most 1024 experts.
        selected: How many a token takes, at most 32.
        normalize: A token's routing weights are the softmax over its chosen logits. If False, it
            is over all logits.
    """

    def __init__(self, linear: Linear[ArrayT], selected: int, *, normalize: bool = True) -> None:
        if not isinstance(linear, Linear):
            raise ArgumentError(f"Router: linear must be a Linear, got {type(linear).__name__}")
        selected = positive_integer("Router", "selected", selected)
        normalize = scalars.converter("Router", "normalize", "bool")(normalize)
        with refusing_as("Router", ExpertChoice):
            _chooser(linear.output_features, selected)
        self._routing = Routing(linear._matrix, selected, normalize)
        self._run = _program_for(linear._matrix.storage, selected, normalize)

    def __call__(
        self,
        x: ArrayT,
        ids: ArrayT | None = None,
        routing: ArrayT | None = None,
        *,
        stream: Stream | None = None,
    ) -> tuple[ArrayT, ArrayT]:
        """Return the ids, best first, and their routing weights, as `Moe` takes them.

        Args:
            x: bf16|f16[tokens, input_features] with any row stride, or one flat token.
            ids: i32[tokens, selected], allocated when omitted.
            routing: f32[tokens, selected], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        arrays = x, ids, routing, *self._routing.matrix[1:]
        result: tuple[ArrayT, ArrayT] = self._run(*arrays, stream=stream)
        return result

    def __repr__(self) -> str:
        return (
            f"<Router to {self._routing.selected} of {self._routing.matrix.storage.rows} experts>"
        )


class Routing(NamedTuple):
    """A router, as steps of a program."""

    matrix: Matrix
    selected: int
    normalize: bool

    def choose(
        self, x: Any, ids: Any = None, routing: Any = None, *, steady: bool = False
    ) -> tuple[Any, Any]:
        experts = self.matrix.storage.rows
        steps.multiply(
            x, logits := empty((x.shape[0], experts), "f32"), [self.matrix], steady=steady
        )
        return _chooser(experts, self.selected).choose(
            logits, ids, routing, normalize=self.normalize
        )

    def choose_at_once(self, x: steps.Deferred, arrivals: Any) -> tuple[Any, Any, Any]:
        """In one launch, for a few tokens. Also return the factors that the norm lacks."""
        storage, (rows, squares, eps) = self.matrix.storage, x
        (weight, bias), kind = steps.words_and_biases([self.matrix])
        kernels = _fused(storage, self.selected, bucket_of(rows.shape[0]))
        rows = steps.in_order_of(self.matrix, rows)
        return kernels.route(
            rows, weight, squares, arrivals, bias, bias_kind=kind, eps=eps, normalize=self.normalize
        )


@functools.lru_cache(256)
def _chooser(experts: int, selected: int) -> ExpertChoice:
    return ExpertChoice(expert_count=experts, selected_count=selected)


@functools.lru_cache(256)
def _fused(storage: Storage, selected: int, bucket: int) -> RoutingLinear:
    return RoutingLinear(
        **dict(storage.fields),
        output_features=storage.rows,
        deferred_features=storage.columns,
        selected_count=selected,
        token_bucket=bucket,
    )


def _run(
    storage: Storage, selected: int, normalize: bool, x: Any, ids: Any, routing: Any, *arrays: Any
) -> tuple[Any, ...]:
    batch = Batch("x", x, "bf16|f16", {"input_features": storage.columns})
    ids = batch.output("ids", ids, "i32", selected=selected)
    routing = batch.output("routing", routing, "f32", selected=selected)
    Routing(Matrix(storage, *arrays), selected, normalize).choose(batch.x, ids, routing)
    return tuple(batch.results)


@functools.lru_cache(256)
def _program_for(storage: Storage, selected: int, normalize: bool) -> Program[..., Any]:
    run = functools.partial(_run, storage, selected, normalize)
    return program(run, name="Router", varying=("x", "ids", "routing"))
