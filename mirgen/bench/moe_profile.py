"""What `mirgen tune` does for a layer of experts."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from mirgen.ops import Fp8, Integers, Mxfp4, Nvfp4, Packed
from mirgen.ops.formats.quantized import Encoded
from mirgen.ops.formats.storage import Storage
from mirgen.ops.moe.layer import layer_like
from mirgen.runtime import Family
from mirgen.runtime.cuda import cupy, device_info
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen_kernels import SelectedDenseMoe

_QUANTIZERS: dict[str, Callable[[Any], Encoded]] = {
    "packed": Packed,
    "mxfp4": Mxfp4.quantize,
    "nvfp4": Nvfp4.quantize,
    "fp8": Fp8.quantize,
    "int4": Integers.quantize,
    "int8": functools.partial(Integers.quantize, bits=8),
}


def families(general: SelectedDenseMoe, weights: str, batches: Sequence[int]) -> list[Family]:
    """Return the tunable families of a layer, for the buckets of some token counts or for all."""

    def stored(rows: int, columns: int) -> Storage:
        sample = cupy().ones((128, columns), "f4").astype(numpy_dtype("bf16"))
        return _QUANTIZERS[weights](sample)._prepare("tune")[0].storage._replace(rows=rows)

    layer = layer_like(general, None if weights == "bf16" else stored)
    launched = layer.families(general.selected_count, batches, device_info().compute_capability)
    return [each for each in launched if each._tunables]
