// How a block multiplies a few dozen tokens on Hopper, where both memory and the tensor cores are near their limits.
//
// The first warpgroup brings stages of weights and inputs. Each of the others decodes 64 rows, of its share of the
// columns, into registers. The tensor cores read the inputs themselves. Scales go onto f32 sums, so no weight is rounded.
#pragma once
#include "mirgen/wgmma.cuh"
#include "ring.cuh"
#include "sums.cuh"

// What the kinds of staging ask of a `Tiling`. THREADS copy, and each further warp has 16 rows and all slots.
template <int Rows, int Slots, int Split, int Units, int Stages, bool Once>
struct MediumTiling {
    static constexpr int ROWS = Rows, SLOTS = Slots, SPLIT = Split, UNITS = Units, STAGES = Stages, DEPTH = 64 * Units * Split;
    static constexpr int THREADS = 128, WARPS = Rows / 16 * Split, WARP_TILES = 1, FETCHED = 128;
    static constexpr bool ONCE = Once;

    static __device__ __forceinline__ unsigned share() { return Split > 1 ? (threadIdx.x - THREADS) / (2 * Rows) : 0; }
    static __device__ __forceinline__ unsigned first_unit() { return share() * Units; }
    static __device__ __forceinline__ unsigned first_tile() { return (threadIdx.x - THREADS) % (2 * Rows) / 32; }
    static __device__ __forceinline__ int first_slot(int) { return 0; }
};

// The weights decode to the input's type.
template <class Weights, class Input, class Tile>
struct MediumProduct {
    // A stage has the weights, and then a panel of inputs for each unit.
    struct Panel : Tile {
        static constexpr int DEPTH = 64;
    };
    static constexpr int UNITS = Tile::UNITS, STAGES = Tile::STAGES, PANELS = Tile::DEPTH / 64, PANEL = Inputs<Panel>::BYTES;
    static constexpr int FIRST_PANEL = (Weights::BYTES + 1023) / 1024 * 1024, STAGE = FIRST_PANEL + PANELS * PANEL;
    // A RUN of products, of 16 columns each, has one scale. A PIECE is as much of it as lies in one unit.
    static constexpr int RUN = !Weights::SPAN ? 4 * UNITS : Weights::GROUP % 128 == 0 ? 8 : Weights::SPAN / 16, PIECE = RUN < 4 ? RUN : 4;
    static_assert(UNITS % 2 == 0, "units come in pairs");
    using Shared = TileSums<Weights, Tile, STAGES * STAGE>;
    using Sums = float[Tile::SLOTS / 2];
    using Turn = RingPlace<STAGES>;

    struct Barriers {
        mirgen::Mbarrier filled[STAGES], freed[STAGES];
    };
    static constexpr int SHARED_BYTES = Shared::SHARED_BYTES + sizeof(Barriers);
    static __device__ __forceinline__ Barriers& barriers() { return *reinterpret_cast<Barriers*>(staged + Shared::SHARED_BYTES); }

    template <class Rows, class Batch>
    static __device__ __forceinline__ void bring(const Rows& rows, int columns, int bias_kind, const Batch& batch) {
        Weights weights(rows, columns);
        Inputs<Panel> inputs(batch, columns);
        const bool aligned = inputs.is_aligned(batch, columns);
        mirgen::wait_for_previous_kernel();
        mirgen::allow_next_kernel();
        Turn turn;
#pragma unroll 1
        for (int column = 0; column < columns; column += Tile::DEPTH, turn.advance()) {
            const unsigned panels = turn.index * STAGE + FIRST_PANEL;
            barriers().freed[turn.index].wait(turn.parity ^ 1);
            weights.copy(turn.index * STAGE);
            if (!aligned) {
#pragma unroll 1
                for (int i = 0; i < PANELS; ++i) inputs.copy_slowly(panels + i * PANEL, batch, column + 64 * i, columns);
                mirgen::commit_copies();
                mirgen::wait_for_copies();
                mirgen::fence_async_proxy();
                barriers().filled[turn.index].arrive();
                continue;
            }
#pragma unroll
            for (int i = 0; i < PANELS; ++i) inputs.copy(panels + i * PANEL);
            barriers().filled[turn.index].arrive_after_copies();
        }
        Shared::for_each_row(rows, [&](int row, const MatrixRows& own) {
            if (Weights::ROW_FACTORS) Shared::factors()[row] = Weights::FACTOR * Weights::factor_of(own, columns);
            Shared::biases()[row] = own.bias ? number_at(own.bias, bias_kind, own.first) : 0.0f;
        });
        mirgen::commit_copies();
        mirgen::wait_for_copies();
    }

