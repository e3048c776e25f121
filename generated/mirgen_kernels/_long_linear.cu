// _long_linear.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/linear/long_linear.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

enum class WeightFormat { row_major, column_major, mxfp4, nvfp4, fp8, integers, packed };
enum class Pairing { none, separate, interleaved };
enum class Activation { silu, gelu_tanh, clamped_silu };
[[maybe_unused]] constexpr WeightFormat weight_format = static_cast<WeightFormat>(MIRGEN_weight_format);
[[maybe_unused]] constexpr long long format_variant = MIRGEN_format_variant;
[[maybe_unused]] constexpr long long weight_bits = MIRGEN_weight_bits;
[[maybe_unused]] constexpr long long record_columns = MIRGEN_record_columns;
[[maybe_unused]] constexpr Pairing pairing = static_cast<Pairing>(MIRGEN_pairing);
[[maybe_unused]] constexpr Activation activation = static_cast<Activation>(MIRGEN_activation);
[[maybe_unused]] constexpr bool mapped = MIRGEN_mapped;
[[maybe_unused]] constexpr long long batch_slots = MIRGEN_batch_slots;
[[maybe_unused]] constexpr long long tile_rows = MIRGEN_tile_rows;
[[maybe_unused]] constexpr bool reads_once = MIRGEN_reads_once;
[[maybe_unused]] constexpr bool maps_weights = MIRGEN_maps_weights;
[[maybe_unused]] constexpr bool copies_units = MIRGEN_copies_units;
[[maybe_unused]] constexpr long long stage_count = MIRGEN_stage_count;
[[maybe_unused]] constexpr long long shared_bytes = MIRGEN_shared_bytes;

#line 1 "templates/linear/own_long_tile.cuh"
// Binds Hopper's tile loop to the fields of a spec that is a `Long`.
#line 1 "templates/linear/long_tile.cuh"
// How a block multiplies long batches on Hopper. It takes tile after tile, and each of its four warpgroups
// has one job, so that loads and epilogues go on while the tensor cores work.
//
// The first brings stages of weights and inputs. The last two each decode half of a tile's rows into registers, as
// wgmma's 64-row operand, and leave their rounded results in shared memory. The second runs the epilogue on those.
#line 1 "templates/linear/long_feeds.cuh"
// The ways in which Hopper's tile loop brings a tile's weights. All fill a stage alike.
//
// Each thread of the first warpgroup calls `start` for one step after another. EXPECTED bytes of a step come by the
// copy engine, whose one copy does the work of up to 16 in each thread, which take some 60 cycles each.
#line 1 "mirgen/tma.cuh"
// Copies by the copy engine, which one thread starts for its whole block. They need sm_90.
//
// A load's bytes count towards the present phase of `arrived`. A multicast goes to each block of the cluster
// whose rank has its bit in `blocks`, and there to the same place and onto the same mbarrier.

#line 1 "mirgen/barriers.cuh"
// Barriers for warps that have different jobs. They need sm_90.

#line 4 "mirgen/barriers.cuh"
namespace mirgen {

// A barrier in shared memory. A phase ends when all its arrivals have come, and all the bytes that they
// announced have landed. The next then begins. Phases count from 0, and their parity names them.
struct Mbarrier {
    unsigned long long bits;

    // By one thread. Others may use it after a barrier of the block, or of the cluster.
    __device__ __forceinline__ void init(unsigned arrivals) {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_init(address(), arrivals);
#else
#line 16 "mirgen/barriers.cuh"
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;"
                     :: "r"(address()), "r"(arrivals) : "memory");
#endif
#line 19 "mirgen/barriers.cuh"
    }

    __device__ __forceinline__ void arrive() {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_arrive(address(), 1, 0, false);
#else
#line 25 "mirgen/barriers.cuh"
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(address()) : "memory");
#endif
#line 27 "mirgen/barriers.cuh"
    }

    // Arrives, and makes the phase wait for this many more bytes of the copies in tma.cuh.
    __device__ __forceinline__ void arrive_expecting(unsigned bytes) {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_arrive(address(), 1, bytes, false);
#else
#line 34 "mirgen/barriers.cuh"
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(address()), "r"(bytes) : "memory");
#endif
#line 36 "mirgen/barriers.cuh"
    }

    // Arrives once this thread's `copy_async` so far have landed, and does not wait for that.
    __device__ __forceinline__ void arrive_after_copies() {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_copies(address(), 1);
#else
#line 43 "mirgen/barriers.cuh"
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(address()) : "memory");
#endif
#line 45 "mirgen/barriers.cuh"
    }

    // Waits while the present phase has this parity. So on a new barrier, wait(1) returns at once.
    __device__ __forceinline__ void wait(unsigned parity) {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_wait(address(), parity);
#else
#line 52 "mirgen/barriers.cuh"
        asm volatile("{ .reg .pred over;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
                     "@!over bra again; }" :: "r"(address()), "r"(parity) : "memory");
#endif
#line 56 "mirgen/barriers.cuh"
    }

#ifdef MIRGEN_EMULATOR
    __forceinline__ unsigned long address() const { return reinterpret_cast<unsigned long>(this); }
#else
#line 61 "mirgen/barriers.cuh"
    __device__ __forceinline__ unsigned address() const { return __cvta_generic_to_shared(this); }
#endif
#line 63 "mirgen/barriers.cuh"
};

// Waits until `threads` threads, in whole warps, have come to the barrier `number`, from 1 to 15.
__device__ __forceinline__ void barrier_sync(unsigned number, unsigned threads) {
#ifdef MIRGEN_EMULATOR
    mirgen_named_barrier(number, threads, true, 0);
#else
#line 70 "mirgen/barriers.cuh"
    asm volatile("bar.sync %0, %1;" :: "r"(number), "r"(threads) : "memory");
#endif
#line 72 "mirgen/barriers.cuh"
}

// Counts among those threads, and goes on.
__device__ __forceinline__ void barrier_arrive(unsigned number, unsigned threads) {
#ifdef MIRGEN_EMULATOR
    mirgen_named_barrier(number, threads, false, 0);
#else
#line 79 "mirgen/barriers.cuh"
    asm volatile("bar.arrive %0, %1;" :: "r"(number), "r"(threads) : "memory");
#endif
#line 81 "mirgen/barriers.cuh"
}

// `wgmma` and the copy engine reach shared memory by a path of their own. A thread that has stored what
// they will read calls this, before the barrier that hands it over.
__device__ __forceinline__ void fence_async_proxy() {
#ifdef MIRGEN_EMULATOR
    mirgen_fence_proxy();
#else
#line 89 "mirgen/barriers.cuh"
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
#line 91 "mirgen/barriers.cuh"
}

// Where a swizzle keeps the byte at `offset` of a tile whose rows have Swizzle bytes: 32, 64 or 128, or 0
// for none. It shuffles the 16-byte chunks of each row. The tile starts at a multiple of 8 * Swizzle bytes.
template <int Swizzle>
__device__ __forceinline__ constexpr unsigned swizzled(unsigned offset) {
    static_assert(Swizzle == 0 || Swizzle == 32 || Swizzle == 64 || Swizzle == 128, "a swizzle is 0, 32, 64 or 128 bytes");
    return Swizzle ? offset ^ (offset >> 3 & (Swizzle - 16)) : offset;
}

}  // namespace mirgen

#line 9 "mirgen/tma.cuh"
namespace mirgen {

// What a spec's TensorMap is to a kernel. Pass it on by reference: a copy is no map.
struct alignas(64) TensorMap {
    unsigned long long bits[16];
};

namespace detail {

#ifdef MIRGEN_EMULATOR
__forceinline__ unsigned long shared_address(const void* shared) { return reinterpret_cast<unsigned long>(shared); }
#else
#line 21 "mirgen/tma.cuh"
__device__ __forceinline__ unsigned shared_address(const void* shared) { return __cvta_generic_to_shared(shared); }
#endif

#line 24 "mirgen/tma.cuh"
// A tile's start as the instructions take it, with the contiguous axis first.
struct Start {
    int at[5] = {};

    template <class... Indices>
    __device__ __forceinline__ Start(Indices... indices) {
        static_assert(sizeof...(Indices) >= 1 && sizeof...(Indices) <= 5, "a tile has 1 to 5 axes");
        int axis = sizeof...(Indices);
        ((at[--axis] = int(indices)), ...);
    }
};

}  // namespace detail

// Starts copying whole, aligned 16-byte chunks.
__device__ __forceinline__ void copy_bulk(void* shared, const void* global, unsigned bytes, Mbarrier& arrived) {
#ifdef MIRGEN_EMULATOR
    mirgen_copy_bulk(detail::shared_address(shared), reinterpret_cast<unsigned long>(global), bytes, arrived.address(), -1);
#else
#line 43 "mirgen/tma.cuh"
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(detail::shared_address(shared)), "l"(global), "r"(bytes), "r"(arrived.address()) : "memory");
#endif
#line 46 "mirgen/tma.cuh"
}

__device__ __forceinline__ void multicast_bulk(void* shared, const void* global, unsigned bytes, Mbarrier& arrived, unsigned short blocks) {
#ifdef MIRGEN_EMULATOR
    mirgen_copy_bulk(detail::shared_address(shared), reinterpret_cast<unsigned long>(global), bytes, arrived.address(), blocks);
#else
#line 52 "mirgen/tma.cuh"
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;"
                 :: "r"(detail::shared_address(shared)), "l"(global), "r"(bytes), "r"(arrived.address()), "h"(blocks) : "memory");
#endif
#line 55 "mirgen/tma.cuh"
}

#ifndef MIRGEN_EMULATOR
// `before` and `after` are the text around the coordinates. The map is %5, the tile %6, and the rest follow.
#define MIRGEN_OF_RANK(rank, coordinates, before, after, ...)                                                           \
    if constexpr (sizeof...(start) == rank)                                                                             \
        asm volatile("cp.async.bulk.tensor." #rank "d." before "[%5, {" coordinates "}]" after                          \
                     :: "r"(first.at[0]), "r"(first.at[1]), "r"(first.at[2]), "r"(first.at[3]), "r"(first.at[4]), "l"(&map), \
                        __VA_ARGS__ : "memory")
#define MIRGEN_COPY_TILE(...)                         \
    MIRGEN_OF_RANK(1, "%0", __VA_ARGS__);             \
    MIRGEN_OF_RANK(2, "%0, %1", __VA_ARGS__);         \
    MIRGEN_OF_RANK(3, "%0, %1, %2", __VA_ARGS__);     \
    MIRGEN_OF_RANK(4, "%0, %1, %2, %3", __VA_ARGS__); \
    MIRGEN_OF_RANK(5, "%0, %1, %2, %3, %4", __VA_ARGS__)
#endif

#line 72 "mirgen/tma.cuh"
// Starts loading the map's box from the element at `start`, which has an index for each of the buffer's axes.
// The last is a multiple of 16 bytes. What lies outside the buffer becomes zeros, and its bytes count too.
// `shared` is a multiple of 128 bytes, and of 8 rows if there is a swizzle.
template <class... Indices>
__device__ __forceinline__ void load_tile(void* shared, const TensorMap& map, Mbarrier& arrived, Indices... start) {
    const detail::Start first(start...);
#ifdef MIRGEN_EMULATOR
    mirgen_load_tile(&map, sizeof...(start), first.at, detail::shared_address(shared), arrived.address(), -1);
#else
#line 81 "mirgen/tma.cuh"
    MIRGEN_COPY_TILE("shared::cluster.global.mbarrier::complete_tx::bytes [%6], ", ", [%7];",
                     "r"(detail::shared_address(shared)), "r"(arrived.address()));
#endif
#line 84 "mirgen/tma.cuh"
}

