// Products by a warpgroup. Each warp works out its 16 rows at once. Until the wait, though, the operands count
// as being read, and the registers as being in use.
#include "state.h"

namespace {

constexpr int DEPTH = 16, MAX_COLUMNS = 256;

struct Wgmma {
    int n;
    MirgenType type;
    float* sums;
    const unsigned* a;
    uint64_t a_descriptor, b_descriptor;
    int flags;
    void* at;
};

using Four = float __attribute__((vector_size(16)));

inline float widen(MirgenType type, unsigned bits) {
    if (type == MIRGEN_BF16) return __builtin_bit_cast(float, bits << 16);
    const float size = (bits & 0x7C00) == 0x7C00 ? __builtin_bit_cast(float, bits << 13 | 0x7F800000)
                                                 : __builtin_bit_cast(float, (bits & 0x7FFF) << 13) * 0x1p112f;
    return __builtin_copysignf(size, bits & 0x8000 ? -1.0f : 1.0f);
}

int products_engine() { return PRODUCTS + current->index / 128; }

// Reads `count` values of m or n, from `first` on, into values[k][m or n].
template <int Room>
void read_operand(const Wgmma& wgmma, uint64_t descriptor, bool transposed, int first, int count, float (&values)[DEPTH][Room]) {
    const auto field = [&](int lowest) { return unsigned(descriptor >> lowest & 0x3FFF) * 16; };
    const unsigned start = field(0), leading = field(16), stride = field(32), mode = descriptor >> 62;
    if (descriptor >> 49 & 7) fail(wgmma.at, NOBODY, "the emulator cannot run a wgmma whose descriptor has a base offset");
    const unsigned row = mode ? 256 >> mode : 16;
    const bool swapped = transposed && !mode;
    const unsigned panel = swapped ? stride : leading, group = swapped ? leading : stride;
    const uint64_t time = block->start_time + current->warp->products;
    for (int i = 0; i < count * DEPTH / 8; ++i) {
        const int k = transposed ? i % DEPTH : i % 2 * 8, outer = transposed ? i / DEPTH * 8 : i / 2;
        const unsigned line = transposed ? k : first + outer, byte = 2 * (transposed ? first + outer : k);
        const unsigned plain = start + line / 8 * group + line % 8 * row + byte / row * panel + byte % row;
        const uintptr_t chunk = operand_at(plain ^ (plain >> 3 & (row - 16)));
        check_engine(products_engine(), time, {block, chunk}, 16, MIRGEN_READ, wgmma.at);
        for (int j = 0; j < 8; ++j) {
            (transposed ? values[k][outer + j] : values[k + j][outer]) = widen(wgmma.type, reinterpret_cast<const uint16_t*>(chunk)[j]);
        }
    }
}

void multiply_rows(Thread* lanes, unsigned partners) {
    const auto of = [&](int lane) -> const Wgmma& { return *static_cast<const Wgmma*>(lanes[lane].value); };
    const Wgmma& own = of(current->index % 32);
    if (partners != ~0u) fail(own.at, NOBODY, "a wgmma needs all 128 threads of its warpgroup");
    for (int lane = 0; lane < 32; ++lane) {
        if (of(lane).a_descriptor != own.a_descriptor || of(lane).b_descriptor != own.b_descriptor || of(lane).flags != own.flags) {
            fail(own.at, {block->index, lanes[lane].index, of(lane).at}, "the threads of a warp give a wgmma different descriptors or flags");
        }
    }
    // A waiting thread's stack tells whether it is stuck, and these are too large for that.
    alignas(16) static float a[DEPTH][16], b[DEPTH][MAX_COLUMNS];
    read_operand(own, own.b_descriptor, own.flags & MIRGEN_TRANSPOSED_B, 0, own.n, b);
    if (!own.a) read_operand(own, own.a_descriptor, own.flags & MIRGEN_TRANSPOSED_A, current->index / 32 % 4 * 16, 16, a);
    for (int lane = 0; own.a && lane < 32; ++lane) {
        for (int i = 0; i < 8; ++i) {
            a[lane % 4 * 2 + i % 2 + i / 4 * 8][lane / 4 + i / 2 % 2 * 8] = widen(own.type, of(lane).a[i / 2] >> i % 2 * 16 & 0xFFFF);
        }
    }
    const float sign = own.flags & MIRGEN_NEGATED ? -1 : 1;
    for (int g = 0; g < 8; ++g) {
        for (int column = 0; column < own.n; column += 8) {
            Four upper[2] = {}, lower[2] = {};
            for (int k = 0; k < DEPTH; ++k) {
                const Four* values = reinterpret_cast<const Four*>(&b[k][column]);
                upper[0] += a[k][g] * values[0], upper[1] += a[k][g] * values[1];
                lower[0] += a[k][g + 8] * values[0], lower[1] += a[k][g + 8] * values[1];
            }
            for (int t = 0; t < 4; ++t) {
                const int half = t / 2, i = t % 2 * 2;
                Four sum = sign * Four{upper[half][i], upper[half][i + 1], lower[half][i], lower[half][i + 1]}, before;
                float* place = of(4 * g + t).sums + column / 2;
                memcpy(&before, place, sizeof before);
                if (own.flags & MIRGEN_ADDS) sum += before;
                memcpy(place, &sum, sizeof sum);
            }
        }
    }
    now = MOST(now, block->start_time + ++lanes->warp->products);
    ++changes;
}

size_t depth_of(uintptr_t address) { return (uintptr_t(current->fiber.top()) - 1 - address) / 4; }

void claim(const void* registers, size_t words, bool is_sum, void* at) {
    Products& products = current->products;
    const uintptr_t start = uintptr_t(registers), end = start + 4 * words;
    if (!current->fiber.holds(start, 4 * words)) fail(at, NOBODY, "a wgmma's sums and A must be in local arrays, which are registers");
    for (size_t i = depth_of(end - 1); i <= depth_of(start) && i < products.written.size(); ++i) {
        if (products.written[i] != products.fences) continue;
        fail(at, NOBODY, "missing fence: this wgmma's %s written after the last wgmma_fence()", is_sum ? "sums were" : "registers of A were");
    }
    for (Busy& busy : products.busy) {
        if (busy.start == start && busy.end == end) return void(busy = {start, end, products.started, at, is_sum});
    }
    products.busy.push_back({start, end, products.started, at, is_sum});
}

Products& products_of_warpgroup(void* at) {
    if ((current->index | 127) >= thread_count) fail(at, NOBODY, "a wgmma needs a warpgroup of 128 threads, and this block ends within it");
    if (!current->watched) current->products = {};
    current->watched = true;
    return current->products;
}

void start_wgmma(const Wgmma& wgmma) {
    Products& products = products_of_warpgroup(wgmma.at);
    if (!products.fences) fail(wgmma.at, NOBODY, "missing fence: a warpgroup's first wgmma needs a wgmma_fence() before it");
    if (!(wgmma.flags & MIRGEN_COPIED)) {
        claim(wgmma.sums, wgmma.n / 2, true, wgmma.at);
        if (wgmma.a) claim(wgmma.a, 4, false, wgmma.at);
    }
    ++products.started;
    current->value = &wgmma;
    meet(wgmma.at, "wgmma", ~0u, wgmma.n, multiply_rows);
}

void wait_for_products(unsigned still_pending, void* at) {
    Products& products = products_of_warpgroup(at);
    std::vector<uint64_t>& groups = products.groups;
    if (groups.size() <= still_pending) return;
    const uint64_t done = groups[groups.size() - still_pending - 1];
    groups.erase(groups.begin(), groups.end() - still_pending);
    // The four warps share one reading of B, so none is done before all have started.
    const Warp* const warps = block->warps + current->index / 128 * 4;
    for (const Warp* warp = warps; warp < warps + 4; ++warp) {
        while (warp->products < done) {
            if (!warp->live) fail(at, NOBODY, "a wgmma needs all 128 threads of its warpgroup, and a warp of it has exited");
            stall(at, false, 1);
        }
    }
    learn_of_engine(products_engine(), block->start_time + done);
    size_t kept = 0;
    for (const Busy& busy : products.busy) {
        if (busy.product >= done) products.busy[kept++] = busy;
    }
    products.busy.resize(kept);
}

}  // namespace

