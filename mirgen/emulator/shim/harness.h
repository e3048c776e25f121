// What a kernel, compiled for the host, calls in the harness. It is C, which the translation of PTX is too.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// One axis of threadIdx (0), blockIdx (1), blockDim (2) or gridDim (3). The block's place in its cluster, the
// cluster's extents, its place in the grid and the number of clusters follow. Each is constant for a thread.
__attribute__((const)) unsigned mirgen_coordinate(int which, int axis);

// Waits for the whole block at the barrier of one source line, or at any if `file` is null. Returns how
// many threads voted true.
int mirgen_barrier(const char* file, int line, int vote);

// A barrier of `threads` threads, or of all if that is 0. Returns the true votes.
int mirgen_named_barrier(unsigned number, unsigned threads, int waits, int vote);

// Waits for the lanes of `mask` that have not exited, and returns them. Then copies `size` bytes of
// lane `source` to `result`, or those of all 32 lanes if `source` is negative. The bytes of a lane
// that took no part are 0xFF, or 0 in a hand-written kernel.
unsigned mirgen_exchange(
    const char* operation, unsigned mask, const void* value, unsigned size, void* result, int source);

// Orders the shared-memory accesses of the lanes of `mask`.
void mirgen_sync_warp(unsigned mask);

// Orders this thread's accesses before its next signal, for its block or for the whole device.
void mirgen_fence(int device);

// Lets other threads run.
void mirgen_sleep(unsigned nanoseconds);

enum MirgenAccess {
    MIRGEN_READ,
    MIRGEN_READ_ONLY,  // ld.global.nc
    MIRGEN_READ_L2,    // ld.global.cg, which sees other blocks' atomic updates
    MIRGEN_POLL,       // A volatile or atomic read.
    MIRGEN_WRITE,
    MIRGEN_SIGNAL,  // A volatile or atomic write.
    MIRGEN_ATOMIC,
    MIRGEN_LIMIT,  // An atomic minimum or maximum.
    MIRGEN_SWAP,   // An atomic compare-and-swap.
};

// One load or store of a kind that plain C++ does not have. Its other side is the thread's own.
void mirgen_move(void* target, const void* source, unsigned size, enum MirgenAccess kind);

enum MirgenType {
    MIRGEN_U8, MIRGEN_U16, MIRGEN_U32, MIRGEN_U64, MIRGEN_S8, MIRGEN_S16, MIRGEN_S32, MIRGEN_S64,
    MIRGEN_F16, MIRGEN_BF16, MIRGEN_F32, MIRGEN_F64, MIRGEN_TF32, MIRGEN_E4M3, MIRGEN_E5M2,
    MIRGEN_U4, MIRGEN_S4, MIRGEN_B1,
};

enum MirgenOperation {
    MIRGEN_ADD, MIRGEN_SUB, MIRGEN_MUL, MIRGEN_FMA, MIRGEN_DIV, MIRGEN_RCP, MIRGEN_SQRT, MIRGEN_RSQRT,
    MIRGEN_MIN, MIRGEN_MAX, MIRGEN_ABS, MIRGEN_NEG, MIRGEN_EX2, MIRGEN_LG2, MIRGEN_SIN, MIRGEN_COS, MIRGEN_TANH,
    MIRGEN_AND, MIRGEN_OR, MIRGEN_XOR, MIRGEN_INC, MIRGEN_DEC, MIRGEN_EXCH, MIRGEN_CAS,
};

// PTX's modifiers of a float instruction. The lowest three bits are its rounding.
enum MirgenMode {
    MIRGEN_RN, MIRGEN_RZ, MIRGEN_RM, MIRGEN_RP, MIRGEN_RNA,
    MIRGEN_WHOLE = 8, MIRGEN_FTZ = 16, MIRGEN_SAT = 32, MIRGEN_SATFINITE = 64, MIRGEN_RELU = 128,
    MIRGEN_NAN = 256, MIRGEN_XORSIGN = 512, MIRGEN_APPROX = 1024, MIRGEN_2PI = 2048,
};

// Arithmetic as the card does it, on the bits of numbers.
__attribute__((const)) unsigned long mirgen_float(
    enum MirgenOperation operation, enum MirgenType type, int mode, unsigned long a, unsigned long b, unsigned long c);
