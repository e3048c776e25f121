// How a block brings a tile's weights and inputs into shared memory, a step of columns at a time.
#pragma once
#include "formats.cuh"
#include "copies.cuh"

// A block's work. It owns Rows rows and Slots tokens. Its warps each take WarpTiles times 16 of the rows,
// one of SlotWarps shares of the tokens, and one of Split shares of each step, of Units times 64 columns.
// With Once, no other block reads its weights.
template <int Rows, int Slots, int WarpTiles, int SlotWarps, int Split, int Units, int Stages, bool Once>
struct Tiling {
    static constexpr int ROWS = Rows, SLOTS = Slots, WARP_TILES = WarpTiles, SLOT_WARPS = SlotWarps;
    static constexpr int SPLIT = Split, UNITS = Units, STAGES = Stages, FETCHED = 128;
    static constexpr int ROW_WARPS = Rows / 16 / WarpTiles, THREADS = 32 * ROW_WARPS * SlotWarps * Split;
    static constexpr int DEPTH = 64 * Units * Split, GROUPS = (Slots + 7) / 8 / SlotWarps;
    // A warp takes this many groups of 8 slots together, and takes turns at such bundles with others.
    static constexpr int BUNDLE = GROUPS > 1 ? 2 : 1;
    static constexpr bool ONCE = Once;

    static __device__ __forceinline__ unsigned share() { return threadIdx.x / 32 / SlotWarps / ROW_WARPS; }
    static __device__ __forceinline__ unsigned first_unit() { return share() * Units; }
    static __device__ __forceinline__ unsigned first_tile() { return threadIdx.x / 32 / SlotWarps % ROW_WARPS * WarpTiles; }
    static __host__ __device__ constexpr int slots_on(int group) { return 8 * (group / BUNDLE * SlotWarps * BUNDLE + group % BUNDLE); }
    static __device__ __forceinline__ int first_slot(int group) { return threadIdx.x / 32 % SlotWarps * 8 * BUNDLE + slots_on(group); }
};

// The rows from `first` up to `end` of a matrix, whose lines are `stride` bytes apart. `bias` may be null.
struct MatrixRows {
    const char* start;
    long long stride;
    int first, end;
    const unsigned short* bias;
};

// A block's rows: of one matrix or, if Paired, half of them from each of two.
template <int Rows, bool Paired>
struct TileRows {
    static constexpr int PARTS = Paired ? 2 : 1, EACH = Rows / PARTS;
    MatrixRows parts[2];

    // The matrix of one of the rows, with `first` moved to that row.
    __device__ __forceinline__ MatrixRows from(int row) const {
        MatrixRows own = Paired && row >= EACH ? parts[1] : parts[0];
        own.first += row % EACH;
        return own;
    }

    // The same, but past a matrix's end, its last row stands in.
    __device__ __forceinline__ MatrixRows clamped(int row) const {
        MatrixRows own = from(row);
        own.first = min(own.first, own.end - 1);
        return own;
    }
};

// Keeps a value in a register. The compiler would rather work it out anew at every step, which costs more
// than decoding does.
template <class T>
__device__ __forceinline__ T pinned(T value) {
#ifndef MIRGEN_EMULATOR
    asm volatile("" : "+r"(value));
#endif
    return value;
}

__device__ __forceinline__ const char* pinned(const char* pointer) {
#ifndef MIRGEN_EMULATOR
    asm volatile("" : "+l"(pointer));
#endif
    return pointer;
}

// Shares Lines lines of Chunks 16-byte chunks among a block's threads. Those and Chunks are powers of two. A
// thread's i-th chunk lies a constant number of lines and chunks after its first.
template <int Threads, int Lines, int Chunks>
struct Shares {
    static constexpr int COUNT = (Lines * Chunks + Threads - 1) / Threads;