__attribute__((noinline)) void check_register(uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    Products& products = current->products;
    for (const Busy& busy : products.busy) {
        if (address >= busy.end || address + size <= busy.start || !(busy.is_sum || writes(kind))) continue;
        fail(at, {block->index, current->index, busy.at}, "missing wait: %s of %s, before the wgmma_wait() for it%s", verb(kind),
             busy.is_sum ? "the accumulators of a wgmma" : "the registers that a wgmma reads as A",
             busy.is_sum ? "" : ". Keep them in an array that lasts until then");
    }
    if (!writes(kind) || !size) return;
    if (products.written.size() <= depth_of(address)) products.written.resize(depth_of(address) + 1);
    for (size_t i = depth_of(address + size - 1); i <= depth_of(address); ++i) products.written[i] = products.fences;
}

EXPORT void mirgen_wgmma(int n, MirgenType type, float* sums, const unsigned* a, u64 a_descriptor, u64 b_descriptor, int flags) {
    PARKED(start_wgmma({n, type, sums, a, a_descriptor, b_descriptor, flags, at}));
}

EXPORT void mirgen_wgmma_fence() { ++products_of_warpgroup(CALLER).fences; }

EXPORT void mirgen_wgmma_commit() {
    Products& products = products_of_warpgroup(CALLER);
    products.groups.push_back(products.started);
}

EXPORT void mirgen_wgmma_wait(unsigned still_pending) { PARKED(wait_for_products(still_pending, at)); }
