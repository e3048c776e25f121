# _score_survey.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/score_survey.py
"""Applies the mask, bans, bias and penalties, and notes the best of each cell and chunk."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class ScoreSurvey(rt.Family):
    """Applies the mask, bans, bias and penalties, and notes the best of each cell and chunk.

    If it `normalizes`, it also sums each chunk's share of the softmax.
    """

    _source = rt.Source.beside(__file__, "_score_survey.cu")
    _fields = ("normalizes",)
    _kernel_names = ("execute",)

    def __init__(self, *, normalizes: bool = False) -> None:
        self.normalizes: Final = self._bool("normalizes", normalizes)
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
    def execute(self) -> _ScoreSurvey_execute:
        """It reads `logits` in an exact pass, and then writes their scores to the records.

        `row_facts` and `rounding` are those of the scan, if there may have been one. A history
        or a
        bias then needs `marks`.
        """
        return _ScoreSurvey_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "plain": cls(normalizes=False),
            "normalizing": cls(normalizes=True),
        }

    def _constants(self) -> rt.Constants:
        return {
            "normalizes": self.normalizes,
        }


class _ScoreSurvey_execute(rt.Kernel[ScoreSurvey]):
    """`ScoreSurvey.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("records", "inout", ("u32",), ("tokens", "record_words"), align=16),
        rt.Buffer("rules", "in", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("state", "inout", ("u32",), ("tokens", ""), align=16),
        rt.Buffer("marks", "out", ("u32",), ("tokens", ""), align=8, optional=True),
        rt.Buffer("logits", "in", ("f32",), ("tokens", "vocabulary"), optional=True),
        rt.Buffer("row_facts", "in", ("f32",), ("vocabulary", ""), optional=True),
        rt.Buffer("mask", "in", ("bool",), ("tokens", "vocabulary"), strided=1, optional=True),
        rt.Buffer("history", "in", ("u32",), ("tokens", ""), strided=1, conditional=True),
        rt.Buffer("history_lengths", "in", ("i32",), ("tokens",), optional=True),
        rt.Buffer("prompt_lengths", "in", ("i32",), ("tokens",), optional=True),
        rt.Buffer("bias_ids", "in", ("u32",), ("tokens", ""), strided=1, conditional=True),
        rt.Buffer("bias_values", "in", ("f32",), ("tokens", "biases"), strided=1, conditional=True),
        rt.Buffer("banned_ids", "in", ("u32",), ("tokens", ""), strided=1, conditional=True),
    )
    _scalars = (
        rt.Scalar("vocabulary", "u32", planned=True),
        rt.Scalar("rounding", "f32"),
        rt.Scalar("width", "u32", planned=True),
        rt.Scalar("history_words", "u32", planned=True),
        rt.Scalar("history_length", "u32"),
        rt.Scalar("prompt_length", "u32"),
        rt.Scalar("biases", "u32", planned=True),
        rt.Scalar("bias_words", "u32", planned=True),
        rt.Scalar("bans", "u32", planned=True),
        rt.Scalar("ban_words", "u32", planned=True),
    )

    def __call__(
        self,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        marks: rt.ArrayT | None = None,
        logits: rt.ArrayT | None = None,
        row_facts: rt.ArrayT | None = None,
        mask: rt.ArrayT | None = None,
        history: rt.ArrayT | None = None,
        history_lengths: rt.ArrayT | None = None,
        prompt_lengths: rt.ArrayT | None = None,
        bias_ids: rt.ArrayT | None = None,
        bias_values: rt.ArrayT | None = None,
        banned_ids: rt.ArrayT | None = None,
        *,
        vocabulary: int,
        rounding: float = 0.0,
        width: int = 0,
        history_words: int = 1,
        history_length: int = 0,
        prompt_length: int = 0,
        biases: int = 0,
        bias_words: int = 1,
        bans: int = 0,
        ban_words: int = 1,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT | None:
        """It reads `logits` in an exact pass, and then writes their scores to the records.

        `row_facts` and `rounding` are those of the scan, if there may have been one. A history
        or a
        bias then needs `marks`.

        Args:
            records: u32[tokens, record_words], aligned to 16 bytes, changed in place.
            rules: u32[tokens, 16], aligned to 16 bytes.
            state: u32[tokens, fixed_words + ceil_div(vocabulary, 4096) * 1036], aligned to 16
                bytes, changed in place.
            marks: u32[tokens, 2 * vocabulary], aligned to 8 bytes, optional.
            logits: f32[tokens, vocabulary], optional.
            row_facts: f32[vocabulary, 3], optional.
            mask: bool[tokens, vocabulary], any stride on 1 leading axis, optional.
            history: u32[tokens, width * history_words], any stride on 1 leading axis, only when
                width > 0.
            history_lengths: i32[tokens], optional.
            prompt_lengths: i32[tokens], optional.
            bias_ids: u32[tokens, biases * bias_words], any stride on 1 leading axis, only when
                biases > 0.
            bias_values: f32[tokens, biases], any stride on 1 leading axis, only when biases > 0.
            banned_ids: u32[tokens, bans * ban_words], any stride on 1 leading axis, only when
                bans > 0.
            vocabulary: u32.
            rounding: f32. Defaults to 0.0.
            width: u32. Defaults to 0.
            history_words: u32. Defaults to 1.
            history_length: u32. Defaults to 0.
            prompt_length: u32. Defaults to 0.
            biases: u32. Defaults to 0.
            bias_words: u32. Defaults to 1.
            bans: u32. Defaults to 0.
            ban_words: u32. Defaults to 1.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            marks
        """
        result: rt.ArrayT | None = self._run(
            [
                records,
                rules,
                state,
                marks,
                logits,
                row_facts,
                mask,
                history,
                history_lengths,
                prompt_lengths,
                bias_ids,
                bias_values,
                banned_ids,
            ],
            (
                vocabulary,
                rounding,
                width,
                history_words,
                history_length,
                prompt_length,
                biases,
                bias_words,
                bans,
                ban_words,
            ),
            stream,
        )
        return result

    def bind(
        self,
        records: rt.ArrayT,
        rules: rt.ArrayT,
        state: rt.ArrayT,
        marks: rt.ArrayT | None = None,
        logits: rt.ArrayT | None = None,
        row_facts: rt.ArrayT | None = None,
        mask: rt.ArrayT | None = None,
        history: rt.ArrayT | None = None,
        history_lengths: rt.ArrayT | None = None,
        prompt_lengths: rt.ArrayT | None = None,
        bias_ids: rt.ArrayT | None = None,
        bias_values: rt.ArrayT | None = None,
        banned_ids: rt.ArrayT | None = None,
        *,
        vocabulary: int,
        rounding: float = 0.0,
        width: int = 0,
        history_words: int = 1,
        history_length: int = 0,
        prompt_length: int = 0,
        biases: int = 0,
        bias_words: int = 1,
        bans: int = 0,
        ban_words: int = 1,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT | None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [
                records,
                rules,
                state,
                marks,
                logits,
                row_facts,
                mask,
                history,
                history_lengths,
                prompt_lengths,
                bias_ids,
                bias_values,
                banned_ids,
            ],
            (
                vocabulary,
                rounding,
                width,
                history_words,
                history_length,
                prompt_length,
                biases,
                bias_words,
                bans,
                ban_words,
            ),
            stream,
        )

    def _plan(
        self,
        spec: ScoreSurvey,
        call: rt.Call,
        vocabulary: int,
        width: int,
        history_words: int,
        biases: int,
        bias_words: int,
        bans: int,
        ban_words: int,
    ) -> rt.Launch:
        tokens = call.infer("tokens", "rules", 0, (None, 16))
        record_words = call.infer("record_words", "records", 1, (tokens, None))
        call.require(
            max(width, biases, bans) < 2 ** 30,
            "A list is too long.",
            "max(width, biases, bans) < 2 ** 30",
            width=width,
            biases=biases,
            bans=bans,
        )
        call.require(
            (history_words == 1 or history_words == 2)
            and (bias_words == 1 or bias_words == 2)
            and (ban_words == 1 or ban_words == 2),
            "An id has one word or two.",
            "(history_words == 1 or history_words == 2) and (bias_words == 1 or bias_words == 2) "
            "and (ban_words == 1 or ban_words == 2)",
            history_words=history_words,
            bias_words=bias_words,
            ban_words=ban_words,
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
        call.expect("rules", (tokens, 16))
        call.expect("state", (tokens, spec.fixed_words + rt.ceil_div(vocabulary, 4096) * 1036))
        call.expect("marks", (tokens, 2 * vocabulary))
        call.expect("logits", (tokens, vocabulary))
        call.expect("row_facts", (vocabulary, 3))
        call.expect("mask", (tokens, vocabulary))
        if call.has("history", width > 0, "width > 0"):
            call.expect("history", (tokens, width * history_words), needed="width > 0")
        call.expect("history_lengths", (tokens,))
        call.expect("prompt_lengths", (tokens,))
        if call.has("bias_ids", biases > 0, "biases > 0"):
            call.expect("bias_ids", (tokens, biases * bias_words), needed="biases > 0")
        if call.has("bias_values", biases > 0, "biases > 0"):
            call.expect("bias_values", (tokens, biases), needed="biases > 0")
        if call.has("banned_ids", bans > 0, "bans > 0"):
            call.expect("banned_ids", (tokens, bans * ban_words), needed="bans > 0")
        return rt.Launch(
            grid=(rt.ceil_div(vocabulary, 4096), tokens, 1),
            block=(256, 1, 1),
            shared=4 * 4096 * ((1 if width + biases + bans > 0 else 0) + (1 if biases > 0 else 0)),
            overlap=True,
            values=(
                ("tokens", "i64", tokens),
                ("record_words", "i64", record_words),
                ("mask_stride0", "i64", call.stride("mask", 0)),
                ("history_stride0", "i64", call.stride("history", 0)),
                ("bias_ids_stride0", "i64", call.stride("bias_ids", 0)),
                ("bias_values_stride0", "i64", call.stride("bias_values", 0)),
                ("banned_ids_stride0", "i64", call.stride("banned_ids", 0)),
            ),
        )

    def _launch_bounds(self, spec: ScoreSurvey) -> rt.Bounds:
        return (256, 1, 1), 2 if spec.normalizes else 4