template <class... Indices>
__device__ __forceinline__ void multicast_tile(void* shared, const TensorMap& map, Mbarrier& arrived, unsigned short blocks, Indices... start) {
    const detail::Start first(start...);
#ifdef MIRGEN_EMULATOR
    mirgen_load_tile(&map, sizeof...(start), first.at, detail::shared_address(shared), arrived.address(), blocks);
#else
#line 92 "mirgen/tma.cuh"
    MIRGEN_COPY_TILE("shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%6], ", ", [%7], %8;",
                     "r"(detail::shared_address(shared)), "r"(arrived.address()), "h"(blocks));
#endif
#line 95 "mirgen/tma.cuh"
}

// Starts the opposite copy, of what `fence_async_proxy` has made ready. No index is negative, and what would lie
// past the buffer is dropped.
template <class... Indices>
__device__ __forceinline__ void store_tile(const TensorMap& map, const void* shared, Indices... start) {
    const detail::Start first(start...);
#ifdef MIRGEN_EMULATOR
    mirgen_store_tile(&map, sizeof...(start), first.at, detail::shared_address(shared));
#else
#line 105 "mirgen/tma.cuh"
    MIRGEN_COPY_TILE("global.shared::cta.bulk_group ", ", [%6];", "r"(detail::shared_address(shared)));
#endif
#line 107 "mirgen/tma.cuh"
}

#undef MIRGEN_OF_RANK
#undef MIRGEN_COPY_TILE

// Makes a group of the stores that this thread has started since its last group.
__device__ __forceinline__ void commit_stores() {
#ifdef MIRGEN_EMULATOR
    mirgen_commit_stores();
#else
#line 117 "mirgen/tma.cuh"
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
#endif
#line 119 "mirgen/tma.cuh"
}

// Waits until all but this thread's latest Pending groups have read their shared memory. Only later kernels
// may count on what they write.
template <int Pending = 0>
__device__ __forceinline__ void wait_for_stores() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_stores(Pending);
#else
#line 128 "mirgen/tma.cuh"
    asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(Pending) : "memory");
#endif
#line 130 "mirgen/tma.cuh"
}

}  // namespace mirgen
#line 1 "templates/linear/staging.cuh"
// How a block brings a tile's weights and inputs into shared memory, a step of columns at a time.
#line 1 "templates/linear/formats.cuh"
// The quantized formats: how each is laid out once it is prepared, and how a lane decodes it.
//
// A prepared matrix has a line for each 16 rows: their codes, then a record of scales for each GROUP
// columns, and then perhaps an f32 factor for each row. The codes are in units of 64 columns. Of each
// 512 bytes of a unit, lane i has the 16 from 16i on, and in all it has just the codes of its own
// operands of four mma. Operand r of those holds two neighbouring columns of row g + 8 (r % 2).
//
// Every weight is decoded exactly. A scale that 16 bits cannot take in is applied to the f32 sum of
// each SPAN columns. `decode` gets the lane's codes, and its LANE_BYTES of the unit's first record.
#line 1 "templates/linear/operands.cuh"
// Pairs of 16-bit numbers, as the tensor cores take them.
#line 3 "templates/linear/operands.cuh"
#include <cuda_bf16.h>
#include <cuda_fp16.h>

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

#ifndef MIRGEN_EMULATOR
// `load` is the start of the instruction. The rest is its clobber list, if it has one.
#define MIRGEN_LOAD_PAST_L1(load, ...)                                                                     \
    uint4 word;                                                                                            \
    if (sizeof(V) == 8) {                                                                                  \
        asm volatile(load ".L1::no_allocate.v2.u32 {%0, %1}, [%2];"                                        \
                     : "=r"(word.x), "=r"(word.y) : "l"(pointer) __VA_ARGS__);                             \
    } else if (WholeLine) {                                                                                \
        asm volatile(load ".L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"                       \
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(pointer) __VA_ARGS__); \
    } else {                                                                                               \
        asm volatile(load ".L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"                                \
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(pointer) __VA_ARGS__); \
    }                                                                                                      \
    V value;                                                                                               \
    memcpy(&value, &word, sizeof(V));                                                                      \
    return value
#endif

#line 70 "mirgen/memory.cuh"
// Loads 8 or 16 aligned bytes of global memory that are read only once. They pass by L1, which stays
// free for data that is used again. With WholeLine, L2 fetches the rest of their 128-byte line at the
// same time.
template <class V, bool WholeLine = false>
__device__ __forceinline__ V load_streaming(const void* pointer) {
    static_assert(sizeof(V) == 16 || (sizeof(V) == 8 && !WholeLine), "load_streaming moves 8 or 16 bytes");
#ifdef MIRGEN_EMULATOR
    return load<V>(pointer);
#else
#line 79 "mirgen/memory.cuh"
    MIRGEN_LOAD_PAST_L1("ld.global", : "memory");
#endif
#line 81 "mirgen/memory.cuh"
}

// The same by the read-only path, for bytes such as weights that nothing writes during this kernel's
// life. In an overlapping launch, that life starts before the kernels ahead of it have ended, and the
// load may move above the wait for them.
template <class V, bool WholeLine = false>
__device__ __forceinline__ V load_once(const void* pointer) {
    static_assert(sizeof(V) == 16 || (sizeof(V) == 8 && !WholeLine), "load_once moves 8 or 16 bytes");
#ifdef MIRGEN_EMULATOR
    return bit_cast<V>(__ldg(static_cast<const typename detail::Word<sizeof(V)>::type*>(pointer)));
#else
#line 92 "mirgen/memory.cuh"
    MIRGEN_LOAD_PAST_L1("ld.global.nc");
#endif
#line 94 "mirgen/memory.cuh"
}

#undef MIRGEN_LOAD_PAST_L1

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
// The same in f16.
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_f16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    const auto widen = [](unsigned half) {
        const float size = (half & 0x7C00) == 0x7C00 ? __uint_as_float(half << 13 | 0x7F800000)
                                                     : __uint_as_float((half & 0x7FFF) << 13) * 0x1p112f;
        return __builtin_copysignf(size, half & 0x8000 ? -1.0f : 1.0f);
    };
    const unsigned words[6] = {a0, a1, a2, a3, b0, b1};
    struct Operands { float item[6][2]; } own, lanes[32];
    for (int i = 0; i < 12; ++i) own.item[i / 2][i % 2] = widen(words[i / 2] >> i % 2 * 16 & 0xFFFF);
    emulator::gather(own, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int k = 0; k < 8; ++k) {
            const float* a = lanes[4 * g + k % 4].item[k / 4 * 2 + i / 2];
            const float* b = lanes[4 * (2 * t + i % 2) + k % 4].item[4 + k / 4];
            sum[i] += a[0] * b[0] + a[1] * b[1];
        }
    }
}
#else
#line 60 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_f16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#line 70 "mirgen/mma.cuh"
// The same in tf32, which is an f32 without its last 13 bits, with A 16x8 and B 8x8:
//     a0 = A[g][t]    a1 = A[g + 8][t]    a2 = A[g][t + 4]    a3 = A[g + 8][t + 4]
//     b0 = B[t][g]    b1 = B[t + 4][g]
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_tf32(float (&sum)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
    struct Operands { float item[6]; } own = { {a0, a1, a2, a3, b0, b1} }, lanes[32];
    for (float& value : own.item) value = __uint_as_float(__float_as_uint(value) & 0xFFFFE000);
    emulator::gather(own, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int k = 0; k < 8; ++k) {
            sum[i] += lanes[4 * g + k % 4].item[k / 4 * 2 + i / 2] * lanes[4 * (2 * t + i % 2) + k % 4].item[4 + k / 4];
        }
    }
}
#else
#line 86 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_tf32(float (&sum)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(__float_as_uint(a0)), "r"(__float_as_uint(a1)), "r"(__float_as_uint(a2)), "r"(__float_as_uint(a3)),
          "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}
#endif

#line 96 "mirgen/mma.cuh"
// The same for signed bytes, with A 16x32, B 32x8 and an exact sum. A word holds four neighbours along k:
//     a0 = A[g][4t]    a1 = A[g + 8][4t]    a2 = A[g][4t + 16]    a3 = A[g + 8][4t + 16]
//     b0 = B[4t][g]    b1 = B[4t + 16][g]
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_i8(
    int (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    struct Operands { unsigned a[2][2], b[2]; } lanes[32];
    emulator::gather(Operands{{{a0, a2}, {a1, a3}}, {b0, b1}}, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int quarter = 0; quarter < 4; ++quarter) {
            const auto* a = reinterpret_cast<const signed char*>(lanes[4 * g + quarter].a[i / 2]);
            const auto* b = reinterpret_cast<const signed char*>(lanes[4 * (2 * t + i % 2) + quarter].b);
            for (int k = 0; k < 8; ++k) sum[i] += a[k] * b[k];
        }
    }
}
#else
#line 114 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_i8(
    int (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#line 124 "mirgen/mma.cuh"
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

#line 143 "mirgen/mma.cuh"
template <bool Transposed = false>
__device__ __forceinline__ uint4 load_matrices(const void* row) {
#ifdef MIRGEN_EMULATOR
    return pick_from_matrices<Transposed>(*static_cast<const uint4*>(row));
#else
#line 148 "mirgen/mma.cuh"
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
#line 159 "mirgen/mma.cuh"
}

}  // namespace mirgen

#line 9 "templates/linear/operands.cuh"
using Bf16 = __nv_bfloat16;
using F16 = __half;

template <class A, class B>
constexpr bool IS_SAME = false;
template <class A>
constexpr bool IS_SAME<A, A> = true;

template <class T>
struct Pair;

template <>
struct Pair<Bf16> {
    using Native = __nv_bfloat162;
    static constexpr int FRACTION_BITS = 7, BIAS = 127;
    static __device__ __forceinline__ float low(unsigned pair) { return __uint_as_float(pair << 16); }
    static __device__ __forceinline__ float high(unsigned pair) { return __uint_as_float(pair & 0xFFFF0000); }
};

template <>
struct Pair<F16> {
    using Native = __half2;
    static constexpr int FRACTION_BITS = 10, BIAS = 15;
    static __device__ __forceinline__ float low(unsigned pair) { return __low2float(mirgen::bit_cast<Native>(pair)); }
    static __device__ __forceinline__ float high(unsigned pair) { return __high2float(mirgen::bit_cast<Native>(pair)); }
};

__host__ __device__ constexpr unsigned both(unsigned half) { return half * 0x10001u; }

template <class T>
__host__ __device__ constexpr unsigned two_to(int power) {
    return both((Pair<T>::BIAS + power) << Pair<T>::FRACTION_BITS);
}

template <class T>
__device__ __forceinline__ unsigned times(unsigned a, unsigned b) {
    using Native = typename Pair<T>::Native;
    return mirgen::bit_cast<unsigned>(__hmul2(mirgen::bit_cast<Native>(a), mirgen::bit_cast<Native>(b)));
}

template <class T>
__device__ __forceinline__ unsigned minus(unsigned a, unsigned b) {
    using Native = typename Pair<T>::Native;
    return mirgen::bit_cast<unsigned>(__hsub2(mirgen::bit_cast<Native>(a), mirgen::bit_cast<Native>(b)));
}

// (word & Mask) | Set. The compiler would spend two instructions on the two constants.
template <unsigned Mask, unsigned Set>
__device__ __forceinline__ unsigned masked_or(unsigned word) {
#ifdef MIRGEN_EMULATOR
    return (word & Mask) | Set;
#else
#line 61 "templates/linear/operands.cuh"
    unsigned result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "n"(Mask), "n"(Set));
    return result;
#endif
#line 65 "templates/linear/operands.cuh"
}

template <class T>
__device__ __forceinline__ unsigned pair_of(float low, float high) {
    if (Pair<T>::BIAS == Pair<F16>::BIAS) return mirgen::bit_cast<unsigned>(__floats2half2_rn(low, high));
    return mirgen::bit_cast<unsigned>(__floats2bfloat162_rn(low, high));
}

