// What the custom kernels share. It comes after storage.cuh, and before the op's own file.
//
// Each kernel takes one struct `Args` of 64-bit fields, which src/backends/native/custom/ fills in order.
// V is the number of elements in one load: 16 bytes of them, or 1 where alignment forbids that.

using namespace bnaudit;

typedef long long i64;
typedef unsigned long long u64;

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void

constexpr int WARP = 32;

template <int ELEMENTS> struct Word {
    typedef uint4 Type;
};
template <> struct Word<1> {
    typedef T Type;
};

// V neighbouring elements.
union Pack {
    Word<V>::Type word;
    T at[V];
};

DEVICE Pack load(const T* from) {
    Pack pack;
    pack.word = *(const Word<V>::Type*)from;
    return pack;
}

DEVICE void store(T* to, const float (&values)[V]) {
    Pack pack;
#pragma unroll
    for (int v = 0; v < V; v++) pack.at[v] = narrow(values[v]);
    *(Word<V>::Type*)to = pack.word;
}

// output = alpha · result + beta · old output. With beta = 0 the old output is never read.
struct Blend {
    double alpha, beta;

    DEVICE void store(T* to, float (&values)[V]) const {
#pragma unroll
        for (int v = 0; v < V; v++) values[v] *= (float)alpha;
        if ((float)beta != 0) {
            Pack old = load(to);
#pragma unroll
            for (int v = 0; v < V; v++) values[v] += (float)beta * widen(old.at[v]);
        }
        ::store(to, values);
    }

    DEVICE void store_parameter(float* to, double value) const {
        *to = alpha * value + (beta != 0 ? beta * *to : 0);
    }
};

// A compensated sum, whose error does not grow with the number of terms.
struct Sum {
    float high = 0, low = 0;

    DEVICE void add(float term) {
        float carried = term + low;
        float next = high + carried;
        // An infinite sum has no rounding error, and must not turn into NaN.
        low = isfinite(next) ? carried - (next - high) : 0;
        high = next;
    }

    DEVICE void scale(float factor) {
        high *= factor;
        low *= factor;
    }

    DEVICE float value() const { return high + low; }
};

DEVICE float shuffle(float value, int distance) { return __shfl_xor_sync(~0u, value, distance); }
DEVICE double shuffle(double value, int distance) { return __shfl_xor_sync(~0u, value, distance); }

// Merges the values of the threads that lie `stride` apart within each run of `span` threads, in a
// fixed order, and gives them all the result. Both are powers of two. The whole block calls it.
template <class Value, class Merge>
DEVICE Value across(Value value, int stride, int span, Merge merge) {
    for (int distance = stride; distance < min(span, WARP); distance *= 2) {
        value = merge(value, shuffle(value, distance));
    }
    int step = max(stride, WARP);
    if (span > step) {
        __shared__ Value cells[THREADS];
        __syncthreads();
        cells[threadIdx.x] = value;
        __syncthreads();
        int first = (threadIdx.x & -span) + (threadIdx.x & (stride - 1));
        value = cells[first];
#pragma unroll 1
        for (int i = step; i < span; i += step) value = merge(value, cells[first + i]);
    }
    return value;
}
