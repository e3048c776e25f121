"""Comparisons that a NaN cannot slip through."""

from typing import Any

import numpy as np
import numpy.typing as npt

from mirgen.runtime.device.libraries import numpy_dtype

# Relative: one unit in the last place for the 16-bit types, and a few for the wide ones.
_TOLERANCES = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-20, "float64": 2.0**-48}
# The share of a sum's terms that summing them in f32, in any order, is allowed to lose.
_SUM_TOLERANCE = 2.0**-20


def to_numpy(array: Any) -> npt.NDArray[Any]:
    """Copy a CuPy array or a tensor to the host."""
    if hasattr(array, "get"):
        return np.asarray(array.get())
    if hasattr(array, "detach"):
        tensor = array.detach().cpu()
        if str(tensor.dtype) == "torch.bfloat16":
            import torch

            return np.asarray(tensor.view(torch.int16).numpy()).view(numpy_dtype("bf16"))
        return np.asarray(tensor.numpy())
    return np.asarray(array)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: npt.ArrayLike = 0.0,
    terms: npt.ArrayLike = 0.0,
) -> None:
    """Check a result against a reference, usually one in float64.

    The shapes must be equal. A NaN or an infinity matches only its like, and integers must be
    equal. Other values may differ by `rtol * abs(expected) + atol + 2**-20 * terms`.

    Args:
        actual: A NumPy or CuPy array, or a tensor.
        expected: The reference.
        rtol: By default 2**-7 for a bf16 result, 2**-10 for f16, 2**-20 for f32, 2**-48 for f64.
        atol: An absolute tolerance, a number or an array.
        terms: For a result that is an f32 sum, the sum of its terms' magnitudes, such as
            `abs(x) @ abs(w).T`. Rounding error follows that, and not the result, which may cancel.
    """
    __tracebackhide__ = True
    got, wanted = _pair(actual, expected)
    if got.dtype.name not in _TOLERANCES:
        _report(got != wanted, got, wanted)
        return
    relative = _TOLERANCES[got.dtype.name] if rtol is None else rtol
    # Below the smallest normal number, the spacing stops shrinking.
    tiny = np.finfo(np.float32 if got.dtype.name == "bfloat16" else got.dtype).smallest_normal
    with np.errstate(invalid="ignore", over="ignore"):
        a, b = got.astype(np.float64), wanted.astype(np.float64)
        allowed = relative * np.maximum(np.abs(b), float(tiny))
        allowed = allowed + np.asarray(atol, float) + _SUM_TOLERANCE * np.asarray(terms, float)
        near = np.isfinite(a) & np.isfinite(b) & (np.abs(a - b) <= allowed)
        # A reference past the dtype's range rounds to infinity.
        same = (a == b) | (np.isinf(a) & (a == b.astype(got.dtype).astype(np.float64)))
    _report(~(near | same | (np.isnan(a) & np.isnan(b))), got, wanted)


def assert_same_bits(actual: Any, expected: Any) -> None:
    """Check that two arrays have one dtype, one shape and the same bits. All NaNs are alike."""
    __tracebackhide__ = True
    got, wanted = _pair(actual, expected)
    if got.dtype != wanted.dtype:
        raise AssertionError(f"the dtype is {got.dtype}, expected {wanted.dtype}")
    bits = f"u{got.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (got != got) & (wanted != wanted)
    _report((got.view(bits) != wanted.view(bits)) & ~both_nan, got, wanted)


def _pair(actual: Any, expected: Any) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    __tracebackhide__ = True
    got, wanted = to_numpy(actual), to_numpy(expected)
    if got.shape != wanted.shape:
        raise AssertionError(f"the shape is {got.shape}, expected {wanted.shape}")
    return got, wanted


def _report(wrong: npt.NDArray[np.bool_], got: npt.NDArray[Any], wanted: npt.NDArray[Any]) -> None:
    __tracebackhide__ = True
    if count := np.count_nonzero(wrong):
        places = [tuple(map(int, index)) for index in np.argwhere(wrong)[:5]]
        lines = [f"  at {list(i)}: got {got[i]}, expected {wanted[i]}" for i in places]
        raise AssertionError("\n".join([f"{count} of {got.size} elements differ", *lines]))
