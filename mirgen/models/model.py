"""A language model that generates."""

import contextlib
import functools
import secrets
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, overload

import attrs

from mirgen.errors import ArgumentError
from mirgen.models import cache, card
from mirgen.models.decoder import Decoder
from mirgen.models.engine import Engine
from mirgen.models.head import Head, place_of_head
from mirgen.models.packing import Packing
from mirgen.models.parts import Parts
from mirgen.models.prompts import ContextFull, Prompt, checked_ids, take_apart
from mirgen.models.reply import Reply
from mirgen.models.sampling import Defaults, token_ids
from mirgen.models.scheduler import Request, Scheduler
from mirgen.models.text import Text
from mirgen.runtime.call import scalars

_GENERATE = "Model.generate"


@attrs.frozen
class Token:
    """A new token, as a stream gives it.

    Attributes:
        prompt: The index of its prompt.
        text: What it adds to the answer. Part of a character or of a stop string is held back.
        reasoning: What it adds to a chat's reasoning.
        finish: Why it is its prompt's last: an end token, a stop string, `max_new_tokens`, or a
            full context.
        logprob: Its log-probability, if the call asked for `logprobs`.
        top_logprobs: So many of the best ids, each with its own, in descending order.
    """

    prompt: int
    id: int
    text: str = ""
    reasoning: str = ""
    finish: Literal["end", "stop", "length", "context"] | None = None
    logprob: float | None = None
    top_logprobs: tuple[tuple[int, float], ...] = ()


class _Ending(NamedTuple):
    """What ends a request before its limit."""

    tokens: frozenset[int]
    reply: Reply | None


class Model:
    """What `load` returns. Any threads may call it, and they take turns."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._defaults = parts, Defaults.read(parts.folder, parts.vocabulary)
        place = place_of_head(parts.head)
        self._engine = Engine(Decoder(parts.network), place, parts.context)
        with self._engine.using():
            self._head = Head(parts, place)

    @property
    def vocabulary(self) -> int:
        """The number of ids."""
        return self._parts.vocabulary

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its new ones may have together."""
        return self._parts.context

    @property
    def end_tokens(self) -> tuple[int, ...]:
        """Those of `generation_config.json`, or else of `config.json`."""
        stated = self._defaults.end_tokens
        return self._parts.end_tokens if stated is None else stated

    @property
    def packing(self) -> Packing:
        """Which bf16 matrices are in 12 bits, and which pack badly. It prints as a sentence."""
        return self._parts.packing

    @property
    def tokenizer(self) -> Any:
        """Transformers' tokenizer, which is loaded at its first use."""
        with self._engine.using():
            return self._text.tokenizer

    @functools.cached_property
    def _text(self) -> Text:
        return Text(self._parts)

    def logits(self, ids: Sequence[int] | Any) -> Any:
        """Return f32[len(ids), vocabulary]: a CuPy array, or NumPy's on the emulator."""
        limits = self.vocabulary, self.context
        sequence = cache.Sequence(checked_ids("Model.logits", "ids", ids, *limits))
        engine, place, done = self._engine, self._engine.place, 0
        with engine.using():
            shape = len(sequence.ids), self.vocabulary
            card.require(place, f"Model.logits: a result of f32{[*shape]}", 4 * shape[0] * shape[1])
            logits = place.empty(shape, "f32")
            try:
                for hidden in engine.feed(sequence):
                    self._head.logits(hidden, logits[done : sequence.cached])
                    done = sequence.cached
            finally:
                engine.cache.drop(sequence)
            self._head.finished(logits)
            place.backend.synchronize(place.stream)  # The caller's stream may be another.
        return logits

    @overload
    def generate(
        self, prompts: Any, *, stream: Literal[True], **settings: Any
    ) -> Generator[Token, None, None]: ...
    @overload
    def generate(self, prompts: Any, **settings: Any) -> Any: ...
    def generate(  # type: ignore[misc]
        self,
        prompts: Any,
        *,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        banned_ids: int | Iterable[int] | None = None,
        logprobs: int | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] | None = None,
        end_tokens: int | Iterable[int] | None = None,
        template_options: Mapping[str, Any] | None = None,
        stream: bool = False,
    ) -> Any:
        """Continue some prompts. A sampling setting that is None is the checkpoint's.

        Ids give a list of the new ids, with the end token if one was drawn. Text gives the new
        text. A chat gives the assistant's message.

        Args:
            prompts: A list of prompts, each a list of ids, text or a list of messages. Text or a
                chat may also stand alone, and then so does its result.
            max_new_tokens: Without it, a prompt goes on until it ends or the context is full.
            temperature: 0 is greedy.
            top_k: 0 is the whole vocabulary.
            logit_bias: What is added to the logits of some ids, before the penalties.
            banned_ids: They are never drawn.
            logprobs: Each `Token` of a stream has its log-probability, and those of so many best
                ids. They come after the penalties, and before the temperature.
            seed: Repeats a call's draws.
            stop: Strings that end the answer, and are left out of its text.
            end_tokens: In place of the model's. With `[]`, none ends a prompt.
            template_options: Variables for the chat template, such as `enable_thinking`.
            stream: Return a generator of each `Token` as it comes.
        """
        settings = {
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "repetition_penalty": repetition_penalty,
            "presence_penalty": presence_penalty,
            "frequency_penalty": frequency_penalty,
            "logit_bias": logit_bias,
            "banned_ids": banned_ids,
            "logprobs": logprobs,
        }
        sampling = self._defaults.with_settings(_GENERATE, settings)
        sampling.check_ids(_GENERATE, self.vocabulary)
        most = None if max_new_tokens is None else _checked("max_new_tokens", "u32", max_new_tokens)
        seed = secrets.randbits(64) if seed is None else _checked("seed", "u64", seed)
        ends = None if end_tokens is None else token_ids(_GENERATE, "end_tokens", end_tokens)
        stops, options = _stop_strings(stop), _template_options(template_options)
        streams = _checked("stream", "bool", stream)
        if logprobs is not None and not streams:
            raise ArgumentError(f"{_GENERATE}: logprobs needs stream=True, whose tokens hold them")
        given, is_alone = take_apart(_GENERATE, prompts)
        with self._engine.using():
            requests = [self._request(n, each, options, most, seed) for n, each in enumerate(given)]
            endings = [
                self._ending(*pair, ends, stops) for pair in zip(given, requests, strict=True)
            ]
            requests = [each for each in requests if each.left]
            scheduler = Scheduler(self._engine, self._head, requests, sampling, most is None)
            tokens = self._tokens(scheduler, requests, endings, most)
            if streams:
                return tokens
            with contextlib.closing(tokens):
                results = _gathered(given, tokens)
        return results[0] if is_alone else results

    def _request(
        self, index: int, prompt: Prompt, options: Mapping[str, Any], most: int | None, seed: int
    ) -> Request:
        kind, ids, name = prompt
        if kind == "text":
            ids = self._text.encode(_GENERATE, ids)
        elif kind == "chat":
            ids = self._text.encode_chat(_GENERATE, ids, options)
        ids = checked_ids(_GENERATE, name, ids, self.vocabulary, self.context)
        if (room := self.context - len(ids)) < (1 if most is None else most):
            wanted = "a new one" if most is None else f"max_new_tokens={most}"
            raise ContextFull(
                f"{_GENERATE}: {name} has {len(ids)} tokens, so the context of {self.context} "
                f"has room for {room} more, and not for {wanted}"
            )
        return Request(index, ids, len(ids) + (room if most is None else most), seed)

    def _ending(
        self, prompt: Prompt, request: Request, ends: tuple[int, ...] | None, stops: list[str]
    ) -> _Ending:
        is_chat = prompt.kind == "chat"
        if ends is None:
            # A config may know only the end of a document, and not that of a turn.
            turn = self._text.tokenizer.eos_token_id if is_chat else None
            ends = self.end_tokens + (() if turn is None else (turn,))
        has_text = stops or prompt.kind != "ids"
        reply = Reply(self._text, request.ids, is_chat, stops) if has_text else None
        return _Ending(frozenset(ends), reply)

    def _tokens(
        self,
        scheduler: Scheduler,
        requests: list[Request],
        endings: list[_Ending],
        most: int | None,
    ) -> Generator[Token, None, None]:
        """No lock is held while the caller has a token, so a stream may be left at any point."""
        rounds = scheduler.rounds()
        try:
            while True:
                with self._engine.using():
                    if (grown := next(rounds, None)) is None:
                        return
                    tokens = [_last_token(each, endings[each.index], most) for each in grown]
                yield from tokens
        finally:
            for request in requests:
                request.in_use = False

    def __repr__(self) -> str:
        return f"<Model {self._parts.name}>"


