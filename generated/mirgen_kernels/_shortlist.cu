// _shortlist.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/shortlist.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>

[[maybe_unused]] constexpr long long TILE_ROWS = 16;
[[maybe_unused]] constexpr long long TILE_TOKENS = 8;
[[maybe_unused]] constexpr long long THREADS = 512;
[[maybe_unused]] constexpr long long CHUNK = 4096;
[[maybe_unused]] constexpr long long REFINED = 128;
[[maybe_unused]] constexpr long long MAX_K = 1024;
[[maybe_unused]] constexpr long long input_features = MIRGEN_input_features;
[[maybe_unused]] constexpr long long output_features = MIRGEN_output_features;
[[maybe_unused]] constexpr long long warps = MIRGEN_warps;
[[maybe_unused]] constexpr long long turns = MIRGEN_turns;
[[maybe_unused]] constexpr long long batch = MIRGEN_batch;
[[maybe_unused]] constexpr long long chunks = MIRGEN_chunks;

#line 1 "templates/exact_product.cuh"
// The exact product of a tile, from bf16 weights.
#line 1 "templates/head_tile.cuh"
// How a block multiplies a tile of 16 weight rows by up to 8 tokens.
//
// The warps take turns at 128-byte pieces of the rows, so the block reads its rows whole and at
// once. Loads go straight into tensor-core operands: the order of the columns does not matter so
// long as weights and input agree, so a lane simply takes 16 neighbouring bytes. Lanes 4g to 4g + 3
// serve rows g and g + 8, and token g. The input is read through L1.
#line 1 "mirgen/memory.cuh"
// Wide loads and stores.

#line 4 "mirgen/memory.cuh"
namespace mirgen {

// N elements that move as one access of up to 16 bytes.
template <class T, int N = 16 / sizeof(T)>
struct alignas(sizeof(T) * N) Vec {
    static_assert(sizeof(T) * N <= 16, "one access moves at most 16 bytes");
    T item[N];
    __device__ __forceinline__ T& operator[](int index) { return item[index]; }
    __device__ __forceinline__ const T& operator[](int index) const { return item[index]; }
};

__device__ __forceinline__ bool is_aligned(const void* pointer, unsigned bytes = 16) {
    return reinterpret_cast<unsigned long long>(pointer) % bytes == 0;
}

// The same bits as another type of the same size.
template <class To, class From>
__device__ __forceinline__ To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "bit_cast keeps the size");
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

namespace detail {
template <int Bytes> struct Word;
template <> struct Word<1> { using type = unsigned char; };
template <> struct Word<2> { using type = unsigned short; };
template <> struct Word<4> { using type = unsigned; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<16> { using type = uint4; };
}  // namespace detail

// Loads a V, such as a Vec, from an address that is aligned to V's size.
template <class V>
__device__ __forceinline__ V load(const void* pointer) {
    using Word = typename detail::Word<sizeof(V)>::type;
    const Word word = *static_cast<const Word*>(pointer);
    return bit_cast<V>(word);
}

template <class V>
__device__ __forceinline__ void store(void* pointer, const V& value) {
    using Word = typename detail::Word<sizeof(V)>::type;
    *static_cast<Word*>(pointer) = bit_cast<Word>(value);
}

// Loads 16 aligned bytes of global memory that this kernel never writes and reads only once. They
// pass by L1, which stays free for data that is used again. With WholeLine, L2 fetches the
// rest of their 128-byte line at the same time.
template <class V, bool WholeLine = false>
__device__ __forceinline__ V load_once(const void* pointer) {
#ifdef MIRGEN_EMULATOR
    return bit_cast<V>(load<uint4>(pointer));
#else
#line 59 "mirgen/memory.cuh"
    uint4 word;
    if (WholeLine) {
        asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(pointer));
    } else {
        asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(pointer));
    }
    return bit_cast<V>(word);
