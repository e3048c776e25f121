"""A language model's output head."""

import enum
from typing import Any, Generic, Literal

import attrs

from mirgen.errors import ArgumentError
from mirgen.ops.common import token_rows
from mirgen.ops.refinement import WORKSPACE, Fp8Refinement
from mirgen.runtime import ArrayT, Buffer, Call, Scalar, Stream, libraries, round_up, scalars
from mirgen.runtime.backend import Backend
from mirgen.runtime.checker import Checker
from mirgen_kernels import BlockFp8Linear, DenseVector
from mirgen_kernels._shortlist import Shortlist

# `top_k` takes a longer batch in passes, so that its workspace stays bounded.
_PASS_TOKENS = 64

_X = Buffer("x", "in", ("bf16",), ("tokens", "input_features"), strided=1)
_WEIGHT = Buffer("weight", "in", ("bf16",), ("output_features", "input_features"), align=16)
_HELD = attrs.evolve(_WEIGHT, dtypes=("bf16", "u8"))
_LOGITS = Buffer("output", "out", ("bf16", "f32"), ("tokens", "output_features"))
_VALUES = Buffer("values", "out", ("f32",), ("tokens", "k"))
_IDS = Buffer("ids", "out", ("i64", "i32", "u32"), ("tokens", "k"))


class Execution(enum.StrEnum):
    """How an output head computes its logits."""

    bf16 = "bf16"
    """The exact product."""
    fp8_block_vectorized = "fp8_block_vectorized"
    """E4M3 weights with a scale for each 128 columns. The bf16 weight is not kept."""
    fp8_block_refined = "fp8_block_refined"
    """The same, and then the 128 largest logits again from the bf16 weight."""


ExecutionName = Literal["bf16", "fp8_block_vectorized", "fp8_block_refined"]


