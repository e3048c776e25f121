"""What a model keeps so that `generate` can run on the decoder."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch

from mirgen import program
from mirgen.errors import ArgumentError
from mirgen.integrations.torch.prepared import Prepared
from mirgen.integrations.transformers import inspection
from mirgen.integrations.transformers.borrowing import Borrowed
from mirgen.integrations.transformers.inspection import Blueprint
from mirgen.models.architecture import Architecture
from mirgen.models.assembly import assemble, execution_for
from mirgen.models.decoder import Decoder
from mirgen.models.engine import Engine, Finish
from mirgen.models.parts import Parts
from mirgen.ops import Execution, OutputHead
from mirgen.ops.head.checks import sampler_for
from mirgen.runtime.device.backend import EMULATOR
from mirgen.runtime.device.place import Place, place_of

# Transformers frees its cache after each call, so ours stays only while it is a small share.
_KEPT_SHARE = 1 / 16


def _finish(finish: Finish, hidden: Any, ids: Any) -> Any:
    return finish(hidden, ids)


class History:
    """Where the steps of some rows find a repetition penalty, and the ids that it changes."""

    def __init__(self, parts: Parts, place: Place, size: int) -> None:
        self.sampler = sampler_for("generate", parts.logit_scale, parts.softcap)
        self.ids, self.lengths = (
            place.empty((size, parts.context), "i32"),
            place.empty((size,), "i32"),
        )
        self.penalties = place.empty((size,), "f32")
        self.set(self.ids[:0, :0], 1.0)

    def set(self, ids: torch.Tensor, penalty: float) -> None:
        """Calls share it, so each step needs this. Rows past those of `ids` have none."""
        self.ids[: len(ids), : ids.shape[1]] = ids
        self.lengths[: len(ids)].fill_(ids.shape[1])
        self.lengths[len(ids) :].zero_()
        self.penalties.fill_(penalty)


class Runner:
    """An engine on a model's tensors, for one stream.

    Attributes:
        finish: Runs the end of a step by itself, as a prompt needs.
        history: Gives that of a batch size. Equal ends of steps share their traces.
    """

    def __init__(self, architecture: Architecture, source: Borrowed, place: Place) -> None:
        self.architecture, self.stamp = architecture, (source.stamp, place)
        # While these live, no other tensor can appear at an address that the stamp has.
        self._source = source
        with torch.inference_mode(False):
            self.parts = assemble(architecture, source)
            self.engine = Engine(Decoder(self.parts.network), place, architecture.context)
        self.finish = program(_finish, name="the head")
        self.history = functools.cache(functools.partial(History, self.parts, place))

    @contextlib.contextmanager
    def working(self) -> Iterator[Engine]:
        """Arrays that were made under `inference_mode` could not be written after it."""
        with torch.inference_mode(False), self.engine.using():
            yield self.engine


class Loan:
    """Checks a model at each call, and keeps a `Runner` while its tensors stay where they are.

    A copy of the model starts with none.

    Args:
        plans_head: Whether to prepare a faster head, where the planner has an exact one.

    Attributes:
        last_call: Empty, or whether the last call ran on the decoder, and why. Reports share it.
    """

    def __init__(self, plans_head: bool) -> None:
        self.plans_head, self.last_call = plans_head, list[Any]()
        self._lock = threading.Lock()
        self._blueprint: Blueprint | None = None
        self.end()

    def __reduce__(self) -> tuple[object, ...]:
        return Loan, (self.plans_head,)

    def end(self) -> None:
        """Let go of the model's tensors, and of all memory. Calls that are running keep theirs."""
        self._runner: Runner | None = None
        self._prepared: Prepared | None = None

    def check(self, model: Any, base: type) -> tuple[Architecture, Borrowed]:
        """Raise an `ArgumentError` with the reason, unless the decoder computes what this does."""
        if isinstance(architecture := inspection.architecture_of(model), str):
            raise ArgumentError(architecture)
        blueprint = self._blueprint
        if blueprint is None or blueprint.architecture != architecture:
            blueprint = self._blueprint = Blueprint(architecture, model.config)
        modules = dict(model.named_modules(remove_duplicate=False))
        if why := blueprint.difference(model, base, modules):
            raise ArgumentError(why)
        source = Borrowed(architecture, modules)
        if (device := source.like.device.type) != ("cpu" if EMULATOR.get() else "cuda"):
            raise ArgumentError(f"the model is on the {device} device, where no kernel runs")
        return architecture, source

    def runner(self, model: Any, base: type) -> Runner:
        """Return one for the model as it is now, or refuse as `check` does."""
        with self._lock:
            try:
                architecture, source = self.check(model, base)
            except ArgumentError:
                self.end()
                raise
            place, runner = place_of("generate", source.like), self._runner
            if runner is None or runner.stamp != (source.stamp, place):
                runner = self._runner = None  # Its memory goes first.
                runner = self._runner = Runner(architecture, source, place)
            return runner

    def ranking_head(self, runner: Runner, layer: Any, prepared: Prepared | None) -> Any:
        """Return the head for a top k. `prepared` is that of a layer which `accelerate` changed."""
        if not isinstance(runner.parts.head, OutputHead):
            return runner.parts.head
        if prepared or not self.plans_head:
            self._prepared = None
        elif not (prepared := self._prepared):
            execution = execution_for(runner.architecture, runner.engine.place.backend, None)
            if execution is not Execution.bf16:
                prepared = self._prepared = Prepared({"execution": execution, "calibration": None})
        if not prepared:
            return runner.parts.head
        with torch.inference_mode(False):
            return prepared.current(layer.weight, layer.bias, verify=True)

    def trim(self, runner: Runner) -> None:
        """After a call, drop a KV cache that has grown large."""
        size = sum(layer.nbytes for layer in runner.engine.cache.layers if layer is not None)
        if not EMULATOR.get():
            card = torch.cuda.get_device_properties(runner.engine.place.device)
            if size > _KEPT_SHARE * card.total_memory and self._runner is runner:
                self._runner = None