    static __device__ __forceinline__ unsigned line() { return threadIdx.x / Chunks; }
    static __device__ __forceinline__ unsigned chunk() { return threadIdx.x % Chunks; }
    static __host__ __device__ constexpr int lines_on(int i) { return i * Threads / Chunks; }
    static __host__ __device__ constexpr int chunks_on(int i) { return i * Threads % Chunks; }
    static __device__ __forceinline__ bool takes_part(int i) { return (i + 1) * Threads <= Lines * Chunks || i * Threads + threadIdx.x < Lines * Chunks; }

    // The exclusive or spreads ldmatrix's eight lines over the banks.
    static __device__ __forceinline__ unsigned swizzled(unsigned line, unsigned chunk) { return 16 * (line * Chunks + (chunk ^ line % 8)); }
    static __device__ __forceinline__ unsigned swizzled_on(unsigned first, int i) { return (first ^ 16 * (lines_on(i) % 8)) + 16 * i * Threads; }
};

// The addresses of a thread's Count chunks, in few registers. They come from at most Arrays arrays, in equal
// runs, and lie multiples of Step bytes apart.
template <int Count, int Arrays, int Step = 16>
struct Sources {
    static constexpr int RUN = Count > Arrays ? Count / Arrays : 1;
    const char* starts[Count / RUN];
    int distances[Count];

    template <class Address>
    __device__ __forceinline__ explicit Sources(Address address) {
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            if (i % RUN == 0) starts[i / RUN] = pinned(address(i));
            distances[i] = i % RUN ? pinned(int((address(i) - starts[i / RUN]) / Step)) : 0;
        }
    }

    __device__ __forceinline__ const char* operator[](int i) const { return starts[i / RUN] + (i % RUN ? 1ll * pinned(distances[i]) * Step : 0); }

    __device__ __forceinline__ void advance(int bytes) {
#pragma unroll
        for (int i = 0; i < Count / RUN; ++i) starts[i] += bytes;
    }
};

// Moves the first `count` elements of a chunk that is not aligned, and zeros for the rest.
__device__ __forceinline__ void move_elements(char* target, const char* source, int count) {
#pragma unroll 1
    for (int i = 0; i < 8; ++i) mirgen::store(target + 2 * i, i < count ? mirgen::load<short>(source + 2 * i) : short(0));
}

// Each kind of staging has BYTES of a stage, which is given as an offset into `staged`. `copy` starts the
// next step, and writes zeros past the last column. `prefetch` asks L2 for the first columns. `load` gives a lane
// its part of one of its warp's units, for one of its warp's tiles of 16 rows.

struct InPlace : Unscaled {
    static __device__ __forceinline__ float factor_of(const MatrixRows&, int) { return 1.0f; }
};

// 16-bit weights in place. If Ragged, their lines are not aligned.
template <class T, class Tile, class Rows, bool Ragged>
struct RowMajor : InPlace {
    using Weight = T;
    using Own = Shares<Tile::THREADS, Tile::ROWS, Tile::DEPTH / 8>;
    static constexpr int BYTES = 2 * Tile::ROWS * Tile::DEPTH;
    Sources<Own::COUNT, Rows::PARTS, Ragged ? 2 : 16> sources;
    unsigned target, operand;
    int left;

    __device__ __forceinline__ RowMajor(const Rows& rows, int columns)
        : sources([&](int i) {
              const MatrixRows own = rows.from(Own::line() + Own::lines_on(i));
              return own.start + min(own.first, own.end - 1) * own.stride + 16 * (Own::chunk() + Own::chunks_on(i));
          }) {
        const unsigned lane = threadIdx.x % 32;
        target = pinned(Own::swizzled(Own::line(), Own::chunk()));
        operand = pinned(Own::swizzled(16 * Tile::first_tile() + lane % 16, 8 * Tile::first_unit() + lane / 16));
        left = columns - 8 * Own::chunk();
    }

    static __device__ __forceinline__ void prefetch(const Rows& rows, int end) {
        const MatrixRows own = rows.from(threadIdx.x);
        if (!Ragged && threadIdx.x < Tile::ROWS && own.first < own.end) mirgen::prefetch_to_l2(own.start + own.first * own.stride, 2 * end);
    }

