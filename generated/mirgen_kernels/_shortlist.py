# _shortlist.py: written by `mirgen build`. Do not edit.
# Its spec is specs/shortlist.py
"""Selects in two steps: the best k of each chunk of logits, then the best k of those."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class Shortlist(rt.Family):
    """Selects in two steps: the best k of each chunk of logits, then the best k of those.

    A candidate is a 64-bit key, kept as two words of the workspace.
    """

    _source = rt.Source.beside(__file__, "_shortlist.cu")
    _fields = ("input_features", "output_features")
    _kernel_names = ("collect", "refine", "rank")

    def __init__(self, *, input_features: int, output_features: int) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
        self._seal()

    @property
    def _row_bytes(self) -> int:
        return 2 * self.input_features

    @property
    def _warps(self) -> int:
        """The warps that share a tile. They take turns at 128-byte pieces of its rows."""
        return min(8, rt.ceil_div(self._row_bytes, 2 * 128))

    @property
    def _turns(self) -> int:
        return rt.ceil_div(self._row_bytes, 128 * self._warps)

    @property
    def _batch(self) -> int:
        """The pieces that a warp loads before it uses any. DRAM is fastest on whole rows."""
        return min(3, self._turns)

    @property
    def _resident_warps(self) -> int:
        """Sets the registers. Left alone, ptxas saves some by not starting all loads at once."""
        return 32 if self._batch <= 2 else 24

    @property
    def chunks(self) -> int:
        return rt.ceil_div(self.output_features, 4096)

    @property
    def words_per_rank(self) -> int:
        """A token needs k times this much workspace."""
        return 2 * self.chunks

    @property
    def refined(self) -> int:
        """The logits that `refine` computes again."""
        return 128

    @property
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
    def rank(self) -> _Shortlist_rank:
        """Write the k largest logits and their ids, descending, with ties to the lower id."""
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
            "batch": self._batch,
            "chunks": self.chunks,
        }


class _Shortlist_collect(rt.Kernel[Shortlist]):
    """`Shortlist.collect`. Call it, or `bind` it."""

    _name = "collect"
    _buffers = (
        rt.Buffer("logits", "in", ("bf16", "f32"), ("tokens", "output_features")),
        rt.Buffer("workspace", "inout", ("u32",), ("",), align=8, at_least=True),
    )
    _scalars = (
        rt.Scalar("k", "u32", planned=True),
        rt.Scalar("finite_only", "bool"),
    )

    def __call__(
        self,
        logits: rt.ArrayT,
        workspace: rt.ArrayT,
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
            k: u32.
            finite_only: bool.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([logits, workspace], (k, finite_only), stream)

    def bind(
        self,
        logits: rt.ArrayT,
        workspace: rt.ArrayT,
        *,
        k: int,
        finite_only: bool,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([logits, workspace], (k, finite_only), stream)

    def _plan(self, spec: Shortlist, call: rt.Call, k: int) -> rt.Launch:
        tokens = call.infer("tokens", "logits", 0, (None, spec.output_features))
        call.require(k >= 1 and k <= 1024, "k is out of range.", "k >= 1 and k <= 1024", k=k)
        call.expect("logits", (tokens, spec.output_features))
        call.expect("workspace", (tokens * spec.words_per_rank * k,))
        return rt.Launch(
            grid=(tokens * spec.chunks, 1, 1),
            block=(512, 1, 1),
            values=(("tokens", "i64", tokens),),
        )

    def _launch_bounds(self, spec: Shortlist) -> rt.Bounds:
        return (512, 1, 1), 1


class _Shortlist_refine(rt.Kernel[Shortlist]):
    """`Shortlist.refine`. Call it, or `bind` it."""

    _name = "refine"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("exact_weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("logits", "inout", ("bf16", "f32"), ("tokens", "output_features")),
        rt.Buffer("workspace", "inout", ("u32",), ("",), align=8, at_least=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        logits: rt.ArrayT,
        workspace: rt.ArrayT,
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
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([input, exact_weight, logits, workspace], (), stream)

    def bind(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        logits: rt.ArrayT,
        workspace: rt.ArrayT,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, exact_weight, logits, workspace], (), stream)

    def _plan(self, spec: Shortlist, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.expect("input", (tokens, spec.input_features))
        call.expect("exact_weight", (spec.output_features, spec.input_features))
        call.expect("logits", (tokens, spec.output_features))
        call.expect("workspace", (tokens * spec.words_per_rank * 128,))
        return rt.Launch(
            grid=(tokens * (128 // 16), 1, 1),
            block=(512, 1, 1),
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: Shortlist) -> rt.Bounds:
        return (512, 1, 1), 1


class _Shortlist_rank(rt.Kernel[Shortlist]):
    """`Shortlist.rank`. Call it, or `bind` it."""

    _name = "rank"
    _buffers = (
        rt.Buffer("logits", "in", ("f32",), ("tokens", "output_features")),
        rt.Buffer("workspace", "inout", ("u32",), ("",), align=8, at_least=True),
        rt.Buffer("values", "out", ("f32",), ("tokens", "k")),
        rt.Buffer("ids", "out", ("i64", "i32", "u32"), ("tokens", "k")),
    )
    _scalars = (
        rt.Scalar("k", "u32", planned=True),
    )

    def __call__(
        self,
        logits: rt.ArrayT,
        workspace: rt.ArrayT,
        values: rt.ArrayT | None = None,
        ids: rt.ArrayT | None = None,
        *,
        k: int,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT]:
        """Write the k largest logits and their ids, descending, with ties to the lower id.

        Args:
            logits: f32[tokens, output_features].
            workspace: u32[tokens * words_per_rank * k], or longer, aligned to 8 bytes, changed
                in place.
            values: f32[tokens, k], allocated when omitted.
            ids: i64|i32|u32[tokens, k], allocated when omitted.
            k: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            values, ids
        """
        result: tuple[rt.ArrayT, rt.ArrayT] = self._run(
            [logits, workspace, values, ids], (k,), stream
        )
        return result

    def bind(
        self,
        logits: rt.ArrayT,
        workspace: rt.ArrayT,
        values: rt.ArrayT | None = None,
        ids: rt.ArrayT | None = None,
        *,
        k: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([logits, workspace, values, ids], (k,), stream)

    def _plan(self, spec: Shortlist, call: rt.Call, k: int) -> rt.Launch:
        tokens = call.infer("tokens", "logits", 0, (None, spec.output_features))
        call.require(
            k >= 1 and k <= spec.max_k,
            "k is out of range.",
            "k >= 1 and k <= max_k",
            k=k,
            max_k=spec.max_k,
        )
        call.expect("logits", (tokens, spec.output_features))
        call.expect("workspace", (tokens * spec.words_per_rank * k,))
        call.expect("values", (tokens, k))
        call.expect("ids", (tokens, k))
        return rt.Launch(
            grid=(tokens, 1, 1), block=(512, 1, 1), values=(("tokens", "i64", tokens),)
        )

    def _launch_bounds(self, spec: Shortlist) -> rt.Bounds:
        return (512, 1, 1), 1