__attribute__((const)) unsigned long mirgen_convert(enum MirgenType to, enum MirgenType from, int mode, unsigned long a);
// Returns 1 for less, 2 for equal, 4 for greater and 8 for unordered.
__attribute__((const)) int mirgen_compare(enum MirgenType type, int mode, unsigned long a, unsigned long b);

// Updates `count` neighbouring numbers at once with `values`, which then holds what they were.
void mirgen_atomic(void* address, enum MirgenOperation operation, enum MirgenType type, int count, void* values,
                   const void* expected);

// A product on the tensor cores, in the layout of `mma.sync` or of `wmma`.
struct MirgenProduct {
    int m, n, k;
    enum MirgenType a, b, c, d;
    int wmma, saturates;
    enum MirgenOperation bits;  // What multiplies single bits.
};

// A lane's registers of the three matrices. The result replaces `c`.
struct MirgenFragments {
    unsigned a[16], b[8], c[8];
};

void mirgen_multiply(const struct MirgenProduct* product, struct MirgenFragments* fragments);

// The twins of cp.async. All but the first `valid` bytes become zeros.
void mirgen_copy_bytes_async(void* target, const void* source, unsigned size, unsigned valid);
void mirgen_copy_async(void* target, const void* source);  // 16 bytes. A null source gives zeros.
void mirgen_commit_copies(void);
void mirgen_wait_for_copies(unsigned still_pending);

// The twins of mbarrier. An arrival expects `bytes` more, counts `count` times, and returns the state before.
void mirgen_mbarrier_init(unsigned long address, unsigned count);
unsigned long mirgen_mbarrier_arrive(unsigned long address, unsigned count, int bytes, int drops);
void mirgen_mbarrier_copies(unsigned long address, int arrives);
void mirgen_mbarrier_wait(unsigned long address, unsigned parity);
void mirgen_fence_proxy(void);

// The copy engine. A load goes to the cluster's `blocks`, which is a mask, or with -1 to its target alone.
// A tile's start has the contiguous axis first.
void mirgen_copy_bulk(unsigned long target, unsigned long source, unsigned size, unsigned long mbarrier, int blocks);
void mirgen_load_tile(const void* map, unsigned rank, const int* start, unsigned long target, unsigned long mbarrier, int blocks);
void mirgen_store_tile(const void* map, unsigned rank, const int* start, unsigned long source);
void mirgen_commit_stores(void);
void mirgen_wait_for_stores(unsigned still_pending);

// Clusters.
unsigned mirgen_cluster_rank(void);
unsigned mirgen_cluster_size(void);
void mirgen_cluster_arrive(void);
void mirgen_cluster_wait(void);
unsigned long mirgen_in_block(unsigned long shared, unsigned rank);

// The twins of wgmma. A is in the registers `a`, or else at its descriptor.
enum MirgenWgmmaFlag {
    MIRGEN_ADDS = 1, MIRGEN_TRANSPOSED_A = 2, MIRGEN_TRANSPOSED_B = 4, MIRGEN_NEGATED = 8,
    MIRGEN_COPIED = 16,  // The registers are copies, so their later uses cannot be watched.
};
unsigned mirgen_operand_address(const void* shared);  // What a descriptor holds.
void mirgen_wgmma(int n, enum MirgenType type, float* sums, const unsigned* a, unsigned long a_descriptor,
                  unsigned long b_descriptor, int flags);
void mirgen_wgmma_fence(void);
void mirgen_wgmma_commit(void);
void mirgen_wgmma_wait(unsigned still_pending);

// The twins of griddepcontrol.
void mirgen_wait_for_previous_kernel(void);
void mirgen_allow_next_kernel(void);

// Checked versions of libc's functions.
void* __wrap_memcpy(void* target, const void* source, unsigned long size);
void* __wrap_memset(void* target, int byte, unsigned long size);
void* __wrap_malloc(unsigned long size);
void __wrap_free(void* address);

// CUDA's own form of printf, whose arguments lie one after another, each aligned to its size.
int mirgen_vprintf(const char* format, const char* arguments);

__attribute__((noreturn)) void mirgen_fail(const char* text);

// A block's shared memory, apart from the static variables of a kernel that is compiled as C++.
extern char mirgen_shared[];
enum { MIRGEN_SHARED_BYTES = 1 << 20 };

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
