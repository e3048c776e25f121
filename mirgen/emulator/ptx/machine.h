// What the translation of PTX needs, beyond what a kernel in C++ does. Registers hold plain bits.
#pragma once

#include "../shim/harness.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
typedef __int128 s128;

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

u32 mirgen_lane(void);
u32 mirgen_warp(void);
u64 mirgen_block(void);
u64 mirgen_clock(void);
u64 mirgen_dynamic_shared_bytes(void);
u64 mirgen_grid_workspace(void);  // Where cooperative groups keep the grid's barrier, or 0.

void mirgen_enter(void);  // At the start of a function.
__attribute__((noreturn)) void mirgen_exit(void);
__attribute__((noreturn)) void mirgen_trap(void);
__attribute__((noreturn)) void mirgen_assertion_failed(const char* condition);

// Checks an instruction's access, and its alignment. Only the bytes from `first` to `end` are used.
void* mirgen_locate(u64 address, u32 size, enum MirgenAccess kind, u32 first, u32 end);
// The same for a volatile access, which the lanes of a warp make in step.
void* mirgen_locate_volatile(u64 address, u32 size, enum MirgenAccess kind, u32 first, u32 end);
int mirgen_is_local(u64 address);

// Between pointers and the addresses of shared::cluster, whose top byte is 0, or one more than a rank.
u64 mirgen_cluster_pointer(u32 address);
u64 mirgen_cluster_address(u64 pointer);
int mirgen_is_in_cluster(u64 pointer);

u32 mirgen_active_lanes(void);

enum MirgenShuffle { MIRGEN_UP, MIRGEN_DOWN, MIRGEN_BFLY, MIRGEN_IDX };
// Bit 32 of the result tells whether the source lane was in range.
u64 mirgen_shuffle(enum MirgenShuffle mode, u32 value, u32 lane, u32 clamp, u32 mask);
// Returns the lanes whose value is `wanted`, and above them, from bit 32, all that took part.
u64 mirgen_match(const char* operation, u32 mask, u64 value, u64 wanted);
u32 mirgen_reduce(enum MirgenOperation operation, enum MirgenType type, u32 value, u32 mask);

// ldmatrix or stmatrix, of `count` matrices.
void mirgen_move_matrices(int store, int count, int transposed, u64 row, u32* words);
u32 mirgen_transpose_matrix(u32 word);
// wmma.load or wmma.store of the matrix 'a', 'b' or 'c'. `words` has room for `count` registers.
void mirgen_move_fragment(const struct MirgenProduct* product, int matrix, int store, int by_rows, u64 address,
                          u32 stride, u32* words, int count);

int mirgen_mbarrier_test(u64 address, u32 parity);

u32 mirgen_permute(u32 a, u32 b, u32 selector);
u32 mirgen_lop3(u32 a, u32 b, u32 c, u32 table);
u64 mirgen_reverse(u64 a);
u64 mirgen_extract(u64 a, u32 start, u32 length, u32 bits, int is_signed);
u64 mirgen_insert(u64 a, u64 b, u32 start, u32 length, u32 bits);
u32 mirgen_nth_bit(u32 mask, u32 base, s32 offset);
// The sum of `count` products of a's parts and b's bytes.
u32 mirgen_dot(u32 a, u32 b, int count, int a_signed, int b_signed);
s128 mirgen_divisor(s128 value);  // Reports a zero.

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

// These read an argument more than once.
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define MOST(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(a, low, high) ((a) < (low) ? (low) : LEAST(a, high))
#define DISTANCE(a, b) (MOST(a, b) - LEAST(a, b))
#define HIGHEST_BIT(a) ((a) ? 63 - __builtin_clzl(a) : -1)
#define SHARED(offset) ((u64)mirgen_shared + (u32)(offset))
