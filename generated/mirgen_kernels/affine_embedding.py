# affine_embedding.py: written by `mirgen build`. Do not edit.
# Its spec is specs/embedding/affine_embedding.py
"""Look up rows of an affine-quantized table as bf16."""

from __future__ import annotations

import functools
import math
from typing import Final, Literal, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class AffineEmbedding(rt.Family):
    """Look up rows of an affine-quantized table as bf16.

    A row of the table is one little-endian bit stream, with value i at bit `i * bits`. Each
    `group_size` values share a scale and a bias.
    """

    _source = rt.Source.beside(__file__, "affine_embedding.cu")
    _fields = ("vocab", "hidden", "group_size", "bits", "output_scale")
    _kernel_names = ("execute",)

    def __init__(
        self,
        *,
        vocab: int,
        hidden: int,
        group_size: int,
        bits: Literal[2, 3, 4, 5, 6, 8],
        output_scale: float = 1.0,
    ) -> None:
        self.vocab: Final = self._integer("vocab", vocab, "dim")
        self.hidden: Final = self._integer("hidden", hidden, "dim")
        self.group_size: Final = self._integer("group_size", group_size, "dim")
        self.bits: Final = self._choice("bits", bits, (2, 3, 4, 5, 6, 8))
        self.output_scale: Final = self._float("output_scale", output_scale, "f32")
        self._seal()

    @functools.cached_property
    def groups(self) -> int:
        """The scales, and the biases, of one row."""
        return self.hidden // self.group_size

    @functools.cached_property
    def words(self) -> int:
        """The 32-bit words of one row."""
        return self.hidden * self.bits // 32

    @functools.cached_property
    def _run(self) -> int:
        """The values that a thread decodes together. Eight make one 16-byte store."""
        return 8 if self.group_size % 8 == 0 else 1

    @functools.cached_property
    def execute(self) -> _AffineEmbedding_execute:
        """Write row `selected[selected_start + t]` as `(scale * q + bias) * output_scale`.

        An id outside the table gives a row of zeros.
        """
        return _AffineEmbedding_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "two_bits": cls(vocab=37, hidden=80, group_size=16, bits=2, output_scale=1.0),
            "three_bits": cls(vocab=37, hidden=96, group_size=32, bits=3, output_scale=1.0),
            "four_bits": cls(vocab=37, hidden=576, group_size=64, bits=4, output_scale=24.0),
            "five_bits": cls(vocab=37, hidden=160, group_size=8, bits=5, output_scale=1.0),
            "six_bits": cls(vocab=37, hidden=48, group_size=24, bits=6, output_scale=0.3),
            "eight_bits": cls(vocab=37, hidden=256, group_size=128, bits=8, output_scale=1.0),
            "odd_groups": cls(vocab=37, hidden=96, group_size=3, bits=5, output_scale=1.0),
            "short_rows": cls(vocab=37, hidden=12, group_size=4, bits=8, output_scale=1.0),
            "gpt_oss": cls(vocab=201088, hidden=2880, group_size=64, bits=4, output_scale=1.0),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.hidden % self.group_size == 0,
            "whole_groups",
            "A group cannot straddle two rows.",
            "hidden % group_size == 0",
            hidden=self.hidden,
            group_size=self.group_size,
        )
        self._rule(
            self.hidden * self.bits % 32 == 0,
            "whole_words",
            "A row must fill whole 32-bit words.",
            "hidden * bits % 32 == 0",
            hidden=self.hidden,
            bits=self.bits,
        )
        self._rule(
            self.hidden <= 2 ** 27,
            "indexable",
            "A row's bits are counted in 32 bits.",
            "hidden <= 2 ** 27",
            hidden=self.hidden,
        )
        self._rule(
            math.isfinite(self.output_scale) and self.output_scale > 0,
            "positive_scale",
            "The output scale must be finite and positive.",
            "isfinite(output_scale) and output_scale > 0",
            output_scale=self.output_scale,
        )

    def _constants(self) -> rt.Constants:
        return {
            "vocab": self.vocab,
            "hidden": self.hidden,
            "group_size": self.group_size,
            "bits": self.bits,
            "groups": self.groups,
            "words": self.words,
            "run": self._run,
        }


class _AffineEmbedding_execute(rt.Kernel[AffineEmbedding]):
    """`AffineEmbedding.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("weight", "in", ("u32",), ("vocab", "words")),
        rt.Buffer("scales", "in", ("bf16", "f16"), ("vocab", "groups")),
        rt.Buffer("biases", "in", "scales", ("vocab", "groups")),
        rt.Buffer("selected", "in", ("u32", "i32", "i64"), ("ids",)),
        rt.Buffer("output", "out", ("bf16",), ("tokens", "hidden")),
    )
    _scalars = (
        rt.Scalar("selected_start", "u32", planned=True),
        rt.Scalar("tokens", "dim", planned=True, optional=True),
    )

    def __call__(
        self,
        weight: rt.ArrayT,
        scales: rt.ArrayT,
        biases: rt.ArrayT,
        selected: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        selected_start: int = 0,
        tokens: int | None = None,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write row `selected[selected_start + t]` as `(scale * q + bias) * output_scale`.

        An id outside the table gives a row of zeros.

        Args:
            weight: u32[vocab, words].
            scales: bf16|f16[vocab, groups].
            biases: [vocab, groups], with the dtype of scales.
            selected: u32|i32|i64[ids].
            output: bf16[tokens, hidden], allocated when omitted.
            selected_start: u32. Defaults to 0.
            tokens: A positive integer. Defaults to ids - selected_start.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [weight, scales, biases, selected, output], (selected_start, tokens), stream
        )
        return result

    def bind(
        self,
        weight: rt.ArrayT,
        scales: rt.ArrayT,
        biases: rt.ArrayT,
        selected: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        selected_start: int = 0,
        tokens: int | None = None,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [weight, scales, biases, selected, output], (selected_start, tokens), stream
        )

    def _plan(
        self, spec: AffineEmbedding, call: rt.Call, selected_start: int, tokens: int | None
    ) -> rt.Launch:
        ids = call.infer("ids", "selected", 0, (None,))
        if tokens is None:
            tokens = ids - selected_start
        call.require(
            selected_start < ids,
            "selected_start must lie inside selected.",
            "selected_start < ids",
            selected_start=selected_start,
            ids=ids,
        )
        call.require(
            selected_start + tokens <= ids,
            "The tokens must lie inside selected.",
            "selected_start + tokens <= ids",
            selected_start=selected_start,
            tokens=tokens,
            ids=ids,
        )
        call.expect("weight", (spec.vocab, spec.words))
        call.expect("scales", (spec.vocab, spec.groups))
        call.expect("biases", (spec.vocab, spec.groups))
        call.expect("selected", (ids,))
        call.expect("output", (tokens, spec.hidden))
        return rt.Launch(
            grid=(rt.ceil_div(rt.ceil_div(tokens * spec.hidden // spec._run, 2), 128), 1, 1),
            block=(128, 1, 1),
            values=(
                ("ids", "i64", ids),
                ("tokens", "i64", tokens),
                ("output_scale", "f32", spec.output_scale),
            ),
        )

    def _launch_bounds(self, spec: AffineEmbedding) -> rt.Bounds:
        return (128, 1, 1), 0