// One half of a pair, twice.
__device__ __forceinline__ unsigned spread(unsigned pair, int half) { return __byte_perm(pair, 0, half ? 0x3232 : 0x1010); }

// sum += a b, for 16 rows, 16 columns and 8 tokens. Both types are exact in tf32, so mixed ones meet there.
template <class Weight, class Input>
__device__ __forceinline__ void multiply(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    using W = Pair<Weight>;
    using X = Pair<Input>;
    if (W::BIAS != X::BIAS) {
        mirgen::mma_tf32(sum, W::low(a[0]), W::low(a[1]), W::low(a[2]), W::low(a[3]), X::low(b0), X::low(b1));
        mirgen::mma_tf32(sum, W::high(a[0]), W::high(a[1]), W::high(a[2]), W::high(a[3]), X::high(b0), X::high(b1));
    } else if (W::BIAS == Pair<F16>::BIAS) {
        mirgen::mma_f16(sum, a[0], a[1], a[2], a[3], b0, b1);
    } else {
        mirgen::mma_bf16(sum, a[0], a[1], a[2], a[3], b0, b1);
    }
}

// One of some numbers that are bf16, f16 or f32, by `kind`.
__device__ __forceinline__ float number_at(const unsigned short* words, int kind, int index) {
    if (kind == 2) return __uint_as_float(words[2 * index] | unsigned(words[2 * index + 1]) << 16);
    return kind ? Pair<F16>::low(words[index]) : Pair<Bf16>::low(words[index]);
}

// Loads and stores of N elements, of which the first `count` exist, at any address.
template <int N, class T>
__device__ __forceinline__ void store_some(T* target, const float (&values)[N], int count) {
    constexpr int AT_ONCE = N * sizeof(T) <= 16 ? N : 16 / sizeof(T);
    if (count >= N && mirgen::is_aligned(target, AT_ONCE * sizeof(T))) {
#pragma unroll
        for (int first = 0; first < N; first += AT_ONCE) {
            mirgen::Vec<T, AT_ONCE> rounded;
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) rounded[i] = T(values[first + i]);
            mirgen::store(target + first, rounded);
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
        if (i < count) target[i] = T(values[i]);
    }
}

template <int N, class T>
__device__ __forceinline__ void load_some(float (&values)[N], const T* source, int count) {
    constexpr int AT_ONCE = N * sizeof(T) <= 16 ? N : 16 / sizeof(T);
    if (count >= N && mirgen::is_aligned(source, AT_ONCE * sizeof(T))) {
#pragma unroll
        for (int first = 0; first < N; first += AT_ONCE) {
            const auto loaded = mirgen::load<mirgen::Vec<T, AT_ONCE>>(source + first);
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) values[first + i] = loaded[i];
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = i < count ? float(source[i]) : 0.0f;
}

#line 13 "templates/linear/formats.cuh"
// What a lane has of 16 rows by 64 columns. The scales and offsets are those of its two rows.
struct Unit {
    unsigned operands[4][4];
    float2 scales[4], offsets[4];
};

// One row of a weight as it ships.
template <class Scale>
struct ShippedRow {
    const Scale *scales, *offsets;
    const short* zeros;
    int groups;

    __device__ __forceinline__ Scale scale(int group) const { return group < groups ? scales[group] : Scale(0.0f); }
};

// What a row says of itself while it is prepared.
constexpr unsigned HAS_NAN = 1, UNUSUAL_SCALE = 2;

struct Unscaled {
    static constexpr int GROUP = 64, RECORD_BYTES = 0, LANE_BYTES = 0, SPAN = 0;
    // SHORT_SCALES are of the input's type, and have no offsets.
    static constexpr bool OFFSETS = false, ROW_FACTORS = false, SHORT_SCALES = false;
    static constexpr float FACTOR = 1.0f;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned code, const Row&, int column) { return 0; }
};

// Where the record of row `row` of a line is, among those of `Bytes` each: rows g and g + 8 are neighbours.
template <int Bytes>
__device__ __forceinline__ int row_place(int row) { return (row % 8 * 2 + row / 8) * Bytes; }

__device__ __forceinline__ int lane_row() { return threadIdx.x % 32 / 4; }

// E2M1 codes, eight to a word, with their bits placed so that few instructions move them into a float's.
template <class Input>
struct E2m1 : Unscaled {
    static constexpr int BITS = 4;
    // A code that is moved into an Input stands for this power of two less than its value.
    static constexpr int SHORTFALL = Pair<Input>::BIAS - 1;

    static __host__ __device__ constexpr int sign_at(int r) { return r == 0 ? 15 : r == 1 ? 12 : r == 2 ? 14 : 13; }
    static __host__ __device__ constexpr int size_at(int r) { return r == 0 ? 6 : r == 1 ? 3 : r == 2 ? 0 : 9; }

    static __device__ __forceinline__ void place(unsigned (&words)[4], int mma, int r, int half, unsigned code) {
        words[mma] |= ((code >> 3) << sign_at(r) | (code & 7) << size_at(r)) << 16 * half;
    }

    static __device__ __forceinline__ unsigned moved(unsigned word, int r) {
        constexpr int TO = Pair<Input>::FRACTION_BITS - 1;
        const int up = TO - size_at(r);
        if (up == 15 - sign_at(r)) return word << up & both(0x8000 | 7 << TO);
        return (word << (15 - sign_at(r)) & both(0x8000)) | ((up >= 0 ? word << up : word >> -up) & both(7 << TO));
    }
};

// A record is a byte of exponent for each 32 columns. With Folded, all that matter are from 64 to 144,
// and one bf16 product applies them.
template <class Input, bool Folded>
struct Mxfp4 : E2m1<Input> {
    using Codes = E2m1<Input>;
    static constexpr bool FOLDED = Folded && Pair<Input>::BIAS == 127;
    static constexpr int RECORD_BYTES = 32, LANE_BYTES = 4, SPAN = FOLDED ? 0 : 32, HEADROOM = 16;
    static constexpr float FACTOR = FOLDED ? 1 << HEADROOM : 1;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned code, const Row& row, int column) {
        const int exponent = int(row.scale(column / 32));
        return exponent > 128 + HEADROOM || (exponent < 64 && code & 7) ? UNUSUAL_SCALE : 0;
    }

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        for (int i = 0; i < 2; ++i) record[row_place<2>(own) + i] = int(row.scale(2 * index + i));
    }

    static __device__ __forceinline__ float power(unsigned exponent) {
        const float value = __uint_as_float(max(exponent << 23, 1u << 22));
        return fmaf(value, 0.0f, value);  // 255 is NaN.
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        const auto words = mirgen::load<mirgen::Vec<unsigned>>(codes);
        const unsigned exponents = mirgen::load<unsigned>(records);
#pragma unroll
        for (int mma = 0; mma < 4; ++mma) {
            const unsigned own = exponents >> mma / 2 * 8 & both(0xFF);
            const unsigned factors = FOLDED ? (own << 7) + both((Codes::SHORTFALL - HEADROOM) << 7) : two_to<Input>(Codes::SHORTFALL);
            unit.scales[mma / 2] = {power(own & 0xFF), power(own >> 16)};
#pragma unroll
            for (int r = 0; r < 4; ++r) unit.operands[mma][r] = times<Input>(Codes::moved(words[mma], r), spread(factors, r % 2));
        }
    }
};

// The E4M3 codes in the low or the high byte of each half of a word, as two Inputs that fall short of
// their values by 2^(BIAS - 7). NaN comes out as a number, so a row that has one gets it as its factor.
template <class Input>
__device__ __forceinline__ unsigned moved_e4m3(unsigned word, int byte) {
    constexpr int DOWN = 11 - Pair<Input>::FRACTION_BITS;
    if (byte) return (word & both(0x8000)) | (word >> DOWN & both(0x7F00 >> DOWN));
    return (word << 8 & both(0x8000)) | (word << (8 - DOWN) & both(0x7F00 >> DOWN));
}

// A record is an E4M3 scale for each 16 columns. A code times its scale fits either type exactly.
template <class Input>
struct Nvfp4 : E2m1<Input> {
    using Codes = E2m1<Input>;
    static constexpr int RECORD_BYTES = 64, LANE_BYTES = 8, HEADROOM = 8;
    static constexpr bool ROW_FACTORS = true;
    static constexpr float FACTOR = 1 << HEADROOM;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned, const Row& row, int column) {
        return (int(row.scale(column / 16)) & 0x7F) == 0x7F ? HAS_NAN : 0;
    }

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        for (int i = 0; i < 4; ++i) record[own % 8 * 8 + i / 2 * 4 + own / 8 * 2 + i % 2] = int(row.scale(4 * index + i));
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        const auto words = mirgen::load<mirgen::Vec<unsigned>>(codes);
        const auto scales = mirgen::load<mirgen::Vec<unsigned, 2>>(records);
#pragma unroll
        for (int mma = 0; mma < 4; ++mma) {
            const unsigned own = times<Input>(moved_e4m3<Input>(scales[mma / 2], mma % 2), two_to<Input>(Pair<Input>::BIAS - 7));
            const unsigned factors = times<Input>(own, two_to<Input>(Codes::SHORTFALL - HEADROOM));
#pragma unroll
            for (int r = 0; r < 4; ++r) unit.operands[mma][r] = times<Input>(Codes::moved(words[mma], r), spread(factors, r % 2));
        }
    }
};

__host__ __device__ constexpr int span_of(int group) { return group % 64 == 0 ? 64 : group % 32 == 0 ? 32 : 16; }

// Codes of whole bytes or nibbles, in the same place in both halves of a word.
template <int Bits>
struct PlainCodes : Unscaled {
    static constexpr int BITS = Bits, EACH = 16 / Bits;

    static __device__ __forceinline__ void place(unsigned (&words)[Bits], int mma, int r, int half, unsigned code) {
        words[(4 * mma + r) / EACH] |= code << (16 * half + r % EACH * Bits);
    }

    static __device__ __forceinline__ void load(unsigned (&words)[Bits], const char* codes) {
#pragma unroll
        for (int i = 0; i < Bits; ++i) words[i] = mirgen::load<mirgen::Vec<unsigned>>(codes + i / 4 * 512)[i % 4];
    }
};

// A record is an f32 scale for each row or, if Shared, one for all 16. With no Group, there are only factors.
template <class Input, int Group, bool Shared>
struct Fp8 : PlainCodes<8> {
    static constexpr int GROUP = Group ? Group : 64, SPAN = Group ? span_of(Group) : 0;
    static constexpr int RECORD_BYTES = !Group ? 0 : Shared ? 16 : 64, LANE_BYTES = Shared ? 0 : 8;
    static constexpr bool ROW_FACTORS = true;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned code, const Row&, int) { return (code & 0x7F) == 0x7F ? HAS_NAN : 0; }

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        if (!Shared || own == 0) mirgen::store(record + row_place<4>(own), float(row.scale(index)));
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        unsigned words[8];
        load(words, codes);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            unit.operands[i / 4][i % 4] = times<Input>(moved_e4m3<Input>(words[i / 2], i % 2), two_to<Input>(Pair<Input>::BIAS - 7));
        }
#pragma unroll
        for (int span = 0; SPAN && span * SPAN < 64; ++span) {
            const char* record = records + span * RECORD_BYTES;
            unit.scales[span] = Shared ? float2{mirgen::load<float>(record), mirgen::load<float>(record)}
                                       : mirgen::load<float2>(record);
        }
    }
};

