# _shortlist.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/shortlist.py
"""Selects in two steps: the best k of each chunk of logits, then the best k of those."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class Shortlist(rt.Family):
    """Selects in two steps: the best k of each chunk of logits, then the best k of those.

    A candidate is a 64-bit key, kept as two words. The kernels overlap the ones before them.
    """

    _source = rt.Source.beside(__file__, "_shortlist.cu")
    _fields = ("input_features", "output_features")
    _kernel_names = ("collect", "refine", "rescore", "rank")

    def __init__(self, *, input_features: int, output_features: int) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
        self._seal()

    @functools.cached_property
    def _row_bytes(self) -> int:
        return 2 * self.input_features

    @functools.cached_property
    def _warps(self) -> int:
        """The warps that share a tile. They take turns at 128-byte pieces of its rows.

        This fixes the order of every sum, so it is not tunable.
        """
        return min(8, rt.ceil_div(self._row_bytes, 2 * 128))

    @functools.cached_property
    def _turns(self) -> int:
        return rt.ceil_div(self._row_bytes, 128 * self._warps)

    @functools.cached_property
    def chunks(self) -> int:
        return rt.ceil_div(self.output_features, 4096)

    @functools.cached_property
    def words_per_rank(self) -> int:
        """A token needs k times this much workspace."""
        return 2 * self.chunks

    @functools.cached_property
    def refined(self) -> int:
        """The logits that `refine` computes again."""
        return 128

    @functools.cached_property
    def max_k(self) -> int:
        return min(1024, self.output_features)

    @functools.cached_property
    def collect(self) -> _Shortlist_collect:
        """Keep the k largest logits of each chunk. With `finite_only`, infinities count as NaN."""
        return _Shortlist_collect(self)

    @functools.cached_property
    def refine(self) -> _Shortlist_refine:
        """Overwrite the largest finite logits, collected with k = `refined`, with exact ones."""
        return _Shortlist_refine(self)

    @functools.cached_property
    def rescore(self) -> _Shortlist_rescore:
        """Write the largest f32 logits, collected with k = `refined`, as exact candidates."""
        return _Shortlist_rescore(self)

    @functools.cached_property
    def rank(self) -> _Shortlist_rank:
        """Write the k best of each token's `count` candidates, descending."""
        return _Shortlist_rank(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "few_rows": cls(input_features=33, output_features=50),
            "three_chunks": cls(input_features=192, output_features=8300),
            "gpt_oss": cls(input_features=2880, output_features=201088),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.input_features <= 2 ** 30 and self.output_features <= 2 ** 30,
            "indexable",
            "Rows and columns are counted in 32 bits.",
            "input_features <= 2 ** 30 and output_features <= 2 ** 30",
            input_features=self.input_features,
            output_features=self.output_features,
        )

    def _constants(self) -> rt.Constants:
        return {
            "input_features": self.input_features,
            "output_features": self.output_features,
            "warps": self._warps,
            "turns": self._turns,
            "chunks": self.chunks,
        }


