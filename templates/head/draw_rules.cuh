// A token's settings, the scores that they make of logits, and the noise that makes a draw of scores.
//
// Every step from a logit to a score keeps order, so the score of a ceiling is a ceiling of the score.
#pragma once
#include "inverse_draw.cuh"
#include "logit_keys.cuh"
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
