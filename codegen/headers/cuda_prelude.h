#include <math.h>
#include <string.h>

#define INLINE static __device__ __forceinline__
#define ANYWHERE static __host__ __device__ __forceinline__
#define KERNEL static __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define LIBM(function) function
#define CONVERT(type, x) convert<type>(x)

// The few adjacent elements that one thread loads at once. Its operators are those of the C
// target's vector types, so both targets print a kernel's body alike.
template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) lanes {
    typedef T element;
    T at[N];
    __device__ __forceinline__ T &operator[](int i) { return at[i]; }
    __device__ __forceinline__ T operator[](int i) const { return at[i]; }
    template <typename U> __device__ __forceinline__ explicit operator lanes<U, N>() const {
        lanes<U, N> same_bits;
        memcpy(&same_bits, this, sizeof same_bits);
        return same_bits;
    }
};

template <int Bytes> struct signed_of { typedef int32_t type; };
template <> struct signed_of<8> { typedef int64_t type; };

#define EACH_LANE(type, value) \
    type result; \
    UNROLL for (int i = 0; i < N; i++) result[i] = (typename type::element)(value); \
    return result;
#define OPERATOR(op, Result, sign) \
    template <typename T, int N, typename R = lanes<Result, N>> \
    INLINE R operator op(lanes<T, N> a, lanes<T, N> b) { EACH_LANE(R, sign(a[i] op b[i])) } \
    template <typename T, int N, typename R = lanes<Result, N>> \
    INLINE R operator op(lanes<T, N> a, typename lanes<T, N>::element b) { EACH_LANE(R, sign(a[i] op b)) }
#define ARITHMETIC(op) OPERATOR(op, T, +)
#define COMPARISON(op) OPERATOR(op, typename signed_of<sizeof(T)>::type, -(int))
ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/) ARITHMETIC(%)
ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(^) ARITHMETIC(>>) ARITHMETIC(<<)
COMPARISON(==) COMPARISON(!=) COMPARISON(<) COMPARISON(<=) COMPARISON(>) COMPARISON(>=)

template <typename R, typename T, int N> INLINE R convert(lanes<T, N> x) { EACH_LANE(R, x[i]) }

// For a product's tiles and for sums that span warps. Only launches that use it are given it.
static __shared__ lanes<double, 2> shared_memory[FLUID_SHARED_BYTES / 16];

// The value of the thread whose number differs in this bit. The whole block must call it.
template <typename T, int N> INLINE lanes<T, N> exchange_threads(lanes<T, N> x, int bit) {
    if (bit < 5) {
        UNROLL for (int i = 0; i < N; i++) x[i] = __shfl_xor_sync(0xffffffffu, x[i], 1 << bit);
        return x;
    }
    lanes<T, N> *const posted = (lanes<T, N> *)shared_memory;
    posted[threadIdx.x] = x;
    __syncthreads();
    x = posted[threadIdx.x ^ 1 << bit];
    __syncthreads();
    return x;
}

// Whether one of the checks in earlier launches failed. If so, nothing more may be written.
INLINE bool has_failed(const int32_t *failures, int checks) {
    bool failed = false;
    for (int i = 0; i < checks; i++) failed |= failures[i];
    return failed;
}

template <typename... Parameters, typename... Arguments>
static int launch(const fluid_pool *pool, unsigned blocks, void (*kernel)(Parameters...),
                  Arguments... arguments) {
    if (!blocks) return 0;
    cudaLaunchConfig_t configuration = {};
    configuration.gridDim = dim3(blocks);
    configuration.blockDim = dim3(FLUID_BLOCK_THREADS);
    configuration.stream = pool->stream;
    return cudaLaunchKernelEx(&configuration, kernel, (Parameters)arguments...);
}
