# _row_norm.py: written by `mirgen build`. Do not edit.
# Its spec is specs/norm/row_norm.py
"""Each kernel ends with `output = x / sqrt(mean(x * x) + eps) * (weight + offset)`."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class RowNorm(rt.Family):
    """Each kernel ends with `output = x / sqrt(mean(x * x) + eps) * (weight + offset)`."""

    _source = rt.Source.beside(__file__, "_row_norm.cu")
    _fields = ("hidden", "terms_each")
    _kernel_names = ("normalize", "embed", "add")

    def __init__(self, *, hidden: int, terms_each: int = 1) -> None:
        self.hidden: Final = self._integer("hidden", hidden, "dim")
        self.terms_each: Final = self._integer("terms_each", terms_each, "dim")
        self._seal()

    @functools.cached_property
    def _threads(self) -> int:
        return min(512, rt.round_up(rt.ceil_div(self.hidden, 8), 32))

    @functools.cached_property
    def normalize(self) -> _RowNorm_normalize:
        """The kernel `normalize`."""
        return _RowNorm_normalize(self)

    @functools.cached_property
    def embed(self) -> _RowNorm_embed:
        """Start a residual stream from scaled rows. Each length that is not negative grows."""
        return _RowNorm_embed(self)

    @functools.cached_property
    def add(self) -> _RowNorm_add:
        """Add a branch to the stream: the sum of its terms by `routing`, normalized by `inner`.

        The kernel just ahead of it may have written only the terms.
        """
        return _RowNorm_add(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "ragged": cls(hidden=37, terms_each=1),
            "wide": cls(hidden=5120, terms_each=3),
        }

    def _constants(self) -> rt.Constants:
        return {
            "hidden": self.hidden,
            "terms_each": self.terms_each,
            "threads": self._threads,
        }


class _RowNorm_normalize(rt.Kernel[RowNorm]):
    """`RowNorm.normalize`. Call it, or `bind` it."""

    _name = "normalize"
    _buffers = (
        rt.Buffer("input", "in", ("bf16", "f16"), ("tokens", "hidden"), strided=1),
        rt.Buffer("weight", "in", ("u16",), ("",)),
        rt.Buffer("output", "out", "input", ("tokens", "hidden"), may_alias="input"),
    )
    _scalars = (
        rt.Scalar("kind", "u32", planned=True),
        rt.Scalar("eps", "f32"),
        rt.Scalar("offset", "f32"),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        kind: int,
        eps: float,
        offset: float,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Launch `normalize`.

        Args:
            input: bf16|f16[tokens, hidden], any stride on 1 leading axis.
            weight: u16[2 * hidden if kind == 2 else hidden].
            output: [tokens, hidden], with the dtype of input, may be input itself, allocated
                when omitted.
            kind: u32.
            eps: f32.
            offset: f32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([input, weight, output], (kind, eps, offset), stream)
        return result

    def bind(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        kind: int,
        eps: float,
        offset: float,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, weight, output], (kind, eps, offset), stream)

    def _plan(self, spec: RowNorm, call: rt.Call, kind: int) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.hidden))
        call.expect("input", (tokens, spec.hidden))
        call.expect("weight", (2 * spec.hidden if kind == 2 else spec.hidden,))
        call.expect("output", (tokens, spec.hidden))
        return rt.Launch(
            grid=(tokens, 1, 1),
            block=(spec._threads, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: RowNorm) -> rt.Bounds:
        return (spec._threads, 1, 1), 0


class _RowNorm_embed(rt.Kernel[RowNorm]):
    """`RowNorm.embed`. Call it, or `bind` it."""

    _name = "embed"
    _buffers = (
        rt.Buffer("ids", "in", ("i64",), ("tokens",)),
        rt.Buffer("table", "in", ("u16",), ("vocabulary", "hidden")),
        rt.Buffer("weight", "in", ("u16",), ("",)),
        rt.Buffer("residual", "out", ("f32",), ("tokens", "hidden")),
        rt.Buffer("output", "out", ("bf16", "f16"), ("tokens", "hidden")),
        rt.Buffer("lengths", "inout", ("i32",), ("tokens",), optional=True),
    )
    _scalars = (
        rt.Scalar("table_kind", "u32"),
        rt.Scalar("scale", "f32"),
        rt.Scalar("kind", "u32", planned=True),
        rt.Scalar("eps", "f32"),
        rt.Scalar("offset", "f32"),
    )

    def __call__(
        self,
        ids: rt.ArrayT,
        table: rt.ArrayT,
        weight: rt.ArrayT,
        residual: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        lengths: rt.ArrayT | None = None,
        *,
        table_kind: int,
        scale: float,
        kind: int,
        eps: float,
        offset: float,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT]:
        """Start a residual stream from scaled rows. Each length that is not negative grows.

        Args:
            ids: i64[tokens].
            table: u16[vocabulary, hidden].
            weight: u16[2 * hidden if kind == 2 else hidden].
            residual: f32[tokens, hidden], allocated when omitted.
            output: bf16|f16[tokens, hidden], allocated when omitted.
            lengths: i32[tokens], changed in place, optional.
            table_kind: u32.
            scale: f32.
            kind: u32.
            eps: f32.
            offset: f32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            residual, output
        """
        result: tuple[rt.ArrayT, rt.ArrayT] = self._run(
            [ids, table, weight, residual, output, lengths],
            (table_kind, scale, kind, eps, offset),
            stream,
        )
        return result

    def bind(
        self,
        ids: rt.ArrayT,
        table: rt.ArrayT,
        weight: rt.ArrayT,
        residual: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        lengths: rt.ArrayT | None = None,
        *,
        table_kind: int,
        scale: float,
        kind: int,
        eps: float,
        offset: float,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [ids, table, weight, residual, output, lengths],
            (table_kind, scale, kind, eps, offset),
            stream,
        )

    def _plan(self, spec: RowNorm, call: rt.Call, kind: int) -> rt.Launch:
        tokens = call.infer("tokens", "ids", 0, (None,))
        vocabulary = call.infer("vocabulary", "table", 0, (None, spec.hidden))
        call.expect("ids", (tokens,))
        call.expect("table", (vocabulary, spec.hidden))
        call.expect("weight", (2 * spec.hidden if kind == 2 else spec.hidden,))
        call.expect("residual", (tokens, spec.hidden))
        call.expect("output", (tokens, spec.hidden))
        call.expect("lengths", (tokens,))
        return rt.Launch(
            grid=(tokens, 1, 1),
            block=(spec._threads, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("vocabulary", "i64", vocabulary)),
        )

    def _launch_bounds(self, spec: RowNorm) -> rt.Bounds:
        return (spec._threads, 1, 1), 0


class _RowNorm_add(rt.Kernel[RowNorm]):
    """`RowNorm.add`. Call it, or `bind` it."""

    _name = "add"
    _buffers = (
        rt.Buffer("residual", "inout", ("f32",), ("tokens", "hidden")),
        rt.Buffer("terms", "in", ("bf16", "f16"), ("", "hidden")),
        rt.Buffer("weight", "in", ("u16",), ("",)),
        rt.Buffer("output", "out", "terms", ("tokens", "hidden")),
        rt.Buffer("routing", "in", ("f32",), ("tokens", "terms_each"), optional=True),
        rt.Buffer("inner", "in", ("u16",), ("",), optional=True),
    )
    _scalars = (
        rt.Scalar("kind", "u32", planned=True),
        rt.Scalar("eps", "f32"),
        rt.Scalar("offset", "f32"),
        rt.Scalar("inner_kind", "u32", planned=True),
        rt.Scalar("inner_eps", "f32"),
        rt.Scalar("inner_offset", "f32"),
    )

    def __call__(
        self,
        residual: rt.ArrayT,
        terms: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        routing: rt.ArrayT | None = None,
        inner: rt.ArrayT | None = None,
        *,
        kind: int,
        eps: float,
        offset: float,
        inner_kind: int = 0,
        inner_eps: float = 0.0,
        inner_offset: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Add a branch to the stream: the sum of its terms by `routing`, normalized by `inner`.

        The kernel just ahead of it may have written only the terms.

        Args:
            residual: f32[tokens, hidden], changed in place.
            terms: bf16|f16[tokens * terms_each, hidden].
            weight: u16[2 * hidden if kind == 2 else hidden].
            output: [tokens, hidden], with the dtype of terms, allocated when omitted.
            routing: f32[tokens, terms_each], optional.
            inner: u16[2 * hidden if inner_kind == 2 else hidden], optional.
            kind: u32.
            eps: f32.
            offset: f32.
            inner_kind: u32. Defaults to 0.
            inner_eps: f32. Defaults to 0.0.
            inner_offset: f32. Defaults to 0.0.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [residual, terms, weight, output, routing, inner],
            (kind, eps, offset, inner_kind, inner_eps, inner_offset),
            stream,
        )
        return result

    def bind(
        self,
        residual: rt.ArrayT,
        terms: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        routing: rt.ArrayT | None = None,
        inner: rt.ArrayT | None = None,
        *,
        kind: int,
        eps: float,
        offset: float,
        inner_kind: int = 0,
        inner_eps: float = 0.0,
        inner_offset: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [residual, terms, weight, output, routing, inner],
            (kind, eps, offset, inner_kind, inner_eps, inner_offset),
            stream,
        )

    def _plan(self, spec: RowNorm, call: rt.Call, kind: int, inner_kind: int) -> rt.Launch:
        tokens = call.infer("tokens", "residual", 0, (None, spec.hidden))
        call.expect("residual", (tokens, spec.hidden))
        call.expect("terms", (tokens * spec.terms_each, spec.hidden))
        call.expect("weight", (2 * spec.hidden if kind == 2 else spec.hidden,))
        call.expect("output", (tokens, spec.hidden))
        call.expect("routing", (tokens, spec.terms_each))
        call.expect("inner", (2 * spec.hidden if inner_kind == 2 else spec.hidden,))
        return rt.Launch(
            grid=(tokens, 1, 1),
            block=(spec._threads, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens),),
        )

    def _launch_bounds(self, spec: RowNorm) -> rt.Bounds:
        return (spec._threads, 1, 1), 0
