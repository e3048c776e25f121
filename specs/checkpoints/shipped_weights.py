"""Quantized weights as checkpoints hold them."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Launch,
    Out,
    SameAs,
    bf16,
    ceil_div,
    f16,
    f32,
    family,
    i16,
    i32,
    i64,
    kernel,
    require,
    u8,
    u16,
)

THREADS = 128
THREAD_WORDS = 32
WARP_COLUMNS = 1024


@family(template="checkpoints/shipped_weights.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class ShippedWeights:
    """Transposes and decodes little-endian streams of bits. One compile serves every layer."""

    @kernel
    def transpose(
        self,
        matrices: Dim,
        lines: Dim,
        line_words: Dim,
        values: U32,
        bits: U32,
        new_bits: U32,
        added: U32 = 0,
        interleaved: bool = False,
    ) -> Kernel:
        """Make value j of line i value i of line j, with `added` added, in `new_bits` bits.

        If `interleaved`, each eight values of a line come in the order 0, 2, 4, 6, 1, 3, 5, 7.
        """
        require(
            new_bits in (4, 16, 32) and (bits == 32) == (new_bits == 32) and 0 < bits <= new_bits,
            "The values must fit their new width.",
        )
        require(0 < values * bits <= 16 * line_words, "A line holds all its values.")
        require(not interleaved or values % 8 == 0, "Interleaved values come in eights.")
        words = ceil_div(lines * new_bits, 16)
        threads = matrices * ceil_div(words, THREAD_WORDS) * values
        return Kernel(
            input=In(u16, matrices, lines, line_words),
            output=Out(u16, matrices, values, words),
            launch=Launch.for_elements(threads, block=THREADS),
        )

    @kernel
    def decode(
        self,
        matrices: Dim,
        rows: Dim,
        row_bytes: Dim,
        scale_rows: Dim,
        groups: Dim,
        columns: U32,
        bits: U32,
        group_size: U32,
        rows_per_scale: U32 = 1,
        tokens: Dim | None = None,
        float_codes: bool = False,
        divide: bool = False,
        output_scale: float = 1.0,
    ) -> Kernel:
        """Write each weight times `output_scale`, worked out in f32 and rounded once.

        Float codes are E2M1 or E4M3. Scales of a byte are E4M3 if there are global scales, and else
        powers of two. With `ids`, which need `tokens`, only those rows are written, and zeros for
        an id outside them.
        """
        if tokens is None:
            tokens = matrices * rows
        require(0 < bits <= 8 and 0 < columns * bits <= 8 * row_bytes, "A row holds all its codes.")
        require(
            rows <= scale_rows * rows_per_scale and columns <= groups * group_size,
            "Every weight has a scale.",
        )
        threads = 32 * tokens * ceil_div(columns, WARP_COLUMNS)
        return Kernel(
            codes=In(u8, matrices, rows, row_bytes),
            scales=In(u8 | bf16 | f16 | f32, matrices, scale_rows, groups),
            offsets=In(SameAs("scales"), matrices, scale_rows, groups, optional=True),
            zeros=In(i16, matrices, scale_rows, groups, optional=True),
            group_index=In(i32, matrices, columns, optional=True),
            global_scales=In(f32, matrices, optional=True),
            ids=In(i64, tokens, optional=True),
            output=Out(bf16 | f16, tokens, columns),
            launch=Launch.for_elements(threads, block=THREADS),
        )