// A weight is (code - zero) * scale, or code * scale + offset. A lane's part of a record is its two
// scales, and then its zeros, as 16-bit integers, or its offsets. With neither, the zero is the middle code.
template <class Input, int Bits, int Group, class Scale, bool Zeros, bool Offsets>
struct Integers : PlainCodes<Bits> {
    using Codes = PlainCodes<Bits>;
    static constexpr int GROUP = Group, SPAN = span_of(Group), SECOND = 2 * sizeof(Scale);
    static constexpr int LANE_BYTES = SECOND + (Zeros ? 4 : Offsets ? SECOND : 0), RECORD_BYTES = 8 * LANE_BYTES;
    static constexpr bool OFFSETS = Offsets, SHORT_SCALES = !Offsets && IS_SAME<Scale, Input>;
    // A small integer in the low bits of this adds itself to it.
    static constexpr unsigned WHOLE = two_to<Input>(Pair<Input>::FRACTION_BITS);
    static constexpr bool TOO_WIDE = Bits > Pair<Input>::FRACTION_BITS;

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        char* lane = record + own % 8 * LANE_BYTES;
        mirgen::store(lane + own / 8 * sizeof(Scale), Scale(float(row.scale(index))));
        const bool inside = index < row.groups;
        if (Zeros) mirgen::store(lane + SECOND + own / 8 * 2, short(inside ? row.zeros[index] : 0));
        if (Offsets) mirgen::store(lane + SECOND + own / 8 * sizeof(Scale), Scale(inside ? float(row.offsets[index]) : 0.0f));
    }

    static __device__ __forceinline__ float2 pair_at(const char* place, float) { return {mirgen::load<float>(place), mirgen::load<float>(place + 4)}; }
    template <class Short>
    static __device__ __forceinline__ float2 pair_at(const char* place, Short) {
        const unsigned pair = mirgen::load<unsigned>(place);
        return {Pair<Short>::low(pair), Pair<Short>::high(pair)};
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        unsigned words[Bits];
        Codes::load(words, codes);
#pragma unroll
        for (int span = 0; span * SPAN < 64; ++span) {
            const char* record = records + span * RECORD_BYTES;
            unit.scales[span] = pair_at(record, Scale());
            if (Offsets) unit.offsets[span] = pair_at(record + SECOND, Scale());
            const unsigned zeros = Zeros ? mirgen::load<unsigned>(record + SECOND) : Offsets ? 0 : both(1 << (Bits - 1));
            const unsigned taken = TOO_WIDE ? less_128(zeros) : zeros + WHOLE;
#pragma unroll
            for (int i = span * SPAN / 4; i < (span + 1) * SPAN / 4; ++i) {
                const unsigned word = words[i / Codes::EACH] >> i % Codes::EACH * Bits;
                unsigned value = masked_or<both((1 << (Bits - TOO_WIDE)) - 1), WHOLE>(word);
                // That was 128 more than the low seven bits. Taking 256, or 128 for a top bit, leaves code - 128.
                if (TOO_WIDE) value = minus<Input>(value, masked_or<both(0x80), WHOLE>(~word));
                unit.operands[i / 4][i % 4] = TOO_WIDE && !Zeros && !Offsets ? value : minus<Input>(value, spread(taken, i % 2));
            }
        }
    }

    static __device__ __forceinline__ unsigned less_128(unsigned zeros) {
        return __byte_perm(__float_as_uint(float(int(zeros & 0xFFFF) - 128)), __float_as_uint(float(int(zeros >> 16) - 128)), 0x7632);
    }
};
#line 1 "templates/linear/copies.cuh"
// Dynamic shared memory, and copies into it of what is read only once.
#line 1 "mirgen/pipeline.cuh"
// Work that goes on in the background: copies into shared memory, and the launch of the next kernel.

#line 4 "mirgen/pipeline.cuh"
namespace mirgen {

// Starts copying 16 aligned bytes from global to shared memory. Unless `valid`, it reads nothing and
// writes zeros. The bytes are this thread's after `wait_for_copies`, and others' after a barrier too.
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool valid = true) {
#ifdef MIRGEN_EMULATOR
    mirgen_copy_async(shared, valid ? global : nullptr);
#else
#line 12 "mirgen/pipeline.cuh"
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(unsigned(__cvta_generic_to_shared(shared))), "l"(global), "r"(valid ? 16 : 0) : "memory");
#endif
#line 15 "mirgen/pipeline.cuh"
}

// Makes a group of the copies that this thread has started since its last group.
__device__ __forceinline__ void commit_copies() {
#ifdef MIRGEN_EMULATOR
    mirgen_commit_copies();
#else
#line 22 "mirgen/pipeline.cuh"
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
#line 24 "mirgen/pipeline.cuh"
}

// Waits for all but this thread's latest Pending groups.
template <int Pending = 0>
__device__ __forceinline__ void wait_for_copies() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_copies(Pending);
#else
#line 32 "mirgen/pipeline.cuh"
    asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
#endif
#line 34 "mirgen/pipeline.cuh"
}

// Asks L2 for the global memory at an address. It reads nothing, so it may come before any wait.
__device__ __forceinline__ void prefetch_to_l2(const void* global) {
#ifndef MIRGEN_EMULATOR
    asm volatile("prefetch.global.L2 [%0];" :: "l"(global));
#endif
#line 41 "mirgen/pipeline.cuh"
}

// The same for a range of whole, aligned 16-byte chunks. From sm_90 on, that is one instruction.
__device__ __forceinline__ void prefetch_to_l2(const void* global, unsigned bytes) {
#if !defined(MIRGEN_EMULATOR) && __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(global), "r"(bytes));
#else
#line 48 "mirgen/pipeline.cuh"
    for (unsigned offset = 0; offset < bytes; offset += 128) prefetch_to_l2(static_cast<const char*>(global) + offset);
#endif
#line 50 "mirgen/pipeline.cuh"
}

// In a kernel whose launch has `overlap=True`: waits until the kernel before it has ended, and its
// writes can be seen. Every block must call it.
__device__ __forceinline__ void wait_for_previous_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_previous_kernel();
#elif __CUDA_ARCH__ >= 900
#line 58 "mirgen/pipeline.cuh"
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
#line 60 "mirgen/pipeline.cuh"
}

// Once every block has called this or exited, a next kernel with `overlap=True` may start. If they all
// do so before their wait, it may also run beside the kernels before this one.
__device__ __forceinline__ void allow_next_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_allow_next_kernel();
#elif __CUDA_ARCH__ >= 900
#line 68 "mirgen/pipeline.cuh"
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
#line 70 "mirgen/pipeline.cuh"
}

}  // namespace mirgen

#line 5 "templates/linear/copies.cuh"
extern __shared__ __align__(128) char staged[];

// Copies 16 bytes to `staged + offset + more`. With Once, L2 fetches that many bytes, gives them up first, and so keeps
// the kernels' code and activations. NVIDIA's assembler makes an illegal instruction of such a copy if it can
// split a uniform part off the address, which the idle minimum with the thread's own `hidden` prevents.
template <bool Once, int Fetched = 128>
__device__ __forceinline__ void copy_streaming(unsigned offset, unsigned hidden, unsigned more, const char* source, bool valid) {
#ifndef MIRGEN_EMULATOR
    if (Once) {
        unsigned long long policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        const unsigned address = min(unsigned(__cvta_generic_to_shared(staged)) + offset, ~hidden) + more;
        asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::%4B [%0], [%1], 16, %2, %3;"
                     :: "r"(address), "l"(source), "r"(valid ? 16 : 0), "l"(policy), "n"(Fetched) : "memory");
        return;
    }
#endif
#line 22 "templates/linear/copies.cuh"
    mirgen::copy_async(staged + offset + more, source, valid);
}

#line 6 "templates/linear/staging.cuh"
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
#line 62 "templates/linear/staging.cuh"
    return value;
}

