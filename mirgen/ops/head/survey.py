"""The statistics and the fingerprint of a matrix on a device."""

import hashlib
from typing import Any

import attrs
import numpy as np
import numpy.typing as npt

from mirgen.runtime.device.place import Place
from mirgen_kernels._column_survey import ColumnSurvey

_KERNELS = ColumnSurvey()


@attrs.frozen
class Survey:
    """Each column's statistics, over its finite values."""

    mean: npt.NDArray[np.float64]
    root_mean_square: npt.NDArray[np.float64]
    fingerprint: str
    """Saved heads hold it, so its definition must not change."""

    @property
    def deviation(self) -> npt.NDArray[np.float64]:
        return np.sqrt(np.maximum(self.root_mean_square**2 - self.mean**2, 0))


def survey(matrix: Any, columns: int, place: Place) -> Survey:
    """Read a bf16 matrix once, and wait for the result."""
    matrix = matrix.reshape(-1, columns)
    moments, hashes = _KERNELS.execute(matrix, stream=place.stream)
    count, total, squares = place.download(moments).sum(axis=0)
    count = np.maximum(count, 1)
    return Survey(total / count, np.sqrt(squares / count), _digest(matrix, hashes, place))


def fingerprint(matrix: Any, place: Place) -> str:
    """Return only the survey's fingerprint."""
    return _digest(matrix, _KERNELS.execute(matrix, stream=place.stream)[1], place)


def _digest(matrix: Any, hashes: Any, place: Place) -> str:
    words = np.concatenate([matrix.shape, place.download(hashes).sum(axis=0)])
    return hashlib.sha256(words.astype("<i8").tobytes()).hexdigest()
