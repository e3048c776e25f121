// What kernels take from nvcc's and PyTorch's headers, which need a host compiler. A build reads
// this before every adopted file, and keeps only the parts that the kernels use.

#define CLOCKS_PER_SEC 1000000L
#define cudaGridDependencySynchronize mirgen_grid_dependency_wait
#define cudaTriggerProgrammaticLaunchCompletion mirgen_launch_dependents

inline __device__ void mirgen_grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

inline __device__ void mirgen_launch_dependents() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

typedef float cufftReal;
typedef double cufftDoubleReal;
typedef float2 cufftComplex;
typedef double2 cufftDoubleComplex;

#define C10_DEVICE __device__
#define C10_HOST_DEVICE __device__
#define C10_ALWAYS_INLINE __forceinline__
#define C10_RESTRICT __restrict__
#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_0
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
#define C10_LIKELY(condition) (condition)
#define C10_UNLIKELY(condition) (condition)
#define CUDA_KERNEL_ASSERT(condition) assert(condition)
// These are met in constexpr functions, which serve the host and the device.
#define TORCH_CHECK(condition, ...) if (!(condition)) { assert(false); }
#define STD_TORCH_CHECK TORCH_CHECK
#define CUDA_KERNEL_LOOP_TYPE(i, n, index_type) \
    for (long long i##_wide = (long long)blockIdx.x * blockDim.x + threadIdx.x, i##_once = 1; i##_once; i##_once = 0) \
        for (index_type i = index_type(i##_wide); i##_wide < (n); i##_wide += (long long)blockDim.x * gridDim.x, i = index_type(i##_wide))
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)

// A 16-bit float computes in float. Beside its own type or an integer, the result is rounded back.
#define MIRGEN_TORCH_OPERATOR(Name, op) \
    friend __device__ Name operator op(const Name& a, const Name& b) { return float(a) op float(b); } \
    friend __device__ float operator op(Name a, float b) { return float(a) op b; } \
    friend __device__ float operator op(float a, Name b) { return a op float(b); } \
    friend __device__ double operator op(Name a, double b) { return float(a) op b; } \
    friend __device__ double operator op(double a, Name b) { return a op float(b); } \
    friend __device__ Name operator op(Name a, int b) { return a op Name(float(b)); } \
    friend __device__ Name operator op(int a, Name b) { return Name(float(a)) op b; } \
    friend __device__ Name operator op(Name a, int64_t b) { return a op Name(float(b)); } \
    friend __device__ Name operator op(int64_t a, Name b) { return Name(float(a)) op b; } \
    friend __device__ Name& operator op##=(Name& a, const Name& b) { return a = a op b; } \
    friend __device__ float& operator op##=(float& a, const Name& b) { return a op##= float(b); }

// PyTorch turns `__half`'s own operators off, which would make these ambiguous.
#define MIRGEN_TORCH_MIXED(Name, op, Other) \
    friend __device__ bool operator op(Name a, Other b) { return float(a) op b; } \
    friend __device__ bool operator op(Other a, Name b) { return a op float(b); }
#define MIRGEN_TORCH_COMPARISON(Name, op) \
    friend __device__ bool operator op(Name a, Name b) { return float(a) op float(b); } \
    MIRGEN_TORCH_MIXED(Name, op, float) MIRGEN_TORCH_MIXED(Name, op, double) \
    MIRGEN_TORCH_MIXED(Name, op, int) MIRGEN_TORCH_MIXED(Name, op, int64_t)

#define MIRGEN_TORCH_FLOAT(Name, Native, bits_of, with_bits, from_float, to_float) \
    struct alignas(2) Name { \
        using mirgen_element = Native; \
        struct from_bits_t {}; \
        unsigned short x; \
        static constexpr __device__ from_bits_t from_bits() { return {}; } \
        Name() = default; \
        constexpr __device__ Name(unsigned short bits, from_bits_t) : x(bits) {} \
        __device__ Name(float value) : x(bits_of(from_float(value))) {} \
        __device__ Name(const Native& value) : x(bits_of(value)) {} \
        __device__ operator float() const { return to_float(with_bits(x)); } \
        __device__ operator Native() const { return with_bits(x); } \
        friend __device__ Name operator-(const Name& a) { return -float(a); } \
        MIRGEN_TORCH_OPERATOR(Name, +) MIRGEN_TORCH_OPERATOR(Name, -) \
        MIRGEN_TORCH_OPERATOR(Name, *) MIRGEN_TORCH_OPERATOR(Name, /) \
        MIRGEN_TORCH_COMPARISON(Name, ==) MIRGEN_TORCH_COMPARISON(Name, !=) MIRGEN_TORCH_COMPARISON(Name, <) \
        MIRGEN_TORCH_COMPARISON(Name, <=) MIRGEN_TORCH_COMPARISON(Name, >) MIRGEN_TORCH_COMPARISON(Name, >=) \
    };

#define MIRGEN_TORCH_FP8(Name, format) \
    struct Name { \
        using mirgen_element = unsigned char; \
        struct from_bits_t {}; \
        unsigned char x; \
        static constexpr __device__ from_bits_t from_bits() { return {}; } \
        Name() = default; \
        constexpr __device__ Name(unsigned char bits, from_bits_t) : x(bits) {} \
        __device__ Name(float value) : x(__nv_cvt_float_to_fp8(value, __NV_NOSAT, format)) {} \
        __device__ operator float() const { return __half2float(__half(__nv_cvt_fp8_to_halfraw(x, format))); } \
    };

#define MIRGEN_TORCH_LIMITS(Type, least, most, unit, infinite) \
    template <> struct numeric_limits<Type> { \
        static constexpr bool is_specialized = true, is_signed = true, is_integer = false; \
        static constexpr bool has_infinity = (infinite) != 0; \
        static constexpr __device__ Type min() { return {least, Type::from_bits()}; } \
        static constexpr __device__ Type max() { return {most, Type::from_bits()}; } \
        static constexpr __device__ Type lowest() { return {(most) | 1 << (8 * sizeof(Type) - 1), Type::from_bits()}; } \
        static constexpr __device__ Type epsilon() { return {unit, Type::from_bits()}; } \
        static constexpr __device__ Type infinity() { return {infinite, Type::from_bits()}; } \
        static constexpr __device__ Type quiet_NaN() { return {(1 << (8 * sizeof(Type) - 1)) - 1, Type::from_bits()}; } \
    };

namespace c10 {
MIRGEN_TORCH_FLOAT(Half, __half, __half_as_ushort, __ushort_as_half, __float2half, __half2float)
MIRGEN_TORCH_FLOAT(BFloat16, __nv_bfloat16, __bfloat16_as_ushort, __ushort_as_bfloat16, __float2bfloat16, __bfloat162float)
MIRGEN_TORCH_FP8(Float8_e4m3fn, __NV_E4M3)
MIRGEN_TORCH_FP8(Float8_e5m2, __NV_E5M2)

// AMD's format, which portable kernels name in branches that are not taken.
struct Float8_e4m3fnuz {
    struct from_bits_t {};
    unsigned char x;
    static constexpr __device__ from_bits_t from_bits() { return {}; }
    Float8_e4m3fnuz() = default;
    constexpr __device__ Float8_e4m3fnuz(unsigned char bits, from_bits_t) : x(bits) {}
};

inline __device__ Half __ldg(const Half* p) { return {::__ldg(&p->x), Half::from_bits()}; }
inline __device__ BFloat16 __ldg(const BFloat16* p) { return {::__ldg(&p->x), BFloat16::from_bits()}; }
inline __device__ Half atomicAdd(Half* p, Half value) { return ::atomicAdd(reinterpret_cast<__half*>(p), value.operator __half()); }
inline __device__ BFloat16 atomicAdd(BFloat16* p, BFloat16 value) {
    return ::atomicAdd(reinterpret_cast<__nv_bfloat16*>(p), value.operator __nv_bfloat16());
}

template <class T> struct alignas(2 * sizeof(T)) complex {
    using value_type = T;
    T real_ = T(0), imag_ = T(0);
    complex() = default;
    constexpr __device__ complex(const T& real, const T& imag = T()) : real_(real), imag_(imag) {}
    constexpr __device__ T real() const { return real_; }
    constexpr __device__ T imag() const { return imag_; }
    friend __device__ complex operator-(complex a) { return {-a.real_, -a.imag_}; }
    friend __device__ complex operator+(complex a, complex b) { return {a.real_ + b.real_, a.imag_ + b.imag_}; }
    friend __device__ complex operator-(complex a, complex b) { return {a.real_ - b.real_, a.imag_ - b.imag_}; }
    friend __device__ complex operator*(complex a, T b) { return {a.real_ * b, a.imag_ * b}; }
    friend __device__ complex operator*(T a, complex b) { return b * a; }
    friend __device__ complex operator*(complex a, complex b) {
        return {a.real_ * b.real_ - a.imag_ * b.imag_, a.real_ * b.imag_ + a.imag_ * b.real_};
    }
    template <class U> __device__ complex& operator+=(U b) { return *this = *this + b; }
    template <class U> __device__ complex& operator-=(U b) { return *this = *this - b; }
    template <class U> __device__ complex& operator*=(U b) { return *this = *this * b; }
};

enum class ScalarType : signed char {
    Byte, Char, Short, Int, Long, Half, Float, Double, ComplexHalf, ComplexFloat, ComplexDouble, Bool,
    BFloat16 = 15, Float8_e5m2 = 23, Float8_e4m3fn, Undefined = 46
};
constexpr ScalarType kByte = ScalarType::Byte, kChar = ScalarType::Char, kInt = ScalarType::Int, kLong = ScalarType::Long;
constexpr ScalarType kHalf = ScalarType::Half, kFloat = ScalarType::Float, kDouble = ScalarType::Double;
constexpr ScalarType kFloat16 = kHalf, kFloat32 = kFloat, kBFloat16 = ScalarType::BFloat16;

// A seed and an offset for cuRAND. Inside a graph, PyTorch passes their addresses instead.
struct PhiloxCudaState {
    struct Payload { uint64_t val; };
    Payload seed_, offset_;
    uint64_t offset_intragraph_;
    bool captured_;
};

template <class T> struct OpMathType { using type = T; };
template <> struct OpMathType<Half> { using type = float; };
template <> struct OpMathType<BFloat16> { using type = float; };
template <class T> using opmath_type = typename OpMathType<T>::type;

template <class T, bool OnDevice, class = decltype(T() + T())> struct AccumulateType : OpMathType<T> {};
template <class T, bool OnDevice> struct AccumulateType<T, OnDevice, int> { using type = int64_t; };
template <class T, bool OnDevice> using acc_type = typename AccumulateType<T, OnDevice>::type;

template <class T> constexpr __device__ T ceil_div(T a, T b) { return (a + b - 1) / b; }
template <class T> constexpr __device__ T round_up(T a, T b) { return (a + b - 1) / b * b; }

template <class T> struct DefaultPtrTraits { using PtrType = T*; };
template <class T> struct RestrictPtrTraits { using PtrType = T* __restrict__; };

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct TensorAccessor {
    T* data_;
    const Index *sizes_, *strides_;
    __device__ Index size(Index axis) const { return sizes_[axis]; }
    __device__ Index stride(Index axis) const { return strides_[axis]; }
    __device__ T* data() const { return data_; }
    __device__ decltype(auto) operator[](Index i) const {
        if constexpr (N == 1) return data_[i * strides_[0]];
        else return TensorAccessor<T, N - 1, Traits, Index>{data_ + i * strides_[0], sizes_ + 1, strides_ + 1};
    }
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct GenericPackedTensorAccessor {
    T* data_;
    Index sizes_[N], strides_[N];
    __device__ Index size(Index axis) const { return sizes_[axis]; }
    __device__ Index stride(Index axis) const { return strides_[axis]; }
    __device__ T* data() const { return data_; }
    __device__ decltype(auto) operator[](Index i) const { return TensorAccessor<T, N, Traits, Index>{data_, sizes_, strides_}[i]; }
};
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, Traits, Index>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;
}  // namespace c10

namespace at { using namespace c10; }
namespace at::cuda::philox {
inline __device__ std::tuple<uint64_t, uint64_t> unpack(PhiloxCudaState state) {
    if (!state.captured_) return {state.seed_.val, state.offset_.val};
    return {*(uint64_t*)state.seed_.val, *(uint64_t*)state.offset_.val + state.offset_intragraph_};
}
}
namespace at::cuda::detail {
template <class T, class Index> struct TensorInfo {
    T* data;
    Index sizes[25], strides[25];
    int dims;
    __device__ bool isContiguous() const { return dims == 1 && strides[0] == 1; }
};
// `Axes` is -1 where only the call knows.
template <class T, class Index, int Axes> struct IndexToOffset {
    static __device__ Index get(Index position, const TensorInfo<T, Index>& tensor) {
        Index offset = 0;
        for (int axis = Axes < 0 ? tensor.dims : Axes; --axis > 0; position /= tensor.sizes[axis]) {
            offset += position % tensor.sizes[axis] * tensor.strides[axis];
        }
        return offset + position * tensor.strides[0];
    }
};
}
namespace torch { using namespace c10; }
namespace torch::headeronly { using namespace c10; }

namespace std {
template <class T> __device__ c10::complex<T> conj(const c10::complex<T>& z) { return {z.real_, -z.imag_}; }
MIRGEN_TORCH_LIMITS(c10::Half, 0x0400, 0x7BFF, 0x1400, 0x7C00)
MIRGEN_TORCH_LIMITS(c10::BFloat16, 0x0080, 0x7F7F, 0x3C00, 0x7F80)
MIRGEN_TORCH_LIMITS(c10::Float8_e4m3fn, 0x08, 0x7E, 0x20, 0)
MIRGEN_TORCH_LIMITS(c10::Float8_e5m2, 0x04, 0x7B, 0x34, 0x7C)
}  // namespace std

namespace at {
template <class T> struct numeric_limits {
    using Standard = std::numeric_limits<T>;
    static __device__ T max() { return Standard::max(); }
    static __device__ T lowest() { return Standard::lowest(); }
    static __device__ T upper_bound() { return Standard::has_infinity ? Standard::infinity() : max(); }
    static __device__ T lower_bound() { return Standard::has_infinity ? T(-Standard::infinity()) : lowest(); }
};
}
namespace at::native {
template <class T, class Index> __device__ void fastAtomicAdd(T* base, Index index, Index, T value, bool) { atomicAdd(base + index, value); }
}
namespace at::native::memory {
template <class T, int N> struct alignas(N * sizeof(T)) aligned_vector { T val[N]; };
}

template <class T, class Value> __device__ T gpuAtomicAdd(T* p, Value value) { return atomicAdd(p, T(value)); }
template <class T, class Value> __device__ void gpuAtomicAddNoReturn(T* p, Value value) { atomicAdd(p, T(value)); }
template <class T> __device__ T doLdg(const T* p) { return __ldg(p); }
inline __device__ unsigned ACTIVE_MASK() { return __activemask(); }
inline __device__ void WARP_SYNC(unsigned mask = ~0u) { __syncwarp(mask); }
inline __device__ unsigned WARP_BALLOT(int predicate, unsigned mask = ~0u) { return __ballot_sync(mask, predicate); }
template <class T> __device__ T WARP_SHFL(T value, int lane, int width = 32, unsigned mask = ~0u) { return __shfl_sync(mask, value, lane, width); }
template <class T> __device__ T WARP_SHFL_XOR(T value, int bits, int width = 32, unsigned mask = ~0u) { return __shfl_xor_sync(mask, value, bits, width); }
template <class T> __device__ T WARP_SHFL_UP(T value, unsigned by, int width = 32, unsigned mask = ~0u) { return __shfl_up_sync(mask, value, by, width); }
template <class T> __device__ T WARP_SHFL_DOWN(T value, unsigned by, int width = 32, unsigned mask = ~0u) { return __shfl_down_sync(mask, value, by, width); }
