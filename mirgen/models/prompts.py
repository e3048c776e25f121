"""The forms that a call's prompts may take, and their checks."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from mirgen.errors import ArgumentError
from mirgen.runtime.call import scalars


class Prompt(NamedTuple):
    """One prompt as it was given, and what refusals call it."""

    kind: Literal["ids", "text", "chat"]
    value: Any
    name: str


def take_apart(owner: str, prompts: Any) -> tuple[list[Prompt], bool]:
    """Return each prompt, and whether there is just one, given by itself."""
    prompts = _listed(prompts)
    if isinstance(prompts, str) or _is_chat(prompts):
        return [_one(owner, "the prompt", prompts)], True
    if not isinstance(prompts, list):
        raise ArgumentError(
            f"{owner}: prompts must be text, a list of messages, or a list of prompts, got "
            f"{type(prompts).__name__}"
        )
    return [_one(owner, f"prompts[{n}]", _listed(each)) for n, each in enumerate(prompts)], False


def checked_ids(owner: str, name: str, ids: Any, vocabulary: int, context: int) -> list[int]:
    """Return ids as plain integers, or refuse them."""
    if not isinstance(ids := _listed(ids), list):
        raise ArgumentError(f"{owner}: {name} must be a list of ids, got {type(ids).__name__}")
    if not ids:
        raise ArgumentError(f"{owner}: {name} is empty")
    if {*map(type, ids)} != {int}:
        ids = [*map(scalars.converter(owner, f"each id of {name}", "i64"), ids)]
    if min(ids) < 0 or max(ids) >= vocabulary:
        place, token = next((n, each) for n, each in enumerate(ids) if not 0 <= each < vocabulary)
        raise ArgumentError(
            f"{owner}: {name} has the id {token} at position {place}, outside the vocabulary of "
            f"0 to {vocabulary - 1}"
        )
    if len(ids) > context:
        raise ContextFull(f"{owner}: {name} has {len(ids)} tokens, but the context holds {context}")
    return list(ids)


class ContextFull(ArgumentError):
    """A prompt, with its new tokens, is longer than the context."""


def _listed(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, tuple | range) else value


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Mapping)


def _one(owner: str, name: str, value: Any) -> Prompt:
    if isinstance(value, str):
        return Prompt("text", value, name)
    if not isinstance(value, list):
        advice = ". One list of ids goes in a list too" * scalars.is_real(value)
        raise ArgumentError(
            f"{owner}: {name} must be a list of ids, text or a list of messages, got "
            f"{type(value).__name__}{advice}"
        )
    if not _is_chat(value):
        return Prompt("ids", value, name)
    for index, message in enumerate(value):
        is_sound = isinstance(message, Mapping) and "role" in message
        if not (is_sound and message.keys() & {"content", "tool_calls"}):
            raise ArgumentError(
                f"{owner}: message {index} of {name} must be a dict with a role and a content, "
                f"got {message!r:.80}"
            )
    return Prompt("chat", value, name)
