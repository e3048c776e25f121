// _bounded_search.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/head/bounded_search.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>

[[maybe_unused]] constexpr long long MAX_K = 1024;
[[maybe_unused]] constexpr long long THREADS = 256;
[[maybe_unused]] constexpr long long CELL = 16;
[[maybe_unused]] constexpr long long CHUNK = 4096;
[[maybe_unused]] constexpr long long RULES_WORDS = 16;
[[maybe_unused]] constexpr long long SEEDS_PER_RANK = 4;
[[maybe_unused]] constexpr long long NOISY_SEEDS = 24;
[[maybe_unused]] constexpr long long PROGRESS_WORDS = 16;
[[maybe_unused]] constexpr long long TABLE_WORDS = 8240;
[[maybe_unused]] constexpr long long CHUNK_WORDS = 1036;
[[maybe_unused]] constexpr long long TILE_TOKENS = 16;
[[maybe_unused]] constexpr long long BLOCK_SEEDS = 8;
[[maybe_unused]] constexpr long long BLOCK_CELLS = 64;
[[maybe_unused]] constexpr long long input_features = MIRGEN_input_features;
[[maybe_unused]] constexpr long long warps = MIRGEN_warps;
[[maybe_unused]] constexpr long long turns = MIRGEN_turns;

#line 1 "templates/head/draw_state.cuh"
// What the kernels of a draw keep for a token.
//
// A chunk is 4096 neighbouring ids, and a cell is every 256th of a chunk's. Likely tokens have neighbouring
// ids, so this deals them to different cells.
#line 1 "templates/head/draw_rules.cuh"
// A token's settings, the scores that they make of logits, and the noise that makes a draw of scores.
//
// Every step from a logit to a score keeps order, so the score of a ceiling is a ceiling of the score.
#line 1 "templates/head/inverse_draw.cuh"
// A draw from a short list: one random number, and the running sum of the weights.

#line 4 "templates/head/inverse_draw.cuh"
using Wide = unsigned long long;

// The first word of Philox4x64-10 (Salmon et al., 2011), for the key (seed, 0) and the counter (counter, 0, 0, 0).
__device__ __forceinline__ Wide philox(Wide seed, Wide counter) {
    constexpr Wide FIRST = 0xD2E7470EE14C6C93, SECOND = 0xCA5A826395121157;
    Wide a = counter, b = 0, c = 0, d = 0, other_key = 0;
    for (int round = 0; round < 10; ++round) {
        const Wide next_a = __umul64hi(SECOND, c) ^ b ^ seed, next_c = __umul64hi(FIRST, a) ^ d ^ other_key;
        b = SECOND * c;
        d = FIRST * a;
        a = next_a;
        c = next_c;
        seed += 0x9E3779B97F4A7C15;
        other_key += 0xBB67AE8584CAA73B;
    }
    return a;
}

struct Stop {
    int index;
    Wide mass;
};

// For one warp: the first index at which the running sum of the weights passes `target`, and that sum.
// Weights are integers, so sums are exact and an index of weight 0 is never the first.
template <class Weight>
__device__ __forceinline__ Stop first_past(Wide target, int count, Weight weight) {
    const int lane = threadIdx.x % 32;
    Wide before = 0;
    for (int first = 0; first < count; first += 32) {
        Wide running = first + lane < count ? weight(first + lane) : 0;
#pragma unroll
        for (int step = 1; step < 32; step *= 2) {
            const Wide earlier = __shfl_up_sync(~0u, running, step);
            if (lane >= step) running += earlier;
        }
        const unsigned past = __ballot_sync(~0u, before + running > target);
        before += __shfl_sync(~0u, running, past ? __ffs(past) - 1 : 31);
        if (past) return {first + __ffs(past) - 1, before};
    }
    return {0, before};
}
#line 1 "templates/head/logit_keys.cuh"
// Logits as integers that sort in the order of a top k.
#line 1 "templates/head/radix_select.cuh"
// Finds a block's k largest keys.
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
#line 1 "mirgen/reduce.cuh"
// Combines a value of each thread: a number, or a plain struct. The order is fixed, so every run
// gives the same bits. `combine(a, b)` must equal `combine(b, a)`.

#line 5 "mirgen/reduce.cuh"
namespace mirgen {

namespace detail {
template <class T>
__device__ __forceinline__ T shuffle_xor(unsigned mask, T value, int step) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (unsigned& word : words) word = __shfl_xor_sync(mask, word, step);
    memcpy(&value, words, sizeof(T));
    return value;
}
}  // namespace detail

// Gives each lane the result of its group of Lanes neighbours. All 32 lanes must call it.
template <int Lanes = 32, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int step = Lanes / 2; step > 0; step /= 2) value = combine(value, detail::shuffle_xor(~0u, value, step));
    return value;
}

template <int Lanes = 32, class T>
__device__ __forceinline__ T warp_sum(T value) {
    return warp_reduce<Lanes>(value, [](T a, T b) { return a + b; });
}

// Gives every thread the block's result. The whole block must call it, and may have any shape. One
// that gives its Threads, which must all be along x, saves some instructions.
template <int Threads, class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
    __shared__ T shares[Threads ? (Threads + 31) / 32 : 32];
    const unsigned threads = Threads ? Threads : blockDim.x * blockDim.y * blockDim.z;
    const unsigned thread = Threads ? threadIdx.x : threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    if ((Threads && Threads % 32 == 0) || (thread | 31) < threads) {
        value = warp_reduce(value, combine);
    } else {
        // The last warp lacks some lanes, and only its first gets the whole result.
        for (int step = 16; step > 0; step /= 2) {
            const T other = detail::shuffle_xor((1u << threads % 32) - 1, value, step);
            if ((thread ^ step) < threads) value = combine(value, other);
        }
    }
    // An earlier call may still be reading.
    __syncthreads();
    if (thread % 32 == 0) shares[thread / 32] = value;
    __syncthreads();
    value = shares[0];
    for (unsigned warp = 1; 32 * warp < threads; ++warp) value = combine(value, shares[warp]);
    return value;
}

