# _draw.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/draw.py
"""Turns settings into rules, and candidates into results."""

from __future__ import annotations

import functools
from typing import Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class Draw(rt.Family):
    """Turns settings into rules, and candidates into results."""

    _source = rt.Source.beside(__file__, "_draw.cu")
    _fields = ()
    _kernel_names = ("prepare", "pick", "rank", "extend")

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
    def exact_in_sum(self) -> int:
        """A normalizer from a scan takes at least so many of the best scores exactly."""
        return 20

    @functools.cached_property
    def prepare(self) -> _Draw_prepare:
        """Write each token's rules, and move the generator on. An array takes a scalar's place.

        A `top_k` of 0 is the whole vocabulary. The best `ranks` ids are sorted in any case. The
        first word of the rules says whether the pass works from exact logits: if `exact`, or if
        some token's settings need them.
        """
        return _Draw_prepare(self)

    @functools.cached_property
    def pick(self) -> _Draw_pick:
        """Draw from the candidates. The log-probabilities need a survey that `normalizes`.

        `row_facts` and `rounding` are those of the scan, if there was one.
        """
        return _Draw_pick(self)

    @functools.cached_property
    def rank(self) -> _Draw_rank:
        """Write the k best candidates, descending, and how many rows the search computed."""
        return _Draw_rank(self)

    @functools.cached_property
    def extend(self) -> _Draw_extend:
        """Append each token's id to its history, if that is neither empty nor full."""
        return _Draw_extend(self)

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


