# _sampler.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/sampler.py
"""Samples from `softmax(softcap(logit_scale * values) / temperature)`. Softcap 0 is none."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class Sampler(rt.Family):
    """Samples from `softmax(softcap(logit_scale * values) / temperature)`. Softcap 0 is none."""

    _source = rt.Source.beside(__file__, "_sampler.cu")
    _fields = ("logit_scale", "softcap")
    _kernel_names = ("execute",)

    def __init__(self, *, logit_scale: float = 1.0, softcap: float = 0.0) -> None:
        self.logit_scale: Final = self._float("logit_scale", logit_scale, "f32")
        self.softcap: Final = self._float("softcap", softcap, "f32")
        self._seal()

    @functools.cached_property
    def execute(self) -> _Sampler_execute:
        """Pick one id of each row, whose values descend, and add `tokens` to the counter.

        `temperatures` and `top_ps` take the place of the scalars. With no generator it is
        greedy.
        """
        return _Sampler_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "default": cls(logit_scale=1.0, softcap=0.0),
        }


class _Sampler_execute(rt.Kernel[Sampler]):
    """`Sampler.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("values", "in", ("f32",), ("tokens", "k")),
        rt.Buffer("ids", "in", ("u32", "i64"), ("tokens", "k")),
        rt.Buffer("output", "out", ("i64", "i32"), ("tokens",)),
        rt.Buffer("generator", "inout", ("i64", "u64"), ("",), optional=True),
        rt.Buffer("temperatures", "in", ("f32",), ("tokens",), optional=True),
        rt.Buffer("top_ps", "in", ("f32",), ("tokens",), optional=True),
    )
    _scalars = (
        rt.Scalar("temperature", "f32"),
        rt.Scalar("top_p", "f32"),
    )

    def __call__(
        self,
        values: rt.ArrayT,
        ids: rt.ArrayT,
        output: rt.ArrayT | None = None,
        generator: rt.ArrayT | None = None,
        temperatures: rt.ArrayT | None = None,
        top_ps: rt.ArrayT | None = None,
        *,
        temperature: float,
        top_p: float,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Pick one id of each row, whose values descend, and add `tokens` to the counter.

        `temperatures` and `top_ps` take the place of the scalars. With no generator it is
        greedy.

        Args:
            values: f32[tokens, k].
            ids: u32|i64[tokens, k].
            output: i64|i32[tokens], allocated when omitted.
            generator: i64|u64[2], changed in place, optional.
            temperatures: f32[tokens], optional.
            top_ps: f32[tokens], optional.
            temperature: f32.
            top_p: f32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [values, ids, output, generator, temperatures, top_ps], (temperature, top_p), stream
        )
        return result

    def bind(
        self,
        values: rt.ArrayT,
        ids: rt.ArrayT,
        output: rt.ArrayT | None = None,
        generator: rt.ArrayT | None = None,
        temperatures: rt.ArrayT | None = None,
        top_ps: rt.ArrayT | None = None,
        *,
        temperature: float,
        top_p: float,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [values, ids, output, generator, temperatures, top_ps], (temperature, top_p), stream
        )

    def _plan(self, spec: Sampler, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "values", 0, (None, None))
        k = call.infer("k", "values", 1, (tokens, None))
        call.expect("values", (tokens, k))
        call.expect("ids", (tokens, k))
        call.expect("output", (tokens,))
        call.expect("generator", (2,))
        call.expect("temperatures", (tokens,))
        call.expect("top_ps", (tokens,))
        return rt.Launch(
            grid=(1, 1, 1),
            block=(512, 1, 1),
            overlap=True,
            values=(
                ("tokens", "i64", tokens),
                ("k", "i64", k),
                ("logit_scale", "f32", spec.logit_scale),
                ("softcap", "f32", spec.softcap),
            ),
        )

    def _launch_bounds(self, spec: Sampler) -> rt.Bounds:
        return (512, 1, 1), 0
