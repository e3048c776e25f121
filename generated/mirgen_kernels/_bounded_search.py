# _bounded_search.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/bounded_search.py
"""Runs `seed` and then `sift`. They do nothing in an exact pass."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class BoundedSearch(rt.Family):
    """Runs `seed` and then `sift`. They do nothing in an exact pass."""

    _source = rt.Source.beside(__file__, "_bounded_search.cu")
    _fields = ("input_features", "output_features")
    _kernel_names = ("seed", "sift")

    def __init__(self, *, input_features: int, output_features: int) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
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
    def seed(self) -> _BoundedSearch_seed:
        """Compute some promising rows exactly, for the scores that a candidate must reach.

        `ranks` and `noisy` say what the rules are likely to ask for, and only size the grid.
        """
        return _BoundedSearch_seed(self)

    @functools.cached_property
    def sift(self) -> _BoundedSearch_sift:
        """Compute each row whose ceiling reaches one of those scores."""
        return _BoundedSearch_sift(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "two_chunks": cls(input_features=64, output_features=4200),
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
            "warps": self._warps,
            "turns": self._turns,
        }


class _BoundedSearch_seed(rt.Kernel[BoundedSearch]):
    """`BoundedSearch.seed`. Call it, or `bind` it."""

    _name = "seed"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("exact_weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("records", "inout", ("u32",), ("tokens", "record_words"), align=16),
        rt.Buffer("rules", "in", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("state", "inout", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("marks", "in", ("u32",), ("tokens", ""), align=8, optional=True),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
    )
    _scalars = (
        rt.Scalar("vocabulary", "u32", planned=True),
        rt.Scalar("ranks", "u32", planned=True),
        rt.Scalar("noisy", "bool", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        marks: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        *,
        vocabulary: int,
        ranks: int,
        noisy: bool,
        stream: rt.Stream | None = None,
    ) -> None:
        """Compute some promising rows exactly, for the scores that a candidate must reach.

        `ranks` and `noisy` say what the rules are likely to ask for, and only size the grid.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            exact_weight: bf16[output_features, input_features], aligned to 16 bytes.
            records: u32[tokens, record_words], aligned to 16 bytes, changed in place.
            rules: u32[tokens, 16], aligned to 16 bytes.
            state: u32[tokens, fixed_words + ceil_div(vocabulary, 4096) * 1036], aligned to 16
                bytes, changed in place.
            marks: u32[tokens, 2 * vocabulary], aligned to 8 bytes, optional.
            bias: bf16[output_features], optional.
            vocabulary: u32.
            ranks: u32.
            noisy: bool.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run(
            [input, exact_weight, records, rules, state, marks, bias],
            (vocabulary, ranks, noisy),
            stream,
        )

    def bind(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        marks: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        *,
        vocabulary: int,
        ranks: int,
        noisy: bool,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [input, exact_weight, records, rules, state, marks, bias],
            (vocabulary, ranks, noisy),
            stream,
        )

    def _plan(
        self, spec: BoundedSearch, call: rt.Call, vocabulary: int, ranks: int, noisy: bool
    ) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        record_words = call.infer("record_words", "records", 1, (tokens, None))
        call.require(
            ranks >= 1 and ranks <= 1024,
            "The ranks are out of range.",
            "ranks >= 1 and ranks <= 1024",
            ranks=ranks,
        )
        call.require(
            vocabulary == spec.output_features,
            "The vocabulary is the weight's.",
            "vocabulary == output_features",
            vocabulary=vocabulary,
            output_features=spec.output_features,
        )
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
        call.expect("input", (tokens, spec.input_features))
        call.expect("exact_weight", (spec.output_features, spec.input_features))
        call.expect("records", (tokens, record_words))
        call.expect("rules", (tokens, 16))
        call.expect("state", (tokens, spec.fixed_words + rt.ceil_div(vocabulary, 4096) * 1036))
        call.expect("marks", (tokens, 2 * vocabulary))
        call.expect("bias", (spec.output_features,))
        return rt.Launch(
            grid=(
                ((8 if ranks == 1 else rt.round_up(4 * ranks, 256)) + (24 if noisy else 0)) // 8,
                tokens,
                1,
            ),
            block=(256, 1, 1),
            overlap=True,
            values=(
                ("tokens", "i64", tokens),
                ("record_words", "i64", record_words),
                ("input_stride0", "i64", call.stride("input", 0)),
            ),
        )

    def _launch_bounds(self, spec: BoundedSearch) -> rt.Bounds:
        return (256, 1, 1), 2


class _BoundedSearch_sift(rt.Kernel[BoundedSearch]):
    """`BoundedSearch.sift`. Call it, or `bind` it."""

    _name = "sift"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("exact_weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("records", "inout", ("u32",), ("tokens", "record_words"), align=16),
        rt.Buffer("rules", "in", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("state", "inout", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("marks", "in", ("u32",), ("tokens", ""), align=8, optional=True),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
    )
    _scalars = (
        rt.Scalar("vocabulary", "u32", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        marks: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        *,
        vocabulary: int,
        stream: rt.Stream | None = None,
    ) -> None:
        """Compute each row whose ceiling reaches one of those scores.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            exact_weight: bf16[output_features, input_features], aligned to 16 bytes.
            records: u32[tokens, record_words], aligned to 16 bytes, changed in place.
            rules: u32[tokens, 16], aligned to 16 bytes.
            state: u32[tokens, fixed_words + ceil_div(vocabulary, 4096) * 1036], aligned to 16
                bytes, changed in place.
            marks: u32[tokens, 2 * vocabulary], aligned to 8 bytes, optional.
            bias: bf16[output_features], optional.
            vocabulary: u32.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([input, exact_weight, records, rules, state, marks, bias], (vocabulary,), stream)

    def bind(
        self,
        input: rt.ArrayT,
        exact_weight: rt.ArrayT,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        marks: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        *,
        vocabulary: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [input, exact_weight, records, rules, state, marks, bias], (vocabulary,), stream
        )

    def _plan(self, spec: BoundedSearch, call: rt.Call, vocabulary: int) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        record_words = call.infer("record_words", "records", 1, (tokens, None))
        call.require(
            vocabulary == spec.output_features,
            "The vocabulary is the weight's.",
            "vocabulary == output_features",
            vocabulary=vocabulary,
            output_features=spec.output_features,
        )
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
        call.expect("input", (tokens, spec.input_features))
        call.expect("exact_weight", (spec.output_features, spec.input_features))
        call.expect("records", (tokens, record_words))
        call.expect("rules", (tokens, 16))
        call.expect("state", (tokens, spec.fixed_words + rt.ceil_div(vocabulary, 4096) * 1036))
        call.expect("marks", (tokens, 2 * vocabulary))
        call.expect("bias", (spec.output_features,))
        return rt.Launch(
            grid=(rt.ceil_div(vocabulary, 4096) * 256 // 64, rt.ceil_div(tokens, 16), 1),
            block=(256, 1, 1),
            overlap=True,
            values=(
                ("tokens", "i64", tokens),
                ("record_words", "i64", record_words),
                ("input_stride0", "i64", call.stride("input", 0)),
            ),
        )

    def _launch_bounds(self, spec: BoundedSearch) -> rt.Bounds:
        return (256, 1, 1), 2
