"""The casts to bf16."""

from mirgen.bench.harness import Bench, Result, Section, as_tensor, checking, torch
from mirgen.runtime.cuda import cupy
from mirgen.testing import assert_same_bits
from mirgen_kernels import DenseCast

_ELEMENTS = 2**28
_CHECKED = 2**22


def run(bench: Bench) -> Section:
    """Time casts of 2^28 elements."""
    cast = DenseCast()
    wide, half = bench.normal((_ELEMENTS,), "f32"), bench.normal((_ELEMENTS,), "f16")
    for kernel, source in ((cast.f32_to_bf16, wide), (cast.f16_to_bf16, half)):
        output = kernel(source)
        with checking(f"the cast of {source.dtype}"):
            for part in (slice(_CHECKED), slice(-_CHECKED, None)):
                assert_same_bits(output[part], source[part].get().astype(output.dtype))

    f32_time = bench.time(lambda _: cast.f32_to_bf16(wide, output))
    f16_time = bench.time(lambda _: cast.f16_to_bf16(half, output))
    f32_peer = f16_peer = None
    if torch():
        wide_tensor, half_tensor, target = map(as_tensor, (wide, half, output))
        f32_peer = bench.time(lambda _: target.copy_(wide_tensor), peer=True)
        f16_peer = bench.time(lambda _: target.copy_(half_tensor), peer=True)

    # In a graph, a copy goes to the copy engines, which are slower. The faster way is the peer.
    def copy(_: int) -> None:
        output.data.copy_from_device_async(half.data, half.nbytes, cupy().cuda.get_current_stream())

    copy_time = min(bench.time(copy), bench.time_eagerly(copy))
    f16_bytes = half.nbytes + output.nbytes
    return Section(
        "casts of 2^28 elements",
        [
            Result("f32 to bf16", f32_time, wide.nbytes + output.nbytes, "PyTorch", f32_peer),
            Result("f16 to bf16", f16_time, f16_bytes, "PyTorch", f16_peer),
            Result("f16 to bf16", f16_time, f16_bytes, "a device copy", copy_time),
        ],
    )
