// _draw.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/head/draw.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

[[maybe_unused]] constexpr long long MAX_K = 1024;
[[maybe_unused]] constexpr long long THREADS = 256;
[[maybe_unused]] constexpr long long CELL = 16;
[[maybe_unused]] constexpr long long CHUNK = 4096;
[[maybe_unused]] constexpr long long RULES_WORDS = 16;
[[maybe_unused]] constexpr long long PROGRESS_WORDS = 16;
[[maybe_unused]] constexpr long long TABLE_WORDS = 8240;
[[maybe_unused]] constexpr long long CHUNK_WORDS = 1036;
[[maybe_unused]] constexpr long long PICK_THREADS = 512;
[[maybe_unused]] constexpr long long EXACT_IN_SUM = 20;
[[maybe_unused]] constexpr long long chunk = MIRGEN_chunk;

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
#line 1 "templates/head/softmax_terms.cuh"
// What a scan knows of an id's term in the softmax's sum.
#line 1 "templates/head/scan_bound.cuh"
// The bound of a scan, from the start of a token's record. bounded_head.cu.j2 writes and explains it.

#line 4 "templates/head/scan_bound.cuh"
struct ScanBound {
    float scale, shift, per_error, per_norm, reach, mean_terms;

    __device__ __forceinline__ float of(float error, float norm, float rounding) const {
        return fmaf(per_error, error, fmaf(per_norm, norm + error, rounding / 4 * fmaf(reach, norm + error, mean_terms)));
    }
};

#line 6 "templates/head/softmax_terms.cuh"
// exp(score - reference), by an id's ceiling, its estimate and its floor.
struct Terms {
    float of[3];

    __device__ __forceinline__ Terms operator+(const Terms& other) const {
        return { {of[0] + other.of[0], of[1] + other.of[1], of[2] + other.of[2]} };
    }
};

// A score that is not a number has no probability.
__device__ __forceinline__ float term_of(float score, float reference) {
    return score > -INFINITY ? __expf(gap(score, reference)) : 0.0f;
}

__device__ __forceinline__ Terms scanned_terms(const Rules& rules, float ceiling, float bound, Marks marks, float reference) {
    return { {term_of(rules.ceiling(ceiling, marks), reference), term_of(rules.score(ceiling - bound, marks), reference),
              term_of(rules.score(ceiling - 2 * bound, marks), reference)} };
}

template <int Threads>
__device__ __forceinline__ Terms sum_terms(Terms own) {
    return mirgen::block_reduce<Threads>(own, [](Terms a, Terms b) { return a + b; });
}

#line 4 "templates/head/draw.cu.j2"
constexpr int BLOCK = PICK_THREADS;

