"""A model at the terminal. Its answers go to stdout, and all else to stderr."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from rich import progress
from rich.console import Console

import mirgen
from mirgen.errors import DeviceError, MirgenError
from mirgen.models import Model, Token, load
from mirgen.models.model import result_of
from mirgen.models.prompts import ContextFull
from mirgen.models.sampling import FRACTIONS, Sampling

_ENDINGS = {"length": "--max-new-tokens was reached", "context": "the context is full"}

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(text: str, end: str = "\n") -> None:
    """Print what is not part of an answer."""
    _console.print(text, style="dim", end=end)


class Speaker:
    """Loads a model by a command's parameters."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._settings = {name: parameters[name] for name in ("top_k", *FRACTIONS)}
        self._settings["logit_bias"] = dict(map(_bias, parameters["logit_bias"] or ()))
        self._settings["banned_ids"] = parameters["ban"] or None
        Sampling().changed("the options", self._settings)  # Before the wait for the model.
        self._seed, self._most = parameters["seed"], parameters["max_new_tokens"]
        self._stage = "compiling the kernels that are not cached, and reading the prompt"
        if not parameters["emulate"]:
            try:
                mirgen.device_info()
            except DeviceError as error:
                raise DeviceError(f"{error}. --emulate runs a small model on the CPU") from None
        with _without_pytorch():
            with mirgen.emulate() if parameters["emulate"] else contextlib.nullcontext():
                self.model = _load(parameters["model"], parameters["context"], parameters["pack"])
            if self.model.packing.kept:
                note(str(self.model.packing))
            self.has_template = bool(self.model.tokenizer.chat_template)

    def answer(self, prompt: Any) -> tuple[Any, bool]:
        """Print the reply as it comes. Return what there is of it, and whether Ctrl-C cut it."""
        tokens, times, pen = list[Token](), [time.perf_counter()], _Pen()
        try:
            with contextlib.closing(self._stream(prompt)) as stream:
                for token in self._after_a_wait(stream):
                    times.append(time.perf_counter())
                    tokens.append(token)
                    pen.write(token)
        except KeyboardInterrupt:
            pass
        pen.end_line()
        finish = tokens[-1].finish if tokens else None
        ending = _ENDINGS.get(finish, "") if finish else "interrupted"
        note("; ".join(filter(None, [_speed(times), ending])))
        return result_of("text" if isinstance(prompt, str) else "chat", tokens), not finish

    def _stream(self, prompt: Any) -> Generator[Token, None, None]:
        settings = self._settings | {"seed": self._seed}
        with contextlib.suppress(ContextFull):
            return self.model.generate(prompt, stream=True, max_new_tokens=self._most, **settings)
        # The context may still have room for a shorter reply.
        return self.model.generate(prompt, stream=True, **settings)

    def _after_a_wait(self, stream: Iterator[Token]) -> Iterator[Token]:
        with _console.status(self._stage):
            if not _console.is_terminal:
                note(self._stage)
            first = next(stream)
        self._stage = "reading the prompt"
        yield first
        yield from stream


class _Pen:
    """Writes reasoning and answers, which never share a line."""

    def __init__(self) -> None:
        self._in_thought = self._in_answer = False

    def write(self, token: Token) -> None:
        if token.reasoning:
            if not self._in_thought:
                self.end_line()
                note("Reasoning: ", end="")
            self._in_thought = True
            note(token.reasoning, end="")
        if token.text:
            if self._in_thought:
                self.end_line()
            self._in_answer = True
            print(token.text, end="", flush=True)

    def end_line(self) -> None:
        if self._in_thought:
            note("")
        if self._in_answer:
            print(flush=True)
        self._in_thought = self._in_answer = False


def _bias(text: str) -> tuple[int, float]:
    token, _, number = text.partition("=")
    try:
        return int(token), float(number)
    except ValueError:
        raise MirgenError(f"--logit-bias must be like 1234=-2.5, got {text!r}") from None


def _load(name: str, context: int | None, pack: bool | None) -> Model:
    """The bar starts only after any downloads, for which the hub has bars of its own."""
    columns = "{task.description}", progress.BarColumn(), progress.DownloadColumn()
    shown = _console.is_terminal
    bar = progress.Progress(*columns, console=_console, transient=True, disable=not shown)
    task, importing = bar.add_task(""), threading.Thread(target=_import_tokenizers, daemon=True)

    def show(stage: str, done: int, total: int) -> None:
        bar.update(task, description=stage, completed=done, total=total)
        bar.start()
        if importing.ident is None:
            importing.start()

    note(f"loading {name}")
    try:
        return load(name, context=context, pack=pack, progress=show)
    finally:
        if shown:
            bar.stop()
        if importing.ident is not None:
            importing.join()


def _import_tokenizers() -> None:
    """This takes a second, which can pass while weights are read. Their use reports any error."""
    with contextlib.suppress(Exception):
        from transformers import TokenizersBackend  # noqa: F401


@contextlib.contextmanager
def _without_pytorch() -> Iterator[None]:
    """Transformers imports it wherever it is installed, which takes longer than to load a model."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    modules: dict[str, Any] = sys.modules
    modules.setdefault("torch", None)
    try:
        yield
    finally:
        if modules["torch"] is None:
            del modules["torch"]


def _speed(times: list[float]) -> str:
    """`times` are those of the start and of each token."""
    if (count := len(times) - 1) < 1:
        return ""
    speed = f"{count} token{'s' * (count > 1)}, the first after {times[1] - times[0]:.2f} s"
    if count > 1:
        rate = (count - 1) / (times[-1] - times[1])
        speed += f", then {rate:.{0 if rate >= 100 else 2}f} tokens a second"
    return speed
