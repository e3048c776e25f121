"""From text and chats to ids, by Transformers' tokenizer and the checkpoint's chat template."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mirgen.errors import ArgumentError, FileError, MirgenError, os_errors
from mirgen.models.parts import Parts

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")


class Text:
    """A model's tokenizer. One thread at a time may use it."""

    def __init__(self, parts: Parts) -> None:
        self._name, folder = parts.name, parts.folder
        with os_errors(f"loading the tokenizer of {self._name}"):
            parts.fetch_tokenizer()
        # With no files, Transformers would make an empty tokenizer.
        if not (folder and any((folder / name).is_file() for name in _VOCABULARIES)):
            raise FileError(
                f"{self._name} has no {_VOCABULARIES[0]}, so give it ids and no stop strings"
            )
        try:
            self.tokenizer = _load(folder)
        except MirgenError:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise FileError(f"the tokenizer of {self._name} cannot be loaded: {reason}") from error

    def encode(self, owner: str, text: str) -> list[int]:
        """Return the ids of some text, after one BOS if the tokenizer adds it."""
        if not text:
            return []
        ids, start = self._ids(owner, text, True), self.tokenizer.bos_token_id
        is_doubled = ids[:2] == [start, start] and ids != self._ids(owner, text, False)
        return ids[is_doubled:]

    def encode_chat(
        self, owner: str, messages: list[Mapping[str, Any]], options: Mapping[str, Any]
    ) -> list[int]:
        """Return the ids of a chat up to the assistant's turn. The template writes any BOS."""
        if not self.tokenizer.chat_template:
            raise ArgumentError(
                f"{owner}: {self._name} has no chat template, so give it plain text"
            )
        try:
            text = self.tokenizer.apply_chat_template(
                [dict(each) for each in messages],
                tokenize=False,
                add_generation_prompt=True,
                **options,
            )
        except Exception as error:
            raise ArgumentError(
                f"{owner}: the chat template of {self._name} refuses these messages: {error}"
            ) from error
        return self._ids(owner, text, False)

    def _ids(self, owner: str, text: str, with_special: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"{owner}: the prompt is not valid Unicode: {error}") from None
        ids = self.tokenizer(text, add_special_tokens=with_special, verbose=False)["input_ids"]
        return list(ids)

    def decode(self, ids: list[int], *, special: bool = False) -> str:
        options = {"skip_special_tokens": not special, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(ids, **options))

    @functools.cached_property
    def added(self) -> dict[int, str]:
        """The text of each token that was added to the vocabulary, such as `<|channel|>`."""
        return {index: text for text, index in self.tokenizer.get_added_vocab().items()}

    @functools.cached_property
    def anchor(self) -> list[int]:
        """Ids to decode others after, since some tokenizers drop the first one's space."""
        return self._ids("", "a", False)


def _load(folder: Path) -> Any:
    """Follow `tokenizer.json` as it is written, where there is one.

    `AutoTokenizer` imports PyTorch, which takes seconds. In 5.17 it also rebuilds the file by the
    class that is named, and some byte-level ones name Llama 2's.
    """
    try:
        import transformers
    except ImportError as error:
        raise MirgenError(
            f"text needs Transformers ({error}): install mirgen with its `models` extra"
        ) from None
    if all((folder / name).is_file() for name in ("tokenizer.json", "tokenizer_config.json")):
        return transformers.TokenizersBackend.from_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