// A thread owns a token. A value of an array that is out of range counts as the nearest that means something.
#line 764 "_draw.cu"
// Write each token's rules, and move the generator on. An array takes a scalar's place.
#if defined(MIRGEN_ENTRY_Draw_prepare)
#define MIRGEN_ENTRY Draw_prepare
using rules_type = unsigned;
using generator_type = unsigned long long;
using temperatures_type = float;
using top_ks_type = int;
using top_ps_type = float;
using min_ps_type = float;
using repetition_penalties_type = float;
using presence_penalties_type = float;
using frequency_penalties_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    rules_type* rules,
    generator_type* generator,
    const temperatures_type* temperatures,
    const top_ks_type* top_ks,
    const top_ps_type* top_ps,
    const min_ps_type* min_ps,
    const repetition_penalties_type* repetition_penalties,
    const presence_penalties_type* presence_penalties,
    const frequency_penalties_type* frequency_penalties,
    const unsigned tokens,
    const unsigned vocabulary,
    const unsigned top_k,
    const unsigned ranks,
    const bool exact,
    const unsigned generators,
    const float logit_scale,
    const float softcap,
    const float temperature,
    const float top_p,
    const float min_p,
    const float repetition_penalty,
    const float presence_penalty,
    const float frequency_penalty) {
#line 8 "templates/head/draw.cu.j2"
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    const unsigned token = min(threadIdx.x, tokens - 1);
    const auto setting = [&](const float* array, float number) { return array ? array[token] : number; };
    const auto finite_or = [](float number, float otherwise) { return fabsf(number) < INFINITY ? number : otherwise; };
    const float heat = setting(temperatures, temperature), share = setting(top_ps, top_p), floor = setting(min_ps, min_p);
    const float repetition = setting(repetition_penalties, repetition_penalty);
    const float presence = setting(presence_penalties, presence_penalty), frequency = setting(frequency_penalties, frequency_penalty);
    unsigned k = top_ks ? unsigned(max(top_ks[token], 0)) : top_k;
    Wide* source = generator ? reinterpret_cast<Wide*>(generator) + (generators == 1 ? 0 : 2 * token) : nullptr;
    const Wide seed = source ? source[0] : 0, counter = source ? source[1] : 0;

    const bool is_greedy = !(generator && heat > 0.0f && share > 0.0f);
    k = is_greedy ? 1 : k < vocabulary ? k : k <= MAX_K ? vocabulary : 0;
    const bool needs_all = __syncthreads_or(exact || k > MAX_K || (!k && share < 1.0f));
    if (threadIdx.x >= tokens) return;
    if (source && threadIdx.x < generators) source[1] = counter + tokens / generators;
    reinterpret_cast<Rules*>(rules)[token] = {
        needs_all, k, max(k, ranks), max(k <= MAX_K ? k : 0u, ranks),
        logit_scale, softcap, repetition > 0.0f ? finite_or(repetition, 1.0f) : 1.0f, finite_or(presence, 0.0f), finite_or(frequency, 0.0f),
        is_greedy ? 0.0f : fminf(fmaxf(heat, 1e-37f), 1e30f), share, floor > 0.0f ? logf(fminf(floor, 1.0f)) : -INFINITY,
        seed, generators == 1 ? counter + token : counter};
#line 826 "_draw.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 32 "templates/head/draw.cu.j2"
// For one warp: the place of the draw among a sorted top k, as Sampler finds it.
__device__ __forceinline__ int draw_by_rank(const Rules& rules, const Key* best, const Wide* weights) {
    const auto weight = [&](int i) { return weights[i]; };
    Wide mass = 0, above_min_p = 0;
    for (int i = threadIdx.x; i < rules.top_k; i += 32) {
        mass += weights[i];
        above_min_p += rules.passes_min_p(score_of(best[i]), score_of(best[0])) ? weights[i] : 0;
    }
    mass = mirgen::warp_sum(mass);
    if (rules.top_p < 1.0f) mass = first_past(rules.nucleus_of(mass) - 1, rules.top_k, weight).mass;
    mass = min(mass, mirgen::warp_sum(above_min_p));
    return first_past(__umul64hi(philox(rules.seed, rules.counter), mass), rules.top_k, weight).index;
}

struct Span {
    Key low, high;
};

// For the whole block: the key at which the running sum of the weights, from the best key down, reaches `wanted`.
// Each round deals the keys that are left into bins, and keeps one bin.
template <class Weight>
__device__ __forceinline__ Key end_of(Wide wanted, const Key* keys, int count, Weight weight) {
    constexpr int RUN = BLOCK / 32;
    __shared__ Wide weights[BLOCK], runs[32];
    Span left = {0, ~0ull};
#pragma unroll 1
    while (true) {
        Span span = {~0ull, 0};
        for (int i = threadIdx.x; i < count; i += BLOCK) {
            if (keys[i] >= left.low && keys[i] <= left.high && weight(keys[i])) span = {min(span.low, keys[i]), max(span.high, keys[i])};
        }
        span = mirgen::block_reduce<BLOCK>(span, [](Span a, Span b) { return Span{min(a.low, b.low), max(a.high, b.high)}; });
        if (span.low >= span.high) return span.high;
        const int shift = max(0, 64 - __clzll(span.high - span.low) - bit_width(BLOCK - 1));
        weights[threadIdx.x] = 0;
        __syncthreads();
        for (int i = threadIdx.x; i < count; i += BLOCK) {
            if (keys[i] >= span.low && keys[i] <= span.high) add_in_shared(weights + ((span.high - keys[i]) >> shift), weight(keys[i]));
        }
        __syncthreads();
        const Wide run = mirgen::warp_sum<RUN>(weights[threadIdx.x]);
        if (threadIdx.x % RUN == 0) runs[threadIdx.x / RUN] = run;
        __syncthreads();
        const Stop end = end_among<RUN>(wanted, runs, weights);
        left.high = span.high - (Key(end.index) << shift);
        left.low = left.high - min(left.high - span.low, (Key(1) << shift) - 1);
        wanted = end.mass;
    }
}

// For the whole block: the kept candidate whose odds and noise have the highest sum, which is an exact draw.
__device__ __forceinline__ Key draw_by_noise(const Rules& rules, const State& notes, const Key* keys, int count, float best, unsigned vocabulary) {
    Key last = 0;
    if (rules.top_k) last = end_of(rules.top_k, keys, count, [](Key) { return Wide(1); });
    if (rules.top_p < 1.0f) {
        // Over the whole vocabulary, the search has left only one bin to divide.
        const Bins bins = bins_of(rules, notes, vocabulary);
        const int bin = notes.progress().bin;
        const auto weight = [&, lowest = last](Key key) -> Wide {
            const bool counts = rules.top_k ? key >= lowest : bins.of(rules, score_of(key), id_of(key)) == bin;
            return counts ? rules.weight(score_of(key), best, vocabulary) : 0;
        };
        Wide wanted = notes.progress().wanted;
        if (rules.top_k) {
            Wide mass = 0;
            for (int i = threadIdx.x; i < count; i += BLOCK) mass += weight(keys[i]);
            wanted = rules.nucleus_of(mirgen::block_reduce<BLOCK>(mass, [](Wide a, Wide b) { return a + b; }));
        }
        last = end_of(wanted, keys, count, weight);
    }
    // The winner's sum and id, and its own key.
    Span winner = {0, 0};
    for (int i = threadIdx.x; i < count; i += BLOCK) {
        const Key key = keys[i];
        if (key < last || !(score_of(key) > -INFINITY) || !rules.passes_min_p(score_of(key), best)) continue;
        const Key sum = key_of(ordered(rules.odds(score_of(key), best) + rules.noise(id_of(key))), id_of(key));
        if (sum > winner.high) winner = {key, sum};
    }
    return mirgen::block_reduce<BLOCK>(winner, [](Span a, Span b) { return a.high > b.high ? a : b; }).low;
}

struct Normalizer {
    float log, error;
};

// For one warp: that of exp(score - top). A scan's terms of the first `count` sorted ids, which `scanned` gives, make
// way for their exact ones.
template <class Scanned>
__device__ __forceinline__ Normalizer normalizer_of(const Rules& rules, const State& notes, const Key* sorted, int count, Scanned scanned) {
    struct Sums { Terms all, of_best; float exact; } sums = {};
    const float top = score_of(sorted[0]);
#pragma unroll 2
    for (int i = threadIdx.x % 32; i < notes.chunk_count; i += 32) {
        const Chunk chunk = notes.chunks()[i];
        const float factor = term_of(score_of(chunk.best), top);
        sums.all = sums.all + Terms{ {chunk.sums[0] * factor, chunk.sums[1] * factor, chunk.sums[2] * factor} };
    }
#pragma unroll 1
    for (int i = threadIdx.x % 32; !rules.exact && i < count; i += 32) {
        if (sorted[i] >> 32 == MASKED) continue;
        sums.of_best = sums.of_best + scanned(id_of(sorted[i]));
        sums.exact += term_of(score_of(sorted[i]), top);
    }
    sums = mirgen::warp_reduce(sums, [](Sums a, Sums b) { return Sums{a.all + b.all, a.of_best + b.of_best, a.exact + b.exact}; });
    if (rules.exact) return {logf(sums.all.of[0]), 0.0f};

    // The subtraction may cancel, and `doubt` covers what is left of the roundings then. An overflow leaves no bound.
    const auto total = [&](int side, float doubt) {
        const float rest = sums.all.of[side] * (1 + doubt) - sums.of_best.of[side];
        return rest < INFINITY ? sums.exact + fmaxf(rest, 0.0f) : doubt > 0.0f ? INFINITY : sums.exact;
    };
    const float doubt = 0x1p-16f + 0x1p-21f * fabsf(top), estimate = total(1, 0.0f);
    return {logf(estimate), logf(fmaxf(total(0, doubt) / estimate, estimate / total(2, -doubt)))};
}

// A block owns a token. Its last warp finds the normalizer while the first ones draw.
#line 948 "_draw.cu"
// Draw from the candidates. The log-probabilities need a survey that `normalizes`.
#if defined(MIRGEN_ENTRY_Draw_pick_i64)
#define MIRGEN_ENTRY Draw_pick_i64
using records_type = unsigned;
using rules_type = unsigned;
using state_type = unsigned;
using output_type = long long;
using marks_type = unsigned;
using row_facts_type = float;
using logprobs_type = float;
using errors_type = float;
using top_ids_type = long long;
using top_logprobs_type = float;
#elif defined(MIRGEN_ENTRY_Draw_pick_i32)
#define MIRGEN_ENTRY Draw_pick_i32
using records_type = unsigned;
using rules_type = unsigned;
using state_type = unsigned;
using output_type = int;
using marks_type = unsigned;
using row_facts_type = float;
using logprobs_type = float;
using errors_type = float;
using top_ids_type = long long;
using top_logprobs_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    records_type* records,
    const rules_type* rules,
    state_type* state,
    output_type* output,
    const marks_type* marks,
    const row_facts_type* row_facts,
    logprobs_type* logprobs,
    errors_type* errors,
    top_ids_type* top_ids,
    top_logprobs_type* top_logprobs,
    const unsigned vocabulary,
    const unsigned best,
    const float rounding,
    const long long tokens,
    const long long record_words) {
#line 149 "templates/head/draw.cu.j2"
    __shared__ Key sorted[MAX_K];
    __shared__ Wide weights[MAX_K];
    __shared__ Normalizer normalizer;
    const int token = blockIdx.x;
    const Rules own = reinterpret_cast<const Rules*>(rules)[token];
    const State notes(state, token, vocabulary);
    const Listing listing(records, record_words, token, vocabulary);
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    const int count = notes.progress().candidates;
    sort_largest<BLOCK, MAX_K>(listing.candidates, count, own.sorted, [&](int position, Key key) { sorted[position] = key; });
    __syncthreads();

    const float top = score_of(sorted[0]);
    const bool has_choice = own.top_k != 1 && top > -INFINITY, by_rank = own.top_k && own.top_k <= MAX_K;
    if (has_choice && by_rank) {
        for (int i = threadIdx.x; i < own.top_k; i += BLOCK) {
            const float score = score_of(sorted[i]);
            weights[i] = score > -INFINITY ? __float2ull_rn(0x1p40f * expf(gap(score, top) / own.heat)) : 0;
        }
        __syncthreads();
    }
    if (logprobs && threadIdx.x >= BLOCK - 32) {
        const Normalizer found = normalizer_of(own, notes, sorted, min(max(best, unsigned(EXACT_IN_SUM)), vocabulary), [&](int id) {
            const float bound = reinterpret_cast<const ScanBound*>(records + token * record_words)->of(row_facts[3ll * id + 1], row_facts[3ll * id + 2], rounding);
            return scanned_terms(own, unbounded_if_nan(number_of(listing.values[id])), bound, marks_of(marks, notes, token, vocabulary, id), top);
        });
        if (threadIdx.x % 32 == 0) normalizer = found;
    }
    // Only the first warp may come to know it.
    Key drawn = sorted[0];
    if (has_choice && !by_rank) drawn = draw_by_noise(own, notes, listing.candidates, count, top, vocabulary);
    if (has_choice && by_rank && threadIdx.x < 32) drawn = sorted[draw_by_rank(own, sorted, weights)];
    if (threadIdx.x == 0) output[token] = top > -INFINITY ? id_of(drawn) : -1;
    if (!logprobs) return;

    __syncthreads();
    const auto logprob = [&](Key key) { return score_of(key) > -INFINITY ? gap(score_of(key), top) - normalizer.log : -INFINITY; };
    if (threadIdx.x == 0) logprobs[token] = logprob(drawn);
    if (threadIdx.x == 0 && errors) errors[token] = top > -INFINITY ? normalizer.error : 0.0f;
    for (int i = threadIdx.x; i < best; i += BLOCK) {
        top_ids[token * best + i] = id_of(sorted[i]);
        top_logprobs[token * best + i] = logprob(sorted[i]);
    }
#line 1037 "_draw.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 195 "templates/head/draw.cu.j2"
// A block owns a token. A masked id has the value -inf.
#line 1044 "_draw.cu"
// Write the k best candidates, descending, and how many rows the search computed.
#if defined(MIRGEN_ENTRY_Draw_rank_i64)
#define MIRGEN_ENTRY Draw_rank_i64
using records_type = unsigned;
using state_type = unsigned;
using values_type = float;
using ids_type = long long;
using recomputed_type = int;
#elif defined(MIRGEN_ENTRY_Draw_rank_i32)
#define MIRGEN_ENTRY Draw_rank_i32
using records_type = unsigned;
using state_type = unsigned;
using values_type = float;
using ids_type = int;
using recomputed_type = int;
#elif defined(MIRGEN_ENTRY_Draw_rank_u32)
#define MIRGEN_ENTRY Draw_rank_u32
using records_type = unsigned;
using state_type = unsigned;
using values_type = float;
using ids_type = unsigned;
using recomputed_type = int;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    records_type* records,
    state_type* state,
    values_type* values,
    ids_type* ids,
    recomputed_type* recomputed,
    const unsigned vocabulary,
    const unsigned k,
    const long long tokens,
    const long long record_words) {
#line 197 "templates/head/draw.cu.j2"
    const Progress& progress = State(state, blockIdx.x, vocabulary).progress();
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    if (recomputed && threadIdx.x == 0) recomputed[blockIdx.x] = progress.recomputed;
    sort_largest<BLOCK, MAX_K>(Listing(records, record_words, blockIdx.x, vocabulary).candidates, progress.candidates, k, [&](int position, Key key) {
        ids[blockIdx.x * k + position] = id_of(key);
        values[blockIdx.x * k + position] = key >> 32 == MASKED ? -INFINITY : score_of(key);
    });
#line 1088 "_draw.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 207 "templates/head/draw.cu.j2"
// A thread owns a token.
#line 1095 "_draw.cu"
// Append each token's id to its history, if that is neither empty nor full.
#if defined(MIRGEN_ENTRY_Draw_extend)
#define MIRGEN_ENTRY Draw_extend
using ids_type = long long;
using history_type = int;
using lengths_type = int;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const ids_type* ids,
    history_type* history,
    lengths_type* lengths,
    const long long tokens,
    const long long width) {
#line 209 "templates/head/draw.cu.j2"
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    const int length = lengths[blockIdx.x];
    if (length <= 0 || length >= width) return;
    history[blockIdx.x * width + length] = ids[blockIdx.x];
    lengths[blockIdx.x] = length + 1;
#line 1117 "_draw.cu"
}
#undef MIRGEN_ENTRY
#endif