__device__ __forceinline__ const char* pinned(const char* pointer) {
#ifndef MIRGEN_EMULATOR
    asm volatile("" : "+l"(pointer));
#endif
#line 69 "templates/linear/staging.cuh"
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

#line 9 "templates/linear/long_feeds.cuh"
// Every thread copies its own chunks.
template <class Weights>
struct Chunks {
    static constexpr int EXPECTED = 0;
    Weights weights;

    __device__ __forceinline__ void start(unsigned stage, int, mirgen::Mbarrier&) { weights.copy(stage); }
};

// Rows in place, by a tensor map of each part. With Stacked, a map has many matrices.
template <class Rows, bool Stacked>
struct MappedRows {
    static constexpr int PART_BYTES = 128 * Rows::EACH, EXPECTED = Rows::PARTS * PART_BYTES;
    const mirgen::TensorMap* maps[2];
    int matrix, first;

    __device__ __forceinline__ void start(unsigned stage, int column, mirgen::Mbarrier& arrived) const {
#pragma unroll
        for (int part = 0; threadIdx.x == 0 && part < Rows::PARTS; ++part) {
            if constexpr (Stacked) {
                mirgen::load_tile(staged + stage + part * PART_BYTES, *maps[part], arrived, matrix, first, column);
            } else {
                mirgen::load_tile(staged + stage + part * PART_BYTES, *maps[part], arrived, first, column);
            }
        }
    }
};

// Prepared lines with a record for each step, or none. A thread copies a line's codes, or its record.
template <class Weights, class Rows>
struct Units {
    static constexpr int LINES = Rows::PARTS * Rows::EACH / 16, CODES = Weights::TILE_CODES, RECORD = Weights::TILE_RECORDS;
    static constexpr int EXPECTED = LINES * (CODES + RECORD), SPACING = 128 / LINES / (RECORD ? 2 : 1);
    const char* source;
    unsigned target, bytes;

    __device__ __forceinline__ Units(const Rows& rows, int columns) {
        const unsigned line = threadIdx.x / SPACING % LINES, is_record = threadIdx.x / SPACING / LINES;
        source = Weights::line_of(rows.from(16 * line)) + is_record * Line<Weights>::records(columns);
        bytes = is_record ? RECORD : CODES;
        target = is_record * LINES * CODES + line * bytes;
    }

    __device__ __forceinline__ void start(unsigned stage, int, mirgen::Mbarrier& arrived) {
        if (threadIdx.x % SPACING == 0) mirgen::copy_bulk(staged + stage + target, source, bytes, arrived);
        source += bytes;
    }
};
#line 1 "mirgen/wgmma.cuh"
// Products by a warpgroup: four warps, the first of which is a multiple of four. They need sm_90a.
//
// An operand in shared memory is made of panels. A panel's rows have Swizzle bytes, or 16 with no swizzle,
// and follow each other. A TMA load writes just that, and so do stores at `swizzled` offsets.

#line 7 "mirgen/wgmma.cuh"
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#line 12 "mirgen/wgmma.cuh"
namespace mirgen {

// Tells `wgmma` where 16 values of k are, for each m of A or each n of B.
template <bool Transposed>
struct Descriptor {
    unsigned start, strides;

    // The same layout, a multiple of 16 bytes further on.
    __device__ __forceinline__ Descriptor operator+(int bytes) const { return {start + (bytes >> 4), strides}; }
    __device__ __forceinline__ unsigned long long bits() const { return (unsigned long long)strides << 32 | start; }
};

namespace detail {

template <int Swizzle>
constexpr unsigned GROUP_BYTES = 8 * (Swizzle ? Swizzle : 16);

template <int Swizzle, bool Transposed>
__device__ __forceinline__ Descriptor<Transposed> descriptor(const void* start, unsigned leading, unsigned stride) {
    static_assert(swizzled<Swizzle>(0) == 0);
    constexpr unsigned mode = Swizzle == 128 ? 1 : Swizzle == 64 ? 2 : Swizzle == 32 ? 3 : 0;
#ifdef MIRGEN_EMULATOR
    const unsigned address = mirgen_operand_address(start);
#else
#line 36 "mirgen/wgmma.cuh"
    // In a cluster, the higher bits tell the block.
    const unsigned address = unsigned(__cvta_generic_to_shared(start)) & 0x3FFFF;
#endif
#line 39 "mirgen/wgmma.cuh"
    return {address >> 4 | leading >> 4 << 16, stride >> 4 | mode << 30};
}

}  // namespace detail

// An operand with a row for each m or n. `start` is where the first row's values would be with no swizzle,
// so the next 16 values of k are 32 bytes on. `group_bytes` lead from a row to the eighth after it.
// `panel_bytes` lead to the next panel, which only rows of 16 bytes need.
template <int Swizzle>
__device__ __forceinline__ Descriptor<false> describe(
    const void* start, unsigned panel_bytes = 0, unsigned group_bytes = detail::GROUP_BYTES<Swizzle>) {
    return detail::descriptor<Swizzle, false>(start, Swizzle ? 16 : panel_bytes, group_bytes);
}

// An operand with a row for each k, so the next 16 values of k are 16 rows on. `panel_bytes` lead to the
// panel that has the next values of m or n.
template <int Swizzle>
__device__ __forceinline__ Descriptor<true> describe_transposed(
    const void* start, unsigned panel_bytes = 0, unsigned group_bytes = detail::GROUP_BYTES<Swizzle>) {
    return detail::descriptor<Swizzle, true>(start, Swizzle ? panel_bytes : group_bytes, Swizzle ? group_bytes : panel_bytes);
}

namespace detail {

template <class Element> struct IsHalf;
template <> struct IsHalf<__half> { static constexpr bool value = true; };
template <> struct IsHalf<__nv_bfloat16> { static constexpr bool value = false; };

#ifdef MIRGEN_EMULATOR
template <int N>
struct Wgmma {
    template <bool Half, bool TransposedB>
    static __forceinline__ void run(float* sum, const unsigned (&a)[4], unsigned long long b, bool add) {
        mirgen_wgmma(N, Half ? MIRGEN_F16 : MIRGEN_BF16, sum, a, 0, b, add | TransposedB * MIRGEN_TRANSPOSED_B);
    }
    template <bool Half, bool TransposedA, bool TransposedB>
    static __forceinline__ void run(float* sum, unsigned long long a, unsigned long long b, bool add) {
        mirgen_wgmma(N, Half ? MIRGEN_F16 : MIRGEN_BF16, sum, nullptr, a, b,
                     add | TransposedA * MIRGEN_TRANSPOSED_A | TransposedB * MIRGEN_TRANSPOSED_B);
    }
};

template <class Registers>
__forceinline__ void pin(const Registers&) {}
#else
#line 84 "mirgen/wgmma.cuh"
// The instruction names each of its N / 2 sums, and inline PTX cannot count, so these lists spell them out.
#define MIRGEN_SUMS_8(first, next) first(0) next(1) next(2) next(3)
#define MIRGEN_SUMS_16(first, next) MIRGEN_SUMS_8(first, next) next(4) next(5) next(6) next(7)
#define MIRGEN_SUMS_24(first, next) MIRGEN_SUMS_16(first, next) next(8) next(9) next(10) next(11)
#define MIRGEN_SUMS_32(first, next) MIRGEN_SUMS_24(first, next) next(12) next(13) next(14) next(15)
#define MIRGEN_SUMS_40(first, next) MIRGEN_SUMS_32(first, next) next(16) next(17) next(18) next(19)
#define MIRGEN_SUMS_48(first, next) MIRGEN_SUMS_40(first, next) next(20) next(21) next(22) next(23)
#define MIRGEN_SUMS_56(first, next) MIRGEN_SUMS_48(first, next) next(24) next(25) next(26) next(27)
#define MIRGEN_SUMS_64(first, next) MIRGEN_SUMS_56(first, next) next(28) next(29) next(30) next(31)
#define MIRGEN_SUMS_72(first, next) MIRGEN_SUMS_64(first, next) next(32) next(33) next(34) next(35)
#define MIRGEN_SUMS_80(first, next) MIRGEN_SUMS_72(first, next) next(36) next(37) next(38) next(39)
#define MIRGEN_SUMS_88(first, next) MIRGEN_SUMS_80(first, next) next(40) next(41) next(42) next(43)
#define MIRGEN_SUMS_96(first, next) MIRGEN_SUMS_88(first, next) next(44) next(45) next(46) next(47)
#define MIRGEN_SUMS_104(first, next) MIRGEN_SUMS_96(first, next) next(48) next(49) next(50) next(51)
#define MIRGEN_SUMS_112(first, next) MIRGEN_SUMS_104(first, next) next(52) next(53) next(54) next(55)
#define MIRGEN_SUMS_120(first, next) MIRGEN_SUMS_112(first, next) next(56) next(57) next(58) next(59)
#define MIRGEN_SUMS_128(first, next) MIRGEN_SUMS_120(first, next) next(60) next(61) next(62) next(63)
#define MIRGEN_SUMS_136(first, next) MIRGEN_SUMS_128(first, next) next(64) next(65) next(66) next(67)
#define MIRGEN_SUMS_144(first, next) MIRGEN_SUMS_136(first, next) next(68) next(69) next(70) next(71)
#define MIRGEN_SUMS_152(first, next) MIRGEN_SUMS_144(first, next) next(72) next(73) next(74) next(75)
#define MIRGEN_SUMS_160(first, next) MIRGEN_SUMS_152(first, next) next(76) next(77) next(78) next(79)
#define MIRGEN_SUMS_168(first, next) MIRGEN_SUMS_160(first, next) next(80) next(81) next(82) next(83)
#define MIRGEN_SUMS_176(first, next) MIRGEN_SUMS_168(first, next) next(84) next(85) next(86) next(87)
#define MIRGEN_SUMS_184(first, next) MIRGEN_SUMS_176(first, next) next(88) next(89) next(90) next(91)
#define MIRGEN_SUMS_192(first, next) MIRGEN_SUMS_184(first, next) next(92) next(93) next(94) next(95)
#define MIRGEN_SUMS_200(first, next) MIRGEN_SUMS_192(first, next) next(96) next(97) next(98) next(99)
#define MIRGEN_SUMS_208(first, next) MIRGEN_SUMS_200(first, next) next(100) next(101) next(102) next(103)
#define MIRGEN_SUMS_216(first, next) MIRGEN_SUMS_208(first, next) next(104) next(105) next(106) next(107)
#define MIRGEN_SUMS_224(first, next) MIRGEN_SUMS_216(first, next) next(108) next(109) next(110) next(111)
#define MIRGEN_SUMS_232(first, next) MIRGEN_SUMS_224(first, next) next(112) next(113) next(114) next(115)
#define MIRGEN_SUMS_240(first, next) MIRGEN_SUMS_232(first, next) next(116) next(117) next(118) next(119)
#define MIRGEN_SUMS_248(first, next) MIRGEN_SUMS_240(first, next) next(120) next(121) next(122) next(123)
#define MIRGEN_SUMS_256(first, next) MIRGEN_SUMS_248(first, next) next(124) next(125) next(126) next(127)
#define MIRGEN_FIRST_NAME(i) "%" #i
#define MIRGEN_NEXT_NAME(i) ", %" #i
#define MIRGEN_FIRST_SUM(i) "+f"(sum[i])
#define MIRGEN_NEXT_SUM(i) , "+f"(sum[i])

// `operands` is the text after the sums. The rest are the inputs, of which `add` is number `adds`.
#define MIRGEN_INSTRUCTION(n, type, adds, operands, ...)                                              \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #adds ", 0;\n"                                \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                      \
                 " {" MIRGEN_SUMS_##n(MIRGEN_FIRST_NAME, MIRGEN_NEXT_NAME) "}, " operands "; }"       \
                 : MIRGEN_SUMS_##n(MIRGEN_FIRST_SUM, MIRGEN_NEXT_SUM) : "r"(int(add)), __VA_ARGS__)
#define MIRGEN_EITHER_TYPE(n, ...) \
    if constexpr (Half) MIRGEN_INSTRUCTION(n, "f16", __VA_ARGS__); else MIRGEN_INSTRUCTION(n, "bf16", __VA_ARGS__)

// After n come the numbers of the seven inputs.
#define MIRGEN_WGMMA(n, i0, i1, i2, i3, i4, i5, i6)                                                                 \
    template <>                                                                                                     \
    struct Wgmma<n> {                                                                                               \
        template <bool Half, bool TransposedB>                                                                      \
        static __device__ __forceinline__ void run(float* sum, const unsigned (&a)[4], unsigned long long b, bool add) { \
            MIRGEN_EITHER_TYPE(n, i0, "{%" #i1 ", %" #i2 ", %" #i3 ", %" #i4 "}, %" #i5 ", add, 1, 1, %" #i6,       \
                               "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(TransposedB)));          \
        }                                                                                                           \
        template <bool Half, bool TransposedA, bool TransposedB>                                                    \
        static __device__ __forceinline__ void run(float* sum, unsigned long long a, unsigned long long b, bool add) { \
            MIRGEN_EITHER_TYPE(n, i0, "%" #i1 ", %" #i2 ", add, 1, 1, %" #i3 ", %" #i4,                             \
                               "l"(a), "l"(b), "n"(int(TransposedA)), "n"(int(TransposedB)));                       \
        }                                                                                                           \
    };

template <int N> struct Wgmma;
MIRGEN_WGMMA(8, 4, 5, 6, 7, 8, 9, 10)
MIRGEN_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
MIRGEN_WGMMA(24, 12, 13, 14, 15, 16, 17, 18)
MIRGEN_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
MIRGEN_WGMMA(40, 20, 21, 22, 23, 24, 25, 26)
MIRGEN_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
MIRGEN_WGMMA(56, 28, 29, 30, 31, 32, 33, 34)
MIRGEN_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
MIRGEN_WGMMA(72, 36, 37, 38, 39, 40, 41, 42)
MIRGEN_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
MIRGEN_WGMMA(88, 44, 45, 46, 47, 48, 49, 50)
MIRGEN_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
MIRGEN_WGMMA(104, 52, 53, 54, 55, 56, 57, 58)
MIRGEN_WGMMA(112, 56, 57, 58, 59, 60, 61, 62)
MIRGEN_WGMMA(120, 60, 61, 62, 63, 64, 65, 66)
MIRGEN_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
MIRGEN_WGMMA(136, 68, 69, 70, 71, 72, 73, 74)
MIRGEN_WGMMA(144, 72, 73, 74, 75, 76, 77, 78)
MIRGEN_WGMMA(152, 76, 77, 78, 79, 80, 81, 82)
MIRGEN_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
MIRGEN_WGMMA(168, 84, 85, 86, 87, 88, 89, 90)
MIRGEN_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
MIRGEN_WGMMA(184, 92, 93, 94, 95, 96, 97, 98)
MIRGEN_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
MIRGEN_WGMMA(200, 100, 101, 102, 103, 104, 105, 106)
MIRGEN_WGMMA(208, 104, 105, 106, 107, 108, 109, 110)
MIRGEN_WGMMA(216, 108, 109, 110, 111, 112, 113, 114)
MIRGEN_WGMMA(224, 112, 113, 114, 115, 116, 117, 118)
MIRGEN_WGMMA(232, 116, 117, 118, 119, 120, 121, 122)
MIRGEN_WGMMA(240, 120, 121, 122, 123, 124, 125, 126)
MIRGEN_WGMMA(248, 124, 125, 126, 127, 128, 129, 130)
MIRGEN_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)

// Keeps the compiler from moving a register's uses past this point.
__device__ __forceinline__ void pin(float& value) { asm volatile("" : "+f"(value) :: "memory"); }
__device__ __forceinline__ void pin(unsigned& value) { asm volatile("" : "+r"(value) :: "memory"); }
template <class Item, int Count>
__device__ __forceinline__ void pin(Item (&items)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) pin(items[i]);
}
#endif

#line 191 "mirgen/wgmma.cuh"
}  // namespace detail

// Starts sum = A B, or sum += A B if `add`, with A 64x16 and B 16xN in Element: __nv_bfloat16 or __half.
// N is twice the length of `sum`, and a multiple of 8 up to 256. All 128 threads must call it.
// Warp w has rows 16w to 16w + 15. With g = lane / 4 and t = lane % 4, a lane has
//     sum[4j + i] = C[16w + g + 8 * (i / 2)][8j + 2t + i % 2]
// and in `a` what mma_bf16 calls a0 to a3. Until the wait, `sum` may be used by further products only, and
// the array `a` must last and stay as it is.
template <class Element, int Sums, bool Transposed>
__device__ __forceinline__ void wgmma(float (&sum)[Sums], const unsigned (&a)[4], Descriptor<Transposed> b, bool add = true) {
    static_assert(Sums % 4 == 0 && Sums <= 128, "wgmma has N / 2 sums, and N is a multiple of 8 up to 256");
    detail::Wgmma<2 * Sums>::template run<detail::IsHalf<Element>::value, Transposed>(sum, a, b.bits(), add);
}

// The same with A in shared memory.
template <class Element, int Sums, bool TransposedA, bool TransposedB>
__device__ __forceinline__ void wgmma(float (&sum)[Sums], Descriptor<TransposedA> a, Descriptor<TransposedB> b, bool add = true) {
    static_assert(Sums % 4 == 0 && Sums <= 128, "wgmma has N / 2 sums, and N is a multiple of 8 up to 256");
    detail::Wgmma<2 * Sums>::template run<detail::IsHalf<Element>::value, TransposedA, TransposedB>(sum, a.bits(), b.bits(), add);
}

template <int Sums, class A, bool Transposed>
__device__ __forceinline__ void wgmma_bf16(float (&sum)[Sums], const A& a, Descriptor<Transposed> b, bool add = true) {
    wgmma<__nv_bfloat16>(sum, a, b, add);
}

template <int Sums, class A, bool Transposed>
__device__ __forceinline__ void wgmma_f16(float (&sum)[Sums], const A& a, Descriptor<Transposed> b, bool add = true) {
    wgmma<__half>(sum, a, b, add);
}

// Comes before the first product, and between other code's writes of sums or of `a` and the next product.
// It takes those arrays.
template <class... Arrays>
__device__ __forceinline__ void wgmma_fence(Arrays&... registers) {
    (detail::pin(registers), ...);
#ifdef MIRGEN_EMULATOR
    mirgen_wgmma_fence();
#else
#line 230 "mirgen/wgmma.cuh"
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#endif
#line 232 "mirgen/wgmma.cuh"
}

// Makes a group of the products that have been started since the last group.
__device__ __forceinline__ void wgmma_commit() {
#ifdef MIRGEN_EMULATOR
    mirgen_wgmma_commit();
#else
#line 239 "mirgen/wgmma.cuh"
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#endif
#line 241 "mirgen/wgmma.cuh"
}

// Waits for all but the latest Pending groups. It takes the arrays of sums that are then complete. Any thread
// of the warpgroup may then hand those groups' shared memory back.
template <int Pending = 0, class... Arrays>
__device__ __forceinline__ void wgmma_wait(Arrays&... sums) {
#ifdef MIRGEN_EMULATOR
    mirgen_wgmma_wait(Pending);
#else
#line 250 "mirgen/wgmma.cuh"
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending) : "memory");
#endif
#line 252 "mirgen/wgmma.cuh"
    (detail::pin(sums), ...);
}

// A warpgroup gives up all but this many registers of each thread. The launch needs `resident`.
template <int Registers>
__device__ __forceinline__ void shrink_registers() {
    static_assert(Registers % 8 == 0 && Registers >= 24 && Registers <= 256, "registers are a multiple of 8 from 24 to 256");
#ifndef MIRGEN_EMULATOR
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(Registers));
#endif
#line 262 "mirgen/wgmma.cuh"
}