class OutputHead(Generic[ArrayT]):
    """Computes `weight @ x`, preparing the weight once. Any thread or stream may call it.

    Args:
        weight: bf16[output_features, input_features]. It is not copied, and must not change.
        execution: An `Execution` or its name. The default is exact.
    """

    def __init__(self, weight: ArrayT, execution: Execution | ExecutionName | None = None) -> None:
        chosen = Execution.bf16 if execution is None else execution
        self._execution: Execution = scalars.choose("OutputHead", "execution", chosen, Execution)
        plan, _, _, stream = Checker("OutputHead", [_WEIGHT], (), _shape).check([weight], (), None)
        (self._rows, self._columns), backend = plan.work
        shape = {"input_features": self._columns, "output_features": self._rows}
        self._dense = DenseVector(**shape)
        self._shortlist = Shortlist(**shape)
        self._refinement = Fp8Refinement(**shape)
        self._refines = self._execution is Execution.fp8_block_refined

        self._fp8: tuple[BlockFp8Linear, ArrayT, ArrayT] | None = None
        # The bf16 weight, unless the execution has no use for it.
        self._held = weight
        if self._execution is not Execution.bf16:
            if self._columns % 64:
                raise ArgumentError(
                    f"OutputHead: {self._execution} needs input_features to be a multiple of 64, "
                    f"got {self._columns}"
                )
            linear = BlockFp8Linear(**shape)
            self._fp8 = (linear, *linear.quantize(weight))
            self._held = weight if self._refines else self._fp8[1]
            # Calls may come on any stream.
            backend.synchronize(stream)

        self._logits = Checker(
            "OutputHead.logits", [_X, _HELD, _LOGITS, WORKSPACE], (), self._describe_logits
        )
        self._top_k = Checker(
            "OutputHead.top_k",
            [_X, _HELD, _VALUES, _IDS, WORKSPACE],
            [Scalar("k", "dim", planned=True)],
            self._describe_top_k,
        )

    @property
    def execution(self) -> Execution:
        return self._execution

    @property
    def input_features(self) -> int:
        return self._columns

    @property
    def output_features(self) -> int:
        return self._rows

    def workspace_elements(self, tokens: int = 1, k: int | None = None) -> int:
        """Return the u32 elements of workspace that `logits` needs, or `top_k` if k is given."""
        owner = "OutputHead.workspace_elements"
        tokens = int(scalars.converter(owner, "tokens", "dim")(tokens))
        refinement = self._refinement.workspace_elements * self._refines
        if k is None:
            return tokens * refinement
        ranking: int = self._shortlist.words_per_rank * scalars.converter(owner, "k", "dim")(k)
        tokens = min(tokens, _PASS_TOKENS)
        return self._logit_words(tokens) + tokens * max(refinement, ranking)

    def logits(
        self,
        x: ArrayT,
        output: ArrayT | None = None,
        *,
        workspace: ArrayT | None = None,
        stream: Stream | None = None,
    ) -> ArrayT:
        """Return the logits of each token.

        Args:
            x: bf16[tokens, input_features], or one flat token.
            output: bf16|f32[tokens, output_features]. When omitted, it is allocated as bf16.
            workspace: At least `workspace_elements(tokens)` u32, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        arrays: list[Any] = [x, self._held, output, workspace]
        self._logits.check(arrays, (), stream)
        logits: ArrayT = arrays[2]
        self._project(x, logits, arrays[3], stream, exact=False)
        return logits

    def top_k(
        self,
        x: ArrayT,
        k: int,
        values: ArrayT | None = None,
        ids: ArrayT | None = None,
        *,
        workspace: ArrayT | None = None,
        stream: Stream | None = None,
    ) -> tuple[ArrayT, ArrayT]:
        """Return each token's k largest logits and their ids, descending.

        They are ranked on the f32 sums. Ties go to the lower id, and NaN comes last. A refined
        head runs exact for a k that its shortlist cannot cover.

        Args:
            x: bf16[tokens, input_features], or one flat token.
            k: At most 1024, and at most `output_features`.
            values: f32[tokens, k], allocated when omitted.
            ids: i64|i32|u32[tokens, k]. When omitted, it is allocated as i64.
            workspace: At least `workspace_elements(tokens, k)` u32, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        arrays: list[Any] = [x, self._held, values, ids, workspace]
        plan, usable, (*_, k), _ = self._top_k.check(arrays, (k,), stream)
        tokens, scratch = plan.work, usable[4]
        library = libraries.require_library("OutputHead.top_k", "workspace", scratch)
        exact = self._refines and k > self._shortlist.refined
        for first in range(0, tokens, _PASS_TOKENS):
            count = min(_PASS_TOKENS, tokens - first)
            parts = token_rows([usable[0], usable[2], usable[3]], tokens, first, count)
            logits = library.reinterpret(scratch[: count * self._rows], "f32")
            candidates = scratch[self._logit_words(count) :]
            self._project(parts[0], logits, candidates, stream, exact=exact)
            self._shortlist.collect(logits, candidates, k=k, finite_only=False, stream=stream)
            self._shortlist.rank(logits, candidates, *parts[1:], k=k, stream=stream)
        return arrays[2], arrays[3]

    def _project(
        self, x: ArrayT, logits: ArrayT, workspace: ArrayT, stream: Stream | None, *, exact: bool
    ) -> None:
        if self._fp8 is None or exact:
            self._dense.execute(x, self._held, logits, stream=stream)
            return
        linear, weight, scales = self._fp8
        linear.project(x, weight, scales, logits, stream=stream)
        if self._refines:
            self._refinement.execute(x, self._held, logits, workspace, stream=stream)

    def _logit_words(self, tokens: int) -> int:
        """Return the words of workspace before the candidates, which are aligned to 8 bytes."""
        return round_up(tokens * self._rows, 2)

    def _describe_input(self, call: Call) -> int:
        tokens = call.infer("tokens", "x", 0, (None, self._columns))
        call.expect("x", (tokens, self._columns))
        call.expect("weight", (self._rows, self._columns))
        return tokens

    def _describe_logits(self, call: Call) -> None:
        tokens = self._describe_input(call)
        call.expect("output", (tokens, self._rows))
        if self._refines:
            call.expect("workspace", (self.workspace_elements(tokens),))

    def _describe_top_k(self, call: Call, k: int) -> int:
        tokens, most = self._describe_input(call), self._shortlist.max_k
        call.require(k <= most, "k is at most 1024, and the vocabulary size.", f"k <= {most}", k=k)
        call.expect("values", (tokens, k))
        call.expect("ids", (tokens, k))
        call.expect("workspace", (self.workspace_elements(tokens, k),))
        return tokens

    def __repr__(self) -> str:
        return f"<OutputHead {self._columns} -> {self._rows}, {self._execution}>"


def _shape(call: Call) -> tuple[tuple[int, int], Backend]:
    rows = call.infer("output_features", "weight", 0, (None, None))
    columns = call.infer("input_features", "weight", 1, (None, None))
    call.expect("weight", (rows, columns))
    return (rows, columns), call.backend