template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
    return block_reduce<0>(value, combine);
}

template <class T>
__device__ __forceinline__ T block_sum(T value) {
    return block_reduce(value, [](T a, T b) { return a + b; });
}

}  // namespace mirgen

#line 6 "templates/head/radix_select.cuh"
using Key = unsigned long long;

// For one warp: the last of 256 bins that has fewer than k keys before it, packed as the bin (8 bits), the
// keys wanted from it (23), and whether those are all that it has (1).
__device__ __forceinline__ unsigned find_bin(const unsigned* counts, unsigned k) {
    const int lane = threadIdx.x;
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
    unsigned found = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const unsigned count = own[i / 4][i % 4];
        if (running < k) found = (8 * lane + i) << 24 | (k - running) << 1 | (k - running == count);
        running += count;
    }
    return __reduce_max_sync(~0u, found);
}

// Returns a threshold that exactly k keys reach. `for_each(visit)` visits this thread's keys, and is
// called once for each byte that has to be looked at. The keys must all differ, there must be at
// least k, and the whole block must call this, once.
template <class ForEach>
__device__ __forceinline__ Key kth_largest(unsigned k, ForEach for_each) {
    __shared__ uint4 histograms[8][64];
    __shared__ unsigned found;
    for (int i = threadIdx.x; i < 8 * 64; i += blockDim.x) histograms[i / 64][i % 64] = {0, 0, 0, 0};
    __syncthreads();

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
        // The block is bound by its instructions, so a barrier costs less than every warp searching.
        if (threadIdx.x < 32) {
            const unsigned bin = find_bin(counts, k);
            if (threadIdx.x == 0) found = bin;
        }
        __syncthreads();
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
// The whole block must call it, once.
template <int Threads, int MaxK, class Place>
__device__ __forceinline__ void sort_largest(const Key* keys, int count, unsigned k, Place place) {
    constexpr int FEW = 256;
    __shared__ Key best[MaxK > FEW ? MaxK : FEW];
    Key own[16];
    bool held = false;
    const auto for_each = [&](auto visit) {
        for (int first = threadIdx.x; first < count; first += 16 * Threads) {
            if (!held) {
#pragma unroll
                for (int i = 0; i < 16; ++i) own[i] = first + i * Threads < count ? keys[first + i * Threads] : 0;
            }
            held = count <= 16 * Threads;
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                if (first + i * Threads < count) visit(own[i]);
            }
        }
    };
    if (k == 1) {
        Key largest = 0;
        for_each([&](Key key) { largest = max(largest, key); });
        largest = mirgen::block_reduce<Threads>(largest, [](Key a, Key b) { return max(a, b); });
        if (threadIdx.x == 0) place(0, largest);
        return;
    }
    // A few keys are sorted sooner than they are selected.
    static_assert(Threads >= FEW);
    const int kept = count <= FEW ? count : k;
    if (count > FEW) {
        select_largest(best, k, for_each);
    } else if (threadIdx.x < count) {
        best[threadIdx.x] = keys[threadIdx.x];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < kept; i += Threads) {
        const Key key = best[i];
        unsigned position = 0;
#pragma unroll 16
        for (int j = 0; j < kept; ++j) position += best[j] > key;
        if (position < k) place(position, key);
    }
}

#line 5 "templates/head/logit_keys.cuh"
// Numbers keep their order, with both zeros alike. Below them all come NaN and then MASKED, which also
// pads a vocabulary.
constexpr unsigned MASKED = 0, NOT_A_NUMBER = 1 << 16;

__device__ __forceinline__ unsigned ordered(float logit) {
    const unsigned bits = __float_as_uint(logit), magnitude = bits & 0x7FFFFFFF;
    return magnitude > 0x7F800000 ? NOT_A_NUMBER : bits > 0x80000000 ? ~bits : bits | 0x80000000;
}

__host__ __device__ constexpr int bit_width(long long value) {
    return value ? 1 + bit_width(value / 2) : 0;
}

// A key orders logits by value, then by lower id. Both sit at its top, so that a selection ends after
// few bytes. Ids may pass the vocabulary by 4096.
template <int Vocabulary, class Logit>
struct LogitKeys {
    static constexpr int VALUE_BITS = 8 * sizeof(Logit), ID_BITS = bit_width(Vocabulary + 4095ll);
    static constexpr int ID_SHIFT = 64 - VALUE_BITS - ID_BITS;
    static constexpr unsigned ID_MASK = (1ull << ID_BITS) - 1;

    static __device__ __forceinline__ Key make(unsigned value, unsigned id) {
        return Key(value >> (32 - VALUE_BITS)) << (64 - VALUE_BITS) | Key(~id & ID_MASK) << ID_SHIFT;
    }
    static __device__ __forceinline__ int id(Key key) { return ~key >> ID_SHIFT & ID_MASK; }
    static __device__ __forceinline__ unsigned value(Key key) { return key >> (64 - VALUE_BITS) << (32 - VALUE_BITS); }
};

// Writes the k best of `count` f32 keys, descending. A masked token has the value -inf.
template <int Vocabulary, int Threads, int MaxK, class Id>
__device__ __forceinline__ void write_top(const Key* keys, int count, unsigned k, float* values, Id* ids) {
    using Keys = LogitKeys<Vocabulary, float>;
    sort_largest<Threads, MaxK>(keys, count, k, [&](int position, Key key) {
        const unsigned value = Keys::value(key);
        ids[position] = Keys::id(key);
        values[position] = __uint_as_float(value == MASKED ? 0xFF800000 : value >> 31 ? value & 0x7FFFFFFF : ~value);
    });
}
#line 7 "templates/head/draw_rules.cuh"
#include <cmath>

