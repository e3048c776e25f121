// What the kernels of a draw keep for a token.
//
// A chunk is 4096 neighbouring ids, and a cell is every 256th of a chunk's. Likely tokens have neighbouring
// ids, so this deals them to different cells.
#pragma once
#include "draw_rules.cuh"
#include "mirgen/pipeline.cuh"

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