    // The sums of a run and, for offsets, those of its inputs alone.
    struct Run {
        Sums parts, totals;
        float2 scale, offset;
        unsigned ones[4] = {two_to<Input>(0), two_to<Input>(0), two_to<Input>(0), two_to<Input>(0)};

        // The piece from a warp's product number `first` of a stage on.
        __device__ __forceinline__ void start(Sums& sums, Unit& unit, mirgen::Descriptor<false> inputs, int first) {
            if (Weights::SPAN && first % RUN == 0) scale = unit.scales[first % 4 / PIECE], offset = unit.offsets[first % 4 / PIECE];
            mirgen::wgmma_fence(unit.operands);
#pragma unroll
            for (int k = first; k < first + PIECE; ++k) {
                const auto own = inputs + (k / 4 * PANEL + k % 4 * 32);
                mirgen::wgmma<Input>(Weights::SPAN ? parts : sums, unit.operands[k % 4], own, !Weights::SPAN || k % RUN);
                if (Weights::OFFSETS) mirgen::wgmma<Input>(totals, ones, own, k % RUN);
            }
            mirgen::wgmma_commit();
        }

        __device__ __forceinline__ void end(Sums& sums) {
            if constexpr (!Weights::SPAN) {
                mirgen::wgmma_wait(sums);
            } else {
                if constexpr (Weights::OFFSETS) mirgen::wgmma_wait(parts, totals); else mirgen::wgmma_wait(parts);
#pragma unroll
                for (int i = 0; i < Tile::SLOTS / 2; ++i) {
                    sums[i] = fmaf(parts[i], i % 4 < 2 ? scale.x : scale.y, sums[i]);
                    if (Weights::OFFSETS) sums[i] = fmaf(totals[i], i % 4 < 2 ? offset.x : offset.y, sums[i]);
                }
            }
        }
    };

    template <class Rows>
    static __device__ __forceinline__ void multiply(Sums& sums, const Rows& rows, int columns) {
        mirgen::wait_for_previous_kernel();
        mirgen::allow_next_kernel();
        Weights weights(rows, columns);
        const unsigned panels = FIRST_PANEL + (Tile::SPLIT > 1 ? __shfl_sync(~0u, Tile::first_unit(), 0) * PANEL : 0);
        Turn turn;
        Unit units[2];
        Run run;
#pragma unroll 1
        do {
            const unsigned stage = turn.index * STAGE;
            const auto inputs = mirgen::describe<128>(staged_in_panels + stage + panels);
            barriers().filled[turn.index].wait(turn.parity);
            weights.load(units[0], stage, 0, 0);
#pragma unroll
            for (int first = 0; first < 4 * UNITS; first += PIECE) {
                const int next = first / 4 + 1, end = first + PIECE;
                run.start(sums, units[first / 4 % 2], inputs, first);
                // The next unit is decoded while the tensor cores have this one. They may still be reading its registers.
                if (end % 4 == 0 && next < UNITS) {
                    if (first % RUN >= 4) mirgen::wgmma_wait<1>();
                    weights.load(units[next % 2], stage, 0, next);
                }
                if (end % RUN == 0) run.end(sums);
            }
            __syncwarp();
            if (threadIdx.x % 32 == 0) barriers().freed[turn.index].arrive();
            turn.advance();
        } while ((columns -= Tile::DEPTH) > 0);
    }

    template <class Rows, class Batch, class Epilogue>
    static __device__ __forceinline__ void run(const Rows& rows, int columns, int bias_kind, const Batch& batch, Epilogue epilogue) {
        if (threadIdx.x < STAGES) barriers().filled[threadIdx.x].init(Tile::THREADS), barriers().freed[threadIdx.x].init(Tile::WARPS);
        __syncthreads();
        Sums sums = {};
        const bool brings = __shfl_sync(~0u, threadIdx.x < Tile::THREADS, 0);
        if (brings) {
            bring(rows, columns, bias_kind, batch);
        } else {
            multiply(sums, rows, columns);
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; !brings && i < Tile::SLOTS / 2; ++i) Shared::leave(sums[i], i % 4, 16 * Tile::first_tile(), i / 4 * 8);
        __syncthreads();
        Shared::template finish<Tile::THREADS + 32 * Tile::WARPS, false>(batch, epilogue);
    }
};