// Keys order scores by value, and then by lower id.
__device__ __forceinline__ Key key_of(unsigned value, unsigned id) { return Key(value) << 32 | ~id; }
__device__ __forceinline__ int id_of(Key key) { return ~unsigned(key); }

// Undoes `ordered`. MASKED comes back as a NaN, so `score > -INFINITY` says whether an id may be drawn.
__device__ __forceinline__ float number_of(unsigned value) { return __uint_as_float(value >> 31 ? value & 0x7FFFFFFF : ~value); }
__device__ __forceinline__ float score_of(Key key) { return number_of(key >> 32); }

// Where a scan has no bound, all is possible.
__device__ __forceinline__ float unbounded_if_nan(float ceiling) { return fminf(ceiling, INFINITY); }

// Scores of +inf share all the probability.
__device__ __forceinline__ float gap(float score, float best) { return score == best ? 0.0f : score - best; }

// What the history and the bias say of an id.
struct alignas(8) Marks {
    static constexpr unsigned IN_PROMPT = 1u << 31, BANNED = 1u << 30;
    // Those flags, plus its uses as a new token.
    unsigned uses;
    float bias;
};

struct alignas(16) Rules {
    // A `top_k` of 0 is the whole vocabulary. The search finds the best `ranks`, and the first `sorted` are sorted.
    unsigned exact, top_k, ranks, sorted;
    float logit_scale, softcap, repetition, presence, frequency;
    // A `heat` of 0 is greedy. `least` is the log of min-p.
    float heat, top_p, least;
    Wide seed, counter;

    __device__ __forceinline__ bool is_noisy() const { return !top_k; }
    __device__ __forceinline__ bool has_nucleus() const { return !top_k && top_p < 1.0f; }

    __device__ __forceinline__ float capped(float logit) const {
        const float scaled = __fmul_rn(logit, logit_scale);
        return softcap > 0.0f ? __fmul_rn(softcap, tanhf(scaled / softcap)) : scaled;
    }

    // tanhf may be out of order by a few last bits.
    __device__ __forceinline__ float capped_ceiling(float ceiling) const {
        const float score = capped(ceiling);
        return softcap > 0.0f ? fmaf(fabsf(score), 0x1p-20f, score) : score;
    }

    __device__ __forceinline__ float marked(float score, Marks marks) const {
        score = __fadd_rn(score, marks.bias);
        if (marks.uses) score = score < 0.0f ? __fmul_rn(score, repetition) : __fdiv_rn(score, repetition);
        const unsigned count = marks.uses % Marks::BANNED;
        return count ? __fadd_rn(score, -fmaf(frequency, float(count), presence)) : score;
    }

    __device__ __forceinline__ float score(float logit, Marks marks) const { return marked(capped(logit), marks); }
    __device__ __forceinline__ float ceiling(float logit, Marks marks) const {
        return unbounded_if_nan(marked(capped_ceiling(logit), marks));
    }

    // The log of a score's probability over the best one's.
    __device__ __forceinline__ float odds(float score, float best) const { return __fmul_rn(gap(score, best), 1.0f / heat); }
    __device__ __forceinline__ bool passes_min_p(float score, float best) const { return odds(score, best) >= least; }

    // Probabilities as integers, whose sums are exact in any order.
    __device__ __forceinline__ Wide weight(float score, float best, unsigned vocabulary) const {
        return score > -INFINITY ? __float2ull_rn(fminf(0x1p40f, 0x1p63f / vocabulary) * expf(odds(score, best))) : 0;
    }

    __device__ __forceinline__ Wide nucleus_of(Wide mass) const { return Wide(ceil(double(top_p) * mass)); }

    // Philox4x32-10. An id's words are those at bits 8 and 9 of it, in the blocks of its other bits.
    __device__ __forceinline__ mirgen::Vec<unsigned> random_words(unsigned id, unsigned block) const {
        unsigned a = id >> 10 << 8 | (id & 255), b = block, c = counter, d = counter >> 32, key = seed, other_key = seed >> 32;
#pragma unroll
        for (int round = 0; round < 10; ++round) {
            const Wide first = Wide(0xD2511F53) * a, second = Wide(0xCD9E8D57) * c;
            a = unsigned(second >> 32) ^ b ^ key;
            c = unsigned(first >> 32) ^ d ^ other_key;
            b = second;
            d = first;
            key += 0x9E3779B9;
            other_key += 0xBB67AE85;
        }
        return { {a, b, c, d} };
    }

    __device__ __forceinline__ unsigned random_word(unsigned id, unsigned block) const {
        const mirgen::Vec<unsigned> words = random_words(id, block);
        return id & 512 ? (id & 256 ? words[3] : words[2]) : id & 256 ? words[1] : words[0];
    }

    // An id's Gumbel noise. A small first word makes a large noise, and a second word then fills in its bits.
    __device__ __forceinline__ float noise(unsigned id) const {
        const unsigned word = random_word(id, 0);
        const float rest = word < 1 << 24 ? (float(random_word(id, 1)) + 0.5f) * 0x1p-32f : 0.5f;
        return -logf(-log1pf(-fminf((float(word) + rest) * 0x1p-32f, 1 - 0x1p-24f)));
    }
};

// More than the noise that has this first word, by enough for every rounding on the way to a draw.
__device__ __forceinline__ float noise_ceiling(unsigned word) { return fmaf(__log2f(float(word)), -0.69314718f, 22.183f); }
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

#line 9 "templates/head/draw_state.cuh"
constexpr int CELLS = THREADS, CELL_IDS = CELL;
static_assert(CELLS == 256 && CELL_IDS == 16 && sizeof(Rules) == 4 * RULES_WORDS);

