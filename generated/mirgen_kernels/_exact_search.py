# _exact_search.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/exact_search.py
"""Runs `tally` and then `gather`. They do nothing in a pass that is not exact."""

from __future__ import annotations

import functools
from typing import Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class ExactSearch(rt.Family):
    """Runs `tally` and then `gather`. They do nothing in a pass that is not exact."""

    _source = rt.Source.beside(__file__, "_exact_search.cu")
    _fields = ()
    _kernel_names = ("tally", "gather")

    def __init__(self) -> None:
        self._seal()

    @functools.cached_property
    def pass_tokens(self) -> int:
        return 64

    @functools.cached_property
    def rules_words(self) -> int:
        return 16

    @functools.cached_property
    def chunk(self) -> int:
        """The ids of one block."""
        return 4096

    @functools.cached_property
    def fixed_words(self) -> int:
        """A token's state has these, and `chunk_words` for each chunk."""
        return 16 + 8240

    @functools.cached_property
    def chunk_words(self) -> int:
        return 1036

    @functools.cached_property
    def tally(self) -> _ExactSearch_tally:
        """Find a threshold for the best ids, and the bin of scores in which top-p ends."""
        return _ExactSearch_tally(self)

    @functools.cached_property
    def gather(self) -> _ExactSearch_gather:
        """List the ids that reach the threshold, lie in that bin, or may win with their noise."""
        return _ExactSearch_gather(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "default": cls(),
        }

    def _constants(self) -> rt.Constants:
        return {
            "chunk": self.chunk,
        }


class _ExactSearch_tally(rt.Kernel[ExactSearch]):
    """`ExactSearch.tally`. Call it, or `bind` it."""

    _name = "tally"
    _buffers = (
        rt.Buffer("records", "inout", ("u32",), ("tokens", "record_words"), align=16),
        rt.Buffer("rules", "in", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("state", "inout", ("u32",), ("tokens", ""), align=16),
    )
    _scalars = (
        rt.Scalar("vocabulary", "u32", planned=True),
    )

    def __call__(
        self,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        *,
        vocabulary: int,
        stream: rt.Stream | None = None,
    ) -> None:
        """Find a threshold for the best ids, and the bin of scores in which top-p ends.

        Args:
            records: u32[tokens, record_words], aligned to 16 bytes, changed in place.
            rules: u32[tokens, 16], aligned to 16 bytes.
            state: u32[tokens, fixed_words + ceil_div(vocabulary, 4096) * 1036], aligned to 16
                bytes, changed in place.
            vocabulary: u32.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([records, rules, state], (vocabulary,), stream)

    def bind(
        self,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        *,
        vocabulary: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([records, rules, state], (vocabulary,), stream)

    def _plan(self, spec: ExactSearch, call: rt.Call, vocabulary: int) -> rt.Launch:
        tokens = call.infer("tokens", "rules", 0, (None, 16))
        record_words = call.infer("record_words", "records", 1, (tokens, None))
        call.require(
            (record_words % 4 == 0 and record_words >= 3 * rt.round_up(vocabulary, 32))
            and tokens <= 64
            and (vocabulary >= 1 and vocabulary <= 2 ** 30),
            "These are not a pass's sizes.",
            "(record_words % 4 == 0 and record_words >= 3 * round_up(vocabulary, 32)) and tokens "
            "<= 64 and (vocabulary >= 1 and vocabulary <= 2 ** 30)",
            record_words=record_words,
            vocabulary=vocabulary,
            tokens=tokens,
        )
        call.expect("records", (tokens, record_words))
        call.expect("rules", (tokens, 16))
        call.expect("state", (tokens, spec.fixed_words + rt.ceil_div(vocabulary, 4096) * 1036))
        return rt.Launch(
            grid=(rt.ceil_div(vocabulary, 4096) + 1, tokens, 1),
            block=(256, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("record_words", "i64", record_words)),
        )

    def _launch_bounds(self, spec: ExactSearch) -> rt.Bounds:
        return (256, 1, 1), 4


class _ExactSearch_gather(rt.Kernel[ExactSearch]):
    """`ExactSearch.gather`. Call it, or `bind` it."""

    _name = "gather"
    _buffers = (
        rt.Buffer("records", "inout", ("u32",), ("tokens", "record_words"), align=16),
        rt.Buffer("rules", "in", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("state", "inout", ("u32",), ("tokens", ""), align=16),
    )
    _scalars = (
        rt.Scalar("vocabulary", "u32", planned=True),
    )

    def __call__(
        self,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        *,
        vocabulary: int,
        stream: rt.Stream | None = None,
    ) -> None:
        """List the ids that reach the threshold, lie in that bin, or may win with their noise.

        Args:
            records: u32[tokens, record_words], aligned to 16 bytes, changed in place.
            rules: u32[tokens, 16], aligned to 16 bytes.
            state: u32[tokens, fixed_words + ceil_div(vocabulary, 4096) * 1036], aligned to 16
                bytes, changed in place.
            vocabulary: u32.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([records, rules, state], (vocabulary,), stream)

    def bind(
        self,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        *,
        vocabulary: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([records, rules, state], (vocabulary,), stream)

    def _plan(self, spec: ExactSearch, call: rt.Call, vocabulary: int) -> rt.Launch:
        tokens = call.infer("tokens", "rules", 0, (None, 16))
        record_words = call.infer("record_words", "records", 1, (tokens, None))
        call.require(
            (record_words % 4 == 0 and record_words >= 3 * rt.round_up(vocabulary, 32))
            and tokens <= 64
            and (vocabulary >= 1 and vocabulary <= 2 ** 30),
            "These are not a pass's sizes.",
            "(record_words % 4 == 0 and record_words >= 3 * round_up(vocabulary, 32)) and tokens "
            "<= 64 and (vocabulary >= 1 and vocabulary <= 2 ** 30)",
            record_words=record_words,
            vocabulary=vocabulary,
            tokens=tokens,
        )
        call.expect("records", (tokens, record_words))
        call.expect("rules", (tokens, 16))
        call.expect("state", (tokens, spec.fixed_words + rt.ceil_div(vocabulary, 4096) * 1036))
        return rt.Launch(
            grid=(rt.ceil_div(vocabulary, 4096), tokens, 1),
            block=(256, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("record_words", "i64", record_words)),
        )

    def _launch_bounds(self, spec: ExactSearch) -> rt.Bounds:
        return (256, 1, 1), 4
