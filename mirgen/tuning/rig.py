"""A trial's arrays on a device, ready for one candidate after another."""

from typing import Any

import numpy as np

from mirgen.errors import MirgenError
from mirgen.runtime import Bound, Family, Kernel
from mirgen.testing import Device, Trial, assert_close


class Rig:
    """Runs candidates on the same arrays, and judges their results."""

    def __init__(
        self, family: Family, trial: Trial, device: Device, inputs: dict[int, Any]
    ) -> None:
        """`inputs` holds the copies of read-only arrays by `id`, so that trials share them."""
        self._trial, self._device = trial, device
        kernel: Kernel[Any] = getattr(family, trial.kernel)
        roles = {buffer.name: buffer.role for buffer in kernel._buffers}
        known = {*roles, *(scalar.name for scalar in kernel._scalars)}
        if unknown := sorted(set(trial.arguments) - known):
            raise MirgenError(f"a trial gives {kernel._owner} {unknown[0]}, which it does not take")
        self._arguments = dict(trial.arguments)
        for name, value in trial.arguments.items():
            if roles.get(name) == "in" and value is not None:
                if id(value) not in inputs:
                    inputs[id(value)] = device.array(value)
                self._arguments[name] = inputs[id(value)]
            elif name in roles and value is not None:
                self._arguments[name] = device.array(value)
        self._add_outputs(family, [name for name, role in roles.items() if role == "out"])

        written = {
            name: array
            for name, array in self._arguments.items()
            if roles.get(name, "in") != "in" and array is not None
        }
        judged = sorted(name for name in written if roles[name] != "workspace")
        if sorted(trial.expected) != judged:
            raise MirgenError(
                f"a trial of {kernel._owner} must expect a result for each of {judged}, got "
                f"{sorted(trial.expected)}"
            )
        self._starts = [(_bytes(array), _bytes(array).copy()) for array in written.values()]
        self._accepted: dict[str, list[Any]] = {name: [] for name in judged}

    def _add_outputs(self, family: Family, names: list[str]) -> None:
        """Give every candidate the same poisoned outputs, so that one left unwritten shows."""
        result = self.bind(family)._result
        for name, array in zip(names, result if len(names) > 1 else [result], strict=False):
            if array is not None and self._arguments.get(name) is None:
                self._arguments[name] = self._device.poisoned(array.shape, array.dtype)

    def bind(self, candidate: Family) -> Bound[Any]:
        """Compile a candidate for this call."""
        bound: Bound[Any] = getattr(candidate, self._trial.kernel).bind(**self._arguments)
        return bound

    def restore(self) -> None:
        """Undo what the last launch wrote."""
        for array, start in self._starts:
            array[...] = start

    def judge(self, launch: Bound[Any]) -> None:
        """Run a candidate, and raise `AssertionError` unless it is right."""
        self.restore()
        launch()
        self._device.check_guards()
        for name, accepted in self._accepted.items():
            result, expected = self._arguments[name], self._trial.expected[name]
            # Most candidates give the same bits, and those need not be judged on the host again.
            if any((_bytes(result) == earlier).all() for earlier in accepted):
                continue
            try:
                if not callable(expected):
                    assert_close(result, expected)
                elif (verdict := expected(self._device.numpy(result))) is not None:
                    assert np.asarray(verdict).all(), "its check returned False"
            except AssertionError as error:
                raise AssertionError(f"{name}: {error}") from None
            accepted.append(_bytes(result).copy())


def _bytes(array: Any) -> Any:
    return array.reshape(-1).view(np.uint8)