// The first id of a cell. The others follow in steps of CELLS.
__device__ __forceinline__ int first_of(int cell) { return cell / CELLS * (CELLS * CELL_IDS) + cell % CELLS; }

struct alignas(16) Cell {
    Key best;
    // The highest sum of a score and its noise.
    float noisy;
    // A bit for each id: whether it has marks, and whether it is masked, banned or past the vocabulary.
    unsigned short marked, blocked;
};

struct alignas(16) Chunk {
    Key best, noisy;
    float lowest;
    // Of exp(score - the best's): by the ceilings, the estimates and the floors. Exact scores have the first only.
    float sums[3];
    unsigned unused[4];
};

// What a candidate must reach: `threshold` or, with its noise, `bar`. Some id scores at least `best`.
struct alignas(16) Cuts {
    Key threshold;
    float bar, best;
};

struct alignas(16) Progress {
    Cuts cuts;
    // The bin in which top-p ends, and the weight that it takes from that bin.
    Wide wanted;
    int bin;
    unsigned arrivals, candidates, recomputed;
};
static_assert(sizeof(Progress) <= 4 * PROGRESS_WORDS && sizeof(Chunk) + CELLS * sizeof(Cell) == 4 * CHUNK_WORDS);

constexpr int BINS = 1024;

struct State {
    unsigned* start;
    int chunk_count;

    __device__ __forceinline__ State(unsigned* state, int token, unsigned vocabulary) : chunk_count((vocabulary + CHUNK - 1) / CHUNK) {
        start = state + token * (PROGRESS_WORDS + TABLE_WORDS + chunk_count * CHUNK_WORDS);
    }
    __device__ __forceinline__ Progress& progress() const { return *reinterpret_cast<Progress*>(start); }
    // The seeds of a bounded search, or the weight of each bin in an exact one.
    __device__ __forceinline__ Key* table() const { return reinterpret_cast<Key*>(start + PROGRESS_WORDS); }
    __device__ __forceinline__ Chunk* chunks() const { return reinterpret_cast<Chunk*>(start + PROGRESS_WORDS + TABLE_WORDS); }
    __device__ __forceinline__ Cell* cells() const { return reinterpret_cast<Cell*>(chunks() + chunk_count); }

    // Tells the whole block whether it is the last of `blocks` to get here. That one sees what all wrote.
    __device__ __forceinline__ bool arrives_last(unsigned blocks) const {
        __syncthreads();
        bool last = false;
        if (threadIdx.x == 0) {
            __threadfence();
            last = atomicAdd(&progress().arrivals, 1u) == blocks - 1;
            if (last) __threadfence();
        }
        return __syncthreads_or(last);
    }
};

// The end of a token's record. The values are `ordered`: a scan's ceilings of the logits, or exact scores.
struct Listing {
    unsigned* values;
    Key* candidates;

    __device__ __forceinline__ Listing(unsigned* records, long long words, int token, unsigned vocabulary) {
        const long long padded = (vocabulary + 31) / 32 * 32;
        values = records + (token + 1) * words - 3 * padded;
        candidates = reinterpret_cast<Key*>(values + padded);
    }
};

// The marks of any id. Memory holds only those that its cell lists.
__device__ __forceinline__ Marks marks_of(const unsigned* marks, const State& state, int token, unsigned vocabulary, int id) {
    if (!marks) return {};
    const Marks own = reinterpret_cast<const Marks*>(marks)[1ll * token * vocabulary + id];
    return state.cells()[id / CHUNK * CELLS + id % CELLS].marked >> (id / CELLS % CELL_IDS) & 1 ? own : Marks{};
}

// A sum of 64 bits in shared memory, which has no such atomic addition of its own.
__device__ __forceinline__ void add_in_shared(Wide* sum, Wide weight) {
    unsigned* words = reinterpret_cast<unsigned*>(sum);
    const unsigned low = weight, high = unsigned(weight >> 32) + (atomicAdd(words, low) > ~low);
    if (high) atomicAdd(words + 1, high);
}

// For one warp: the bin at which the running sum of the weights reaches `wanted`, and what it takes from that
// bin. `runs` has the sums of 32 runs of bins, of Run each.
template <int Run = 32>
__device__ __forceinline__ Stop end_among(Wide wanted, const Wide* runs, const Wide* weights) {
    const Stop run = first_past(wanted - 1, 32, [&](int i) { return runs[i]; });
    wanted -= run.mass - runs[run.index];
    const Stop bin = first_past(wanted - 1, Run, [&](int i) { return weights[Run * run.index + i]; });
    return {Run * run.index + bin.index, wanted - (bin.mass - weights[Run * run.index + bin.index])};
}

// Sorts scores into BINS bins, the best first, which span those that have any weight. Equal ones go by their ids.
struct Bins {
    float best, scale;
    bool are_ties;

    __device__ __forceinline__ Bins(const Rules& rules, float best, float lowest, unsigned vocabulary) : best(best), are_ties(lowest >= best) {
        scale = are_ties ? float(BINS) / (vocabulary / 32 + 1) : BINS / fminf(fmaxf(rules.odds(lowest, best), -29.0f), -1e-30f);
    }
    __device__ __forceinline__ int of(const Rules& rules, float score, int id) const {
        return int(fminf(__fmul_rn(are_ties ? float(id / 32) : rules.odds(score, best), scale), BINS - 1.0f));
    }
};

