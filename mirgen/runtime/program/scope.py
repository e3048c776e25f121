"""A program's traces for one value of each argument that is neither an array nor a number."""

from collections.abc import Sequence
from typing import Any

from mirgen.runtime.program.fitting import Fit
from mirgen.runtime.program.numbers import Recipe
from mirgen.runtime.program.replay import Replay, Setting
from mirgen.runtime.program.watch import Watch


class Scope:
    """Replays by their layouts, and traces that can be fitted to other extents.

    Attributes:
        varying: The arrays whose first extent may vary. Layouts begin with the arrays' shapes.
    """

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.replays: dict[object, tuple[tuple[Recipe, dict[object, Replay]], ...]] = {}
        self.varying: Sequence[int] = ()
        self.shortcuts: dict[Replay, Any] = {}
        self._fits: dict[object, list[tuple[Fit, Setting]]] = {}

    def add(self, layouts: object, recipe: Recipe, decisions: object, replay: Replay) -> None:
        known = self.replays.get(layouts, ())
        for other, replays in known:
            if other == recipe:
                replays[decisions] = replay
                return
        self.replays[layouts] = (*known, (recipe, {decisions: replay}))

    def add_fit(self, layouts: tuple[Any, ...], fit: Fit, setting: Setting) -> None:
        key = self._split(layouts)[0]
        self._fits[key] = [(fit, setting), *self._fits.get(key, ())]

    def fitted(
        self, layouts: tuple[Any, ...], numbers: Sequence[Any]
    ) -> tuple[Replay, Recipe] | None:
        """Return a new replay, if an earlier trace holds at these extents too."""
        key, extents = self._split(layouts)
        for fit, setting in self._fits.get(key, ()):
            if (found := fit(*numbers, *extents)) and not (setting.tensors and setting.has_moved()):
                return Replay(setting, found[0]), found[1]
        return None

    def _split(self, layouts: tuple[Any, ...]) -> tuple[object, list[int]]:
        rest, extents = [*layouts], list[int]()
        for index in self.varying:
            if shape := tuple(rest[index]):
                extents.append(shape[0])
                rest[index] = None, shape[1:]
        return tuple(rest), extents