// A warpgroup waits until others have given up enough for each of its threads to have this many.
template <int Registers>
__device__ __forceinline__ void grow_registers() {
    static_assert(Registers % 8 == 0 && Registers >= 24 && Registers <= 256, "registers are a multiple of 8 from 24 to 256");
#ifndef MIRGEN_EMULATOR
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(Registers));
#endif
#line 271 "mirgen/wgmma.cuh"
}

}  // namespace mirgen
#line 1 "templates/linear/ring.cuh"
// The ring of stages that one warpgroup fills, and that others multiply with `wgmma`.

#line 4 "templates/linear/ring.cuh"
// The swizzle of a stage's inputs goes by their addresses.
extern __shared__ __align__(1024) char staged_in_panels[];

template <int Stages>
struct RingPlace {
    unsigned index = 0, parity = 0;

    __device__ __forceinline__ void advance() {
        if (++index == Stages) index = 0, parity ^= 1;
    }
};

#line 11 "templates/linear/long_tile.cuh"
// What the kinds of staging ask of a `Tiling`. One warpgroup copies, and eight warps share the rows.
template <int Rows, int Slots, int Stages, bool Once>
struct LongTiling {
    static constexpr int ROWS = Rows, SLOTS = Slots, STAGES = Stages, WARP_TILES = Rows / 128, THREADS = 128, DEPTH = 64, UNITS = 1;
    // L2 fetches the weights of two steps at a time.
    static constexpr int FETCHED = 256;
    static constexpr bool ONCE = Once;

    static __device__ __forceinline__ unsigned first_unit() { return 0; }
    static __device__ __forceinline__ unsigned first_tile() { return threadIdx.x / 32 % 8 * WARP_TILES; }
    static __device__ __forceinline__ int first_slot(int) { return 0; }
};

// If Mapped, a batch is neighbouring rows of a tensor map.
template <class Weights, class Input, class Tile, bool Mapped>
struct LongProduct {
    static constexpr int ROWS = Tile::ROWS, SLOTS = Tile::SLOTS, STAGES = Tile::STAGES, TILES = Tile::WARP_TILES;
    static constexpr int INPUTS = Inputs<Tile>::BYTES, STAGE = (INPUTS + Weights::BYTES + 1023) / 1024 * 1024;

    struct Shared {
        char stages[STAGES][STAGE];
        Input results[SLOTS][ROWS];
        float factors[ROWS], biases[ROWS];
        // `taken`: the last results are used up, and the next tile's factors and biases are there.
        mirgen::Mbarrier filled[STAGES], freed[STAGES], summed, taken;

        // The exclusive or spreads eight slots over the banks.
        __device__ __forceinline__ Input* result(unsigned slot, unsigned row) { return &results[slot][row ^ slot % 8 * 8]; }
    };
    static __device__ __forceinline__ Shared& shared() { return *reinterpret_cast<Shared*>(staged_in_panels); }

    using Turn = RingPlace<STAGES>;

    template <class Feed>
    static constexpr int EXPECTED = Mapped * INPUTS + Feed::EXPECTED;

    // The copy engine is slow to fill rows past a map's end. So the last of several batches starts this many tokens early.
    template <class Batch>
    static __device__ __forceinline__ int lead_of(const Batch& batch) { return Mapped && batch.first > 0 ? SLOTS - batch.count : 0; }

    template <class Batch, class Feed>
    static __device__ __forceinline__ void bring(Turn& turn, const Batch& batch, Feed feed, int columns, const mirgen::TensorMap* map) {
        Inputs<Tile> inputs(batch, columns);
        const bool aligned = Mapped || inputs.is_aligned(batch, columns);
#pragma unroll 1
        for (int column = 0; column < columns; column += Tile::DEPTH, turn.advance()) {
            shared().freed[turn.index].wait(turn.parity ^ 1);
            if (EXPECTED<Feed> && threadIdx.x == 0) shared().filled[turn.index].arrive_expecting(EXPECTED<Feed>);
            feed.start(turn.index * STAGE + INPUTS, column, shared().filled[turn.index]);
            if (Mapped && threadIdx.x == 0) mirgen::load_tile(shared().stages[turn.index], *map, shared().filled[turn.index], int(batch.first) - lead_of(batch), column);
            if (!Mapped) inputs.copy(turn.index * STAGE);
            if (aligned) {
                shared().filled[turn.index].arrive_after_copies();
                continue;
            }
            inputs.copy_slowly(turn.index * STAGE, batch, column, columns);
            mirgen::commit_copies();
            mirgen::wait_for_copies();
            mirgen::fence_async_proxy();
            shared().filled[turn.index].arrive();
        }
    }

    // The sums stay in the tensor cores' hands, so scales go into the operands, which rounds them.
    static __device__ __forceinline__ void apply_scales(Unit& unit) {
#pragma unroll
        for (int i = 0; Weights::SPAN && i < 16; ++i) {
            const int span = i / 4 * 16 / max(Weights::SPAN, 1);
            const float scale = i % 2 ? unit.scales[span].y : unit.scales[span].x;
            const float offset = !Weights::OFFSETS ? -0.0f : i % 2 ? unit.offsets[span].y : unit.offsets[span].x;
            unsigned& pair = unit.operands[i / 4][i % 4];
            pair = Weights::SHORT_SCALES ? times<Input>(pair, pair_of<Input>(scale, scale))
                                         : pair_of<Input>(fmaf(Pair<Input>::low(pair), scale, offset), fmaf(Pair<Input>::high(pair), scale, offset));
        }
    }

    // The sums of 16 rows in each warp, for Width slots. One instruction's must fit the block's average thread.
    template <int Width>
    using Sums = float[Width > 144 ? 2 : 1][Width > 144 ? Width / 4 : Width / 2];

    static __device__ __forceinline__ void decode(Unit& unit, Weights& weights, unsigned stage, int tile) {
        weights.load(unit, stage * STAGE + INPUTS, tile, 0);
        apply_scales(unit);
    }

    template <int Pieces, int N>
    static __device__ __forceinline__ void start_products(float (&sums)[Pieces][N], Unit& unit, unsigned stage) {
        const auto inputs = mirgen::describe<128>(shared().stages[stage]);
        mirgen::wgmma_fence(sums, unit.operands);
#pragma unroll
        for (int i = 0; i < 4 * Pieces; ++i) {
            const int k = i / Pieces, piece = i % Pieces;
            mirgen::wgmma<Input>(sums[piece], unit.operands[k], inputs + (32 * k + 256 * N * piece));
        }
    }

    static __device__ __forceinline__ void release(int stage) {
        __syncwarp();
        if (stage >= 0 && threadIdx.x % 32 == 0) shared().freed[stage].arrive();
    }

    // While one warpgroup decodes, the tensor cores have the other's products.
    template <int Pieces, int N>
    static __device__ __forceinline__ void sum_in_turn(float (&sums)[TILES][Pieces][N], Turn& turn, Weights& weights, int columns) {
#pragma unroll 1
        do {
            shared().filled[turn.index].wait(turn.parity);
            Unit units[TILES];
#pragma unroll
            for (int m = 0; m < TILES; ++m) {
                decode(units[m], weights, turn.index, m);
                start_products(sums[m], units[m], turn.index);
            }
            mirgen::wgmma_commit();
            mirgen::wgmma_wait(sums);
            release(turn.index);
            turn.advance();
        } while ((columns -= Tile::DEPTH) > 0);
    }

    // A warp decodes a step while the tensor cores have its last one. That is up to a tenth faster, but ptxas
    // serializes such a loop if the kernel has it for more than one width.
    template <int Pieces, int N>
    static __device__ __forceinline__ void sum_ahead(float (&sums)[1][Pieces][N], Turn& turn, Weights& weights, int columns) {
        Unit units[2];
        int used = -1;
        const auto step = [&](Unit& unit) {
            shared().filled[turn.index].wait(turn.parity);
            decode(unit, weights, turn.index, 0);
            mirgen::wgmma_wait();
            release(used);
            start_products(sums[0], unit, used = turn.index);
            mirgen::wgmma_commit();
            turn.advance();
            return (columns -= Tile::DEPTH) > 0;
        };
#pragma unroll 1
        while (step(units[0]) && step(units[1])) {}
        mirgen::wgmma_wait(sums);
        release(used);
    }

