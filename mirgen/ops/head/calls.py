"""An output head's calls, as the functions of programs."""

from typing import Any

import attrs

from mirgen import expect
from mirgen.errors import ArgumentError
from mirgen.ops.common import Batch
from mirgen.ops.head.bounded import Bounded
from mirgen.ops.head.checks import MAX_K
from mirgen.ops.head.draws import Source, draw
from mirgen.ops.head.engine import Engine, Work
from mirgen.ops.head.settings import (
    OWNER,
    Settings,
    checked_number,
    checked_top_k,
    is_array,
    require_generator,
)
from mirgen.ops.head.wide import Wide
from mirgen.runtime.call import scalars
from mirgen.runtime.call.shapes import broken_rule
from mirgen_kernels._sampler import Sampler


@attrs.frozen(eq=False)
class Calls:
    """Each takes the weight and the bias last, and otherwise what `OutputHead`'s method does.

    At each call, a program checks all that its function could reach. So whatever only long batches
    need is in `WideCalls`.
    """

    engine: Engine
    sampler: Sampler

    def logits(self, x: Any, output: Any, weight: Any, bias: Any) -> Any:
        batch, work = self._start(x, weight, bias)
        rows = batch.output("output", output, "bf16|f32", output_features=self.engine.rows)
        self.engine.logits(work, rows)
        return batch.results[0]

    def top_k(
        self, x: Any, k: Any, values: Any, ids: Any, mask: Any, recomputed: Any, *held: Any
    ) -> Any:
        owner, engine = "OutputHead.top_k", self.engine
        k, most = int(scalars.converter(owner, "k", "dim")(k)), engine.shortlist.max_k
        if k > most:
            rule = f"k is at most {MAX_K}, and the vocabulary size."
            raise broken_rule(owner, rule, f"k <= {most}", {"k": k})
        if recomputed is not None and not isinstance(engine, Bounded):
            raise ArgumentError(
                f"{owner}: recomputed must be omitted: it is used only when the execution is "
                "bounded"
            )
        batch, work = self._start(x, *held)
        arrays = (
            batch.optional("mask", mask, "bool", 1, output_features=engine.rows),
            batch.output("values", values, "f32", k=k),
            batch.output("ids", ids, "i64|i32|u32", k=k),
            batch.optional("recomputed", recomputed, "i32"),
        )
        for rows, *rest in batch.passes(self._pass_tokens(batch), *arrays):
            self._rank(work._replace(x=rows), k, *rest)
        return tuple(batch.results)

    def sample(
        self,
        x: Any,
        output: Any,
        temperature: Any,
        top_k: Any,
        top_p: Any,
        generator: Any,
        mask: Any,
        *held: Any,
    ) -> Any:
        """Draw among a top k, with one generator."""
        temperature, temperatures = _number_or_array("temperature", temperature)
        top_p, top_ps = _number_or_array("top_p", top_p)
        engine, top_k = self.engine, checked_top_k(top_k)
        k = 1 if temperature == 0 else min(top_k, engine.rows)
        batch, work = self._start(x, *held)
        arrays = (
            batch.optional("mask", mask, "bool", 1, output_features=engine.rows),
            batch.output("output", output, "i64|i32"),
            batch.optional("temperature", temperatures, "f32"),
            batch.optional("top_p", top_ps, "f32"),
        )
        require_generator(generator, temperature == 0)
        if generator is not None:
            generator = expect("generator", generator, "i64|u64", {"": 2})
        for rows, allowed, drawn, *by_row in batch.passes(self._pass_tokens(batch), *arrays):
            values = batch.scratch("values", (len(rows), k), "f32")
            ids = batch.scratch("ids", (len(rows), k), "u32")
            self._rank(work._replace(x=rows), k, allowed, values, ids, None)
            self.sampler.execute(
                values, ids, drawn, generator, *by_row, temperature=temperature, top_p=top_p
            )
        return batch.results[0]

    def _pass_tokens(self, batch: Batch) -> int:
        return self.engine.pass_tokens

    def _rank(self, work: Work, k: int, *arrays: Any) -> None:
        self.engine.top_k(work, k, *arrays)

    def _start(self, x: Any, weight: Any, bias: Any) -> tuple[Batch, Work]:
        """The weight may be unused: it is here for its device, and so that nothing overlaps it."""
        features = {"input_features": self.engine.columns}
        batch, rows = Batch("x", x, "bf16", features), {"output_features": self.engine.rows}
        weight = expect("weight", weight, "bf16|u8", rows | features)
        bias = None if bias is None else expect("bias", bias, "bf16", rows)
        return batch, Work(batch.x, weight, bias, batch.scratch)


@attrs.frozen(eq=False)
class WideCalls(Calls):
    """The same with up to 64 tokens in a pass over the weights, and a draw with any settings."""

    wide: Wide

    def draw(self, x: Any, output: Any, weight: Any, bias: Any, **settings: Any) -> Any:
        """The keywords are the fields of `Settings`."""
        return draw(*self.source(x, weight, bias), Settings(**settings), output)

    def source(self, x: Any, weight: Any, bias: Any) -> tuple[Batch, Source]:
        """Return what a draw starts from."""
        engine = self.engine
        batch, work = self._start(x, weight, bias)

        def logits(rows: Any, output: Any) -> None:
            engine.ranked_logits(work._replace(x=rows), output)

        scan = (engine, work) if isinstance(engine, Bounded) else None
        return batch, Source(engine.rows, self.sampler, logits, scan)

    def _pass_tokens(self, batch: Batch) -> int:
        return Engine.pass_tokens if self.wide.pays_for(batch.tokens) else self.engine.pass_tokens

    def _rank(self, work: Work, k: int, *arrays: Any) -> None:
        if isinstance(self.engine, Bounded) and self.wide.pays_for(len(work.x)):
            self.engine.wide_top_k(work, k, *arrays)
        else:
            self.engine.top_k(work, k, *arrays)

    def _start(self, x: Any, weight: Any, bias: Any) -> tuple[Batch, Work]:
        batch, work = super()._start(x, weight, bias)
        return batch, work._replace(wide=self.wide)


def _number_or_array(name: str, value: Any) -> tuple[float, Any]:
    """Split a setting of `sample` into a checked number and an array. One of them is unused."""
    return (1.0, value) if is_array(value) else (checked_number(OWNER, name, value), None)
