// CUDA's integer, float and memory intrinsics. The fast approximate ones are exact here.
#pragma once

namespace mirgen::emulator {

template <class To, class From>
MIRGEN_INLINE To same_bits(From from) { return __builtin_bit_cast(To, from); }

// CUDA's conversions saturate. NaN gives 0 from a float to 32 bits, and otherwise only the highest bit.
template <class To, class From>
MIRGEN_INLINE To saturate(From whole) {
    constexpr To highest = To(~0ull >> (64 - 8 * sizeof(To) + std::is_signed_v<To>)), lowest = ~highest;
    if (whole != whole) return sizeof(To) + sizeof(From) == 8 ? 0 : To(1ull << (8 * sizeof(To) - 1));
    return whole >= From(highest) ? highest : whole <= From(lowest) ? lowest : To(whole);
}

template <class T>
MIRGEN_INLINE T load(const T* address, MirgenAccess kind) {
    T value;
    mirgen_move(&value, address, sizeof(T), kind);
    return value;
}

template <class T>
MIRGEN_INLINE void store(T* address, T value, MirgenAccess kind) { mirgen_move(address, &value, sizeof(T), kind); }

// Keeps a stand-in to the types that CUDA has it for.
template <class T, class... Allowed>
using OneOf = std::enable_if_t<(std::is_same_v<T, Allowed> || ...), T>;

// CUDA's min and max mix signs, and float with double, but not these kinds.
char kind_of(int), kind_of(unsigned);
short kind_of(long), kind_of(unsigned long);
int kind_of(long long), kind_of(unsigned long long);
float kind_of(double);

template <class A, class B>
using Number = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B> &&
                                    std::is_same_v<decltype(kind_of(A())), decltype(kind_of(B()))>,
                                decltype(A() + B())>;

}  // namespace mirgen::emulator

// As in CUDA, a NaN loses to a number, and -0 is less than 0.
template <class A, class B, class T = mirgen::emulator::Number<A, B>>
constexpr T min(A a, B b) {
    if constexpr (std::is_floating_point_v<T>) if (a == b) return __builtin_signbit(T(a)) ? a : b;
    return T(a) < T(b) || b != b ? T(a) : T(b);
}
template <class A, class B, class T = mirgen::emulator::Number<A, B>>
constexpr T max(A a, B b) {
    if constexpr (std::is_floating_point_v<T>) if (a == b) return __builtin_signbit(T(a)) ? b : a;
    return T(a) > T(b) || b != b ? T(a) : T(b);
}
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }

#define MIRGEN_BIT_CAST(name, To, From) \
    MIRGEN_INLINE To name(From value) { return mirgen::emulator::same_bits<To>(value); }
MIRGEN_BIT_CAST(__float_as_int, int, float)
MIRGEN_BIT_CAST(__float_as_uint, unsigned, float)
MIRGEN_BIT_CAST(__int_as_float, float, int)
MIRGEN_BIT_CAST(__uint_as_float, float, unsigned)
MIRGEN_BIT_CAST(__double_as_longlong, long long, double)
MIRGEN_BIT_CAST(__longlong_as_double, double, long long)
#undef MIRGEN_BIT_CAST

#define MIRGEN_ROUNDINGS(name, To, From)                                                 \
    inline To name##_rn(From x) { return mirgen::emulator::saturate<To>(nearbyint(x)); } \
    inline To name##_rz(From x) { return mirgen::emulator::saturate<To>(trunc(x)); }     \
    inline To name##_rd(From x) { return mirgen::emulator::saturate<To>(floor(x)); }     \
    inline To name##_ru(From x) { return mirgen::emulator::saturate<To>(ceil(x)); }