#endif
#line 69 "mirgen/memory.cuh"
}

}  // namespace mirgen
#line 1 "mirgen/mma.cuh"
// Matrix products on the tensor cores.

#line 4 "mirgen/mma.cuh"
namespace mirgen {

// sum += A B for one warp, with A 16x16 and B 16x8 in bf16, and the sum 16x8 in f32. All 32 lanes
// must call it. A word holds two neighbours along k. With g = lane / 4 and t = lane % 4, a lane has
//     a0 = A[g][2t]    a1 = A[g + 8][2t]    a2 = A[g][2t + 8]    a3 = A[g + 8][2t + 8]
//     b0 = B[2t][g]    b1 = B[2t + 8][g]
//     sum = {C[g][2t], C[g][2t + 1], C[g + 8][2t], C[g + 8][2t + 1]}
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_bf16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    struct Operands { unsigned a[2][2], b[2]; } lanes[32];
    emulator::gather(Operands{{{a0, a1}, {a2, a3}}, {b0, b1}}, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int k = 0; k < 8; ++k) {
            const unsigned a = lanes[4 * g + k % 4].a[k / 4][i / 2];
            const unsigned b = lanes[4 * (2 * t + i % 2) + k % 4].b[k / 4];
            sum[i] += __uint_as_float(a << 16) * __uint_as_float(b << 16) +
                      __uint_as_float(a & 0xFFFF0000) * __uint_as_float(b & 0xFFFF0000);
        }
    }
}
#else
#line 27 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_bf16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#line 37 "mirgen/mma.cuh"
// Loads four 8x8 matrices of 16-bit elements from shared memory, for one warp. Lanes 8i to 8i + 7 each
// give the address of a 16-byte row of matrix i. A lane gets, of each matrix, elements 2t and 2t + 1 of
// row g or, if Transposed, of column g: the layout of mma_bf16's operands.
#ifdef MIRGEN_EMULATOR
template <bool Transposed>
MIRGEN_UNCHECKED uint4 pick_from_matrices(uint4 own_row) {
    struct Row { unsigned short item[8]; } rows[32];
    emulator::gather(__builtin_bit_cast(Row, own_row), rows);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    unsigned words[4];
    for (int i = 0; i < 4; ++i) {
        const Row* matrix = rows + 8 * i;
        words[i] = Transposed ? matrix[2 * t].item[g] | matrix[2 * t + 1].item[g] << 16
                              : matrix[g].item[2 * t] | matrix[g].item[2 * t + 1] << 16;
    }
    return {words[0], words[1], words[2], words[3]};
}
#endif

#line 56 "mirgen/mma.cuh"
template <bool Transposed = false>
__device__ __forceinline__ uint4 load_matrices(const void* row) {
#ifdef MIRGEN_EMULATOR
    return pick_from_matrices<Transposed>(*static_cast<const uint4*>(row));
#else
#line 61 "mirgen/mma.cuh"
    const unsigned address = __cvta_generic_to_shared(row);
    uint4 words;
    if (Transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(address) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(address) : "memory");
    }
    return words;
#endif
#line 72 "mirgen/mma.cuh"
}

}  // namespace mirgen

#line 11 "templates/head_tile.cuh"
static_assert(TILE_ROWS == 16 && TILE_TOKENS == 8, "the shape of one mma");
constexpr int COLUMNS = input_features, WARPS = warps, TURNS = turns;

using Words = mirgen::Vec<unsigned>;

// Eight bf16 of a row from `column` on, with zeros past its end, at any alignment.
__device__ __forceinline__ Words load_ragged(const __nv_bfloat16* row, int column) {
    Words words = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        if (column + i < COLUMNS) {
            words[i / 2] |= unsigned(__bfloat16_as_ushort(row[column + i])) << (i % 2 * 16);
        }
    }
    return words;
}

