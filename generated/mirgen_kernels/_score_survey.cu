// _score_survey.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/head/score_survey.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

[[maybe_unused]] constexpr long long THREADS = 256;
[[maybe_unused]] constexpr long long CELL = 16;
[[maybe_unused]] constexpr long long CHUNK = 4096;
[[maybe_unused]] constexpr long long RULES_WORDS = 16;
[[maybe_unused]] constexpr long long PROGRESS_WORDS = 16;
[[maybe_unused]] constexpr long long TABLE_WORDS = 8240;
[[maybe_unused]] constexpr long long CHUNK_WORDS = 1036;
[[maybe_unused]] constexpr bool normalizes = MIRGEN_normalizes;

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

#line 4 "templates/head/score_survey.cu.j2"
// For each id of the chunk its uses and then, if there is a bias, 1 + its last place in that list.
extern __shared__ __align__(16) unsigned tables[];

// Calls `visit(index, place)` for each id of a list that lies in this block's chunk, with its place there.
template <class Visit>
__device__ __forceinline__ void for_each_listed(const unsigned* ids, unsigned words, int count, unsigned vocabulary, Visit visit) {
    constexpr int AT_ONCE = 8;
    const unsigned start = blockIdx.x * CHUNK, size = min(vocabulary - start, unsigned(CHUNK));
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += AT_ONCE * CELLS) {
        unsigned places[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) places[i] = ids[min(first + i * CELLS, count - 1) * words] - start;
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) {
            const int index = first + i * CELLS;
            if (places[i] < size && index < count && (words == 1 || !ids[2 * index + 1])) visit(index, places[i]);
        }
    }
}

// The branch is outside the loops, so that a head with no softcap never meets its code.
template <class Capped>
__device__ __forceinline__ void cap_all(const Rules& rules, float (&scores)[CELL_IDS], Capped capped) {
    if (rules.softcap > 0.0f) {
#pragma unroll
        for (float& score : scores) score = capped(score);
    } else {
#pragma unroll
        for (float& score : scores) score = __fmul_rn(score, rules.logit_scale);
    }
}

struct Extremes {
    Key best, noisy;
    float lowest;
};

