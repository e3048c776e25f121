"""An output head's calls, as the functions of programs."""

import sys
from typing import Any

import attrs

from mirgen import expect
from mirgen.errors import ArgumentError
from mirgen.ops.common import Batch
from mirgen.ops.head.bounded import Bounded
from mirgen.ops.head.checks import MAX_K
from mirgen.ops.head.engine import Engine, Work
from mirgen.runtime.call import scalars
from mirgen.runtime.call.shapes import broken_rule
from mirgen_kernels._sampler import Sampler


@attrs.frozen(eq=False)
class Calls:
    """Each takes the weight and the bias last, and otherwise what `OutputHead`'s method does."""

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
        for rows, *rest in batch.passes(engine.pass_tokens, *arrays):
            engine.top_k(work._replace(x=rows), k, *rest)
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
        owner, engine, most = "OutputHead.sample", self.engine, sys.float_info.max
        temperature, temperatures = _number_or_array(
            "temperature", temperature, most, "finite and not negative"
        )
        top_p, top_ps = _number_or_array("top_p", top_p, 1, "from 0 to 1")
        if (top_k := scalars.converter(owner, "top_k", "dim")(top_k)) > MAX_K:
            rule = f"top_k is at most {MAX_K}."
            raise broken_rule(owner, rule, f"top_k <= {MAX_K}", {"top_k": top_k})
        k = 1 if temperature == 0 else min(int(top_k), engine.rows)
        batch, work = self._start(x, *held)
        arrays = (
            batch.optional("mask", mask, "bool", 1, output_features=engine.rows),
            batch.output("output", output, "i64|i32"),
            batch.optional("temperature", temperatures, "f32"),
            batch.optional("top_p", top_ps, "f32"),
        )
        if generator is not None:
            generator = expect("generator", generator, "i64|u64", {"": 2})
        elif temperature != 0:
            raise ArgumentError(
                f"{owner}: generator (i64|u64[2]) must be given when temperature is not 0"
            )
        for rows, allowed, drawn, *by_row in batch.passes(engine.pass_tokens, *arrays):
            values = batch.scratch("values", (len(rows), k), "f32")
            ids = batch.scratch("ids", (len(rows), k), "u32")
            engine.top_k(work._replace(x=rows), k, allowed, values, ids, None)
            self.sampler.execute(
                values, ids, drawn, generator, *by_row, temperature=temperature, top_p=top_p
            )
        return batch.results[0]

    def _start(self, x: Any, weight: Any, bias: Any) -> tuple[Batch, Work]:
        """The weight may be unused: it is here for its device, and so that nothing overlaps it."""
        features = {"input_features": self.engine.columns}
        batch, rows = Batch("x", x, "bf16", features), {"output_features": self.engine.rows}
        weight = expect("weight", weight, "bf16|u8", rows | features)
        bias = None if bias is None else expect("bias", bias, "bf16", rows)
        return batch, Work(batch.x, weight, bias, batch.scratch)


def _number_or_array(name: str, value: Any, most: float, wanted: str) -> tuple[float, Any]:
    """Split a setting of `sample` into a checked number and an array. One of them is unused."""
    if hasattr(value, "__dlpack_device__") and getattr(value, "ndim", 1) > 0:
        return 1.0, value
    number = scalars.converter("OutputHead.sample", name, "f32")(value)
    if not 0 <= number <= most:
        raise ArgumentError(f"OutputHead.sample: {name} must be {wanted}, got {value!r}")
    return number, None
