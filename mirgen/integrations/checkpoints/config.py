"""A model's config.json, with the defaults that Transformers' config classes give."""

import contextlib
import copy
import functools
import math
from typing import Any

from mirgen.errors import FileError
from mirgen.integrations.checkpoints.files import ModelFiles

CONFIG = "config.json"
# Where a model of several parts keeps the settings of its language model.
_INNER = ("thinker_config", "text_config", "llm_config", "language_config", "decoder")
_TIE = "tie_word_embeddings"


class Config:
    """The settings of a language model. Transformers is imported only when a default is needed."""

    def __init__(self, files: ModelFiles) -> None:
        self._files, self.name = files, f"the {CONFIG} of {files.model}"

    @functools.cached_property
    def levels(self) -> list[dict[str, Any]]:
        """The file's contents, and then each config inside it on the way to the language model."""
        levels = [self._files.document(CONFIG)]
        while inner := [levels[-1][k] for k in _INNER if isinstance(levels[-1].get(k), dict)]:
            levels.append(inner[0])
        return levels

    @property
    def kind(self) -> str | None:
        """The `model_type` of the whole model."""
        kind = self.levels[0].get("model_type")
        if not isinstance(kind, str | None):
            raise FileError(f"model_type in {self.name} must be a string, got {kind!r}")
        return kind or None

    def states(self, name: str) -> bool:
        """Tell whether the file has a key, even as null."""
        return any(name in level for level in self.levels)

    def stated(self, name: str) -> Any:
        """Return a value that is in the file, or None. The language model's own comes first."""
        return next((level[name] for level in self.levels[::-1] if name in level), None)

    def get(self, name: str) -> Any:
        """Return a value that is in the file, or else Transformers' default, or None."""
        if self.states(name):
            return self.stated(name)
        return next((getattr(c, name) for c in self._completed[::-1] if hasattr(c, name)), None)

    def positive(self, name: str, value: Any) -> Any:
        """Return a key's value, which must be a positive number or None."""
        if value is not None and not (type(value) in (int, float) and 0 < value < math.inf):
            raise FileError(f"{name} in {self.name} must be a positive number, got {value!r}")
        return value

    @property
    def tied(self) -> bool | None:
        """Whether the head is the embedding, if anything says. Any level of the file can tie it."""
        flags = [level[_TIE] for level in self.levels if level.get(_TIE) is not None]
        if any(flags):
            return True
        flags[:0] = [getattr(each, _TIE) for each in self._completed if hasattr(each, _TIE)]
        return next((bool(flag) for flag in flags if flag is not None), None)

    @property
    def has_defaults(self) -> bool:
        """Whether Transformers is installed, and has a config class for this model."""
        return bool(self._completed)

    @functools.cached_property
    def parsed(self) -> Any:
        """Transformers' object for this file, or None. It never runs a checkpoint's own code."""
        return self._instance(self.levels[0])

    @functools.cached_property
    def _completed(self) -> list[Any]:
        """Transformers' object for each level, even where it refuses some value of the file."""
        found = [self.parsed or self._instance({})]
        while inner := [c for k in _INNER if hasattr(c := getattr(found[-1], k, 0), "model_type")]:
            found.append(inner[0])
        return found if found[0] else []

    def _instance(self, values: dict[str, Any]) -> Any:
        if self.kind and (module := transformers()) and self.kind in module.CONFIG_MAPPING:
            # The classes check their values with errors of every type.
            with contextlib.suppress(Exception):
                return self.parse(values)
        return None

    def parse(self, values: dict[str, Any]) -> Any:
        """Return Transformers' object for some values, which may have its spelling of infinity."""
        kind = transformers().CONFIG_MAPPING[self.kind]
        return kind.from_dict(getattr(kind, "_decode_special_floats", dict)(copy.deepcopy(values)))

    @functools.cached_property
    def quantization(self) -> Any:
        """The file's settings of quantization, if it has any.

        MLX's own key comes first. As in Transformers, the whole model's come before its parts'.
        """
        keys = "quantization", "quantization_config"
        return next((level[key] for key in keys for level in self.levels if level.get(key)), None)

    def disagreement(self, how: str) -> FileError:
        """Return the error for a file that does not describe the tensors."""
        return FileError(f"{self.name} disagrees with the tensors: {how}")


def transformers() -> Any:
    """Return the package, or None. Its config classes need no PyTorch."""
    try:
        import transformers
    except ImportError:
        return None
    return transformers
