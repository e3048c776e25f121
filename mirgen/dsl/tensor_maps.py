"""How the copy engine sees a buffer."""

import attrs


@attrs.frozen
class TensorMap:
    """Lets a kernel copy tiles of a buffer to and from shared memory, with `mirgen/tma.cuh`.

    Attributes:
        buffer: Its name. Each call then demands that it is aligned to 16 bytes.
        box: A tile's extents, in the order of the buffer's axes.
        swizzle: 32, 64 or 128, which are then the bytes of a tile's row, or 0 for none.
        when: Where this is false, or the buffer is absent, no map is made and none may be used.
    """

    buffer: str
    box: tuple[int, ...] = attrs.field(kw_only=True)
    swizzle: int = attrs.field(default=0, kw_only=True)
    when: bool = attrs.field(default=True, kw_only=True)