// For a whole warp, from what the survey found.
__device__ __forceinline__ Bins bins_of(const Rules& rules, const State& state, unsigned vocabulary) {
    float2 span = {-INFINITY, INFINITY};
    for (int i = threadIdx.x % 32; i < state.chunk_count; i += 32) {
        span = {fmaxf(span.x, score_of(state.chunks()[i].best)), fminf(span.y, state.chunks()[i].lowest)};
    }
    span = mirgen::warp_reduce(span, [](float2 a, float2 b) { return float2{fmaxf(a.x, b.x), fminf(a.y, b.y)}; });
    return {rules, span.x, span.y, vocabulary};
}
#line 1 "templates/head/exact_product.cuh"
// The exact product of a tile, from bf16 weights. No template argument changes the result's bits.
#line 1 "templates/head/head_tile.cuh"
// How a block multiplies a tile of weight rows by up to 16 tokens, with one read of the rows.
//
// The warps take turns at 128-byte pieces of the rows, so the block reads its rows whole and at
// once. Loads go straight into tensor-core operands: the order of the columns does not matter so
// long as weights and input agree, so a lane simply takes 16 neighbouring bytes. Lanes 4g to 4g + 3
// serve rows g, g + 8, ... and tokens g and g + 8. The input is read through L1.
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

#line 12 "templates/head/head_tile.cuh"
// A weight of Rows by Columns, each of whose tiles Warps warps take in Turns turns.
template <int Rows, int Columns, int Warps, int Turns>
struct HeadShape {
    static constexpr int ROWS = Rows, COLUMNS = Columns, WARPS = Warps, TURNS = Turns;
};

using Words = mirgen::Vec<unsigned>;

// A lane's sums: for each 16 rows and each 8 tokens, those of one mma.
template <int Rows, class T = float>
using Sums = T[Rows / 16][2][4];

// Eight bf16 of a row from `column` on, with zeros past its end, at any alignment.
template <int Columns>
__device__ __forceinline__ Words load_ragged(const __nv_bfloat16* row, int column) {
    Words words = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        if (column + i < Columns) {
            words[i / 2] |= unsigned(__bfloat16_as_ushort(row[column + i])) << (i % 2 * 16);
        }
    }
    return words;
}

// The same for a token's input. A lane with no token has a null row, and gets zeros.
template <int Columns, bool Aligned>
__device__ __forceinline__ Words load_input(const __nv_bfloat16* row, int column) {
    if (!row || column >= Columns) return {};
    return Aligned ? mirgen::load<Words>(row + column) : load_ragged<Columns>(row, column);
}

__device__ __forceinline__ void unpack(const Words& words, float (&values)[8]) {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = __uint_as_float(i % 2 ? words[i / 2] & 0xFFFF0000 : words[i / 2] << 16);
}

// The inputs of a lane's two tokens. Bit t of `tokens` says whether the tile has token t.
template <int Columns>
struct LaneInputs {
    const __nv_bfloat16* token[2];
    bool aligned, narrow;

    __device__ __forceinline__ LaneInputs(const __nv_bfloat16* input, long long stride, unsigned tokens)
        : aligned(Columns % 8 == 0 && mirgen::is_aligned(input) && stride % 8 == 0), narrow(tokens < 256) {
#pragma unroll
        for (int group = 0; group < 2; ++group) {
            const int own = 8 * group + threadIdx.x % 32 / 4;
            token[group] = tokens >> own & 1 ? input + own * stride : nullptr;
        }
    }
};

// Adds up the warps' sums in a fixed order, and calls `write(row, token, total)` for each row of the
// tile and each of its first `tokens` tokens. The whole block must call it.
template <int Rows, int Warps, class Write>
__device__ __forceinline__ void finish_tile(const Sums<Rows>& sums, int tokens, Write write) {
    __shared__ float4 shares[Rows / 16][2][Warps * 32];
#pragma unroll
    for (int i = 0; i < Rows / 8; ++i) {
        const float (&sum)[4] = sums[i / 2][i % 2];
        if (threadIdx.x < Warps * 32 && i % 2 * 8 < tokens) shares[i / 2][i % 2][threadIdx.x] = {sum[0], sum[1], sum[2], sum[3]};
    }
    __syncthreads();
    for (int i = threadIdx.x; i < tokens * Rows; i += blockDim.x) {
        const int row = i % Rows, token = i / Rows;
        const float* share = &shares[row / 16][token / 8][row % 8 * 4 + token % 8 / 2].x + row % 16 / 8 * 2 + token % 2;
        float total = 0.0f;
#pragma unroll
        for (int warp = 0; warp < Warps; ++warp) total += share[warp * 128];
        write(row, token, total);
    }
}

__device__ __forceinline__ float with_bias(float total, const __nv_bfloat16* bias, int row) {
    return bias ? __fadd_rn(total, bias[row]) : total;
}

// The tile of this block. Blocks that share rows are neighbours, so a long batch reads them through L2.
template <class Head, int Rows, int Tokens>
struct Tile {
    static_assert(Tokens == 16, "two mma wide");
    using Shape = Head;
    using Inputs = LaneInputs<Head::COLUMNS>;
    static constexpr int ROWS = Rows;

    int first_row, tokens;
    long long first_token;

    __device__ __forceinline__ explicit Tile(long long count) {
        const unsigned groups = (count + Tokens - 1) / Tokens;
        first_row = blockIdx.x / groups * Rows;
        first_token = static_cast<long long>(blockIdx.x % groups) * Tokens;
        tokens = count - first_token < Tokens ? count - first_token : Tokens;
    }

    // This lane's row among rows 8i to 8i + 7. Past the last row, the last row stands in.
    __device__ __forceinline__ long long lane_row(int i) const {
        return min(first_row + i * 8 + int(threadIdx.x % 32 / 4), Head::ROWS - 1);
    }

    __device__ __forceinline__ Inputs lane_inputs(const __nv_bfloat16* input, long long stride) const {
        return {input + first_token * stride, stride, (1u << tokens) - 1};
    }

    // Calls `write(index, row, total)` for each logit of the tile, with its index in the output.
    template <class Write>
    __device__ __forceinline__ void finish(const Sums<Rows>& sums, Write write) const {
        finish_tile<Rows, Head::WARPS>(sums, tokens, [&](int row, int token, float total) {
            if (first_row + row < Head::ROWS) {
                write((first_token + token) * Head::ROWS + first_row + row, first_row + row, total);
            }
        });
    }
};

