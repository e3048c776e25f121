# dense_vector.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/dense_vector.py
"""Multiply a bf16 weight by one vector or a few, with f32 sums."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class DenseVector(rt.Family):
    """Multiply a bf16 weight by one vector or a few, with f32 sums."""

    _source = rt.Source.beside(__file__, "dense_vector.cu")
    _fields = ("input_features", "output_features", "_tile_rows", "_batch", "_resident_warps")
    _kernel_names = ("execute",)
    _tunables = (
        ("_tile_rows", (16, 32)),
        ("_batch", (3, 2, 4, 5, 6, 1)),
        ("_resident_warps", (16, 24, 32, 8)),
    )
    _trials = "mirgen.ops.head.trials:dense_vector"

    def __init__(self, *, input_features: int, output_features: int) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
        self._tile_rows: Final = self._tunable("_tile_rows")
        self._batch: Final = self._tunable("_batch")
        self._resident_warps: Final = self._tunable("_resident_warps")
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
    def _load_registers(self) -> int:
        return self._batch * self._tile_rows

    @functools.cached_property
    def execute(self) -> _DenseVector_execute:
        """Write `alpha * weight @ input + bias + beta * output`. Beta 0 leaves output unread."""
        return _DenseVector_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "one_warp": cls(input_features=40, output_features=50),
            "odd": cls(input_features=333, output_features=21),
            "wide": cls(input_features=2888, output_features=35),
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
        self._rule(
            (
                2048 // self._resident_warps // 7 <= self._load_registers
                and self._load_registers <= 2048 // self._resident_warps - 24
            )
            and rt.round_up(self._turns, self._batch) <= self._turns + self._turns // 6,
            "sound_tiles",
            "Batches must nearly fill a row, fit the registers, and not leave most of them idle.",
            "(2048 // _resident_warps // 7 <= _load_registers and _load_registers <= 2048 // "
            "_resident_warps - 24) and round_up(_turns, _batch) <= _turns + _turns // 6",
            _resident_warps=self._resident_warps,
            _load_registers=self._load_registers,
            _turns=self._turns,
            _batch=self._batch,
        )

    def _constants(self) -> rt.Constants:
        return {
            "input_features": self.input_features,
            "output_features": self.output_features,
            "tile_rows": self._tile_rows,
            "batch": self._batch,
            "warps": self._warps,
            "turns": self._turns,
        }


class _DenseVector_execute(rt.Kernel[DenseVector]):
    """`DenseVector.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("output", "out", ("bf16", "f32"), ("tokens", "output_features")),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
    )
    _scalars = (
        rt.Scalar("alpha", "f32"),
        rt.Scalar("beta", "f32", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write `alpha * weight @ input + bias + beta * output`. Beta 0 leaves output unread.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            weight: bf16[output_features, input_features], aligned to 16 bytes.
            output: bf16|f32[tokens, output_features], read too when beta != 0, allocated when
                omitted.
            bias: bf16[output_features], optional.
            alpha: f32. Defaults to 1.0.
            beta: f32. Defaults to 0.0.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([input, weight, output, bias], (alpha, beta), stream)
        return result

    def bind(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, weight, output, bias], (alpha, beta), stream)

    def _plan(self, spec: DenseVector, call: rt.Call, beta: float) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.expect("input", (tokens, spec.input_features))
        call.expect("weight", (spec.output_features, spec.input_features))
        call.expect(
            "output", (tokens, spec.output_features), needed="beta != 0" if beta != 0 else ""
        )
        call.expect("bias", (spec.output_features,))
        return rt.Launch(
            grid=(
                rt.ceil_div(spec.output_features, spec._tile_rows) * rt.ceil_div(tokens, 16), 1, 1
            ),
            block=(32 * spec._warps, 1, 1),
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: DenseVector) -> rt.Bounds:
        return (32 * spec._warps, 1, 1), min(16, spec._resident_warps // spec._warps)