// A block owns a chunk of one token, and a thread a cell. The marks are made while the scan still runs.
#line 797 "_score_survey.cu"
// It reads `logits` in an exact pass, and then writes their scores to the records.
#if defined(MIRGEN_ENTRY_ScoreSurvey_execute)
#define MIRGEN_ENTRY ScoreSurvey_execute
using records_type = unsigned;
using rules_type = unsigned;
using state_type = unsigned;
using marks_type = unsigned;
using logits_type = float;
using row_facts_type = float;
using mask_type = bool;
using history_type = unsigned;
using history_lengths_type = int;
using prompt_lengths_type = int;
using bias_ids_type = unsigned;
using bias_values_type = float;
using banned_ids_type = unsigned;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    records_type* records,
    const rules_type* rules,
    state_type* state,
    marks_type* marks,
    const logits_type* logits,
    const row_facts_type* row_facts,
    const mask_type* mask,
    const history_type* history,
    const history_lengths_type* history_lengths,
    const prompt_lengths_type* prompt_lengths,
    const bias_ids_type* bias_ids,
    const bias_values_type* bias_values,
    const banned_ids_type* banned_ids,
    const unsigned vocabulary,
    const float rounding,
    const unsigned width,
    const unsigned history_words,
    const unsigned history_length,
    const unsigned prompt_length,
    const unsigned biases,
    const unsigned bias_words,
    const unsigned bans,
    const unsigned ban_words,
    const long long tokens,
    const long long record_words,
    const long long mask_stride0,
    const long long history_stride0,
    const long long bias_ids_stride0,
    const long long bias_values_stride0,
    const long long banned_ids_stride0) {
#line 44 "templates/head/score_survey.cu.j2"
    const int token = blockIdx.y, first = first_of(blockIdx.x * CELLS + threadIdx.x);
    const int owned = max(0, min(CELL_IDS, (int(vocabulary) - first + CELLS - 1) / CELLS));
    unsigned marked = 0, blocked = 0xFFFF << owned;
    if (mask) {
#pragma unroll
        for (int i = 0; i < CELL_IDS; ++i) blocked |= (i < owned && !mask[token * mask_stride0 + first + i * CELLS]) << i;
    }
    unsigned *uses = tables + threadIdx.x, *places = uses + CHUNK;
    if (history || bias_ids || banned_ids) {
        for (int i = threadIdx.x; i < (bias_ids ? 2 : 1) * CHUNK / 4; i += CELLS) mirgen::store(tables + 4 * i, uint4{0, 0, 0, 0});
        const int length = min(history_lengths ? history_lengths[token] : int(min(history_length, width)), int(width));
        const int prompt = prompt_lengths ? prompt_lengths[token] : int(min(prompt_length, width));
        __syncthreads();
        if (history) {
            for_each_listed(history + token * history_stride0, history_words, length, vocabulary, [&](int index, int place) {
                index < prompt ? atomicOr(tables + place, Marks::IN_PROMPT) : atomicAdd(tables + place, 1u);
            });
        }
        if (banned_ids) {
            for_each_listed(banned_ids + token * banned_ids_stride0, ban_words, bans, vocabulary,
                            [&](int, int place) { atomicOr(tables + place, Marks::BANNED); });
        }
        if (bias_ids) {
            for_each_listed(bias_ids + token * bias_ids_stride0, bias_words, biases, vocabulary,
                            [&](int index, int place) { atomicMax(tables + CHUNK + place, index + 1u); });
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < CELL_IDS; ++i) {
            blocked |= (uses[i * CELLS] & Marks::BANNED ? 1 : 0) << i;
            marked |= (uses[i * CELLS] || (bias_ids && places[i * CELLS]) ? 1 : 0) << i;
        }
        marked &= ~blocked;
    }
    const auto own_marks = [&](int i) {
        const unsigned place = bias_ids ? places[i * CELLS] : 0;
        return Marks{uses[i * CELLS], place ? bias_values[token * bias_values_stride0 + place - 1] : 0.0f};
    };
    [[maybe_unused]] float errors[CELL_IDS], norms[CELL_IDS];
    if constexpr (normalizes) {
#pragma unroll
        for (int i = 0; i < CELL_IDS; ++i) {
            errors[i] = row_facts && i < owned ? row_facts[3ll * (first + i * CELLS) + 1] : 0.0f;
            norms[i] = row_facts && i < owned ? row_facts[3ll * (first + i * CELLS) + 2] : 0.0f;
        }
    }
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();

    const Rules own = reinterpret_cast<const Rules*>(rules)[token];
    const State notes(state, token, vocabulary);
    unsigned* values = Listing(records, record_words, token, vocabulary).values + first;
    const bool exact = logits && (!row_facts || own.exact);
    float inputs[CELL_IDS], scores[CELL_IDS];
    if (exact) {
#pragma unroll
        for (int i = 0; i < CELL_IDS; ++i) inputs[i] = i < owned ? logits[1ll * token * vocabulary + first + i * CELLS] : 0.0f;
    } else {
#pragma unroll
        for (int i = 0; i < CELL_IDS; ++i) inputs[i] = unbounded_if_nan(number_of(i < owned ? values[i * CELLS] : 0));
    }
    if (blockIdx.x == 0) {
        if (threadIdx.x == 0) notes.progress() = {};
        for (int bin = threadIdx.x; own.has_nucleus() && bin < BINS; bin += CELLS) notes.table()[bin] = 0;
    }

    // Few ids have marks, so a thread takes only its own, and one copy of the code serves all 16.
    const auto pick = [](const float (&all)[CELL_IDS], int index) {
        float found = all[0];
#pragma unroll
        for (int i = 1; i < CELL_IDS; ++i) found = i == index ? all[i] : found;
        return found;
    };
#pragma unroll
    for (int i = 0; i < CELL_IDS; ++i) scores[i] = inputs[i];
    cap_all(own, scores, [&](float logit) { return exact ? own.capped(logit) : own.capped_ceiling(logit); });
    for (unsigned left = marked; left; left &= left - 1) {
        const int index = __ffs(left) - 1;
        const Marks found = own_marks(index);
        const float score = own.marked(pick(scores, index), found);
        if (!exact) reinterpret_cast<Marks*>(marks)[1ll * token * vocabulary + first + index * CELLS] = found;
#pragma unroll
        for (int i = 0; i < CELL_IDS; ++i) scores[i] = i != index ? scores[i] : exact ? score : unbounded_if_nan(score);
    }

    Extremes mine = {key_of(MASKED, first), key_of(MASKED, first), INFINITY};
    unsigned highest = MASKED, place = 0;
#pragma unroll
    for (int i = 0; i < CELL_IDS; ++i) {
        const unsigned value = blocked >> i & 1 ? MASKED : ordered(scores[i]);
        if (value > highest) highest = value, place = i;
        if (exact && i < owned) values[i * CELLS] = value;
        if (blocked >> i & 1) scores[i] = -INFINITY;
    }
    mine.best = key_of(highest, first + place * CELLS);
    float noisy = -INFINITY;
    if (own.is_noisy() && exact) {
#pragma unroll
        for (const float score : scores) mine.lowest = fminf(mine.lowest, score > -INFINITY ? score : INFINITY);
    } else if (own.is_noisy()) {
#pragma unroll
        for (int four = 0; four < CELL_IDS; four += 4) {
            const auto words = own.random_words(first + four * CELLS, 0);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float sum = fmaf(own.heat, noise_ceiling(words[i]), scores[four + i]);
                if (sum > noisy) noisy = sum, place = four + i;
            }
        }
        if (noisy > -INFINITY) mine.noisy = key_of(ordered(noisy), first + place * CELLS);
    }
    notes.cells()[blockIdx.x * CELLS + threadIdx.x] = {mine.best, noisy, static_cast<unsigned short>(marked), static_cast<unsigned short>(blocked)};
    const Extremes all = mirgen::block_reduce<CELLS>(mine, [](Extremes a, Extremes b) {
        return Extremes{max(a.best, b.best), max(a.noisy, b.noisy), fminf(a.lowest, b.lowest)};
    });

    Terms sums = {};
    if constexpr (normalizes) {
        const float reference = score_of(all.best);
#pragma unroll
        for (const float score : scores) sums.of[0] += term_of(score, reference);
        if (!exact) {
            const ScanBound bound = *reinterpret_cast<const ScanBound*>(records + token * record_words);
#pragma unroll
            for (int i = 0; i < CELL_IDS; ++i) errors[i] = bound.of(errors[i], norms[i], rounding);
#pragma unroll 1
            for (int side = 1; side <= 2; ++side) {
#pragma unroll
                for (int i = 0; i < CELL_IDS; ++i) scores[i] = inputs[i] - side * errors[i];
                cap_all(own, scores, [&](float logit) { return own.capped(logit); });
                float sum = 0.0f;
#pragma unroll
                for (int i = 0; i < CELL_IDS; ++i) sum += (blocked | marked) >> i & 1 ? 0.0f : term_of(scores[i], reference);
                for (unsigned left = marked; left; left &= left - 1) {
                    sum += term_of(own.marked(pick(scores, __ffs(left) - 1), own_marks(__ffs(left) - 1)), reference);
                }
                (side == 1 ? sums.of[1] : sums.of[2]) = sum;
            }
        }
        sums = sum_terms<CELLS>(sums);
    }
    if (threadIdx.x == 0) notes.chunks()[blockIdx.x] = {all.best, all.noisy, all.lowest, {sums.of[0], sums.of[1], sums.of[2]} };
#line 990 "_score_survey.cu"
}
#undef MIRGEN_ENTRY
#endif
