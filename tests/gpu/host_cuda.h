// What CUDA gives a kernel, for an ordinary C++ compiler: threads, barriers and warp shuffles.
// Only C's headers are included, as C++'s would take longer to compile than the kernel does.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <math.h>
#include <pthread.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

struct Place { unsigned x; };
static thread_local Place threadIdx, blockIdx;
static pthread_barrier_t block_barrier, warp_barriers[32];

static void __syncthreads() { pthread_barrier_wait(&block_barrier); }

// Two tables are used in turn, so that one barrier is enough.
template <class T> T __shfl_xor_sync(unsigned, T value, int bits) {
    static T tables[2][1024];
    static thread_local int turn;
    T* table = tables[turn ^= 1];
    table[threadIdx.x] = value;
    pthread_barrier_wait(&warp_barriers[threadIdx.x / 32]);
    return table[threadIdx.x ^ bits];
}

static void atomicOr(unsigned long long* word, unsigned long long bits) { __sync_fetch_and_or(word, bits); }
static double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

static double erfcx(double x) {
    const long double wide = x, s = 1 / (2 * wide * wide);
    return x < 100 ? expl(wide * wide) * erfcl(wide) : (1 - s * (1 - 3 * s * (1 - 5 * s))) / (wide * sqrtl(M_PI));
}

// CUDA has each function for float as well.
#define FOR_FLOAT(name) static float name(float x) { return name##f(x); }
#define FOR_FLOATS(name) static float name(float x, float y) { return name##f(x, y); }
FOR_FLOAT(exp) FOR_FLOAT(expm1) FOR_FLOAT(log) FOR_FLOAT(log1p) FOR_FLOAT(tanh) FOR_FLOAT(sqrt)
FOR_FLOAT(sin) FOR_FLOAT(cos) FOR_FLOAT(fabs) FOR_FLOATS(pow) FOR_FLOATS(fmod) FOR_FLOATS(copysign)

// Takes the next of a launch's arguments, as whatever type the kernel asks for.
struct Arguments {
    void** next;
    template <class T> T take() { return *(T*)*next++; }
};
// Braces evaluate in order, as the brackets of a call need not.
struct Call { template <class F, class... P> Call(F kernel, P... values) { kernel(values...); } };

template <class... P> void launch(void (*kernel)(P...), int blocks, int threads, void** arguments) {
    struct Job { void (*kernel)(P...); int blocks, thread; void** arguments; pthread_t id; } jobs[1024];
    pthread_barrier_init(&block_barrier, nullptr, threads);
    for (auto& barrier : warp_barriers) pthread_barrier_init(&barrier, nullptr, 32);
    for (int thread = 0; thread < threads; thread++) {
        jobs[thread] = {kernel, blocks, thread, arguments};
        pthread_create(&jobs[thread].id, nullptr, [](void* given) -> void* {
            Job& job = *(Job*)given;
            threadIdx.x = job.thread;
            for (int block = job.blocks - 1; block >= 0; block--) {
                blockIdx.x = block;
                Arguments rest{job.arguments};
                Call{job.kernel, rest.take<P>()...};
                __syncthreads();
            }
            return nullptr;
        }, &jobs[thread]);
    }
    for (int thread = 0; thread < threads; thread++) pthread_join(jobs[thread].id, nullptr);
}
