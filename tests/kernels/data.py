import ml_dtypes
import numpy as np

from mirgen.runtime.libraries import numpy_dtype

BF16 = ml_dtypes.bfloat16


def normal(random, shape, dtype="bf16", scale=1.0):
    return (random.standard_normal(shape, np.float32) * scale).astype(numpy_dtype(dtype))