    // For a batch of at most Width slots.
    template <int Width>
    static __device__ __forceinline__ void multiply(Turn& turn, unsigned parity, Weights& weights, int columns) {
        Sums<Width> sums[TILES] = {};
        if constexpr (Mapped) {
            sum_ahead(sums, turn, weights, columns);
        } else {
            sum_in_turn(sums, turn, weights, columns);
        }
        shared().taken.wait(parity);
#pragma unroll
        for (int m = 0; m < TILES; ++m) leave(sums[m], 16 * (Tile::first_tile() + m));
        shared().summed.arrive();
    }

    template <int Pieces, int N>
    static __device__ __forceinline__ void leave(const float (&sums)[Pieces][N], unsigned first_row) {
        const unsigned lane = threadIdx.x % 32, row = first_row + lane_row();
        const float biases[2] = {shared().biases[row], shared().biases[row + 8]};
        const auto factor = [&](int half) { return Weights::ROW_FACTORS ? shared().factors[row + 8 * half] : Weights::FACTOR; };
        const float factors[2] = {factor(0), factor(1)};
        Input* target = shared().result(lane / 16 * 8 + lane % 8, first_row + lane / 8 % 2 * 8);
#pragma unroll
        for (int first = 0; first < Pieces * N; first += 8) {
            const auto value = [&](int i) { return fmaf(sums[first / N][first % N + i], factors[i / 2 % 2], biases[i / 2 % 2]); };
            const auto pair = [&](int i) { return pair_of<Input>(value(2 * i), value(2 * i + 1)); };
            asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                         :: "r"(unsigned(__cvta_generic_to_shared(target + 2 * first * ROWS))), "r"(pair(0)), "r"(pair(1)), "r"(pair(2)), "r"(pair(3)) : "memory");
        }
    }

    // A short batch takes a narrower instruction.
    static __device__ __forceinline__ void multiply(Turn& turn, unsigned parity, Weights& weights, int columns, int count) {
        constexpr int THIRD = (SLOTS + 47) / 48 * 16, SECOND = SLOTS == 128 ? 96 : 2 * THIRD;
        if (Mapped) return multiply<SLOTS>(turn, parity, weights, columns);
        if (count <= THIRD) return multiply<THIRD>(turn, parity, weights, columns);
        if (SECOND < SLOTS && count <= SECOND) return multiply<SECOND>(turn, parity, weights, columns);
        if (SLOTS % 48 == 0 && count <= SLOTS - 16) return multiply<SLOTS - 16>(turn, parity, weights, columns);
        multiply<SLOTS>(turn, parity, weights, columns);
    }

    template <class Rows>
    static __device__ __forceinline__ void announce(const Rows& rows, int columns, int bias_kind) {
#pragma unroll
        for (int row = threadIdx.x % 128; row < ROWS; row += 128) {
            const MatrixRows own = rows.clamped(row);
            if (Weights::ROW_FACTORS) shared().factors[row] = Weights::FACTOR * Weights::factor_of(own, columns);
            shared().biases[row] = own.bias ? number_at(own.bias, bias_kind, own.first) : 0.0f;
        }
        shared().taken.arrive();
    }

    // All but the first warpgroup share a block's last epilogue, since nothing hides it.
    template <class Batch, class Epilogue>
    static __device__ __forceinline__ void finish(unsigned parity, const Batch& batch, const Epilogue& epilogue, bool is_last) {
        constexpr int FEATURES = ROWS / Epilogue::ROWS_EACH, WIDTH = 8 / Epilogue::ROWS_EACH, RUNS = FEATURES / WIDTH;
        shared().summed.wait(parity);
#pragma unroll 1
        for (int slot = (threadIdx.x - 128) / RUNS; slot < batch.count; slot += (is_last ? 384 : 128) / RUNS) {
            epilogue.template finish<WIDTH, FEATURES>(batch.output_row(slot), threadIdx.x % RUNS * WIDTH, [&](auto& values, int row) {
                const auto rounded = mirgen::load<mirgen::Vec<Input, WIDTH>>(shared().result(lead_of(batch) + slot, row));
#pragma unroll
                for (int i = 0; i < WIDTH; ++i) values[i] = rounded[i];
            });
        }
    }

    // `batch_at(i)` is the batch of tile i, with a `count` of 0 from the last on. The other three get both.
    template <class BatchAt, class RowsAt, class FeedAt, class EpilogueAt>
    static __device__ __forceinline__ void run(int columns, int bias_kind, BatchAt batch_at, RowsAt rows_at, FeedAt feed_at, EpilogueAt epilogue_at,
                                               const mirgen::TensorMap* map = nullptr) {
        constexpr int ARRIVALS = 128 + (EXPECTED<decltype(feed_at(0, batch_at(0)))> > 0);
        if (threadIdx.x == 0) {
            for (int i = 0; i < STAGES; ++i) shared().filled[i].init(ARRIVALS), shared().freed[i].init(8);
            shared().summed.init(256), shared().taken.init(128);
        }
        __syncthreads();
        mirgen::wait_for_previous_kernel();
        mirgen::allow_next_kernel();
        const auto for_each_tile = [&](auto visit) {
            auto batch = batch_at(blockIdx.x);
#pragma unroll 1
            for (unsigned tile = blockIdx.x, parity = 0; batch.count > 0; tile += gridDim.x, parity ^= 1) {
                const auto next = batch_at(tile + gridDim.x);
                visit(tile, parity, batch, next);
                batch = next;
            }
        };
        Turn turn;
        const unsigned job = __shfl_sync(~0u, threadIdx.x / 128, 0);
        if (job == 0) {
            mirgen::shrink_registers<Mapped ? 40 : 56>();
            for_each_tile([&](unsigned tile, unsigned, const auto& batch, const auto&) { bring(turn, batch, feed_at(tile, batch), columns, map); });
            mirgen::commit_copies();
            mirgen::wait_for_copies();
        } else if (job == 1) {
            mirgen::shrink_registers<40>();
            for_each_tile([&](unsigned tile, unsigned parity, const auto& batch, const auto& next) {
                announce(rows_at(tile, batch), columns, bias_kind);
                finish(parity, batch, epilogue_at(tile, batch), next.count <= 0);
            });
        } else {
            mirgen::grow_registers<Mapped ? 216 : 208>();
            for_each_tile([&](unsigned tile, unsigned parity, const auto& batch, const auto& next) {
                Weights weights(rows_at(tile, batch), columns);
                multiply(turn, parity, weights, columns, __shfl_sync(~0u, batch.count, 0));
                if (next.count <= 0) finish(parity, batch, epilogue_at(tile, batch), true);
            });
        }
    }
};
#line 1 "templates/linear/own_rows.cuh"
// Binds a tile's rows and its epilogue to the fields of a spec that is a `Product`.
#line 1 "templates/linear/chosen_format.cuh"
// The type of the format that a spec's fields name. `Variant` holds a format's own options.
#line 1 "templates/linear/packed.cuh"
// bf16 weights in 12 bits, with no bit lost.
//
// A weight keeps its low byte and its sign. The other seven bits of its high byte are one of eight values from
// its row's base on. Low bytes are laid out as 8-bit codes are, and a unit's 512 bytes of nibbles as its record.
// A line ends with a base for each row, and then its exceptions in order, filled up with NO_EXCEPTION.

#line 9 "templates/linear/packed.cuh"
struct PackedCodes : PlainCodes<8> {
    static constexpr int RECORD_BYTES = 512, BASES = 16;

    // An exception is coded as the base. Its entry has the unit, the lane, the place among the lane's 32 high
    // bytes, and the bits of that byte to flip.
    static constexpr unsigned NO_EXCEPTION = ~0u;
    static __device__ __forceinline__ unsigned entry(unsigned unit, unsigned lane, unsigned place, unsigned flips) { return unit << 17 | lane << 12 | place << 7 | flips; }
    static __device__ __forceinline__ unsigned unit_of(unsigned entry) { return entry >> 17; }

    static __device__ __forceinline__ void mend(unsigned (&highs)[8], unsigned entry) {
        const unsigned flips = (entry >> 12) % 32 == threadIdx.x % 32 ? (entry & 0x7F) << (entry >> 4 & 24) : 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            if ((entry & 7 << 9) == i << 9) highs[i] ^= flips;
        }
    }

    // Word i of a lane's bytes is of operands 2i and 2i + 1. A word of nibbles serves two: the first with the bits
    // 0x87 of each byte, and the second with those that a turn by four bits brings there.
    static __device__ __forceinline__ unsigned turned(unsigned word, int i) { return i % 2 ? __funnelshift_l(word, word, 4) : word; }
    static __device__ __forceinline__ unsigned turned_back(unsigned word, int i) { return i % 2 ? __funnelshift_r(word, word, 4) : word; }
};

// A warp has 32 exceptions of each of its lines at a time, one in each lane, and mends the operands as it decodes them.
template <class Input, class Tile, class Rows>
struct PackedRows : Prepared<PackedCodes, Input, Tile, Rows> {
    using Base = Prepared<PackedCodes, Input, Tile, Rows>;
    using Codes = PackedCodes;
    using Weight = Bf16;
    static constexpr int TILES = Tile::WARP_TILES;
    const char* ends[TILES];
    unsigned bases[TILES][2], entries[TILES], first_unit = Tile::first_unit();
    int places[TILES], room;

    __device__ __forceinline__ PackedRows(const Rows& rows, int columns) : Base(rows, columns), room(rows.parts[0].stride - Line<Codes>::factors(columns)) {
        this->own_records += threadIdx.x % 32 * 16;
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
            ends[tile] = Base::line_of(rows.from(16 * (Tile::first_tile() + tile))) + Line<Codes>::factors(columns);
            for (int i = 0; i < 2; ++i) bases[tile][i] = mirgen::load<unsigned char>(ends[tile] + lane_row() + 8 * i);
            places[tile] = Codes::BASES + threadIdx.x % 32 * 4;
            take_entries(tile);
        }
    }

    __device__ __forceinline__ void take_entries(int tile) {
        entries[tile] = places[tile] < room ? mirgen::load<unsigned>(ends[tile] + places[tile]) : Codes::NO_EXCEPTION;
        places[tile] += 128;
        if (places[tile] < room && threadIdx.x % 8 == 7) mirgen::prefetch_to_l2(ends[tile] + places[tile]);
    }

    // Call it for every unit and tile in turn.
    __device__ __forceinline__ void load(Unit& unit, unsigned stage, int tile, int index) {
        unsigned lows[8], highs[8];
        Codes::load(lows, staged + (stage + this->own_codes) + (tile * Base::TILE_CODES + index * Base::UNIT_BYTES));
        const auto nibbles = mirgen::load<mirgen::Vec<unsigned>>(staged + (stage + this->own_records) + (tile * Base::TILE_RECORDS + index * Codes::RECORD_BYTES));
        const unsigned own = first_unit + index, added = __byte_perm(bases[tile][0], bases[tile][1], 0x4400);
#pragma unroll
        for (int i = 0; i < 8; ++i) highs[i] = (Codes::turned_back(nibbles[i / 2], i) & 0x87878787) + added;
        // The last lane also tells when the entries are used up.
        if (__any_sync(~0u, Codes::unit_of(entries[tile]) == own || (threadIdx.x % 32 == 31 && Codes::unit_of(entries[tile]) < own))) {
            for (;; take_entries(tile)) {
                for (unsigned left = __ballot_sync(~0u, Codes::unit_of(entries[tile]) == own); left; left &= left - 1) {
                    Codes::mend(highs, __shfl_sync(~0u, entries[tile], __ffs(left) - 1));
                }
                if (__any_sync(~0u, Codes::unit_of(entries[tile]) > own)) break;
            }
        }
#pragma unroll
        for (int i = 0; i < 16; ++i) unit.operands[i / 4][i % 4] = __byte_perm(lows[i / 2], highs[i / 2], i % 2 ? 0x7362 : 0x5140);
        if (tile == TILES - 1 && index == Tile::UNITS - 1) first_unit += Tile::DEPTH / 64;
    }
};

