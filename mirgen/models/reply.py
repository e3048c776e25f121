"""From new ids to text, a token at a time: whole characters, reasoning apart, and stop strings."""

from collections.abc import Sequence

from mirgen.models.text import Text

_THINK, _THOUGHT = "<think>", "</think>"
_CHANNEL, _MESSAGE = "<|channel|>", "<|message|>"
_ENDS_OF_MESSAGE = ("<|end|>", "<|start|>")


class _Characters:
    """Holds tokens back until they end in a whole character."""

    def __init__(self, text: Text) -> None:
        self._text, self._before, self._held = text, text.anchor, list[int]()

    def take(self, token: int) -> str:
        self._held.append(token)
        new = self._new()
        if not new or new.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        self._before, self._held = self._text.anchor + self._held, []
        return new

    def flush(self) -> str:
        new, self._held = self._new(), []
        return new

    def _new(self) -> str:
        decode = self._text.decode
        return decode(self._before + self._held)[len(decode(self._before)) :]


class _Until:
    """Passes text on up to the first of some strings, and holds back what may be the start of one.

    Attributes:
        rest: What came after that string, once it has been found.
    """

    def __init__(self, marks: Sequence[str]) -> None:
        self._marks, self._held = marks, ""
        self.rest: str | None = None

    def take(self, new: str, is_last: bool) -> str:
        text = self._held + new
        found = [(text.index(mark) + len(mark), mark) for mark in self._marks if mark in text]
        if found:
            end, mark = min(found, key=lambda pair: (pair[0], -len(pair[1])))
            self._held, self.rest = "", text[end:]
            return text[: end - len(mark)]
        starts = (n for n in range(len(text)) if any(m.startswith(text[n:]) for m in self._marks))
        cut = len(text) if is_last else next(starts, len(text))
        self._held = text[cut:]
        return text[:cut]


class _Plain:
    """A continuation of text, which is all answer. Its kinds give the answer and the reasoning."""

    def __init__(self, text: Text) -> None:
        self._text, self._characters = text, _Characters(text)

    def take(self, token: int | None, is_last: bool) -> tuple[str, str]:
        new = "" if token is None else self._characters.take(token)
        return new + (self._characters.flush() if is_last else ""), ""


class _Thinking(_Plain):
    """Reasoning is between `<think>`, at the very start or in the prompt, and `</think>`."""

    def __init__(self, text: Text, prompt_end: str) -> None:
        super().__init__(text)
        self._opening: str | None = _THINK if prompt_end.rstrip().endswith(_THINK) else ""
        self._thought: _Until | None = None

    def take(self, token: int | None, is_last: bool) -> tuple[str, str]:
        if token is not None and (mark := self._text.added.get(token)) in (_THINK, _THOUGHT):
            new = self._characters.flush() + mark  # Decoding would drop it, if it is special.
        else:
            new = super().take(token, is_last)[0]
        if self._opening is not None:
            new = self._opening = (self._opening + new).lstrip()
            if new.startswith(_THINK):
                new, self._thought = new.removeprefix(_THINK), _Until([_THOUGHT])
            elif _THINK.startswith(new) and not is_last:
                return "", ""
            self._opening = None
        if self._thought is None or self._thought.rest is not None:
            return new, ""
        reasoning = self._thought.take(new, is_last)
        return self._thought.rest or "", reasoning


class _Harmony(_Plain):
    """GPT-OSS writes messages, each after a header. The channel `analysis` is its reasoning."""

    def __init__(self, text: Text) -> None:
        super().__init__(text)
        self._header: list[int] | None = []
        self._is_answer = False
        self._gaps = ["", ""]

    def take(self, token: int | None, is_last: bool) -> tuple[str, str]:
        mark = None if token is None else self._text.added.get(token)
        if self._header is not None:
            if mark == _MESSAGE:
                header = self._text.decode(self._header, special=True).partition(_CHANNEL)[2]
                self._header, self._is_answer = None, not header.lstrip().startswith("analysis")
            elif token is not None:
                self._header.append(token)
            return "", ""
        ends = mark in _ENDS_OF_MESSAGE
        new = super().take(None if ends else token, is_last or ends)[0]
        if new:
            new, self._gaps[self._is_answer] = self._gaps[self._is_answer] + new, ""
        if ends:
            self._header, self._gaps[self._is_answer] = [], "\n\n"
        return (new, "") if self._is_answer else ("", new)


class Reply:
    """The text of one prompt's new tokens. Only a chat's has reasoning, which no string stops."""

    def __init__(self, text: Text, prompt: list[int], is_chat: bool, stop: Sequence[str]) -> None:
        self._kind, self._until = _Plain(text), _Until(stop)
        if is_chat and {_CHANNEL, _MESSAGE} <= {*text.added.values()}:
            self._kind = _Harmony(text)
        elif is_chat:
            self._kind = _Thinking(text, text.decode(prompt[-16:], special=True))
        self._has_begun = [not is_chat] * 2

    @property
    def has_stopped(self) -> bool:
        return self._until.rest is not None

    def take(self, token: int | None, is_last: bool) -> tuple[str, str]:
        """Return what a token adds to the answer and to the reasoning. An end token is None."""
        parts = list(self._kind.take(token, is_last))
        for index, part in enumerate(parts):
            if not self._has_begun[index]:
                parts[index] = part.lstrip()
                self._has_begun[index] = bool(parts[index])
        return self._until.take(parts[0], is_last), parts[1]
