"""A tiny Triton kernel, whose launch is timed beside ours. Importing this needs Triton."""

import triton
import triton.language as tl


def _peer(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    d: tl.tensor,
    e: tl.tensor,
    first: int,
    count: int,
) -> None:
    offsets = tl.arange(0, 256)
    tl.store(e + offsets, tl.load(b + first + offsets), mask=offsets < count)


peer = triton.jit(_peer)