def _checked(name: str, kind: str, value: object) -> Any:
    return scalars.converter(_GENERATE, name, kind)(value)


def _stop_strings(stop: Any) -> list[str]:
    several = isinstance(stop, Iterable) and not isinstance(stop, str)
    stops = list(stop) if several else [] if stop is None else [stop]
    if not all(isinstance(each, str) and each for each in stops):
        raise ArgumentError(f"{_GENERATE}: stop must be strings that are not empty, got {stop!r}")
    return stops


def _template_options(options: Any) -> Mapping[str, Any]:
    if not isinstance(options, Mapping | None):
        raise ArgumentError(f"{_GENERATE}: template_options must be a dict, got {options!r}")
    return options or {}


def _last_token(request: Request, ending: _Ending, most: int | None) -> Token:
    """Describe a request's new token, and end the request if that is its last."""
    token, texts = request.ids[-1], ("", "")
    finish: Any = "end" if token in ending.tokens else None
    if not (finish or request.left):
        finish = "context" if most is None else "length"
    if reply := ending.reply:
        texts = reply.take(None if finish == "end" else token, bool(finish))
        finish = "stop" if reply.has_stopped else finish
    request.in_use = not finish
    logprob, *best = request.logprobs or [None]
    return Token(request.index, token, *texts, finish, logprob, tuple(zip(*best, strict=True)))


def _gathered(prompts: list[Prompt], tokens: Iterable[Token]) -> list[Any]:
    each: list[list[Token]] = [[] for _ in prompts]
    for token in tokens:
        each[token.prompt].append(token)
    return [result_of(prompt.kind, own) for prompt, own in zip(prompts, each, strict=True)]


def result_of(kind: str, tokens: list[Token]) -> Any:
    """Return what `generate` gives for a prompt of some kind."""
    if kind == "ids":
        return [token.id for token in tokens]
    text = "".join(token.text for token in tokens)
    if kind == "text":
        return text
    reasoning = "".join(token.reasoning for token in tokens).rstrip()
    thought = {"reasoning_content": reasoning} if reasoning else {}
    return {"role": "assistant", "content": text, **thought}
