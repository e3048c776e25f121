"""Finds the tensors of each role in a checkpoint and checks them all, before any is read."""

from collections.abc import Iterator
from typing import TypeAlias

from mirgen.errors import FileError
from mirgen.integrations.checkpoints.config import Config
from mirgen.integrations.checkpoints.experts import StoredExperts
from mirgen.integrations.checkpoints.files import Entry, ModelFiles
from mirgen.integrations.checkpoints.parts import FLOATS, MATRIX_PARTS, UNUSED
from mirgen.integrations.checkpoints.stored import Stored
from mirgen.integrations.checkpoints.tensors import Tensors
from mirgen.models.architecture import Architecture, Role

Found: TypeAlias = Entry | Stored | StoredExperts

# A model that also takes images has its language model inside, in either of two ways.
_BODIES = ("model.", "language_model.model.", "model.language_model.", "")
_HEADS = ("lm_head", "language_model.lm_head")


def locate(architecture: Architecture, files: ModelFiles, config: Config) -> dict[Role, Found]:
    """Return where each role is. A tied head is the same object as the embedding."""
    return _Locator(architecture, files, config).find_all()


def matrices(found: Found) -> list[Stored]:
    """Return those of a layer or of experts. A vector has none."""
    if isinstance(found, StoredExperts):
        return [*found.matrices.values()]
    return [found] if isinstance(found, Stored) else []


class _Locator:
    def __init__(self, architecture: Architecture, files: ModelFiles, config: Config) -> None:
        self._architecture, self._files, self._config = architecture, files, config
        self._tensors, self._used = Tensors(files, config), set[str]()
        bodies = (body for body in _BODIES if f"{body}norm.weight" in files.names)
        self._body = next(bodies, _BODIES[0])

    def find_all(self) -> dict[Role, Found]:
        embedding, *inner, head = self._architecture.roles()
        found = self._ends(embedding, head)
        for role in inner:
            places = [self._body + place for place in self._architecture.places(role)]
            if role.kind == "vector":
                found[role] = self._vector(role, places[0])
            elif role.kind == "experts":
                known = (place for place in places if place in self._tensors.expert_layers)
                found[role] = self._experts(role, next(known, places[0]))
            else:
                found[role] = self._matrix(role, next(filter(self._has, places), places[0]))
        for name in self._unknown():
            raise FileError(
                f"{self._files.model} has {name}, which a {self._architecture.kind} model with its "
                "config does not use"
            )
        return found

    def _has(self, layer: str) -> bool:
        return not MATRIX_PARTS.isdisjoint(self._tensors.index.names(layer))

    def _ends(self, embedding: Role, head: Role) -> dict[Role, Found]:
        """A file may keep either name of a tied weight. If it has both, each counts."""
        table = self._body + self._architecture.places(embedding)[0]
        own = next(filter(self._has, _HEADS), None)
        if own and (self._has(table) or not self._architecture.tied):
            return {embedding: self._matrix(embedding, table), head: self._matrix(head, own)}
        if not self._architecture.tied and self._has(table):
            raise self._config.disagreement(
                f"it does not set tie_word_embeddings, and there is no {_HEADS[0]}"
            )
        return dict.fromkeys((embedding, head), self._matrix(embedding, own or table))

    def _check_shape(self, role: Role, name: str, shape: tuple[int, ...]) -> None:
        if shape != role.shape:
            raise self._config.disagreement(
                f"it makes {name} {list(role.shape)}, but the file has {list(shape)}"
            )

    def _vector(self, role: Role, name: str) -> Entry:
        if (entry := self._files.entry(name)).dtype not in FLOATS:
            wanted = " or ".join(FLOATS)
            raise FileError(f"{name} of {self._files.model} must be {wanted}, got {entry}")
        self._check_shape(role, name, entry.shape)
        self._used.add(name)
        return entry

    def _matrix(self, role: Role, layer: str) -> Stored:
        found = self._tensors.find(layer)
        self._check_shape(role, layer, found.shape)
        found.check_bias()
        self._take(role, found)
        return found

    def _experts(self, role: Role, prefix: str) -> StoredExperts:
        found = self._tensors.find_experts(prefix)
        self._check_shape(role, f"the experts, hidden and inner sizes of {prefix}", found.sizes)
        for matrix in matrices(found):
            self._take(role, matrix)
        return found

    def _take(self, role: Role, found: Stored) -> None:
        """GPTQ's writers may give a layer a bias that its model lacks, which then counts."""
        parts = found.parts
        if role.has_bias and "bias" not in parts:
            raise self._config.disagreement(f"it asks for {parts.name('bias')}, which is not there")
        may_add = found.scheme is not None and role.kind != "embedding"
        if "bias" in parts and not (role.has_bias or may_add):
            raise self._config.disagreement(f"it has no use for {parts.name('bias')}")
        known = parts.present & (MATRIX_PARTS | UNUSED | {"bias"})
        self._used.update(parts.name(part, n) for part in known for n in range(len(parts.layers)))

    def _unknown(self) -> Iterator[str]:
        """Yield what the layers hold beside their roles. Layers past the last are left out."""
        start, count = f"{self._body}layers.", len(self._architecture.blocks)
        layers = tuple(f"{start}{number}." for number in range(count))
        for name in self._files.names:
            is_left = name not in self._used and name.startswith(layers)
            if is_left and name.rpartition(".")[2] not in (*UNUSED, "inv_freq"):
                yield name
