"""Compiles the model benchmark's kernels ahead, all at once, and with no need of a GPU.

Two layers of each model go through the benchmark on a device that runs nothing. Its arrays are
NumPy's, whose memory is never touched.
"""

import contextlib
import ctypes
import itertools
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import attrs

from mirgen.bench.model import Plan, measure
from mirgen.bench.model_weights import MODELS, Published
from mirgen.models.card import working_at
from mirgen.runtime.device.arrays import HOST
from mirgen.runtime.device.backend import Launcher
from mirgen.runtime.device.libraries import NUMPY
from mirgen.runtime.device.place import Place
from mirgen.runtime.jit import nvrtc
from mirgen.runtime.jit.source import Unit


def _nothing(*_: object) -> None:
    pass


@attrs.frozen
class _Unloaded:
    name: str
    static_shared: int = 0
    max_threads: int = 1024
    filled: Sequence[tuple[int, int]] = ()

    def launcher(self, launch: object, buffers: object) -> Launcher:
        return _nothing


@attrs.define(eq=False)
class Stage:
    """A backend that notes each kernel. All that is read from it is zero."""

    card: str
    compute_capability: tuple[int, int]
    multiprocessors: int = 132
    max_shared: int = 227 * 1024
    units: list[Unit] = attrs.Factory(list)

    def load(self, unit: Unit) -> _Unloaded:
        self.units.append(unit)
        return _Unloaded(unit.kernel)

    def encode(self, tensor_map: object, address: int) -> bytes:
        return b""

    def chain(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def capturing(self, stream: int) -> bool:
        return False

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        ctypes.memset(target, 0, size)

    zero = upload = move = synchronize = _nothing


def units_of(published: Published, plan: Plan, stage: Stage) -> list[Unit]:
    """Return the kernels that the benchmark of a model launches."""
    stage = attrs.evolve(stage, units=[])
    with working_at(place := Place(NUMPY, stage, HOST, 0)):
        # Transformers' own tensors are never packed.
        for pack in (True, False)[: 1 + (plan.unpacked or plan.transformers)]:
            measure("", published, place, attrs.evolve(plan, rounds=1), pack)
    return list(dict.fromkeys(stage.units))


def compile_ahead(names: list[str], plan: Plan, stages: list[Stage]) -> int:
    """Fill the compile cache, and return how many kernels the models have."""
    jobs: dict[tuple[Unit, str], Future[Any]] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, stage in itertools.product(names, stages):
            arch = "sm_{}{}".format(*stage.compute_capability)
            for unit in units_of(MODELS[name].with_layers(2), plan, stage):
                if (unit, arch) not in jobs:
                    jobs[unit, arch] = pool.submit(nvrtc.compile_unit, unit, arch)
    return len([job.result() for job in jobs.values()])
