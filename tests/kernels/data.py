import ml_dtypes
import numpy as np

from mirgen.runtime.device.libraries import numpy_dtype

BF16 = ml_dtypes.bfloat16


def normal(random, shape, dtype="bf16", scale=1.0):
    return (random.standard_normal(shape, np.float32) * scale).astype(numpy_dtype(dtype))


def head_weight(family, random):
    """Rows and columns of differing sizes, so that a wrong scale shows."""
    rows, columns = family.output_features, family.input_features
    sizes = random.uniform(0.2, 5, (rows, 1)).astype("f4"), np.linspace(1, 9, columns, dtype="f4")
    parts = np.array_split(sizes[0], rows // 8192 + 1)
    return np.concatenate([normal(random, (len(p), columns), scale=p * sizes[1]) for p in parts])