    __device__ __forceinline__ void copy(unsigned stage) {
#pragma unroll
        for (int i = 0; i < Own::COUNT; ++i) {
            char* place = staged + Own::swizzled_on(stage + target, i);
            if (!Ragged) copy_streaming<Tile::ONCE, Tile::FETCHED>(Own::swizzled_on(stage + target, i) - 16 * i * Tile::THREADS, target, 16 * i * Tile::THREADS, sources[i], left > 8 * Own::chunks_on(i));
            if (Ragged) move_elements(place, sources[i], left - 8 * Own::chunks_on(i));
        }
        sources.advance(2 * Tile::DEPTH);
        left -= Tile::DEPTH;
    }

    __device__ __forceinline__ void load(Unit& unit, unsigned stage, int tile, int index) const {
#pragma unroll
        for (int mma = 0; mma < 4; ++mma) {
            const uint4 words = mirgen::load_matrices(staged + ((stage + operand) ^ 32 * mma) + (32 * Tile::DEPTH * tile + 128 * index));
            memcpy(unit.operands[mma], &words, 16);
        }
    }
};

// The same with a line for each column. It differs only in its copy, and in the ldmatrix that reads it.
template <class T, class Tile, class Rows, bool Ragged>
struct ColumnMajor : InPlace {
    using Weight = T;
    using Own = Shares<Tile::THREADS, Tile::DEPTH, Tile::ROWS / 8>;
    static_assert(Tile::ROWS >= 64 && Tile::WARP_TILES <= 4, "the swizzle needs eight chunks in a line");
    static constexpr int BYTES = 2 * Tile::ROWS * Tile::DEPTH, LINES = Own::lines_on(1);
    const char* source;
    long long stride;
    unsigned target, operand;
    int rows_left, left;

    __device__ __forceinline__ ColumnMajor(const Rows& rows, int columns) {
        const MatrixRows own = rows.from(8 * Own::chunk());
        const unsigned lane = threadIdx.x % 32;
        source = own.start + Own::line() * own.stride + 2 * own.first;
        stride = LINES * own.stride;
        target = pinned(Own::swizzled(Own::line(), Own::chunk()));
        operand = pinned(Own::swizzled(64 * Tile::first_unit() + lane / 16 * 8 + lane % 8, 2 * Tile::first_tile() + lane / 8 % 2));
        rows_left = own.end - own.first;
        left = rows_left > 0 ? columns - Own::line() : 0;
    }

    static __device__ __forceinline__ void prefetch(const Rows& rows, int end) {
        const MatrixRows own = rows.from(threadIdx.x % (Tile::ROWS / 64) * 64);
        for (int column = threadIdx.x / (Tile::ROWS / 64); column < end && own.first < own.end; column += 64 * Tile::THREADS / Tile::ROWS) {
            mirgen::prefetch_to_l2(own.start + column * own.stride + 2 * own.first);
        }
    }

    __device__ __forceinline__ void copy(unsigned stage) {
#pragma unroll
        for (int i = 0; i < Own::COUNT; ++i, source += stride) {
            char* place = staged + Own::swizzled_on(stage + target, i);
            if (!Ragged) copy_streaming<Tile::ONCE>(Own::swizzled_on(stage + target, i) - 16 * i * Tile::THREADS, target, 16 * i * Tile::THREADS, source, left > i * LINES);
            if (Ragged) move_elements(place, source, left > i * LINES ? rows_left : 0);
        }
        left -= Tile::DEPTH;
    }

    __device__ __forceinline__ void load(Unit& unit, unsigned stage, int tile, int index) const {
#pragma unroll
        for (int mma = 0; mma < 4; ++mma) {
            const uint4 words = mirgen::load_matrices<true>(staged + ((stage + operand) ^ 32 * tile) + (4 * index + mma) * 32 * Tile::ROWS);
            memcpy(unit.operands[mma], &words, 16);
        }
    }
};

// Where the parts of a prepared line start.
template <class Format>
struct Line {
    static constexpr int UNIT_BYTES = 128 * Format::BITS;

