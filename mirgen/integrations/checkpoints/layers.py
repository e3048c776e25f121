"""Finds the language model's embedding and head among the layers of a checkpoint.

It may also hold a draft model, a vision tower or a speech decoder, with layers of the same names.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from mirgen.errors import FileError
from mirgen.integrations.checkpoints.config import Config
from mirgen.integrations.checkpoints.files import ModelFiles
from mirgen.integrations.checkpoints.parts import IGNORED, MATRIX_PARTS
from mirgen.integrations.checkpoints.tensors import Tensors

_EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings", "embed_in", "tok_embeddings", "embeddings")
_HEADS = ("lm_head", "embed_out", "output_layer", "output", "head")
_WIDTHS = ("word_embed_proj_dim", "hidden_size", "n_embd", "d_model")
# These parts of a name tell no model from another.
_BODIES = {"model", "base_model", "language_model", "text_model", "transformer", "backbone"}
_BODIES |= {"decoder", "gpt_neox", "_orig_mod"}


def _owner(layer: str) -> tuple[str, ...]:
    """Return the model that a layer is part of: `("draft",)` for `draft.model.embed_tokens`."""
    return tuple(part for part in layer.split(".")[:-1] if part not in _BODIES)


def _owns(head: str, layer: str) -> bool:
    return _owner(layer)[: len(_owner(head))] == _owner(head)


def _rank(layer: str) -> tuple[Any, ...]:
    """The main model comes first."""
    place = (*_HEADS, *_EMBEDDINGS).index(layer.rpartition(".")[2])
    return "language_model" not in layer, len(_owner(layer)), place, "decoder" not in layer


def _preferring(layers: list[str], test: Callable[[str], bool]) -> list[str]:
    return ([*filter(test, layers)] or layers) if len(layers) > 1 else layers


class Layers:
    """The names of the embedding, the head and its bias. A guess is a `FileError`."""

    def __init__(self, files: ModelFiles, config: Config, tensors: Tensors) -> None:
        self._files, self._config, self._tensors = files, config, tensors
        self.model = files.model
        # Numbered layers hold neither.
        self._outer = sorted(name for name in files.names if not re.search(r"\.\d+\.", name))

    @functools.cached_property
    def embedding(self) -> str:
        """The table that belongs to the head."""
        tables, head = self._named(_EMBEDDINGS), self._own_head
        if not tables:
            raise FileError(f"{self.model} has no layer named {' or '.join(_EMBEDDINGS)}")
        tables = [table for table in tables if head is None or _owns(head, table)]
        if len(tables) == 1:
            return tables[0]
        return self._choose("embedding", tables, (head and self._shape(head)) or self._sizes)

    @functools.cached_property
    def head(self) -> str:
        """The head's own layer, or else the embedding."""
        if self._own_head:
            return self._own_head
        if (tied := self._config.tied) is False:
            stated = self._config.states("tie_word_embeddings")
            says = "it says" if stated else f"{self._config.kind}'s default is"
            others = f" but {', '.join(others)}" if (others := self._named(_HEADS)) else ""
            raise self._config.disagreement(
                f"{says} that the head is not tied, and there is no {_HEADS[0]}{others}"
            )
        self._refuse_unknown_head(bool(tied))
        return self.embedding

    @property
    def is_tied(self) -> bool:
        """Whether the head has no weight of its own."""
        return self._own_head is None

    @property
    def head_bias(self) -> str | None:
        """The head's own bias, which a tied head may have too."""
        names = [f"{layer}.bias" for layer in self._head_modules]
        return next(filter(self.has, names), None)

    @property
    def head_extras(self) -> list[str]:
        """The tensors that show that the head is more than a matrix and a bias."""
        inside = tuple(f"{layer}." for layer in self._head_modules)
        known = {f"{prefix}{part}" for prefix in inside for part in (*MATRIX_PARTS, *IGNORED)}
        beside = (name for name in self._outer if re.search(r"logits?_bias$", name))
        return [
            name for name in self._files.names if name.startswith(inside) and name not in known
        ] + [name for name in beside if _owns(name, self.head)]

    def has(self, name: str) -> bool:
        """Tell whether the checkpoint has a tensor."""
        return name in self._files.names

    def check_sizes(self, layer: str) -> None:
        """Hold the head and the embedding to the config. An embedding may have further rows."""
        shape, padded = self._tensors.shape(layer), False
        if layer not in (*self._named(_HEADS), *self._named(_EMBEDDINGS)):
            return
        try:
            if layer != self._own_head:
                if layer != self.embedding:
                    return
                padded = not self.is_tied or self._config.stated("tie_word_embeddings") is False
        except FileError:  # Whoever names a layer needs no guess of ours.
            return
        if len(shape) != 2:
            raise FileError(f"{layer} of {self.model} must have 2 axes, got {[*shape]}")
        for name, size, said in zip(("vocab_size", self._width), shape, self._sizes, strict=True):
            more = padded and name == "vocab_size" and type(said) is int and said < size
            if said not in (None, size) and not more:
                raise self._config.disagreement(f"its {name} is {said}, but {layer} is {[*shape]}")

    @functools.cached_property
    def _own_head(self) -> str | None:
        tables = self._named(_EMBEDDINGS)

        def is_main(head: str) -> bool:
            """Another model's head has no table, or one that is nested deeper than ours."""
            own = [table for table in tables if _owns(head, table)]
            others = (table for table in tables if table not in own)
            return bool(own) and all(len(_owner(each)) >= len(_owner(head)) for each in others)

        heads = [head for head in self._named(_HEADS) if not tables or is_main(head)]
        return (
            self._choose("head", heads, self._sizes) if len(heads) > 1 else next(iter(heads), None)
        )

    @property
    def _head_modules(self) -> list[str]:
        """Where the head's other tensors are. For a tied head, that is not the embedding."""
        if not self.is_tied:
            return [self.head]
        parts = (name.split(".") for name in self._outer)
        found = {".".join(p[:n]) for p in parts for n in range(1, len(p)) if p[n - 1] in _HEADS}
        return sorted((layer for layer in found if _owns(layer, self.head)), key=_rank)[:1]

    def _named(self, layers: Sequence[str]) -> list[str]:
        split = (name.rpartition(".") for name in self._outer)
        found = dict.fromkeys(layer for layer, _, part in split if part in MATRIX_PARTS)
        return [layer for layer in found if layer.rpartition(".")[2] in layers]

    def _choose(self, role: str, layers: list[str], sizes: tuple[Any, ...]) -> str:
        rows, columns = (size if type(size) is int else None for size in sizes)
        if rows or columns:
            fitting = {layer: self._shape(layer) or (rows or 0, columns) for layer in layers}
            layers = _preferring(layers, lambda layer: fitting[layer][0] >= (rows or 0))
            layers = _preferring(layers, lambda layer: fitting[layer][1] == columns)
        first = min(map(_rank, layers))
        layers = [layer for layer in layers if _rank(layer) == first]
        if rows:
            layers = _preferring(layers, lambda layer: fitting[layer][0] == rows)
        if len({*map(_owner, layers)}) == 1:
            return min(layers, key=lambda layer: layer.count("."))
        raise FileError(
            f"the {role} of {self.model} may be {' or '.join(layers)}, and nothing settles which. "
            "Read the right one with Checkpoint.weight"
        )

    def _shape(self, layer: str) -> tuple[int, ...] | None:
        with contextlib.suppress(FileError):
            return self._tensors.shape(layer)
        return None

    def _any_shape(self, layer: str) -> tuple[int, ...]:
        """That of the matrix, or else that of a weight which cannot be decoded."""
        name = f"{layer}.weight"
        return self._shape(layer) or (self._files.entry(name).shape if self.has(name) else ())

    @property
    def _width(self) -> str:
        return next((name for name in _WIDTHS if self._config.stated(name)), _WIDTHS[1])

    @property
    def _sizes(self) -> tuple[Any, Any]:
        return self._config.stated("vocab_size"), self._config.stated(self._width)

    def _refuse_unknown_head(self, tied: bool) -> None:
        """Before taking the head for tied, look for a head or a bias under another name."""
        table = self._any_shape(self.embedding)
        # A part with both a table and a head of its own is another model.
        tables = [each for each in self._named(_EMBEDDINGS) if each != self.embedding]
        models = [head for head in self._named(_HEADS) if any(_owns(head, t) for t in tables)]
        for name in self._outer:
            layer, _, part = name.rpartition(".")
            if part == "bias":
                suspect = layer.rpartition(".")[2] not in _HEADS
            else:
                suspect = part in MATRIX_PARTS and not tied and layer != self.embedding
            if not suspect or re.search("norm|ln|pe|pos", name):
                continue
            if any(_owns(head, layer) for head in models):
                continue
            shape = self._files.entry(name).shape if part == "bias" else self._any_shape(layer)
            if shape and shape in (table, table[:1]):
                raise FileError(
                    f"{name} of {self.model} may belong to a head, but a head is known only by the "
                    f"names {', '.join(_HEADS)}, beside its embedding. Read it with "
                    "Checkpoint.weight"
                )