class _Shortlist_collect(rt.Kernel[Shortlist]):
    """`Shortlist.collect`. Call it, or `bind` it."""

    _name = "collect"
    _buffers = (
        rt.Buffer("logits", "in", ("bf16", "f32"), ("tokens", "output_features")),
        rt.Buffer("workspace", "inout", ("u32",), ("",), align=8, at_least=True),
        rt.Buffer("mask", "in", ("bool",), ("tokens", "output_features"), strided=1, optional=True),
    )
    _scalars = (
        rt.Scalar("k", "u32", planned=True),
        rt.Scalar("finite_only", "bool"),
    )

    def __call__(
        self,
        logits: rt.ArrayT,
        workspace: rt.ArrayT,
        mask: rt.ArrayT | None = None,
        *,
        k: int,
        finite_only: bool,
        stream: rt.Stream | None = None,
    ) -> None:
        """Keep the k largest logits of each chunk. With `finite_only`, infinities count as NaN.

        Args:
            logits: bf16|f32[tokens, output_features].
            workspace: u32[tokens * words_per_rank * k], or longer, aligned to 8 bytes, changed
                in place.
            mask: bool[tokens, output_features], any stride on 1 leading axis, optional.
            k: u32.
            finite_only: bool.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([logits, workspace, mask], (k, finite_only), stream)

    def bind(
        self,
        logits: rt.ArrayT,
        workspace: rt.ArrayT,
        mask: rt.ArrayT | None = None,
        *,
        k: int,
        finite_only: bool,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([logits, workspace, mask], (k, finite_only), stream)

    def _plan(self, spec: Shortlist, call: rt.Call, k: int) -> rt.Launch:
        tokens = call.infer("tokens", "logits", 0, (None, spec.output_features))
        call.require(k >= 1 and k <= 1024, "k is out of range.", "k >= 1 and k <= 1024", k=k)
        call.expect("logits", (tokens, spec.output_features))
        call.expect("workspace", (tokens * spec.words_per_rank * k,))
        call.expect("mask", (tokens, spec.output_features))
        return rt.Launch(
            grid=(tokens * spec.chunks, 1, 1),
            block=(512, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("mask_stride0", "i64", call.stride("mask", 0))),
        )

    def _launch_bounds(self, spec: Shortlist) -> rt.Bounds:
        return (512, 1, 1), 2


class _Shortlist_refine(rt.Kernel[Shortlist]):
    """`Shortlist.refine`. Call it, or `bind` it."""

    _name = "refine"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("exact_weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("logits", "inout", ("bf16", "f32"), ("tokens", "output_features")),
        rt.Buffer("workspace", "inout", ("u32",), ("",), align=8, at_least=True),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        logits: rt.ArrayT,
        workspace: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> None:
        """Overwrite the largest finite logits, collected with k = `refined`, with exact ones.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            exact_weight: bf16[output_features, input_features], aligned to 16 bytes.
            logits: bf16|f32[tokens, output_features], changed in place.
            workspace: u32[tokens * words_per_rank * 128], or longer, aligned to 8 bytes, changed
                in place.
            bias: bf16[output_features], optional.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([input, exact_weight, logits, workspace, bias], (), stream)

    def bind(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        logits: rt.ArrayT,
        workspace: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, exact_weight, logits, workspace, bias], (), stream)

    def _plan(self, spec: Shortlist, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.expect("input", (tokens, spec.input_features))
        call.expect("exact_weight", (spec.output_features, spec.input_features))
        call.expect("logits", (tokens, spec.output_features))
        call.expect("workspace", (tokens * spec.words_per_rank * 128,))
        call.expect("bias", (spec.output_features,))
        return rt.Launch(
            grid=(tokens * 8, 1, 1),
            block=(512, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: Shortlist) -> rt.Bounds:
        return (512, 1, 1), 1


class _Shortlist_rescore(rt.Kernel[Shortlist]):
    """`Shortlist.rescore`. Call it, or `bind` it."""

    _name = "rescore"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("exact_weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("workspace", "inout", ("u32",), ("",), align=8, at_least=True),
        rt.Buffer("rescored", "out", ("u32",), ("",), align=8, at_least=True),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        workspace: rt.ArrayT,
        rescored: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write the largest f32 logits, collected with k = `refined`, as exact candidates.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            exact_weight: bf16[output_features, input_features], aligned to 16 bytes.
            workspace: u32[tokens * words_per_rank * 128], or longer, aligned to 8 bytes, changed
                in place.
            rescored: u32[tokens * 2 * 128], or longer, aligned to 8 bytes, allocated when
                omitted.
            bias: bf16[output_features], optional.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            rescored
        """
        result: rt.ArrayT = self._run([input, exact_weight, workspace, rescored, bias], (), stream)
        return result

    def bind(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        workspace: rt.ArrayT,
        rescored: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, exact_weight, workspace, rescored, bias], (), stream)

    def _plan(self, spec: Shortlist, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.expect("input", (tokens, spec.input_features))
        call.expect("exact_weight", (spec.output_features, spec.input_features))
        call.expect("workspace", (tokens * spec.words_per_rank * 128,))
        call.expect("rescored", (tokens * 2 * 128,))
        call.expect("bias", (spec.output_features,))
        return rt.Launch(
            grid=(tokens * 8, 1, 1),
            block=(512, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: Shortlist) -> rt.Bounds:
        return (512, 1, 1), 1


class _Shortlist_rank(rt.Kernel[Shortlist]):
    """`Shortlist.rank`. Call it, or `bind` it."""

    _name = "rank"
    _buffers = (
        rt.Buffer("candidates", "in", ("u32",), ("",), align=8, at_least=True),
        rt.Buffer("values", "out", ("f32",), ("tokens", "k")),
        rt.Buffer("ids", "out", ("i64", "i32", "u32"), ("tokens", "k")),
    )
    _scalars = (
        rt.Scalar("tokens", "u32", planned=True),
        rt.Scalar("k", "u32", planned=True),
        rt.Scalar("count", "u32", planned=True),
    )

    def __call__(
        self,
        candidates: rt.ArrayT,
        values: rt.ArrayT | None = None,
        ids: rt.ArrayT | None = None,
        *,
        tokens: int,
        k: int,
        count: int,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT]:
        """Write the k best of each token's `count` candidates, descending.

        Args:
            candidates: u32[tokens * 2 * count], or longer, aligned to 8 bytes.
            values: f32[tokens, k], allocated when omitted.
            ids: i64|i32|u32[tokens, k], allocated when omitted.
            tokens: u32.
            k: u32.
            count: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            values, ids
        """
        result: tuple[rt.ArrayT, rt.ArrayT] = self._run(
            [candidates, values, ids], (tokens, k, count), stream
        )
        return result

    def bind(
        self,
        candidates: rt.ArrayT,
        values: rt.ArrayT | None = None,
        ids: rt.ArrayT | None = None,
        *,
        tokens: int,
        k: int,
        count: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([candidates, values, ids], (tokens, k, count), stream)

    def _plan(self, spec: Shortlist, call: rt.Call, tokens: int, k: int, count: int) -> rt.Launch:
        call.require(
            k >= 1 and k <= min(count, spec.max_k),
            "k is out of range.",
            "k >= 1 and k <= min(count, max_k)",
            k=k,
            count=count,
            max_k=spec.max_k,
        )
        call.expect("candidates", (tokens * 2 * count,))
        call.expect("values", (tokens, k))
        call.expect("ids", (tokens, k))
        return rt.Launch(grid=(tokens, 1, 1), block=(512, 1, 1), overlap=True)

    def _launch_bounds(self, spec: Shortlist) -> rt.Bounds:
        return (512, 1, 1), 1