#line 5 "templates/head/exact_product.cuh"
// Adds this warp's share of the products to `sums`, loading Batch pieces at a time, for Groups
// times 8 tokens. With Gaps, a null row stands for zeros. Only overlapping launches have gaps, and a
// kernel ahead of those may still be writing the weight, so they keep off the read-only path.
template <class Head, int Rows, int Batch, int Groups, bool Aligned, bool Gaps>
__device__ __forceinline__ void multiply_pieces(
    Sums<Rows>& sums, const __nv_bfloat16* const (&rows)[Rows / 8], const LaneInputs<Head::COLUMNS>& x) {
    constexpr int COLUMNS = Head::COLUMNS;
    const int lane_column = threadIdx.x / 32 * 64 + threadIdx.x % 4 * 8;
    const auto load_weights = [](const __nv_bfloat16* row, int column) -> Words {
        if (Gaps && !row) return {};
        if (COLUMNS % 8) return load_ragged<COLUMNS>(row, column);
        if (column >= COLUMNS) return {};
        return Gaps ? mirgen::load_streaming<Words, true>(row + column) : mirgen::load_once<Words, true>(row + column);
    };
#pragma unroll 1
    for (int turn = 0; turn < Head::TURNS; turn += Batch) {
        const auto column = [&](int i) { return lane_column + (turn + i / 2) * Head::WARPS * 64 + i % 2 * 32; };
        Words weights[2 * Batch][Rows / 8];
#pragma unroll
        for (int i = 0; i < 2 * Batch; ++i) {
#pragma unroll
            for (int r = 0; r < Rows / 8; ++r) weights[i][r] = load_weights(rows[r], column(i));
        }
#pragma unroll
        for (int i = 0; i < 2 * Batch; ++i) {
#pragma unroll
            for (int group = 0; group < Groups; ++group) {
                const Words v = load_input<COLUMNS, Aligned>(x.token[group], column(i));
#pragma unroll
                for (int r = 0; r < Rows / 16; ++r) {
                    const Words &u = weights[i][2 * r], &l = weights[i][2 * r + 1];
                    mirgen::mma_bf16(sums[r][group], u[0], l[0], u[1], l[1], v[0], v[1]);
                    mirgen::mma_bf16(sums[r][group], u[2], l[2], u[3], l[3], v[2], v[3]);
                }
            }
        }
    }
}

template <class Head, int Rows, int Batch, bool Gaps = false>
__device__ __forceinline__ void multiply_bf16(
    Sums<Rows>& sums, const __nv_bfloat16* const (&rows)[Rows / 8], const LaneInputs<Head::COLUMNS>& x) {
    if (!x.aligned) {
        multiply_pieces<Head, Rows, 1, 2, false, Gaps>(sums, rows, x);
    } else if (x.narrow) {
        multiply_pieces<Head, Rows, Batch, 1, true, Gaps>(sums, rows, x);
    } else {
        multiply_pieces<Head, Rows, Batch, 2, true, Gaps>(sums, rows, x);
    }
}

// Calls `write(slot, token, logit)` with the logit that DenseVector gives, for each of 16 slots that
// has a row and each token up to the last in the bit set `tokens`. `row_of(slot)` is negative for none.
// The whole block must call it, and pass a barrier before it does so again.
template <class Head, class RowOf, class Write>
__device__ __forceinline__ void recompute(
    const __nv_bfloat16* weight, const __nv_bfloat16* bias, const __nv_bfloat16* input, long long stride,
    unsigned tokens, RowOf row_of, Write write) {
    Sums<16> sums = {};
    if (threadIdx.x < Head::WARPS * 32) {
        const int upper = row_of(threadIdx.x % 32 / 4), lower = row_of(threadIdx.x % 32 / 4 + 8);
        const __nv_bfloat16* const rows[2] = {upper < 0 ? nullptr : weight + 1ll * upper * Head::COLUMNS,
                                              lower < 0 ? nullptr : weight + 1ll * lower * Head::COLUMNS};
        // Few blocks run, so a warp must load as much at once as its registers hold.
        multiply_bf16<Head, 16, (Head::TURNS <= 6 ? Head::TURNS : 4), true>(sums, rows, {input, stride, tokens});
    }
    finish_tile<16, Head::WARPS>(sums, 32 - __clz(tokens), [&](int slot, int token, float total) {
        if (const int row = row_of(slot); row >= 0) write(slot, token, with_bias(total, bias, row));
    });
}

#line 4 "templates/head/bounded_search.cu.j2"
// The rows are never counted here.
using Head = HeadShape<0, input_features, warps, turns>;

// How a token's seeds are dealt. For one rank they come from the chunks' best ids, and for more from the cells'.
// Those for the noise follow them.
struct Deal {
    int plain, noisy;

    __device__ __forceinline__ Deal(const Rules& rules, int chunks) {
        plain = rules.ranks == 1 ? min(int(BLOCK_SEEDS), chunks) : min(chunks, int(SEEDS_PER_RANK * rules.ranks + CELLS - 1) / CELLS) * CELLS;
        noisy = rules.is_noisy() ? min(int(NOISY_SEEDS), chunks) : 0;
    }
    static __device__ __forceinline__ int hands(int seeds) { return (seeds + BLOCK_SEEDS - 1) / BLOCK_SEEDS; }
};

