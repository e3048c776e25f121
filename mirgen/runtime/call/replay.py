"""Lets an op repeat its launches on other arrays, with none of its kernels' own checks.

An op checks its arguments first, and its launches depend only on their layouts. So the first call
of a plan goes through the kernels, and later ones only put new addresses into the same arguments.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from mirgen.runtime.call.plan import Checked
from mirgen.runtime.device.arguments import Packing
from mirgen.runtime.device.backend import Launcher

# A long batch gains nothing, and its record would be large.
_MAX_STEPS = 64

Move: TypeAlias = tuple[int, int, int]
"""A kernel's argument, the op's array that it points into, and how many bytes into it."""


class _Step(NamedTuple):
    launch: Launcher
    packing: Packing
    words: list[int]
    moves: list[Move]


class Recorder:
    """Passed to kernels as their stream, it notes their launches."""

    def __init__(self, handle: int, ranges: dict[int, range]) -> None:
        self._handle, self._ranges = handle, ranges
        self.steps: list[_Step] = []

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle

    def note(self, launch: Launcher, packing: Packing, words: list[int], pointers: int) -> None:
        """Take a launch's 8-byte arguments, of which the first few are addresses."""
        moves = [
            (position, index, word - addresses.start)
            for position, word in enumerate(words[:pointers])
            for index, addresses in self._ranges.items()
            if word in addresses
        ]
        self.steps.append(_Step(launch, packing, words, moves))


def run_chain(checked: Checked[Any], chain: Callable[[Any], object], key: object = None) -> None:
    """Call `chain(stream)`, or repeat what it launched for this plan.

    The chain must allocate nothing. Any array of it that is not among the op's checked ones must
    stay where it is, and `key` must stand for any scalar that the plan does not depend on.
    """
    plan, _, addresses, handle = checked
    known_key, steps = plan.replay
    if steps and known_key == key:
        for launch, packing, words, moves in steps:
            arguments = packing.own.arguments
            arguments.values[:] = words
            for position, index, offset in moves:
                arguments.values[position] = addresses[index] + offset
            launch(arguments, handle)
        return
    ranges = {i: range(addresses[i], addresses[i] + span) for i, span in plan.spans.items()}
    if not _apart(list(ranges.values())):
        # An address could then belong to either array.
        chain(handle)
        return
    chain(recorder := Recorder(handle, ranges))
    if len(recorder.steps) <= _MAX_STEPS:
        plan.replay = key, recorder.steps


def _apart(ranges: Sequence[range]) -> bool:
    ordered = sorted(ranges, key=lambda addresses: addresses.start)
    return all(one.stop <= other.start for one, other in itertools.pairwise(ordered))