MIRGEN_ROUNDINGS(__float2int, int, float)
MIRGEN_ROUNDINGS(__float2uint, unsigned, float)
MIRGEN_ROUNDINGS(__float2ll, long long, float)
MIRGEN_ROUNDINGS(__float2ull, unsigned long long, float)
MIRGEN_ROUNDINGS(__double2int, int, double)
MIRGEN_ROUNDINGS(__double2ll, long long, double)
#undef MIRGEN_ROUNDINGS
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __ll2float_rn(long long x) { return x; }
inline float __ull2float_rn(unsigned long long x) { return x; }
inline float __double2float_rn(double x) { return x; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __brev(unsigned x) {
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}
inline unsigned long long __brevll(unsigned long long x) {
    return static_cast<unsigned long long>(__brev(x)) << 32 | __brev(x >> 32);
}
MIRGEN_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
    const auto pick = [=](int i) { return unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i; };
    return pick(0) | pick(1) | pick(2) | pick(3);
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
    return (static_cast<unsigned long long>(high) << 32 | low) >> min(shift, 32u);
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
    return __funnelshift_rc(low, high, 32 - min(shift, 32u));
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return __funnelshift_rc(low, high, shift % 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return __funnelshift_lc(low, high, shift % 32);
}
inline int __mulhi(int a, int b) { return static_cast<long long>(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return static_cast<__int128>(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return static_cast<unsigned __int128>(a) * b >> 64;
}
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline unsigned __sad(int a, int b, unsigned sum) { return sum + (max(a, b) - min(a, b)); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + (max(a, b) - min(a, b)); }
inline int __dp4a(int a, int b, int sum) {
    for (int bit = 0; bit < 32; bit += 8) {
        sum += static_cast<signed char>(a >> bit) * static_cast<signed char>(b >> bit);
    }
    return sum;
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
    for (int bit = 0; bit < 32; bit += 8) sum += (a >> bit & 255) * (b >> bit & 255);
    return sum;
}

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frcp_rn(float x) { return 1.0f / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return 1.0 / sqrt(double(x)); }
inline float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? a * copysignf(0, b) : a / b; }
inline float mirgen_fast_powf(float a, float b) { return exp2(b * log2(double(a))); }
inline float fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return min(max(x, 0.0f), 1.0f); }
// Some versions of libc declare these names themselves.
inline float mirgen_rsqrt(float x) { return __frsqrt_rn(x); }
inline double mirgen_rsqrt(double x) { return 1.0 / sqrt(x); }
// The argument is reduced first, so that whole multiples of pi are exact.
inline double mirgen_sinpi(double x) { return sin(M_PI * (x - rint(x))) * (fmod(rint(x), 2) ? -1 : 1); }
inline double mirgen_cospi(double x) { return mirgen_sinpi(0.5 - fabs(remainder(x, 2))); }
inline float mirgen_sinpif(float x) { return mirgen_sinpi(x); }
inline float mirgen_cospif(float x) { return mirgen_cospi(x); }
inline void sincospi(double x, double* sine, double* cosine) { *sine = mirgen_sinpi(x), *cosine = mirgen_cospi(x); }
inline void sincospif(float x, float* sine, float* cosine) { *sine = mirgen_sinpi(x), *cosine = mirgen_cospi(x); }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline float normcdff(float x) { return normcdf(x); }
#define sinpi mirgen_sinpi
#define cospi mirgen_cospi
#define sinpif mirgen_sinpif
#define cospif mirgen_cospif
#define rsqrt mirgen_rsqrt
#define rsqrtf __frsqrt_rn
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf mirgen_fast_powf
#define __sinf sinf
#define __cosf cosf
#define __sincosf sincosf
#define __tanf tanf
#define __tanhf tanhf

// Where libc's function differs from CUDA's, or would write through a pointer unchecked.
namespace mirgen::emulator {
template <class A, class B>
using Real = std::conditional_t<std::is_same_v<A, float> && std::is_same_v<B, float>, float, double>;
}
#define MIRGEN_OWN(name, result, ...)                                                \
    template <class T> MIRGEN_INLINE auto mirgen_##name(T given, ##__VA_ARGS__) {    \
        const mirgen::emulator::Real<T, T> x = given;                                \
        result;                                                                      \
    }                                                                                \
    MIRGEN_INLINE auto mirgen_##name##f(float x, ##__VA_ARGS__) { result; }
MIRGEN_OWN(lrint, return mirgen::emulator::saturate<long>(rint(x)))
MIRGEN_OWN(llrint, return mirgen::emulator::saturate<long long>(rint(x)))
MIRGEN_OWN(lround, return mirgen::emulator::saturate<long>(round(x)))
MIRGEN_OWN(llround, return mirgen::emulator::saturate<long long>(round(x)))
MIRGEN_OWN(frexp, int own; const auto rest = frexp(x, &own); *exponent = own; return rest, int* exponent)
#undef MIRGEN_OWN
template <class T> MIRGEN_INLINE T mirgen_modf(std::common_type_t<T> x, T* whole) { T own; x = modf(x, &own); return *whole = own, x; }
template <class T> MIRGEN_INLINE void mirgen_sincos(std::common_type_t<T> x, T* sine, T* cosine) { *sine = sin(x), *cosine = cos(x); }
template <class A, class B> MIRGEN_INLINE auto mirgen_fmin(A a, B b) { return min<mirgen::emulator::Real<A, B>, mirgen::emulator::Real<A, B>>(a, b); }
template <class A, class B> MIRGEN_INLINE auto mirgen_fmax(A a, B b) { return max<mirgen::emulator::Real<A, B>, mirgen::emulator::Real<A, B>>(a, b); }
MIRGEN_INLINE float mirgen_fminf(float a, float b) { return min(a, b); }
MIRGEN_INLINE float mirgen_fmaxf(float a, float b) { return max(a, b); }
#define lrint mirgen_lrint
#define lrintf mirgen_lrintf
#define llrint mirgen_llrint
#define llrintf mirgen_llrintf
#define lround mirgen_lround
#define lroundf mirgen_lroundf
#define llround mirgen_llround
#define llroundf mirgen_llroundf
#define frexp mirgen_frexp
#define frexpf mirgen_frexpf
#define modf mirgen_modf
#define modff mirgen_modf
#define sincos mirgen_sincos
#define sincosf mirgen_sincos
#define fmin mirgen_fmin
#define fminf mirgen_fminf
#define fmax mirgen_fmax
#define fmaxf mirgen_fmaxf

// Most cache hints change nothing here.
#define MIRGEN_LOAD(name, kind)                       \
    template <class T>                                \
    MIRGEN_INLINE T name(const T* address) {          \
        return mirgen::emulator::load(address, kind); \
    }
#define MIRGEN_STORE(name, kind)                                       \
    template <class T>                                                 \
    MIRGEN_INLINE void name(T* address, std::common_type_t<T> value) { \
        mirgen::emulator::store(address, value, kind);                 \
    }
MIRGEN_LOAD(__ldg, MIRGEN_READ_ONLY) MIRGEN_LOAD(__ldcg, MIRGEN_READ_L2) MIRGEN_LOAD(__ldcv, MIRGEN_POLL)
MIRGEN_LOAD(__ldca, MIRGEN_READ) MIRGEN_LOAD(__ldcs, MIRGEN_READ) MIRGEN_LOAD(__ldlu, MIRGEN_READ)
MIRGEN_STORE(__stwb, MIRGEN_WRITE) MIRGEN_STORE(__stcs, MIRGEN_WRITE)
MIRGEN_STORE(__stcg, MIRGEN_SIGNAL) MIRGEN_STORE(__stwt, MIRGEN_SIGNAL)
#undef MIRGEN_LOAD
#undef MIRGEN_STORE
