"""The arguments of an output head's calls, and their checks."""

import math
from typing import Any

import attrs

from mirgen.errors import ArgumentError
from mirgen.ops.head.bounded import Bounded
from mirgen.ops.head.engine import Engine, aligned
from mirgen.runtime import Buffer, Call, Scalar
from mirgen.runtime.call import scalars
from mirgen.runtime.call.checker import Checker
from mirgen.runtime.device import libraries
from mirgen.runtime.device.place import Place, backend_for
from mirgen_kernels._sampler import Sampler

MAX_K = 1024

_WEIGHT = Buffer("weight", "in", ("bf16",), ("output_features", "input_features"), align=16)
_BIAS = Buffer("bias", "in", ("bf16",), ("output_features",), optional=True)
_X = Buffer("x", "in", ("bf16",), ("tokens", "input_features"), strided=1)
_MASK = Buffer("mask", "in", ("bool",), ("tokens", "output_features"), strided=1, optional=True)

# Each call has these first. The weight is there for its device, and so that nothing overlaps it.
_COMMON = (
    _X,
    attrs.evolve(_WEIGHT, dtypes=("bf16", "u8")),
    _BIAS,
    Buffer("workspace", "workspace", ("u32",), ("",), align=16, at_least=True),
)
_LOGITS = (Buffer("output", "out", ("bf16", "f32"), ("tokens", "output_features")),)
_TOP_K = (
    _MASK,
    Buffer("values", "out", ("f32",), ("tokens", "k")),
    Buffer("ids", "out", ("i64", "i32", "u32"), ("tokens", "k")),
    Buffer("recomputed", "out", ("i32",), ("tokens",), optional=True),
)
_SAMPLE = (
    _MASK,
    Buffer("output", "out", ("i64", "i32"), ("tokens",)),
    Buffer("temperature", "in", ("f32",), ("tokens",), optional=True),
    Buffer("top_p", "in", ("f32",), ("tokens",), optional=True),
    Buffer("generator", "inout", ("i64", "u64"), ("",), optional=True),
)


def check_weight(
    owner: str, weight: Any, bias: Any, states: Any = None, name: str = "calibration"
) -> tuple[int, int, Place]:
    """Check a weight, its bias and some hidden states. Return its columns, rows and place."""

    def describe(call: Call) -> tuple[int, int]:
        rows = call.infer("output_features", "weight", 0, (None, None))
        columns = call.infer("input_features", "weight", 1, (None, None))
        call.expect("weight", (rows, columns))
        call.expect("bias", (rows,))
        if states is not None:
            call.expect(name, (call.infer("tokens", name, 0, (None, columns)), columns))
        return columns, rows

    checker = Checker(
        owner, [_WEIGHT, _BIAS, attrs.evolve(_X, name=name, optional=True)], (), describe
    )
    columns, rows = checker.check([weight, bias, states], (), None).plan.work
    return columns, rows, place_of(owner, weight)


def place_of(owner: str, array: Any) -> Place:
    """Return where an array that has been checked is, with its library's current stream."""
    library, view = libraries.inspect(owner, "weight", array)
    backend = backend_for(owner, "weight", view.device)
    return Place(library, backend, view.device, library.stream_finder(view.device)())


def positive(owner: str, name: str, value: object) -> float:
    """Return a finite, positive f32, or refuse."""
    number: float = scalars.converter(owner, name, "f32")(value)
    if not 0 < number < math.inf:
        raise ArgumentError(f"{owner}: {name} must be finite and positive, got {value!r}")
    return number


def sampler_for(owner: str, logit_scale: object, softcap: object) -> Sampler:
    """Return the sampler with these settings, or refuse them."""
    return Sampler(
        logit_scale=positive(owner, "logit_scale", logit_scale),
        softcap=0 if softcap is None else positive(owner, "softcap", softcap),
    )


def number_or_array(name: str, value: Any, most: float, wanted: str) -> tuple[float, Any]:
    """Split a setting of `sample` into a checked number and an array. One of them is unused."""
    if hasattr(value, "__dlpack_device__") and getattr(value, "ndim", 1) > 0:
        return 1.0, value
    number = scalars.converter("OutputHead.sample", name, "f32")(value)
    if not 0 <= number <= most:
        raise ArgumentError(f"OutputHead.sample: {name} must be {wanted}, got {value!r}")
    return number, None


class Calls:
    """The checks of one head's calls. The work of each is its number of tokens."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.logits = Checker("OutputHead.logits", _COMMON + _LOGITS, (), self._logits)
        self.top_k = Checker(
            "OutputHead.top_k", _COMMON + _TOP_K, [Scalar("k", "dim", planned=True)], self._top_k
        )
        sampling = [Scalar("top_k", "dim", planned=True), Scalar("greedy", "bool", planned=True)]
        self.sample = Checker("OutputHead.sample", _COMMON + _SAMPLE, sampling, self._sample)

    def workspace_words(self, tokens: int, k: int) -> int:
        """Return what `top_k` and `sample` need. The second keeps values and ids there too."""
        tokens = min(tokens, self._engine.pass_tokens)
        return 2 * aligned(tokens * k) + self._engine.top_k_words(tokens, k)

    def _common(self, call: Call) -> int:
        columns, rows = self._engine.columns, self._engine.rows
        tokens = call.infer("tokens", "x", 0, (None, columns))
        call.expect("x", (tokens, columns))
        call.expect("weight", (rows, columns))
        call.expect("bias", (rows,))
        return tokens

    def _ranking(self, call: Call, k: int) -> int:
        tokens = self._common(call)
        call.expect("mask", (tokens, self._engine.rows))
        call.expect("workspace", (self.workspace_words(tokens, k),))
        return tokens

    def _logits(self, call: Call) -> int:
        tokens = self._common(call)
        call.expect("output", (tokens, self._engine.rows))
        if words := self._engine.logits_words(tokens):
            call.expect("workspace", (words,))
        return tokens

    def _top_k(self, call: Call, k: int) -> int:
        most = self._engine.shortlist.max_k
        call.require(
            k <= most, f"k is at most {MAX_K}, and the vocabulary size.", f"k <= {most}", k=k
        )
        tokens = self._ranking(call, k)
        call.expect("values", (tokens, k))
        call.expect("ids", (tokens, k))
        if call.has("recomputed", isinstance(self._engine, Bounded), "the execution is bounded"):
            call.expect("recomputed", (tokens,))
        return tokens

    def _sample(self, call: Call, top_k: int, greedy: bool) -> tuple[int, int]:
        call.require(top_k <= MAX_K, f"top_k is at most {MAX_K}.", f"top_k <= {MAX_K}", top_k=top_k)
        k = 1 if greedy else min(top_k, self._engine.rows)
        tokens = self._ranking(call, k)
        for name in ("output", "temperature", "top_p"):
            call.expect(name, (tokens,))
        call.expect("generator", (2,), needed="" if greedy else "temperature is not 0")
        return tokens, k