// A block takes a hand of eight groups of one token, and computes the id of each that has the highest ceiling. The
// last block to finish finds the cuts.
#line 1118 "_bounded_search.cu"
// Compute some promising rows exactly, for the scores that a candidate must reach.
#if defined(MIRGEN_ENTRY_BoundedSearch_seed)
#define MIRGEN_ENTRY BoundedSearch_seed
using input_type = __nv_bfloat16;
using exact_weight_type = __nv_bfloat16;
using records_type = unsigned;
using rules_type = unsigned;
using state_type = unsigned;
using marks_type = unsigned;
using bias_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* input,
    const exact_weight_type* exact_weight,
    records_type* records,
    const rules_type* rules,
    state_type* state,
    const marks_type* marks,
    const bias_type* bias,
    const unsigned vocabulary,
    const unsigned ranks,
    const bool noisy,
    const long long tokens,
    const long long record_words,
    const long long input_stride0) {
#line 22 "templates/head/bounded_search.cu.j2"
    constexpr int HAND = BLOCK_SEEDS;
    __shared__ Key shares[CELLS / 32][HAND], chosen[HAND];
    const int token = blockIdx.y;
    const Rules own = reinterpret_cast<const Rules*>(rules)[token];
    const State notes(state, token, vocabulary);
    const Deal deal(own, notes.chunk_count);
    const int plain_hands = Deal::hands(deal.plain), hands = plain_hands + Deal::hands(deal.noisy);
    Key* noisy_seeds = notes.table() + SEEDS_PER_RANK * MAX_K;
    mirgen::allow_next_kernel();
    mirgen::wait_for_previous_kernel();
    if (own.exact || int(blockIdx.x) >= hands) return;

#pragma unroll 1
    for (int hand = blockIdx.x; hand < hands; hand += gridDim.x) {
        const bool is_plain = hand < plain_hands, by_cells = is_plain && own.ranks > 1;
        const int groups = is_plain ? deal.plain : deal.noisy, first = (is_plain ? hand : hand - plain_hands) * HAND;
        const int group = first + threadIdx.x % HAND, count = group < groups ? notes.chunk_count * (by_cells ? CELLS : 1) : 0;
        const Key* keys = by_cells ? &notes.cells()->best : is_plain ? &notes.chunks()->best : &notes.chunks()->noisy;
        const int stride = (by_cells ? sizeof(Cell) : sizeof(Chunk)) / sizeof(Key);
        Key* seeds = (is_plain ? notes.table() : noisy_seeds) + first;

        Key best = 0;
#pragma unroll 2
        for (int i = group + threadIdx.x / HAND * groups; i < count; i += CELLS / HAND * groups) best = max(best, keys[i * stride]);
#pragma unroll
        for (int step = HAND; step < 32; step *= 2) best = max(best, __shfl_xor_sync(~0u, best, step));
        if (threadIdx.x % 32 < HAND) shares[threadIdx.x / 32][threadIdx.x % 32] = best;
        __syncthreads();
        if (threadIdx.x < HAND) {
#pragma unroll
            for (int warp = 1; warp < CELLS / 32; ++warp) best = max(best, shares[warp][threadIdx.x]);
            chosen[threadIdx.x] = best;
            if (group < groups && best >> 32 == MASKED) seeds[threadIdx.x] = best;
        }
        __syncthreads();

        const auto row_of = [&](int slot) { return slot < HAND && chosen[slot] >> 32 != MASKED ? id_of(chosen[slot]) : -1; };
        // Thread i finishes slot i.
        const Marks its = row_of(threadIdx.x) < 0 ? Marks{} : marks_of(marks, notes, token, vocabulary, row_of(threadIdx.x));
        recompute<Head>(exact_weight, bias, input + token * input_stride0, 0, 1, row_of, [&](int slot, int, float logit) {
            const Key key = key_of(ordered(own.score(logit, its)), row_of(slot));
            // So that it passes its own threshold even if a statistical bound fails.
            seeds[slot] = is_plain ? min(key, chosen[slot]) : key;
        });
        if (hand + gridDim.x < hands) __syncthreads();
    }
    if (!notes.arrives_last(min(hands, int(gridDim.x)))) return;

    float bar = -INFINITY;
    if (own.is_noisy() && threadIdx.x < 32) {
        const Key seed = threadIdx.x < deal.noisy ? noisy_seeds[threadIdx.x] : 0;
        // Only a seed that min-p keeps, however high the best score turns out to be, may set the bar.
        const float ceiling = bins_of(own, notes, vocabulary).best, score = score_of(seed);
        if (score > -INFINITY && own.passes_min_p(score, ceiling)) bar = fmaf(own.heat, own.noise(id_of(seed)), score);
        bar = mirgen::warp_reduce(bar, [](float a, float b) { return fmaxf(a, b); });
    }
    Cuts& found = notes.progress().cuts;
    if (threadIdx.x == 0) found.bar = bar;
    sort_largest<CELLS, MAX_K>(notes.table(), deal.plain, min(own.ranks, unsigned(deal.plain)), [&](int position, Key key) {
        if (position == 0) found.best = fmaxf(score_of(key), -INFINITY);
        if (position + 1 == own.ranks) found.threshold = key;
    });
#line 1208 "_bounded_search.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 86 "templates/head/bounded_search.cu.j2"
// Cells are dealt to the blocks in pairs. For each of 16 tokens, a block lists those of its cells that may hold a
// candidate, and then their rows that may be one. It computes 16 of those at a time, for all their tokens at once.
#line 1216 "_bounded_search.cu"
// Compute each row whose ceiling reaches one of those scores.
#if defined(MIRGEN_ENTRY_BoundedSearch_sift)
#define MIRGEN_ENTRY BoundedSearch_sift
using input_type = __nv_bfloat16;
using exact_weight_type = __nv_bfloat16;
using records_type = unsigned;
using rules_type = unsigned;
using state_type = unsigned;
using marks_type = unsigned;
using bias_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* input,
    const exact_weight_type* exact_weight,
    records_type* records,
    const rules_type* rules,
    state_type* state,
    const marks_type* marks,
    const bias_type* bias,
    const unsigned vocabulary,
    const long long tokens,
    const long long record_words,
    const long long input_stride0) {
#line 89 "templates/head/bounded_search.cu.j2"
    constexpr int OWNED = BLOCK_CELLS, TOKENS = TILE_TOKENS, AT_ONCE = CELLS / OWNED;
    __shared__ Rules all_rules[TOKENS];
    __shared__ Cuts all_cuts[TOKENS];
    __shared__ unsigned short visits[OWNED * TOKENS], blocked[OWNED * TOKENS], slots[OWNED * CELL_IDS];
    __shared__ unsigned wanted_by[OWNED * CELL_IDS], counts[TOKENS], visit_count, listed;
    const int first_token = blockIdx.y * TOKENS, present = min(TOKENS, int(tokens) - first_token);
    const auto cell_of = [](int own) -> int { return (own / 2 * gridDim.x + blockIdx.x) * 2 + own % 2; };
    const auto row_at = [&](int slot) { return first_of(cell_of(slot / CELL_IDS)) + slot % CELL_IDS * CELLS; };
    const auto notes_of = [&](int token) { return State(state, first_token + token, vocabulary); };
    const auto listing_of = [&](int token) { return Listing(records, record_words, first_token + token, vocabulary); };
    const auto keep = [&](int token, Key key) { listing_of(token).candidates[atomicAdd(&notes_of(token).progress().candidates, 1u)] = key; };
    if (threadIdx.x < present) all_rules[threadIdx.x] = reinterpret_cast<const Rules*>(rules)[first_token + threadIdx.x];
    if (threadIdx.x < TOKENS) counts[threadIdx.x] = 0;
    if (threadIdx.x == 0) visit_count = listed = 0;
    for (int i = threadIdx.x; i < OWNED * CELL_IDS; i += CELLS) wanted_by[i] = 0;
    __syncthreads();
    mirgen::allow_next_kernel();
    mirgen::wait_for_previous_kernel();
    if (all_rules[0].exact) return;

    // Whether a score that is at most `ceiling`, and with its noise at most `noisy`, may win.
    const auto may_win = [&](int token, float ceiling, float noisy) {
        return ceiling > -INFINITY && noisy >= all_cuts[token].bar && all_rules[token].passes_min_p(ceiling, all_cuts[token].best);
    };
    Cell cells[TOKENS / AT_ONCE];
#pragma unroll
    for (int i = 0; i < TOKENS / AT_ONCE; ++i) {
        if (const int token = i * AT_ONCE + threadIdx.x / OWNED; token < present) cells[i] = notes_of(token).cells()[cell_of(threadIdx.x % OWNED)];
    }
    if (threadIdx.x < present) all_cuts[threadIdx.x] = notes_of(threadIdx.x).progress().cuts;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < TOKENS / AT_ONCE; ++i) {
        const int token = i * AT_ONCE + threadIdx.x / OWNED;
        if (token >= present) continue;
        if (cells[i].best >= all_cuts[token].threshold || (all_rules[token].is_noisy() && may_win(token, score_of(cells[i].best), cells[i].noisy))) {
            const unsigned visit = atomicAdd(&visit_count, 1u);
            visits[visit] = i * CELLS + threadIdx.x;
            blocked[visit] = cells[i].blocked;
        }
    }
    __syncthreads();