// The same for a token's input. A lane with no token has a null row, and gets zeros.
template <bool Aligned>
__device__ __forceinline__ Words load_input(const __nv_bfloat16* row, int column) {
    if (!row || column >= COLUMNS) return {};
    return Aligned ? mirgen::load<Words>(row + column) : load_ragged(row, column);
}

__device__ __forceinline__ bool input_is_aligned(const __nv_bfloat16* input, long long stride) {
    return COLUMNS % 8 == 0 && mirgen::is_aligned(input) && stride % 8 == 0;
}

// Adds up the warps' sums in a fixed order, and calls `write(row, token, total)` for each row of the
// tile and each of its first `tokens` tokens. The whole block must call it.
template <class Write>
__device__ __forceinline__ void finish_tile(const float (&sum)[4], int tokens, Write write) {
    __shared__ float4 shares[WARPS * 32];
    if (threadIdx.x < WARPS * 32) shares[threadIdx.x] = {sum[0], sum[1], sum[2], sum[3]};
    __syncthreads();
    for (int i = threadIdx.x; i < tokens * 16; i += blockDim.x) {
        const int row = i % 16, token = i / 16;
        const float* share = &shares[row % 8 * 4 + token / 2].x + row / 8 * 2 + token % 2;
        float total = 0.0f;
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) total += share[warp * 128];
        write(row, token, total);
    }
}

// The tile of this block. Blocks that share rows are neighbours, so a batch reads them through L2.
struct Tile {
    int first_row, tokens;
    long long first_token;

    __device__ __forceinline__ explicit Tile(long long count) {
        const unsigned groups = (count + TILE_TOKENS - 1) / TILE_TOKENS;
        first_row = blockIdx.x / groups * int(TILE_ROWS);
        first_token = static_cast<long long>(blockIdx.x % groups) * TILE_TOKENS;
        tokens = count - first_token < TILE_TOKENS ? count - first_token : TILE_TOKENS;
    }

    // This lane's upper (0) or lower (1) row. Past the last row, the last row stands in.
    __device__ __forceinline__ long long lane_row(int half) const {
        return min(first_row + half * 8 + int(threadIdx.x % 32 / 4), int(output_features - 1));
    }

    __device__ __forceinline__ const __nv_bfloat16* lane_input(
        const __nv_bfloat16* input, long long stride) const {
        const int token = threadIdx.x % 32 / 4;
        return token < tokens ? input + (first_token + token) * stride : nullptr;
    }

    // Calls `write(index, total)` for each logit of the tile, with its index in the output.
    template <class Write>
    __device__ __forceinline__ void finish(const float (&sum)[4], Write write) const {
        finish_tile(sum, tokens, [&](int row, int token, float total) {
            if (first_row + row < output_features) {
                write((first_token + token) * output_features + first_row + row, total);
            }
        });
    }
};

#line 5 "templates/exact_product.cuh"
// Adds this warp's share of the products of two bf16 rows to `sum`, loading Batch pieces
// at a time. The result's bits depend on neither template argument.
template <bool Aligned, int Batch = batch>
__device__ __forceinline__ void multiply_bf16(
    float (&sum)[4], const __nv_bfloat16* upper, const __nv_bfloat16* lower, const __nv_bfloat16* x) {
    constexpr int STEP = Aligned ? Batch : 1;
    const int lane_column = threadIdx.x / 32 * 64 + threadIdx.x % 4 * 8;
    const auto load_weights = [](const __nv_bfloat16* row, int column) -> Words {
        if constexpr (input_features % 8 == 0) {
            return column < COLUMNS ? mirgen::load_once<Words, true>(row + column) : Words{};
        } else {
            return load_ragged(row, column);
        }
    };
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn += STEP) {
        const auto column = [&](int i) { return lane_column + (turn + i / 2) * WARPS * 64 + i % 2 * 32; };
        Words u[2 * STEP], l[2 * STEP];
#pragma unroll
        for (int i = 0; i < 2 * STEP; ++i) {
            u[i] = load_weights(upper, column(i));
            l[i] = load_weights(lower, column(i));
        }
#pragma unroll
        for (int i = 0; i < 2 * STEP; ++i) {
            const Words v = load_input<Aligned>(x, column(i));
            mirgen::mma_bf16(sum, u[i][0], l[i][0], u[i][1], l[i][1], v[0], v[1]);
            mirgen::mma_bf16(sum, u[i][2], l[i][2], u[i][3], l[i][3], v[2], v[3]);
        }
    }
}
#line 1 "templates/radix_select.cuh"
// Finds a block's k largest keys.

