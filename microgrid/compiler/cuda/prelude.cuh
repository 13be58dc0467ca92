// What generated passes call: NumPy's functions on one entry, and folds across a block's threads.
// It includes no header, so NVRTC needs nothing beside it. Functions that are not here, such as
// exp, have the same name and meaning in CUDA, for both float and double.

namespace microgrid {

typedef long long int64;
#define INLINE __device__ __forceinline__
#define ON_ONE(name, value) template <class T> INLINE T name(T x) { return value; }
#define ON_TWO(name, value) template <class T> INLINE T name(T x, T y) { return value; }

INLINE double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }
INLINE double not_a_number() { return __longlong_as_double(0x7ff8000000000000LL); }

template <class A, class B> INLINE auto where(bool condition, A x, B y) { return condition ? x : y; }

ON_ONE(absolute, fabs(x))
ON_ONE(sign, x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x)
ON_ONE(arcsin, asin(x))
ON_ONE(arccos, acos(x))
ON_ONE(arctan, atan(x))
ON_ONE(arcsinh, asinh(x))
ON_ONE(arccosh, acosh(x))
ON_ONE(arctanh, atanh(x))
ON_ONE(gammaln, lgamma(x))
ON_ONE(logit, x < T(0.25) ? log(x / (1 - x)) : log1p((x + x - 1) / (1 - x)))
ON_TWO(arctan2, atan2(x, y))
ON_TWO(power, pow(x, y))
ON_TWO(maximum, x > y || x != x ? x : y)  // unlike fmax, these two pass NaN on
ON_TWO(minimum, x < y || x != x ? x : y)
ON_TWO(logaddexp, maximum(x, y) + log1p(exp(x == y ? T(0) : -fabs(x - y))))

// Python's % has the sign of y, and C's that of x.
template <class T> INLINE bool wraps(T x, T y) { return y < 0 ? fmod(x, y) > 0 : fmod(x, y) < 0; }
ON_TWO(remainder, copysign(wraps(x, y) ? fmod(x, y) + y : fmod(x, y), y))
ON_TWO(floor_divide, y == 0 ? x / y : copysign(rint((x - fmod(x, y)) / y) - wraps(x, y), x / y))

// In double, as the tails magnify the rounding of the argument.
constexpr double ROOT_HALF = 0.7071067811865476, PI = 3.141592653589793;
ON_ONE(ndtr, erfc(-ROOT_HALF * x) / 2)
ON_ONE(log_ndtr, x > 0 ? log1p(-erfc(ROOT_HALF * x) / 2) : log(erfcx(-ROOT_HALF * x) / 2) - 0.5 * x * x)

// The asymptotic series at x + 10, less the ten steps to there, and reflected for negative x.
template <class T> INLINE T psi(T x) {
    const double start = x < 0 ? 1.0 - x : x, part = x - rint(x);
    const double r = 1 / (start + 10), s = r * r;
    const double tail = 1. / 240 - s * (1. / 132 - s * (691. / 32760 - s / 12));
    double y = log(start + 10) - r / 2 - s * (1. / 12 - s * (1. / 120 - s * (1. / 252 - s * tail)));
    for (int step = 9; step >= 0; step--) y -= 1 / (step ? start + step : start);
    return x < 0 ? (part == 0 ? not_a_number() : y - PI / tan(PI * part)) : y;
}

// The folds.
struct sum_of { ON_TWO(operator(), x + y) };
struct max_of { ON_TWO(operator(), maximum(x, y)) };
struct min_of { ON_TWO(operator(), minimum(x, y)) };

template <class T, int SIZE> INLINE void fill(T (&entries)[SIZE], T value) {
    #pragma unroll
    for (int at = 0; at < SIZE; at++) entries[at] = value;
}

// Note a failed check in the status, which is the first word of `work`.
INLINE void report(int64* work, int miss) {
    if (miss) atomicOr((unsigned long long*)work, (unsigned long long)miss);
}

// One word for each thread of a block, which has 512 at most.
INLINE double* exchange() {
    __shared__ double words[512];
    return words;
}

// The fold of `value` over the threads whose numbers differ from this one's only in BITS. They all
// get the same answer, in an order that never changes. Every thread of the block must call it.
template <int BITS, class T, class Fold> INLINE T across(T value, Fold fold) {
    #pragma unroll
    for (int bit = 1; bit < 32; bit *= 2)
        if (BITS & bit) value = fold(value, __shfl_xor_sync(0xffffffffu, value, bit));
    constexpr int WARPS = BITS & ~31;
    if (WARPS) {
        T* shared = (T*)exchange();
        __syncthreads();  // the last fold has been read
        shared[threadIdx.x] = value;
        __syncthreads();
        const int first = threadIdx.x & ~WARPS;
        value = shared[first];
        #pragma unroll
        for (int other = 32; other <= WARPS; other += 32)
            if ((other & WARPS) == other) value = fold(value, shared[first + other]);
    }
    return value;
}

}  // namespace microgrid
