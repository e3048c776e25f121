// How a block multiplies long batches on Hopper. It takes tile after tile, and each of its four warpgroups
// has one job, so that loads and epilogues go on while the tensor cores work.
//
// The first brings stages of weights and inputs. The last two each decode half of a tile's rows into registers, as
// wgmma's 64-row operand, and leave their rounded results in shared memory. The second runs the epilogue on those.
#pragma once
#include "long_feeds.cuh"
#include "mirgen/wgmma.cuh"
#include "ring.cuh"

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