    static __device__ __forceinline__ unsigned units(int columns) { return (columns + 63u) / 64; }
    static __device__ __forceinline__ unsigned records(int columns) { return units(columns) * UNIT_BYTES; }
    static __device__ __forceinline__ unsigned groups(int columns) { return (64 * units(columns) + Format::GROUP - 1) / Format::GROUP; }
    static __device__ __forceinline__ unsigned factors(int columns) { return records(columns) + groups(columns) * Format::RECORD_BYTES; }
};

// Quantized weights. A stage has a copy of the record of each span, or else of each unit.
template <class Format, class Input, class Tile, class Rows>
struct Prepared : Format {
    using Weight = Input;
    static constexpr int TILES = Tile::ROWS / 16, UNIT_BYTES = Line<Format>::UNIT_BYTES, RECORD = Format::RECORD_BYTES;
    static constexpr int COVERED = span_of(Format::GROUP), TILE_CODES = Tile::DEPTH / 64 * UNIT_BYTES;
    static constexpr int TILE_RECORDS = Tile::DEPTH / COVERED * RECORD;
    static constexpr int BYTES = (TILES * (TILE_CODES + TILE_RECORDS) + 127) / 128 * 128;
    // A record's chunks, rounded up to a power of two.
    static constexpr int PIECES = RECORD <= 16 ? 1 : RECORD == 96 ? 8 : RECORD / 16;
    using Codes = Shares<Tile::THREADS, TILES, TILE_CODES / 16>;
    using Records = Shares<Tile::THREADS, TILES, Tile::DEPTH / COVERED * PIECES>;
    Sources<Codes::COUNT, Rows::PARTS> codes;
    Sources<Records::COUNT, Rows::PARTS> records;
    unsigned code_target, record_target, own_codes, own_records;
    int codes_left, records_left;
    unsigned record_column;

    static __device__ __forceinline__ const char* line_of(const MatrixRows& own) {
        return own.start + min(own.first, own.end - 1) / 16u * own.stride;
    }

    static __device__ __forceinline__ float factor_of(const MatrixRows& own, int columns) {
        return mirgen::load<float>(line_of(own) + Line<Format>::factors(columns) + own.first % 16 * 4);
    }

    __device__ __forceinline__ Prepared(const Rows& rows, int columns)
        : codes([&](int i) { return line_of(rows.from(16 * (Codes::line() + Codes::lines_on(i)))) + 16 * (Codes::chunk() + Codes::chunks_on(i)); }),
          records([&](int i) {
              return line_of(rows.from(16 * (Records::line() + Records::lines_on(i)))) + Line<Format>::records(columns) + Records::chunk() % PIECES * 16;
          }) {
        const unsigned piece = Records::chunk() % PIECES, record = Records::chunk() / PIECES;
        code_target = pinned(16 * threadIdx.x);
        record_target = pinned(TILES * TILE_CODES + threadIdx.x / PIECES * RECORD + 16 * piece);
        own_codes = pinned(Tile::first_tile() * TILE_CODES + Tile::first_unit() * UNIT_BYTES + threadIdx.x % 32 * 16);
        own_records = pinned(TILES * TILE_CODES + Tile::first_tile() * TILE_RECORDS + Tile::first_unit() * (64 / COVERED * RECORD) +
                             lane_row() * Format::LANE_BYTES);
        codes_left = columns - Codes::chunk() / (UNIT_BYTES / 16) * 64;
        record_column = record * COVERED;
        records_left = columns;
    }

    static __device__ __forceinline__ void prefetch(const Rows&, int) {}

