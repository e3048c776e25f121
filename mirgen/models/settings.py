"""The values of a config, each checked as it is read."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from mirgen.errors import FileError


class Settings:
    """An object of `config.json`, over its defaults. A refusal names the key and the file."""

    def __init__(
        self, stated: Mapping[str, Any], defaults: Mapping[str, Any], where: str, path: str = ""
    ) -> None:
        self.stated, self.where, self._path = stated, where, path
        self._values = {**defaults, **stated}

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def spelling(self, *keys: str) -> str:
        """Return the first of a setting's names that the file uses, or else the last."""
        return next((key for key in keys if key in self.stated), keys[-1])

    def count(self, key: str, otherwise: int | None = None, *, least: int = 1) -> int:
        """Return a whole number. Null stands for `otherwise`, if that is given."""
        value = otherwise if self.get(key) is None else self.get(key)
        if type(value) is not int or not least <= value < 2**31:
            raise self.misfit(key, f"a whole number from {least} to {2**31 - 1}")
        return value

    def number(self, key: str, otherwise: float | None = None) -> float:
        """The same for any positive number."""
        value = otherwise if self.get(key) is None else self.get(key)
        if type(value) is bool or not isinstance(value, int | float) or not 0 < value < math.inf:
            raise self.misfit(key, "a positive number")
        return float(value)

    def flag(self, key: str) -> bool:
        if self.get(key) not in (None, True, False):
            raise self.misfit(key, "true or false")
        return bool(self.get(key))

    def integers(self, key: str) -> tuple[int, ...]:
        """Return a list's whole numbers, or one that stands alone, or none."""
        value = self.get(key)
        values = value if isinstance(value, list | tuple) else [] if value is None else [value]
        if any(type(each) is not int for each in values):
            raise self.misfit(key, "a whole number, or a list of them")
        return tuple(values)

    def choice(self, key: str, known: Collection[str]) -> str:
        if not isinstance(value := self.get(key), str) or value not in known:
            raise self.unknown(key, f"It knows {', '.join(known)}")
        return value

    def inner(self, key: str, defaults: Mapping[str, Any] = {}) -> "Settings":
        """Return an object inside this one. Null is an empty one."""
        if not isinstance(value := self.get(key) or {}, Mapping):
            raise self.misfit(key, "an object")
        return Settings(value, defaults, self.where, f"{self._path}{key}.")

    def over(self, defaults: Mapping[str, Any]) -> "Settings":
        """Return the same with further defaults, which come last."""
        return Settings(self.stated, {**defaults, **self._values}, self.where, self._path)

    def require(self, key: str, *harmless: Any) -> None:
        """Refuse a setting unless it is null, or changes nothing."""
        if self.get(key) not in (None, *harmless):
            raise self.unknown(key)

    def misfit(self, key: str, wanted: str) -> FileError:
        return FileError(
            f"{self._path}{key} in {self.where} must be {wanted}, got {self.get(key)!r}"
        )

    def unknown(self, key: str, advice: str = "") -> FileError:
        return FileError(
            f"{self.where} sets {self._path}{key} to {self.get(key)!r}, which mirgen's decoder "
            "does not implement" + f". {advice}" * bool(advice)
        )
