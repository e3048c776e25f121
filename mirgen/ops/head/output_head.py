"""A language model's output head."""

import math
import os
from typing import Any, Generic, Self, overload

from mirgen import program
from mirgen.errors import ArgumentError, FileError
from mirgen.ops.head import storage
from mirgen.ops.head.bounded import Bounded
from mirgen.ops.head.calls import Calls, WideCalls
from mirgen.ops.head.checks import MAX_K, check_weight, positive, sampler_for
from mirgen.ops.head.draws import Sample
from mirgen.ops.head.engines import ENGINES, full_run, misfit, plain_runs
from mirgen.ops.head.execution import Execution, ExecutionName
from mirgen.ops.head.planner import HeadPlan, Policy, check_policy, plan_for
from mirgen.ops.head.settings import OWNER, Settings, is_array
from mirgen.ops.head.survey import fingerprint, survey
from mirgen.ops.head.wide import AMPLE_SHARED, NARROW_TOKENS, Wide
from mirgen.runtime import ArrayT, Stream
from mirgen.runtime.call import scalars
from mirgen.runtime.device import libraries
from mirgen.runtime.device.place import Place, place_of


class OutputHead(Generic[ArrayT]):
    """Computes `weight @ x + bias`, preparing the weight once. Any thread or stream may call it.

    Args:
        weight: bf16[output_features, input_features]. It is not copied: after changing it, call
            `refresh`.
        execution: An `Execution` or its name. None asks the planner.
        policy: What the planner may choose. By default, only what is validated for the card.
        bias: bf16[output_features], used in place.
        calibration: bf16[tokens, input_features], typical hidden states. They make a bounded
            execution faster, and change no result.
        sigmas: How many standard deviations the bound of `int4_bounded` spans.
        seed: Picks the random rotation of `int4_bounded`.
        logit_scale: `sample` multiplies the logits by this.
        softcap: `sample` then takes `softcap * tanh(logits / softcap)`.
    """

    def __init__(
        self,
        weight: ArrayT,
        execution: Execution | ExecutionName | None = None,
        policy: Policy | None = None,
        *,
        bias: ArrayT | None = None,
        calibration: ArrayT | None = None,
        sigmas: float = 6.0,
        seed: int = 0,
        logit_scale: float = 1.0,
        softcap: float | None = None,
    ) -> None:
        columns, rows, place = check_weight("OutputHead", weight, bias, calibration)
        seed = scalars.converter("OutputHead", "seed", "u64")(seed)
        check_policy("OutputHead", policy)
        if execution is None:
            plan = plan_for(place, policy, columns, rows)
        else:
            named = scalars.choose("OutputHead", "execution", execution, Execution)
            plan = HeadPlan(named, "explicit_policy", f"the caller named {named}")
        self._assemble(plan, (columns, rows), place, bias, sigmas, logit_scale, softcap)
        if isinstance(self._engine, Bounded):
            typical = None if calibration is None else survey(calibration, columns, place)
            self._engine.choose(typical, seed, place)
        self._prepare(weight, place)

    def _assemble(
        self,
        plan: HeadPlan,
        shape: tuple[int, int],
        place: Place,
        bias: ArrayT | None,
        sigmas: float,
        logit_scale: float,
        softcap: float | None,
    ) -> None:
        """Do all but fill the prepared arrays."""
        if why := misfit(plan.execution, shape[0]):
            raise ArgumentError(f"OutputHead: {why}")
        self._plan, self._bias, self._device = plan, bias, place.device
        self._sigmas = positive("OutputHead", "sigmas", sigmas)
        self._sampler = sampler_for("OutputHead", logit_scale, softcap)
        self._engine = engine = ENGINES[plan.execution](*shape)
        self._wide = Wide(*shape, place.backend.max_shared >= AMPLE_SHARED)
        self._wide_calls = WideCalls(engine, self._sampler, self._wide)
        both = Calls(engine, self._sampler), self._wide_calls
        # Each has a program for short batches, and then one for long ones.
        self._logits = tuple(program(calls.logits, name="OutputHead.logits") for calls in both)
        self._top_k = tuple(program(calls.top_k, name="OutputHead.top_k") for calls in both)
        self._sample = tuple(program(calls.sample, name="OutputHead.sample") for calls in both)
        self._draw = program(self._wide_calls.draw, name="OutputHead.sample")
        if isinstance(engine, Bounded):
            engine.allow(self._sigmas)
        if engine.layout:
            _refuse_capture("OutputHead", place)
        engine.arrays = {name: place.empty(*form) for name, form in engine.layout.items()}

    def _prepare(self, weight: ArrayT, place: Place) -> None:
        source = ""
        if self._engine.layout:
            found = survey(weight, self.input_features, place)
            self._engine.prepare(weight, found, place)
            source = found.fingerprint
            # Calls may come on any stream.
            place.backend.synchronize(place.stream)
        self._hold(weight, source)

    def _hold(self, weight: ArrayT, source: str) -> None:
        self._held: Any = weight if self._engine.keeps_weight else self._engine.arrays["weight"]
        self._fingerprint = source

    @property
    def plan(self) -> HeadPlan:
        """The execution, and why it was chosen."""
        return self._plan

    @property
    def execution(self) -> Execution:
        return self._plan.execution

    @property
    def input_features(self) -> int:
        return self._engine.columns

    @property
    def output_features(self) -> int:
        return self._engine.rows

    @property
    def prepared_bytes(self) -> int:
        """The device memory that the head has allocated for itself."""
        return sum(int(array.nbytes) for array in self._engine.arrays.values())

    def workspace_elements(self, tokens: int = 1, k: int | None = None) -> int:
        """Return the u32 elements of workspace for `logits` or, given k, `top_k` and `sample`.

        It serves fewer tokens and a smaller k too. With any k, it serves a `top_k` that is None or
        an array, and all the other settings.
        """
        owner = "OutputHead.workspace_elements"
        tokens = scalars.converter(owner, "tokens", "dim")(tokens)
        k = 0 if k is None else int(scalars.converter(owner, "k", "dim")(k))
        runs = plain_runs(self.execution, self._wide, int(tokens), k)
        others = [full_run(self.execution, self._wide, int(tokens))] if k else []
        return max(run.workspace_elements for run in (*runs, *others))

    def _is_long(self, x: Any, workspace: Any = None) -> bool:
        """Tell whether a call takes wide passes. A workspace may have room only for narrow ones."""
        shape: Any = getattr(x, "shape", ())
        if len(shape) != 2 or shape[0] <= NARROW_TOKENS:
            return False
        if workspace is None or not isinstance(self._engine, Bounded):
            return True
        runs = plain_runs(self.execution, self._wide, int(shape[0]), MAX_K)
        needed = max(run.workspace_elements for run in runs)
        return bool(math.prod(getattr(workspace, "shape", ())) >= needed)

    def logits(
        self,
        x: ArrayT,
        output: ArrayT | None = None,
        *,
        workspace: ArrayT | None = None,
        stream: Stream | None = None,
    ) -> ArrayT:
        """Return the logits of each token.

        Args:
            x: bf16[tokens, input_features], or one flat token.
            output: bf16|f32[tokens, output_features]. When omitted, it is allocated as bf16.
            workspace: At least `workspace_elements(tokens)` u32, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        call = self._logits[self._is_long(x)]
        logits: ArrayT = call(x, output, self._held, self._bias, workspace=workspace, stream=stream)
        return logits

    def top_k(
        self,
        x: ArrayT,
        k: int,
        values: ArrayT | None = None,
        ids: ArrayT | None = None,
        *,
        mask: ArrayT | None = None,
        recomputed: ArrayT | None = None,
        workspace: ArrayT | None = None,
        stream: Stream | None = None,
    ) -> tuple[ArrayT, ArrayT]:
        """Return each token's k largest logits and their ids, descending.

        They are ranked on the f32 sums. Ties go to the lower id, and NaN comes after every number.

        Args:
            x: bf16[tokens, input_features], or one flat token.
            k: At most 1024, and at most `output_features`.
            values: f32[tokens, k], allocated when omitted.
            ids: i64|i32|u32[tokens, k]. When omitted, it is allocated as i64.
            mask: bool[tokens, output_features], true where an id is allowed. With fewer than k
                allowed, the lowest of the other ids come last, with the value -inf.
            recomputed: i32[tokens], where a bounded execution writes how many rows its bound
                could not rule out.
            workspace: At least `workspace_elements(tokens, k)` u32, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        arrays = values, ids, mask, recomputed, self._held, self._bias
        call = self._top_k[self._is_long(x, workspace)]
        best: tuple[ArrayT, ArrayT] = call(x, k, *arrays, workspace=workspace, stream=stream)
        return best

    @overload
    def sample(
        self, x: ArrayT, output: ArrayT | None = None, *, logprobs: int, **settings: Any
    ) -> Sample[ArrayT]: ...
    @overload
    def sample(self, x: ArrayT, output: ArrayT | None = None, **settings: Any) -> ArrayT: ...
    def sample(  # type: ignore[misc]
        self,
        x: ArrayT,
        output: ArrayT | None = None,
        *,
        temperature: float | ArrayT = 1.0,
        top_k: int | ArrayT | None = 50,
        top_p: float | ArrayT = 1.0,
        min_p: float | ArrayT | None = None,
        repetition_penalty: float | ArrayT | None = None,
        presence_penalty: float | ArrayT | None = None,
        frequency_penalty: float | ArrayT | None = None,
        history: ArrayT | None = None,
        history_length: int | ArrayT | None = None,
        prompt_length: int | ArrayT | None = None,
        logit_bias: tuple[ArrayT, ArrayT] | None = None,
        banned_ids: ArrayT | None = None,
        logprobs: int | None = None,
        exact_logprobs: bool = False,
        generator: ArrayT | None = None,
        mask: ArrayT | None = None,
        workspace: ArrayT | None = None,
        stream: Stream | None = None,
    ) -> ArrayT | Sample[ArrayT]:
        """Draw an id for each token: -1 where no allowed id has a score above -inf.

        The bias comes first, and then the penalties, the temperature, top k, top-p and min-p. Each
        number may be an array with a value for each token: f32[tokens], or i32[tokens] for
        `top_k` and the lengths. In a list of ids, one outside the vocabulary is padding.

        Args:
            x: bf16[tokens, input_features], or one flat token.
            output: i64|i32[tokens]. When omitted, it is allocated as i64.
            temperature: 0 is greedy.
            top_k: The draw is among this many best ids, at most 1024. None is the whole
                vocabulary, and so is 0 in an array, whose values have no limit.
            top_p: The draw is among the fewest best ids that have this share of the top k's
                probability.
            min_p: The draw is among the ids that have this share of the best one's probability.
            repetition_penalty: Divides the positive scores of the ids in `history`, and multiplies
                the negative ones.
            presence_penalty: Is subtracted from the score of each id that is a new token.
            frequency_penalty: The same, for each time that it is one.
            history: i64|i32[tokens, length], each token's prompt and then its new tokens.
            history_length: How many of those count. By default, all.
            prompt_length: How many of those are the prompt. By default, none.
            logit_bias: Ids, i64|i32[tokens, length], and what is added to their scores, in f32.
            banned_ids: i64|i32[tokens, length], which are never drawn.
            logprobs: Return a `Sample`, with the log-probabilities of the draw and of so many
                best ids. They come after the penalties, and before the temperature.
            exact_logprobs: A bounded execution computes all logits for their normalizer, and does
                not take it from its scan.
            generator: i64|u64[2], a seed and a counter, to which each token adds 1 on the device.
                Or [tokens, 2], so that each has its own. It may be omitted if temperature is the
                number 0.
            mask: bool[tokens, output_features], true where an id is allowed.
            workspace: At least `workspace_elements(tokens, k)` u32, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.
        """
        drawn: Any
        numbers = min_p, repetition_penalty, presence_penalty, frequency_penalty, logprobs
        lists = history, history_length, prompt_length, logit_bias, banned_ids
        by_row = is_array(top_k) or getattr(generator, "ndim", 1) == 2
        is_plain = not by_row and top_k is not None and exact_logprobs is False
        if is_plain and all(each is None for each in numbers + lists):
            call = self._sample[self._is_long(x, workspace)]
            rest = temperature, top_k, top_p, generator, mask, self._held, self._bias
            drawn = call(x, output, *rest, workspace=workspace, stream=stream)
            return drawn  # type: ignore[no-any-return]
        settings = Settings(
            *(temperature, top_k, top_p, generator, mask, min_p),
            *(repetition_penalty, presence_penalty, frequency_penalty),
            *(history, history_length, prompt_length, *_pair(logit_bias), banned_ids),
            *(logprobs, exact_logprobs),
        )
        held = self._held, self._bias
        drawn = self._draw(
            x, output, *held, **settings._asdict(), workspace=workspace, stream=stream
        )
        return drawn if logprobs is None else Sample(*drawn)

    def refresh(self, weight: ArrayT | None = None) -> None:
        """Prepare again after the weight has changed, in place, so captured graphs stay valid.

        No call may be running meanwhile.

        Args:
            weight: Takes the place of the earlier one, which captured graphs go on reading. An
                execution that keeps no bf16 weight needs it.
        """
        owner = "OutputHead.refresh"
        if weight is None and not self._engine.keeps_weight:
            raise ArgumentError(f"{owner}: {self.execution} keeps no bf16 weight, so give it")
        source = self._held if weight is None else weight
        columns, rows, place = check_weight(owner, source, None)
        if (columns, rows) != (self.input_features, self.output_features):
            raise ArgumentError(
                f"{owner}: weight must be bf16[output_features={self.output_features}, "
                f"input_features={self.input_features}], got bf16[{rows}, {columns}]"
            )
        if (place.library, place.device) != (libraries.library_of(self._held), self._device):
            raise ArgumentError(
                f"{owner}: weight must be of the same library and on the same device"
            )
        _refuse_capture(owner, place)
        self._prepare(source, place)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what was prepared, and the settings, as safetensors: not the weight or bias."""
        file = storage.as_path("OutputHead.save", path)
        place = place_of("OutputHead.save", self._held)
        _refuse_capture("OutputHead.save", place)
        description = storage.Description(
            execution=self.execution.value,
            input_features=self.input_features,
            output_features=self.output_features,
            fingerprint=self._fingerprint or fingerprint(self._held, place),
            has_bias=self._bias is not None,
            sigmas=self._sigmas,
            logit_scale=self._sampler.logit_scale,
            softcap=self._sampler.softcap or None,
        )
        arrays = {name: place.download(array) for name, array in self._engine.arrays.items()}
        storage.write(file, description, arrays)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], weight: ArrayT, *, bias: ArrayT | None = None
    ) -> Self:
        """Return the head that `save` wrote, refusing any weight but the one it came from."""
        owner, file = "OutputHead.load", storage.as_path("OutputHead.load", path)
        columns, rows, place = check_weight(owner, weight, bias)
        _refuse_capture(owner, place)
        saved, arrays = storage.read(file)
        if (saved.input_features, saved.output_features) != (columns, rows):
            raise FileError(
                f"{owner}: {file} was prepared from a weight of [{saved.output_features}, "
                f"{saved.input_features}], but this one is [{rows}, {columns}]"
            )
        if saved.fingerprint != fingerprint(weight, place):
            raise FileError(
                f"{owner}: {file} was prepared from a weight with other values. Prepare this one "
                "with OutputHead(weight)"
            )
        if saved.has_bias != (bias is not None):
            raise ArgumentError(
                f"{owner}: the head in {file} has {'a' if saved.has_bias else 'no'} bias, so bias "
                f"must be {'given' if saved.has_bias else 'omitted'}"
            )
        head = cls.__new__(cls)
        plan = HeadPlan(Execution(saved.execution), "explicit_policy", f"it was loaded from {file}")
        settings = saved.sigmas, saved.logit_scale, saved.softcap
        head._assemble(plan, (columns, rows), place, bias, *settings)
        storage.check_layout(file, arrays, head._engine.layout)
        for name, array in head._engine.arrays.items():
            place.upload(array, arrays[name])
        head._hold(weight, saved.fingerprint if arrays else "")
        return head

    def __repr__(self) -> str:
        return f"<OutputHead {self.input_features} -> {self.output_features}, {self.execution}>"


def _pair(logit_bias: Any) -> tuple[Any, Any]:
    if logit_bias is None:
        return None, None
    is_pair = isinstance(logit_bias, tuple | list) and len(logit_bias) == 2
    if not is_pair or logit_bias[0] is None:
        kind = type(logit_bias).__name__
        raise ArgumentError(f"{OWNER}: logit_bias must be two arrays, (ids, values), got a {kind}")
    return logit_bias[0], logit_bias[1]


def _refuse_capture(owner: str, place: Place) -> None:
    if place.backend.capturing(place.stream):
        raise ArgumentError(
            f"{owner}: this waits for the device, so do it before the CUDA graph's capture"
        )