class _Draw_prepare(rt.Kernel[Draw]):
    """`Draw.prepare`. Call it, or `bind` it."""

    _name = "prepare"
    _buffers = (
        rt.Buffer("rules", "out", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("generator", "inout", ("u64",), ("generators", ""), optional=True),
        rt.Buffer("temperatures", "in", ("f32",), ("tokens",), optional=True),
        rt.Buffer("top_ks", "in", ("i32",), ("tokens",), optional=True),
        rt.Buffer("top_ps", "in", ("f32",), ("tokens",), optional=True),
        rt.Buffer("min_ps", "in", ("f32",), ("tokens",), optional=True),
        rt.Buffer("repetition_penalties", "in", ("f32",), ("tokens",), optional=True),
        rt.Buffer("presence_penalties", "in", ("f32",), ("tokens",), optional=True),
        rt.Buffer("frequency_penalties", "in", ("f32",), ("tokens",), optional=True),
    )
    _scalars = (
        rt.Scalar("tokens", "u32", planned=True),
        rt.Scalar("vocabulary", "u32", planned=True),
        rt.Scalar("top_k", "u32"),
        rt.Scalar("ranks", "u32", planned=True),
        rt.Scalar("exact", "bool"),
        rt.Scalar("generators", "u32", planned=True),
        rt.Scalar("logit_scale", "f32"),
        rt.Scalar("softcap", "f32"),
        rt.Scalar("temperature", "f32"),
        rt.Scalar("top_p", "f32"),
        rt.Scalar("min_p", "f32"),
        rt.Scalar("repetition_penalty", "f32"),
        rt.Scalar("presence_penalty", "f32"),
        rt.Scalar("frequency_penalty", "f32"),
    )

    def __call__(
        self,
        rules: rt.ArrayT | None = None,
        generator: rt.ArrayT | None = None,
        temperatures: rt.ArrayT | None = None,
        top_ks: rt.ArrayT | None = None,
        top_ps: rt.ArrayT | None = None,
        min_ps: rt.ArrayT | None = None,
        repetition_penalties: rt.ArrayT | None = None,
        presence_penalties: rt.ArrayT | None = None,
        frequency_penalties: rt.ArrayT | None = None,
        *,
        tokens: int,
        vocabulary: int,
        top_k: int,
        ranks: int = 1,
        exact: bool = False,
        generators: int = 1,
        logit_scale: float = 1.0,
        softcap: float = 0.0,
        temperature: float = 0.0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write each token's rules, and move the generator on. An array takes a scalar's place.

        A `top_k` of 0 is the whole vocabulary. The best `ranks` ids are sorted in any case. The
        first word of the rules says whether the pass works from exact logits: if `exact`, or if
        some token's settings need them.

        Args:
            rules: u32[tokens, 16], aligned to 16 bytes, allocated when omitted.
            generator: u64[generators, 2], changed in place, optional.
            temperatures: f32[tokens], optional.
            top_ks: i32[tokens], optional.
            top_ps: f32[tokens], optional.
            min_ps: f32[tokens], optional.
            repetition_penalties: f32[tokens], optional.
            presence_penalties: f32[tokens], optional.
            frequency_penalties: f32[tokens], optional.
            tokens: u32.
            vocabulary: u32.
            top_k: u32.
            ranks: u32. Defaults to 1.
            exact: bool. Defaults to False.
            generators: u32. Defaults to 1.
            logit_scale: f32. Defaults to 1.0.
            softcap: f32. Defaults to 0.0.
            temperature: f32. Defaults to 0.0.
            top_p: f32. Defaults to 1.0.
            min_p: f32. Defaults to 0.0.
            repetition_penalty: f32. Defaults to 1.0.
            presence_penalty: f32. Defaults to 0.0.
            frequency_penalty: f32. Defaults to 0.0.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            rules
        """
        result: rt.ArrayT = self._run(
            [
                rules,
                generator,
                temperatures,
                top_ks,
                top_ps,
                min_ps,
                repetition_penalties,
                presence_penalties,
                frequency_penalties,
            ],
            (
                tokens,
                vocabulary,
                top_k,
                ranks,
                exact,
                generators,
                logit_scale,
                softcap,
                temperature,
                top_p,
                min_p,
                repetition_penalty,
                presence_penalty,
                frequency_penalty,
            ),
            stream,
        )
        return result

    def bind(
        self,
        rules: rt.ArrayT | None = None,
        generator: rt.ArrayT | None = None,
        temperatures: rt.ArrayT | None = None,
        top_ks: rt.ArrayT | None = None,
        top_ps: rt.ArrayT | None = None,
        min_ps: rt.ArrayT | None = None,
        repetition_penalties: rt.ArrayT | None = None,
        presence_penalties: rt.ArrayT | None = None,
        frequency_penalties: rt.ArrayT | None = None,
        *,
        tokens: int,
        vocabulary: int,
        top_k: int,
        ranks: int = 1,
        exact: bool = False,
        generators: int = 1,
        logit_scale: float = 1.0,
        softcap: float = 0.0,
        temperature: float = 0.0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [
                rules,
                generator,
                temperatures,
                top_ks,
                top_ps,
                min_ps,
                repetition_penalties,
                presence_penalties,
                frequency_penalties,
            ],
            (
                tokens,
                vocabulary,
                top_k,
                ranks,
                exact,
                generators,
                logit_scale,
                softcap,
                temperature,
                top_p,
                min_p,
                repetition_penalty,
                presence_penalty,
                frequency_penalty,
            ),
            stream,
        )

    def _plan(
        self, spec: Draw, call: rt.Call, tokens: int, vocabulary: int, ranks: int, generators: int
    ) -> rt.Launch:
        call.require(
            tokens >= 1 and tokens <= 64,
            "A pass takes 1 to 64 tokens.",
            "tokens >= 1 and tokens <= 64",
            tokens=tokens,
        )
        call.require(
            ranks >= 1 and ranks <= min(1024, vocabulary),
            "The ranks are out of range.",
            "ranks >= 1 and ranks <= min(1024, vocabulary)",
            ranks=ranks,
            vocabulary=vocabulary,
        )
        call.require(
            generators == 1 or generators == tokens,
            "There is one generator, or one for each token.",
            "generators == 1 or generators == tokens",
            generators=generators,
            tokens=tokens,
        )
        call.expect("rules", (tokens, 16))
        call.expect("generator", (generators, 2))
        call.expect("temperatures", (tokens,))
        call.expect("top_ks", (tokens,))
        call.expect("top_ps", (tokens,))
        call.expect("min_ps", (tokens,))
        call.expect("repetition_penalties", (tokens,))
        call.expect("presence_penalties", (tokens,))
        call.expect("frequency_penalties", (tokens,))
        return rt.Launch(grid=(1, 1, 1), block=(64, 1, 1), overlap=True)

    def _launch_bounds(self, spec: Draw) -> rt.Bounds:
        return (64, 1, 1), 0


class _Draw_pick(rt.Kernel[Draw]):
    """`Draw.pick`. Call it, or `bind` it."""

    _name = "pick"
    _buffers = (
        rt.Buffer("records", "inout", ("u32",), ("tokens", "record_words"), align=16),
        rt.Buffer("rules", "in", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("state", "inout", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("output", "out", ("i64", "i32"), ("tokens",)),
        rt.Buffer("marks", "in", ("u32",), ("tokens", ""), align=8, optional=True),
        rt.Buffer("row_facts", "in", ("f32",), ("vocabulary", ""), optional=True),
        rt.Buffer("logprobs", "inout", ("f32",), ("tokens",), optional=True),
        rt.Buffer("errors", "inout", ("f32",), ("tokens",), optional=True),
        rt.Buffer("top_ids", "out", ("i64",), ("tokens", "best"), conditional=True),
        rt.Buffer("top_logprobs", "out", ("f32",), ("tokens", "best"), conditional=True),
    )
    _scalars = (
        rt.Scalar("vocabulary", "u32", planned=True),
        rt.Scalar("best", "u32", planned=True),
        rt.Scalar("rounding", "f32"),
    )

    def __call__(
        self,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        output: rt.ArrayT | None = None,
        marks: rt.ArrayT | None = None,
        row_facts: rt.ArrayT | None = None,
        logprobs: rt.ArrayT | None = None,
        errors: rt.ArrayT | None = None,
        top_ids: rt.ArrayT | None = None,
        top_logprobs: rt.ArrayT | None = None,
        *,
        vocabulary: int,
        best: int = 0,
        rounding: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT | None, rt.ArrayT | None]:
        """Draw from the candidates. The log-probabilities need a survey that `normalizes`.

        `row_facts` and `rounding` are those of the scan, if there was one.

        Args:
            records: u32[tokens, record_words], aligned to 16 bytes, changed in place.
            rules: u32[tokens, 16], aligned to 16 bytes.
            state: u32[tokens, fixed_words + ceil_div(vocabulary, 4096) * 1036], aligned to 16
                bytes, changed in place.
            output: i64|i32[tokens], allocated when omitted.
            marks: u32[tokens, 2 * vocabulary], aligned to 8 bytes, optional.
            row_facts: f32[vocabulary, 3], optional.
            logprobs: f32[tokens], changed in place, optional.
            errors: f32[tokens], changed in place, optional.
            top_ids: i64[tokens, best], only when best > 0, allocated when omitted.
            top_logprobs: f32[tokens, best], only when best > 0, allocated when omitted.
            vocabulary: u32.
            best: u32. Defaults to 0.
            rounding: f32. Defaults to 0.0.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output, top_ids, top_logprobs
        """
        result: tuple[rt.ArrayT, rt.ArrayT | None, rt.ArrayT | None] = self._run(
            [
                records,
                rules,
                state,
                output,
                marks,
                row_facts,
                logprobs,
                errors,
                top_ids,
                top_logprobs,
            ],
            (vocabulary, best, rounding),
            stream,
        )
        return result

    def bind(
        self,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        output: rt.ArrayT | None = None,
        marks: rt.ArrayT | None = None,
        row_facts: rt.ArrayT | None = None,
        logprobs: rt.ArrayT | None = None,
        errors: rt.ArrayT | None = None,
        top_ids: rt.ArrayT | None = None,
        top_logprobs: rt.ArrayT | None = None,
        *,
        vocabulary: int,
        best: int = 0,
        rounding: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT | None, rt.ArrayT | None]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [
                records,
                rules,
                state,
                output,
                marks,
                row_facts,
                logprobs,
                errors,
                top_ids,
                top_logprobs,
            ],
            (vocabulary, best, rounding),
            stream,
        )

    def _plan(self, spec: Draw, call: rt.Call, vocabulary: int, best: int) -> rt.Launch:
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
        call.expect("output", (tokens,))
        call.expect("marks", (tokens, 2 * vocabulary))
        call.expect("row_facts", (vocabulary, 3))
        call.expect("logprobs", (tokens,))
        call.expect("errors", (tokens,))
        if call.has("top_ids", best > 0, "best > 0"):
            call.expect("top_ids", (tokens, best))
        if call.has("top_logprobs", best > 0, "best > 0"):
            call.expect("top_logprobs", (tokens, best))
        return rt.Launch(
            grid=(tokens, 1, 1),
            block=(512, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("record_words", "i64", record_words)),
        )

    def _launch_bounds(self, spec: Draw) -> rt.Bounds:
        return (512, 1, 1), 1


class _Draw_rank(rt.Kernel[Draw]):
    """`Draw.rank`. Call it, or `bind` it."""

    _name = "rank"
    _buffers = (
        rt.Buffer("records", "inout", ("u32",), ("tokens", "record_words"), align=16),
        rt.Buffer("state", "inout", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("values", "out", ("f32",), ("tokens", "k")),
        rt.Buffer("ids", "out", ("i64", "i32", "u32"), ("tokens", "k")),
        rt.Buffer("recomputed", "out", ("i32",), ("tokens",), optional=True),
    )
    _scalars = (
        rt.Scalar("vocabulary", "u32", planned=True),
        rt.Scalar("k", "u32", planned=True),
    )

    def __call__(
        self,
        records: rt.ArrayT,
        state: rt.ArrayT,
        values: rt.ArrayT | None = None,
        ids: rt.ArrayT | None = None,
        recomputed: rt.ArrayT | None = None,
        *,
        vocabulary: int,
        k: int,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT, rt.ArrayT | None]:
        """Write the k best candidates, descending, and how many rows the search computed.

        Args:
            records: u32[tokens, record_words], aligned to 16 bytes, changed in place.
            state: u32[tokens, fixed_words + ceil_div(vocabulary, 4096) * 1036], aligned to 16
                bytes, changed in place.
            values: f32[tokens, k], allocated when omitted.
            ids: i64|i32|u32[tokens, k], allocated when omitted.
            recomputed: i32[tokens], optional.
            vocabulary: u32.
            k: u32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            values, ids, recomputed
        """
        result: tuple[rt.ArrayT, rt.ArrayT, rt.ArrayT | None] = self._run(
            [records, state, values, ids, recomputed], (vocabulary, k), stream
        )
        return result

    def bind(
        self,
        records: rt.ArrayT,
        state: rt.ArrayT,
        values: rt.ArrayT | None = None,
        ids: rt.ArrayT | None = None,
        recomputed: rt.ArrayT | None = None,
        *,
        vocabulary: int,
        k: int,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT, rt.ArrayT | None]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([records, state, values, ids, recomputed], (vocabulary, k), stream)

    def _plan(self, spec: Draw, call: rt.Call, vocabulary: int, k: int) -> rt.Launch:
        tokens = call.infer(
            "tokens", "state", 0, (None, spec.fixed_words + rt.ceil_div(vocabulary, 4096) * 1036)
        )
        record_words = call.infer("record_words", "records", 1, (tokens, None))
        call.require(
            k >= 1 and k <= min(1024, vocabulary),
            "k is out of range.",
            "k >= 1 and k <= min(1024, vocabulary)",
            k=k,
            vocabulary=vocabulary,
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
        call.expect("records", (tokens, record_words))
        call.expect("state", (tokens, spec.fixed_words + rt.ceil_div(vocabulary, 4096) * 1036))
        call.expect("values", (tokens, k))
        call.expect("ids", (tokens, k))
        call.expect("recomputed", (tokens,))
        return rt.Launch(
            grid=(tokens, 1, 1),
            block=(512, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("record_words", "i64", record_words)),
        )

    def _launch_bounds(self, spec: Draw) -> rt.Bounds:
        return (512, 1, 1), 1


class _Draw_extend(rt.Kernel[Draw]):
    """`Draw.extend`. Call it, or `bind` it."""

    _name = "extend"
    _buffers = (
        rt.Buffer("ids", "in", ("i64",), ("tokens",)),
        rt.Buffer("history", "inout", ("i32",), ("tokens", "width")),
        rt.Buffer("lengths", "inout", ("i32",), ("tokens",)),
    )

    def __call__(
        self,
        ids: rt.ArrayT,
        history: rt.ArrayT,
        lengths: rt.ArrayT,
        *,
        stream: rt.Stream | None = None,
    ) -> None:
        """Append each token's id to its history, if that is neither empty nor full.

        Args:
            ids: i64[tokens].
            history: i32[tokens, width], changed in place.
            lengths: i32[tokens], changed in place.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([ids, history, lengths], (), stream)

    def bind(
        self,
        ids: rt.ArrayT,
        history: rt.ArrayT,
        lengths: rt.ArrayT,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([ids, history, lengths], (), stream)

    def _plan(self, spec: Draw, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "ids", 0, (None,))
        width = call.infer("width", "history", 1, (tokens, None))
        call.expect("ids", (tokens,))
        call.expect("history", (tokens, width))
        call.expect("lengths", (tokens,))
        return rt.Launch(
            grid=(tokens, 1, 1),
            block=(1, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("width", "i64", width)),
        )

    def _launch_bounds(self, spec: Draw) -> rt.Bounds:
        return (1, 1, 1), 0