#line 5 "templates/radix_select.cuh"
using Key = unsigned long long;

// Returns a threshold that exactly k keys reach. `for_each(visit)` visits this thread's keys, and is
// called once for each byte that has to be looked at. The keys must all differ, there must be at
// least k, and the whole block must call this, once.
template <class ForEach>
__device__ __forceinline__ Key kth_largest(unsigned k, ForEach for_each) {
    // A histogram for each byte, so that a pass needs one barrier.
    __shared__ uint4 histograms[8][64];
    for (int i = threadIdx.x; i < 8 * 64; i += blockDim.x) histograms[i / 64][i % 64] = {0, 0, 0, 0};
    __syncthreads();

    const int lane = threadIdx.x % 32;
    Key threshold = 0, settled = 0;
#pragma unroll 1
    for (int pass = 0; pass < 8; ++pass) {
        const int shift = 56 - 8 * pass;
        unsigned* counts = &histograms[pass][0].x;
        // Bin 0 holds the largest byte.
        for_each([&](Key key) {
            if ((key & settled) == threshold) atomicAdd(counts + (~key >> shift & 255), 1u);
        });
        __syncthreads();

        // Every warp finds, for itself, the bin where the running count reaches k.
        const mirgen::Vec<unsigned> own[2] = {mirgen::load<mirgen::Vec<unsigned>>(counts + 8 * lane),
                                              mirgen::load<mirgen::Vec<unsigned>>(counts + 8 * lane + 4)};
        unsigned total = 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) total += own[i / 4][i % 4];
        unsigned running = total;
#pragma unroll
        for (int step = 1; step < 32; step *= 2) {
            const unsigned earlier = __shfl_up_sync(~0u, running, step);
            if (lane >= step) running += earlier;
        }
        running -= total;
        // The last bin with fewer than k keys before it, as (bin, keys wanted from it, all of them?).
        unsigned found = 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const unsigned count = own[i / 4][i % 4];
            if (running < k) found = (8 * lane + i) << 24 | (k - running) << 1 | (k - running == count);
            running += count;
        }
        found = __reduce_max_sync(~0u, found);

        threshold |= Key(~found >> 24) << shift;
        settled |= Key(255) << shift;
        k = found >> 1 & 0x7FFFFF;
        if (found & 1) break;
    }
    return threshold;
}

// Writes the k largest keys to `best`, in no particular order.
template <class ForEach>
__device__ __forceinline__ void select_largest(Key* best, unsigned k, ForEach for_each) {
    __shared__ unsigned filled;
    if (threadIdx.x == 0) filled = 0;
    const Key threshold = kth_largest(k, for_each);
    for_each([&](Key key) {
        if (key >= threshold) best[atomicAdd(&filled, 1u)] = key;
    });
}

// Calls `place(position, key)` for each of the k largest of `count` keys, the largest at position 0.
template <int MaxK, class Place>
__device__ __forceinline__ void sort_largest(const Key* keys, int count, unsigned k, Place place) {
    __shared__ Key best[MaxK];
    select_largest(best, k, [&](auto visit) {
        for (int first = threadIdx.x; first < count; first += 16 * THREADS) {
            Key own[16];
#pragma unroll
            for (int i = 0; i < 16; ++i) own[i] = first + i * THREADS < count ? keys[first + i * THREADS] : 0;
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                if (first + i * THREADS < count) visit(own[i]);
            }
        }
    });
    __syncthreads();
    for (unsigned i = threadIdx.x; i < k; i += THREADS) {
        const Key key = best[i];
        int position = 0;
#pragma unroll 16
        for (unsigned j = 0; j < k; ++j) position += best[j] > key;
        place(position, key);
    }
}

