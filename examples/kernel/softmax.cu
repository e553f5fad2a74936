// Softmax with one warp for each row. `bnaudit.toml` audits it with and without -DSKIP_MAXIMUM.

using namespace bnaudit;

extern "C" __global__ void softmax_forward(const T* x, T* y, Problem p) {
    long long row = (long long)blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= p.rows) return;
    x += row * p.length;
    y += row * p.length;

    float top = 0;
#ifndef SKIP_MAXIMUM
    top = widen(x[0]);
    for (long long i = threadIdx.x; i < p.length; i += 32) top = fmaxf(top, widen(x[i]));
    for (int d = 16; d > 0; d /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, d));
#endif

    float sum = 0;
    for (long long i = threadIdx.x; i < p.length; i += 32) sum += expf(widen(x[i]) - top);
    for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);

    for (long long i = threadIdx.x; i < p.length; i += 32) {
        y[i] = narrow(expf(widen(x[i]) - top) / sum);
    }
}