#pragma unroll 1
    for (unsigned visit = threadIdx.x / CELL_IDS; visit < visit_count; visit += CELLS / CELL_IDS) {
        const int token = visits[visit] / OWNED, slot = visits[visit] % OWNED * CELL_IDS + threadIdx.x % CELL_IDS, row = row_at(slot);
        const Rules& own = all_rules[token];
        if (blocked[visit] >> threadIdx.x % CELL_IDS & 1) {
            // With too few ids allowed, masked ones fill the ranks. The first ids hold enough.
            if (row < own.ranks && key_of(MASKED, row) >= all_cuts[token].threshold) keep(token, key_of(MASKED, row));
            continue;
        }
        const float logit = unbounded_if_nan(number_of(listing_of(token).values[row]));
        const float ceiling = own.ceiling(logit, marks_of(marks, notes_of(token), first_token + token, vocabulary, row));
        if (key_of(ordered(ceiling), row) >= all_cuts[token].threshold ||
            (own.is_noisy() && may_win(token, ceiling, fmaf(own.heat, noise_ceiling(own.random_word(row, 0)), ceiling)))) {
            if (!atomicOr(wanted_by + slot, 1u << token)) slots[atomicAdd(&listed, 1u)] = slot;
        }
    }
    __syncthreads();

#pragma unroll 1
    for (unsigned first = 0; first < listed; first += 16) {
        const auto row_of = [&](int slot) { return first + slot < listed ? row_at(slots[first + slot]) : -1; };
        // Thread i finishes slot i % 16 for token i / 16.
        const int token = threadIdx.x / 16, row = row_of(threadIdx.x % 16);
        const unsigned wanted = row < 0 ? 0 : wanted_by[slots[first + threadIdx.x % 16]];
        const Marks its = wanted >> token & 1 ? marks_of(marks, notes_of(token), first_token + token, vocabulary, row) : Marks{};
        const __nv_bfloat16* inputs = input + first_token * input_stride0;
        recompute<Head>(exact_weight, bias, inputs, input_stride0, __reduce_or_sync(~0u, wanted), row_of, [&](int, int, float logit) {
            if (!(wanted >> token & 1)) return;
            atomicAdd(counts + token, 1u);
            const Key key = key_of(ordered(all_rules[token].score(logit, its)), row);
            if (key >= all_cuts[token].threshold || all_rules[token].is_noisy()) keep(token, key);
        });
        __syncthreads();
    }
    if (threadIdx.x < present && counts[threadIdx.x]) atomicAdd(&notes_of(threadIdx.x).progress().recomputed, counts[threadIdx.x]);
#line 1320 "_bounded_search.cu"
}
#undef MIRGEN_ENTRY
#endif