#line 5 "templates/linear/chosen_format.cuh"
template <int Kind> struct ScaleType { using type = float; };
template <> struct ScaleType<0> { using type = Bf16; };
template <> struct ScaleType<1> { using type = F16; };

template <WeightFormat Kind, class Input, int Bits, int Group, int Variant>
struct Chosen;

template <class Input, int Bits, int Group, int Variant>
struct Chosen<WeightFormat::mxfp4, Input, Bits, Group, Variant> {
    using Format = Mxfp4<Input, Variant == 0>;
};

template <class Input, int Bits, int Group, int Variant>
struct Chosen<WeightFormat::nvfp4, Input, Bits, Group, Variant> {
    using Format = Nvfp4<Input>;
};

template <class Input, int Bits, int Group, int Variant>
struct Chosen<WeightFormat::fp8, Input, Bits, Group, Variant> {
    using Format = Fp8<Input, Variant ? Group : 0, Variant == 1>;
};

template <class Input, int Bits, int Group, int Variant>
struct Chosen<WeightFormat::integers, Input, Bits, Group, Variant> {
    using Format = Integers<Input, Bits, Group, typename ScaleType<Variant % 4>::type, Variant / 4 == 1, Variant / 4 == 2>;
};

// How such weights are staged.
template <WeightFormat Kind, class Input, class Tile, class Rows, int Bits, int Group, int Variant>
struct StagingOf {
    using type = Prepared<typename Chosen<Kind, Input, Bits, Group, Variant>::Format, Input, Tile, Rows>;
};

template <class Input, class Tile, class Rows, int Bits, int Group, int Variant>
struct StagingOf<WeightFormat::row_major, Input, Tile, Rows, Bits, Group, Variant> {
    using type = RowMajor<typename ScaleType<Variant % 4>::type, Tile, Rows, Variant / 4>;
};

template <class Input, class Tile, class Rows, int Bits, int Group, int Variant>
struct StagingOf<WeightFormat::column_major, Input, Tile, Rows, Bits, Group, Variant> {
    using type = ColumnMajor<typename ScaleType<Variant % 4>::type, Tile, Rows, Variant / 4>;
};

template <class Input, class Tile, class Rows, int Bits, int Group, int Variant>
struct StagingOf<WeightFormat::packed, Input, Tile, Rows, Bits, Group, Variant> {
    using type = PackedRows<Input, Tile, Rows>;
};
#line 1 "templates/linear/epilogues.cuh"
// What a tile does with its results. `finish` gets N of them, from `feature` on, for one row of the output,
// and reads the tile's rows by `total(values, row)`.

#line 6 "templates/linear/epilogues.cuh"
// The part of an output that a tile has: `count` features from `start` on, in each row.
template <class T>
struct Store {
    static constexpr int ROWS_EACH = 1;
    T* start;
    long long stride;
    int count;

    template <int N>
    __device__ __forceinline__ void write(long long row, int feature, const float (&values)[N]) const {
        store_some(start + row * stride + feature, values, count - feature);
    }

    template <int N, int Features, class Total>
    __device__ __forceinline__ void finish(long long row, int feature, Total total) const {
        float values[N];
        total(values, feature);
        write(row, feature, values);
    }
};

// Gate rows are the tile's first half or, if Interleaved, its even ones. Both round to T before they meet.
template <class T, class Gate, bool Interleaved>
struct StoreGated {
    static constexpr int ROWS_EACH = 2;
    Store<T> output;
    Gate gate;

    template <int N, int Features, class Total>
    __device__ __forceinline__ void finish(long long row, int feature, Total total) const {
        float halves[2][N], values[N];
        total(halves[0], Interleaved ? 2 * feature : feature);
        total(halves[1], Interleaved ? 2 * feature + N : Features + feature);
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const int first = Interleaved ? 2 * i : i, second = Interleaved ? 2 * i + 1 : N + i;
            values[i] = gate(float(T(halves[first / N][first % N])), float(T(halves[second / N][second % N])));
        }
        output.write(row, feature, values);
    }
};
#line 1 "templates/linear/gates.cuh"
// How gate and up are combined.

#line 4 "templates/linear/gates.cuh"
__device__ __forceinline__ float times_sigmoid(float value, float argument) {
    return value / (1.0f + expf(-argument));
}

// The clamps let a NaN through.
template <Activation Kind>
struct Gate {
    float alpha, limit, up_shift;

    __device__ __forceinline__ float operator()(float gate, float up) const {
        if (Kind == Activation::clamped_silu) {
            gate = gate > limit ? limit : gate;
            up = up > limit ? limit : up < -limit ? -limit : up;
            return times_sigmoid(gate, alpha * gate) * (up + up_shift);
        }
        if (Kind == Activation::gelu_tanh) {
            // (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel for negative z.
            return times_sigmoid(gate, 1.5957691216f * (gate + 0.044715f * gate * gate * gate)) * up;
        }
        return times_sigmoid(gate, gate) * up;
    }
};

#line 7 "templates/linear/own_rows.cuh"
using OwnRows = TileRows<tile_rows, pairing == Pairing::separate>;

template <class Input, class Tile>
using OwnWeights = typename StagingOf<weight_format, Input, Tile, OwnRows, weight_bits, record_columns, format_variant>::type;

// Neighbouring tokens.
template <class Input, int Slots>
struct TokenBatch {
    const Input* input;
    long long stride, first;
    int count;

    __device__ __forceinline__ TokenBatch(const Input* input, long long stride, long long tokens, unsigned index = blockIdx.x)
        : input(input), stride(stride), first(1ll * index * Slots), count(min(tokens - first, 1ll * Slots)) {}
    __device__ __forceinline__ long long input_row(int slot) const { return first + slot; }
    __device__ __forceinline__ long long output_row(int slot) const { return first + slot; }
};

__device__ __forceinline__ MatrixRows rows_of(const unsigned short* matrix, long long stride, int first, int end, const unsigned short* bias) {
    return {reinterpret_cast<const char*>(matrix), 2 * stride, first, end, bias};
}

// The epilogue of a tile of a matrix, or of a pair of them, whose results start at `output`.
template <class T>
__device__ __forceinline__ auto own_epilogue(T* output, long long stride, const OwnRows& rows, Gate<activation> gate) {
    constexpr int ROWS_EACH = pairing == Pairing::interleaved ? 2 : 1;
    const int first = rows.parts[0].first / ROWS_EACH;
    const Store<T> store = {output + first, stride, rows.parts[0].end / ROWS_EACH - first};
    if constexpr (pairing == Pairing::none) {
        return store;
    } else {
        return StoreGated<T, Gate<activation>, ROWS_EACH == 2>{store, gate};
    }
}

// One of the tiles of up to three matrices, or of a pair. Its matrix's results start at `before`.
struct StackedTile {
    OwnRows rows;
    int before = 0;

    __device__ __forceinline__ StackedTile(MatrixRows own, const MatrixRows& second, const MatrixRows& third, int tile) {
        constexpr int EACH = OwnRows::EACH;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            if (tile * EACH < own.end) break;
            tile -= (own.end + EACH - 1) / EACH;
            before += own.end;
            own = i ? third : second;
        }
        rows = { {own, second} };
        rows.parts[0].first = rows.parts[1].first = tile * EACH;
    }
};

#line 6 "templates/linear/own_long_tile.cuh"
using OwnTiling = LongTiling<tile_rows, batch_slots, stage_count, reads_once>;

template <class Input, bool Mapped = false>
struct OwnProduct : LongProduct<OwnWeights<Input, OwnTiling>, Input, OwnTiling, Mapped> {
    static_assert(sizeof(typename OwnProduct::Shared) <= shared_bytes, "the spec and the tile agree");
};

template <class Input, bool Stacked>
__device__ __forceinline__ auto own_feed(const OwnRows& rows, int columns, const mirgen::TensorMap& map, const mirgen::TensorMap& second, int matrix = 0) {
    using Weights = OwnWeights<Input, OwnTiling>;
    if constexpr (maps_weights) {
        return MappedRows<OwnRows, Stacked>{ {&map, &second}, matrix, rows.parts[0].first};
    } else if constexpr (copies_units) {
        return Units<Weights, OwnRows>(rows, columns);
    } else {
        return Chunks<Weights>{Weights(rows, columns)};
    }
}

#line 3 "templates/linear/long_linear.cu.j2"
// Tiles go by bands of 2048 tokens, so that those at work together share their inputs and weights in L2.
#line 2326 "_long_linear.cu"
#if defined(MIRGEN_ENTRY_LongLinear_multiply_bf16)
#define MIRGEN_ENTRY LongLinear_multiply_bf16
using input_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
using weight_type = unsigned short;
using bias_type = unsigned short;
using second_type = unsigned short;
using second_bias_type = unsigned short;
using third_type = unsigned short;
using third_bias_type = unsigned short;
using aligned_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_LongLinear_multiply_f16)
#define MIRGEN_ENTRY LongLinear_multiply_f16
using input_type = __half;
using output_type = __half;
using weight_type = unsigned short;
using bias_type = unsigned short;
using second_type = unsigned short;
using second_bias_type = unsigned short;
using third_type = unsigned short;
using third_bias_type = unsigned short;
using aligned_type = __half;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* input,
    output_type* output,
    const weight_type* weight,
    const bias_type* bias,
    const second_type* second,
    const second_bias_type* second_bias,
    const third_type* third,
    const third_bias_type* third_bias,
    const aligned_type* aligned,
    const unsigned bias_kind,
    const int columns,
    const int rows,
    const int second_rows,
    const int third_rows,
    const int row_tiles,
    const int batches,
    const long long tokens,
    const long long multiprocessors,
    const long long input_stride0,
    const long long output_stride0,
    const long long weight_stride0,
    const long long second_stride0,
    const long long third_stride0,
    const long long aligned_stride0,
    const float alpha,
    const float limit,
    const float up_shift,
    const __grid_constant__ mirgen::TensorMap input_map,
    const __grid_constant__ mirgen::TensorMap weight_map,
    const __grid_constant__ mirgen::TensorMap second_map,
    const __grid_constant__ mirgen::TensorMap third_map) {
#line 5 "templates/linear/long_linear.cu.j2"
    constexpr unsigned BAND = 2048 / batch_slots;
    const auto place = [&](unsigned tile) {
        const unsigned before = tile / (BAND * row_tiles) * BAND, within = tile % (BAND * row_tiles), own = min(BAND, batches - before);
        return tile < batches * row_tiles ? uint2{before + within % own, within / own} : uint2{unsigned(batches), 0};
    };
    const auto stacked = [&](unsigned tile) {
        return StackedTile(rows_of(weight, weight_stride0, 0, rows, bias), rows_of(second, second_stride0, 0, second_rows, second_bias),
                           rows_of(third, third_stride0, 0, third_rows, third_bias), place(tile).y);
    };
    OwnProduct<input_type, mapped>::run(
        columns, bias_kind, [&](unsigned tile) { return TokenBatch<input_type, batch_slots>(input, input_stride0, tokens, place(tile).x); },
        [&](unsigned tile, const auto&) { return stacked(tile).rows; },
        [&](unsigned tile, const auto&) {
            const StackedTile own = stacked(tile);
            return own_feed<input_type, false>(own.rows, columns, own.before == 0 ? weight_map : own.before == rows ? second_map : third_map, second_map);
        },
        [&](unsigned tile, const auto&) {
            const StackedTile own = stacked(tile);
            return own_epilogue(output + own.before, output_stride0, own.rows, {alpha, limit, up_shift});
        },
        &input_map);
#line 2405 "_long_linear.cu"
}
#undef MIRGEN_ENTRY
#endif