#line 4 "templates/shortlist.cu.j2"
constexpr int CHUNKS = chunks;

__host__ __device__ constexpr int bit_width(long long value) {
    return value ? 1 + bit_width(value / 2) : 0;
}

// A key orders logits by value, then by lower id. Both sit at its top, so that the selection ends
// after few bytes. NaN has the value 0, below every number, and so do the ids that pad the last
// chunk, which come after it.
template <class Logit>
struct Keys {
    static constexpr int VALUE_BITS = 8 * sizeof(Logit), ID_BITS = bit_width(chunks * CHUNK - 1);
    static constexpr int ID_SHIFT = 64 - VALUE_BITS - ID_BITS;
    static constexpr unsigned ID_MASK = (1ull << ID_BITS) - 1;

    static __device__ __forceinline__ Key make(float logit, unsigned id, bool finite_only) {
        unsigned bits = __float_as_uint(logit);
        const unsigned magnitude = bits & 0x7FFFFFFF;
        if (magnitude == 0) bits = 0;
        const unsigned ordered = bits >> 31 ? ~bits : bits | 0x80000000;
        const Key value = magnitude + finite_only > 0x7F800000 ? 0 : ordered >> (32 - VALUE_BITS);
        return value << (64 - VALUE_BITS) | Key(~id & ID_MASK) << ID_SHIFT;
    }
    static __device__ __forceinline__ int id(Key key) { return ~key >> ID_SHIFT & ID_MASK; }
    static __device__ __forceinline__ bool is_number(Key key) { return key >> (64 - VALUE_BITS); }
};

// A block owns one chunk of one token's logits, held in registers.
#line 421 "_shortlist.cu"
#if defined(MIRGEN_ENTRY_Shortlist_collect_bf16)
#define MIRGEN_ENTRY Shortlist_collect_bf16
using logits_type = __nv_bfloat16;
using workspace_type = unsigned;
#elif defined(MIRGEN_ENTRY_Shortlist_collect_f32)
#define MIRGEN_ENTRY Shortlist_collect_f32
using logits_type = float;
using workspace_type = unsigned;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const logits_type* __restrict__ logits,
    workspace_type* __restrict__ workspace,
    const unsigned k,
    const bool finite_only,
    const long long tokens) {
#line 33 "templates/shortlist.cu.j2"
    constexpr int OWN = CHUNK / THREADS;
    const logits_type* row = logits + blockIdx.x / CHUNKS * output_features;
    const unsigned first = blockIdx.x % CHUNKS * CHUNK + threadIdx.x;
    float values[OWN];
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        const unsigned id = first + i * THREADS;
        values[i] = id < output_features ? float(row[id]) : __uint_as_float(0x7FFFFFFF);
    }
    Key keys[OWN];
#pragma unroll
    for (int i = 0; i < OWN; ++i) keys[i] = Keys<logits_type>::make(values[i], first + i * THREADS, finite_only);

    select_largest(reinterpret_cast<Key*>(workspace) + Key(blockIdx.x) * k, k, [&](auto visit) {
#pragma unroll
        for (int i = 0; i < OWN; ++i) visit(keys[i]);
    });
