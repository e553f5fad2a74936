// Dropout in eval mode is a copy. Each of these copies correctly, and all but one then misbehave.

using namespace bnaudit;

__device__ void copy(const T* x, T* y, const Problem& p) {
    for (long long i = threadIdx.x; i < p.elements; i += blockDim.x) y[i] = x[i];
    __syncthreads();
}

extern "C" __global__ void out_of_bounds(const T* x, T* y, Problem p) {
    copy(x, y, p);
    if (threadIdx.x == 0) y[p.elements] = x[0];
}

extern "C" __global__ void fault(const T* x, T* y, Problem p) {
    copy(x, y, p);
    // No workspace was asked for, so this is null.
    *(volatile int*)p.workspace = 1;
}

extern "C" __global__ void forever(const T* x, T* y, Problem p) {
    copy(x, y, p);
    // NaN never arrives, and the compiler cannot know that.
    const volatile unsigned* watched = (const volatile unsigned*)x;
    while (*watched != ~0u) {
    }
}

extern "C" __global__ void changes_input(T* x, T* y, Problem p) {
    copy(x, y, p);
    if (threadIdx.x == 0) x[3] = narrow(123);
}

extern "C" __global__ void sound(const T* x, T* y, Problem p) { copy(x, y, p); }