    __device__ __forceinline__ void copy(unsigned stage) {
#pragma unroll
        for (int i = 0; i < Codes::COUNT; ++i) {
            const bool inside = codes_left > Codes::chunks_on(i) / (UNIT_BYTES / 16) * 64;
            if (Codes::takes_part(i)) copy_streaming<Tile::ONCE>(stage + code_target, code_target, 16 * i * Tile::THREADS, codes[i], inside);
        }
        codes.advance(TILE_CODES);
        codes_left -= Tile::DEPTH;
        if (!RECORD || !Records::takes_part(0) || (16 * PIECES > RECORD && threadIdx.x % PIECES >= RECORD / 16)) return;
#pragma unroll
        for (int i = 0; i < Records::COUNT; ++i) {
            if (i && !Records::takes_part(i)) break;
            const unsigned column = record_column + Records::chunks_on(i) / PIECES * COVERED;
            copy_streaming<Tile::ONCE>(stage + record_target, record_target, i * Tile::THREADS / PIECES * RECORD,
                               records[i] + column / Format::GROUP * RECORD, int(column) < records_left);
        }
        record_column += Tile::DEPTH;
    }

    __device__ __forceinline__ void load(Unit& unit, unsigned stage, int tile, int index) const {
        Format::decode(unit, staged + (stage + own_codes) + (tile * TILE_CODES + index * UNIT_BYTES),
                       staged + (stage + own_records) + (tile * TILE_RECORDS + index * (64 / COVERED * RECORD)));
    }
};

// The inputs of a block's slots, each a row anywhere in memory.
template <class Tile>
struct Inputs {
    using Own = Shares<Tile::THREADS, Tile::SLOTS, Tile::DEPTH / 8>;
    static constexpr int BYTES = 2 * Tile::SLOTS * Tile::DEPTH;
    int left, lines_left;
    Sources<Own::COUNT, 1> sources;
    unsigned target, operand;

    template <class Batch>
    static __device__ __forceinline__ const char* row_of(const Batch& batch, int slot) {
        return reinterpret_cast<const char*>(batch.input + batch.input_row(slot) * batch.stride);
    }

    template <class Batch>
    static __device__ __forceinline__ bool is_aligned(const Batch& batch, int columns) {
        return mirgen::is_aligned(batch.input) && (batch.stride | columns) % 8 == 0;
    }

    template <class Batch>
    __device__ __forceinline__ Inputs(const Batch& batch, int columns)
        : lines_left(pinned(is_aligned(batch, columns) ? batch.count - int(Own::line()) : 0)), sources([&](int i) {
              const int slot = lines_left > Own::lines_on(i) ? Own::line() + Own::lines_on(i) : 0;
              return row_of(batch, slot) + 16 * (Own::chunk() + Own::chunks_on(i));
          }) {
        const unsigned lane = threadIdx.x % 32;
        target = pinned(Own::swizzled(Own::line(), Own::chunk()));
        operand = pinned(Own::swizzled(Tile::first_slot(0) + lane % 8 % Tile::SLOTS, 8 * Tile::first_unit() + lane / 8));
        left = columns - 8 * Own::chunk();
    }

    __device__ __forceinline__ void copy(unsigned stage) {
#pragma unroll
        for (int i = 0; i < Own::COUNT; ++i) {
            if (lines_left > Own::lines_on(i)) mirgen::copy_async(staged + Own::swizzled_on(stage + target, i), sources[i], left > 8 * Own::chunks_on(i));
        }
        sources.advance(2 * Tile::DEPTH);
        left -= Tile::DEPTH;
    }

    // For inputs that are not aligned, of which `copy` moves nothing.
    template <class Batch>
    static __device__ __forceinline__ void copy_slowly(unsigned stage, const Batch& batch, int column, int columns) {
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < batch.count * Tile::DEPTH; i += Tile::THREADS) {
            const int slot = i / Tile::DEPTH, own = i % Tile::DEPTH;
            const short value = column + own < columns ? mirgen::load<short>(row_of(batch, slot) + 2 * (column + own)) : short(0);
            mirgen::store(staged + stage + Own::swizzled(slot, own / 8) + own % 8 * 2, value);
        }
    }

    // A lane's operands for one of its warp's groups of eight slots, and half of one of its units.
    __device__ __forceinline__ uint4 load(unsigned stage, int group, int index, int half) const {
        return mirgen::load_matrices(staged + ((stage + operand) ^ 64 * half) + (Tile::slots_on(group) * 2 * Tile::DEPTH + 128 * index));
    }
};
