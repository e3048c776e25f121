"""Finds the fastest right candidate of each kernel of a family."""

import contextvars
import importlib
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs
import numpy as np

from mirgen.errors import ArgumentError, CompileError, DeviceError, EmulationError, MirgenError
from mirgen.runtime import Bound, Family, profile
from mirgen.testing import Device, Trial
from mirgen.tuning.rig import Rig

ROUNDS = 9
# A candidate must gain this share on the default, or the difference is taken for noise.
_MARGIN = 0.003


@attrs.frozen
class Outcome:
    """What tuning one kernel found. With no right candidate, it has no entry."""

    kernel: str
    entry: profile.Entry | None
    timed: int
    rejected: dict[str, str]
    """Why, for each candidate that cannot run or is wrong."""


@attrs.frozen(kw_only=True)
class Tuner:
    """Tunes on one card.

    Attributes:
        make_device: Gives a `Device` for one kernel's arrays.
        time: Gives the microseconds of one launch.
        progress: Takes what is being tuned, the steps done, and the steps in all.
    """

    card: str
    make_device: Callable[[], Device]
    time: Callable[[Bound[Any]], float]
    progress: Callable[[str, int, int], None] = lambda *_: None

    def tune(self, geometry: Family) -> Iterator[Outcome]:
        """Yield the outcome for each kernel that has trials."""
        fields: dict[str, Any] = geometry._values()
        family = type(geometry)(**{n: v for n, v in fields.items() if n not in geometry._pinned})
        trials = _trials_of(family)
        for name in dict.fromkeys(trial.kernel for trial in trials):
            with self.make_device() as device:
                yield self._search(family, [t for t in trials if t.kernel == name], device)

    def _search(self, family: Family, trials: Sequence[Trial], device: Device) -> Outcome:
        kernel, candidates = f"{family._name}.{trials[0].kernel}", family.candidates()
        steps, inputs = len(candidates) + ROUNDS, dict[int, Any]()
        self.progress(kernel, 0, steps)
        rigs = [Rig(candidates[0], trial, device, inputs) for trial in trials]

        launches: dict[Family, list[Bound[Any]]] = {}
        rejected = {}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            compiling = [
                pool.submit(contextvars.copy_context().run, _bind, rigs, candidate)
                for candidate in candidates
            ]
            for done, (candidate, future) in enumerate(zip(candidates, compiling, strict=True), 1):
                try:
                    for rig, launch in zip(rigs, future.result(), strict=True):
                        rig.judge(launch)
                    launches[candidate] = future.result()
                except (ArgumentError, CompileError) as error:
                    rejected[describe(_values(candidate))] = f"it cannot run: {error}"
                except (AssertionError, EmulationError) as error:
                    rejected[describe(_values(candidate))] = f"it is wrong: {error}"
                    device._mend_guards()
                except RuntimeError as error:
                    raise DeviceError(
                        f"{kernel} crashed with {describe(_values(candidate))}, and the GPU cannot "
                        f"go on: {error}. The emulator shows where"
                    ) from None
                self.progress(kernel, done, steps)
        if not launches:
            return Outcome(kernel, None, 0, rejected)

        times = self._race(rigs, launches, lambda n: self.progress(kernel, steps - n, steps))
        first, fastest = next(iter(times)), min(times, key=times.__getitem__)
        best = fastest if times[fastest] < (1 - _MARGIN) * times[first] else first
        compared = {"tuned": best} | ({"default": first} if first is candidates[0] else {})
        entry = profile.Entry(
            card=self.card,
            kernel=kernel,
            geometry=family._geometry(),
            source=family._source.digest,
            values=_values(best),
            microseconds={name: round(times[which], 1) for name, which in compared.items()},
        )
        return Outcome(kernel, entry, len(times), rejected)

    def _race(
        self,
        rigs: Sequence[Rig],
        launches: dict[Family, list[Bound[Any]]],
        rounds_left: Callable[[int], None],
    ) -> dict[Family, float]:
        """Return each candidate's geometric mean, over the trials, of its median time.

        The candidates take turns, so that a card that warms up slows them all alike.
        """
        samples = {candidate: [list[float]() for _ in rigs] for candidate in launches}
        for left in reversed(range(ROUNDS)):
            for candidate, own in launches.items():
                for rig, launch, times in zip(rigs, own, samples[candidate], strict=True):
                    rig.restore()
                    times.append(self.time(launch))
            rounds_left(left)
        return {
            candidate: statistics.geometric_mean(map(statistics.median, times))
            for candidate, times in samples.items()
        }


def describe(values: profile.Geometry) -> str:
    """Print fields as a spec names them."""
    return ", ".join(f"{name.lstrip('_')}={value}" for name, value in values.items())


def _bind(rigs: Sequence[Rig], candidate: Family) -> list[Bound[Any]]:
    return [rig.bind(candidate) for rig in rigs]


def _values(candidate: Family) -> dict[str, int]:
    return {name: getattr(candidate, name) for name, _ in candidate._tunables}


def _trials_of(family: Family) -> list[Trial]:
    module, _, name = family._trials.partition(":")
    if not name:
        raise MirgenError(
            f'{family._name} has no trials to tune on: add trials="module:function" to its @family'
        )
    try:
        make = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise MirgenError(
            f"cannot load {family._trials}, {family._name}'s trials: {error}"
        ) from None
    made = make(family, np.random.default_rng(0))
    trials = [made] if isinstance(made, Trial) else list(made or ())
    if not trials or not all(isinstance(trial, Trial) for trial in trials):
        raise MirgenError(f"{family._trials} must give one or more of mirgen.testing.Trial")
    for trial in trials:
        if trial.kernel not in family._kernel_names:
            raise MirgenError(f"{family._trials}: {family._name} has no kernel {trial.kernel!r}")
    return trials