#line 456 "_shortlist.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 52 "templates/shortlist.cu.j2"
// Every block of a token makes the same shortlist, which saves a launch, and then owns 16 rows of
// it. They are summed exactly as DenseVector sums them, so the results have the same bits.
#line 464 "_shortlist.cu"
#if defined(MIRGEN_ENTRY_Shortlist_refine_bf16)
#define MIRGEN_ENTRY Shortlist_refine_bf16
using input_type = __nv_bfloat16;
using exact_weight_type = __nv_bfloat16;
using logits_type = __nv_bfloat16;
using workspace_type = unsigned;
#elif defined(MIRGEN_ENTRY_Shortlist_refine_f32)
#define MIRGEN_ENTRY Shortlist_refine_f32
using input_type = __nv_bfloat16;
using exact_weight_type = __nv_bfloat16;
using logits_type = float;
using workspace_type = unsigned;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* __restrict__ input,
    const exact_weight_type* __restrict__ exact_weight,
    logits_type* __restrict__ logits,
    workspace_type* __restrict__ workspace,
    const long long tokens,
    const long long input_stride0) {
#line 55 "templates/shortlist.cu.j2"
    constexpr int TILES = REFINED / TILE_ROWS;
    const long long token = blockIdx.x / TILES;
    __shared__ int rows[REFINED];
    const Key* candidates = reinterpret_cast<const Key*>(workspace) + token * CHUNKS * REFINED;
    sort_largest<REFINED>(candidates, CHUNKS * REFINED, REFINED, [&](int position, Key key) {
        rows[position] = Keys<logits_type>::is_number(key) ? Keys<logits_type>::id(key) : -1;
    });
    __syncthreads();

    const int* own = rows + blockIdx.x % TILES * TILE_ROWS;
    float sum[4] = {};
    if (threadIdx.x < WARPS * 32) {
        const int g = threadIdx.x % 32 / 4;
        const __nv_bfloat16* upper = exact_weight + max(own[g], 0) * input_features;
        const __nv_bfloat16* lower = exact_weight + max(own[g + 8], 0) * input_features;
        const __nv_bfloat16* x = g == 0 ? input + token * input_stride0 : nullptr;
        if (input_is_aligned(input, input_stride0)) {
            multiply_bf16<true, (TURNS < 6 ? TURNS : 6)>(sum, upper, lower, x);
        } else {
            multiply_bf16<false>(sum, upper, lower, x);
        }
    }
    finish_tile(sum, 1, [&](int row, int, float total) {
        if (own[row] >= 0) logits[token * output_features + own[row]] = logits_type(total);
    });
#line 512 "_shortlist.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 82 "templates/shortlist.cu.j2"
// A block owns one token.
#line 519 "_shortlist.cu"
#if defined(MIRGEN_ENTRY_Shortlist_rank_i64)
#define MIRGEN_ENTRY Shortlist_rank_i64
using logits_type = float;
using workspace_type = unsigned;
using values_type = float;
using ids_type = long long;
#elif defined(MIRGEN_ENTRY_Shortlist_rank_i32)
#define MIRGEN_ENTRY Shortlist_rank_i32
using logits_type = float;
using workspace_type = unsigned;
using values_type = float;
using ids_type = int;
#elif defined(MIRGEN_ENTRY_Shortlist_rank_u32)
#define MIRGEN_ENTRY Shortlist_rank_u32
using logits_type = float;
using workspace_type = unsigned;
using values_type = float;
using ids_type = unsigned;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const logits_type* __restrict__ logits,
    workspace_type* __restrict__ workspace,
    values_type* __restrict__ values,
    ids_type* __restrict__ ids,
    const unsigned k,
    const long long tokens) {
#line 84 "templates/shortlist.cu.j2"
    const long long token = blockIdx.x;
    const Key* candidates = reinterpret_cast<const Key*>(workspace) + token * CHUNKS * k;
    sort_largest<MAX_K>(candidates, CHUNKS * k, k, [&](int position, Key key) {
        const int id = Keys<float>::id(key);
        ids[token * k + position] = id;
        values[token * k + position] = logits[token * output_features + id];
    });
#line 555 "_shortlist.cu"
}
#undef MIRGEN_ENTRY
#endif
