// The plainest kernel for each signature: a thread for each channel, row or result, in f64.

using namespace bnaudit;
typedef long long i64;

#define KERNEL extern "C" __global__ void
#define THREAD(i, count)                                \
    i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; \
    if (i >= (count)) return

#if defined(BNAUDIT_BATCHNORM)
#define EACH(i)        \
    for (i64 j = 0, i; \
         i = (j / p.inner * p.channels + c) * p.inner + j % p.inner, j < p.outer * p.inner; j++)

KERNEL batchnorm_forward(const T* x, const Real* gamma, const Real* beta, T* y, Real* mean,
                         Real* inv_std, Real* running_mean, Real* running_var, Problem p) {
    THREAD(c, p.channels);
    double n = p.outer * p.inner, m = 0, squares = 0;
    EACH (i) m += widen(x[i]) / n;
    EACH (i) squares += (widen(x[i]) - m) * (widen(x[i]) - m);
    double r = rsqrt(squares / n + p.eps);
    EACH (i) y[i] = narrow((widen(x[i]) - m) * r * gamma[c] + beta[c]);
    mean[c] = m;
    inv_std[c] = r;
    running_mean[c] += p.momentum * (m - running_mean[c]);
    running_var[c] += p.momentum * (squares / (n - 1) - running_var[c]);
}

__device__ void backward(const T* x, const T* dy, double scale, double m, double r, double share,
                         T* dx, Real* dgamma, Real* dbeta, i64 c, const Problem& p) {
    double sum = 0, product = 0;
    EACH (i) sum += widen(dy[i]);
    EACH (i) product += widen(dy[i]) * (widen(x[i]) - m) * r;
    EACH (i)
        dx[i] =
            narrow(scale * r * (widen(dy[i]) - share * (sum + (widen(x[i]) - m) * r * product)));
    dgamma[c] = product;
    dbeta[c] = sum;
}

KERNEL batchnorm_backward(const T* x, const T* dy, const Real* gamma, const Real* mean,
                          const Real* inv_std, T* dx, Real* dgamma, Real* dbeta, Problem p) {
    THREAD(c, p.channels);
    backward(x, dy, gamma[c], mean[c], inv_std[c], 1.0 / (p.outer * p.inner), dx, dgamma, dbeta, c,
             p);
}

KERNEL batchnorm_eval_forward(const T* x, const Real* gamma, const Real* beta, const Real* mean,
                              const Real* var, T* y, Problem p) {
    THREAD(c, p.channels);
    EACH (i)
        y[i] = narrow((widen(x[i]) - (double)mean[c]) * rsqrt(var[c] + p.eps) * gamma[c] + beta[c]);
}

KERNEL batchnorm_eval_backward(const T* x, const T* dy, const Real* gamma, const Real* mean,
                               const Real* var, T* dx, Real* dgamma, Real* dbeta, Problem p) {
    THREAD(c, p.channels);
    backward(x, dy, gamma[c], mean[c], rsqrt(var[c] + p.eps), 0, dx, dgamma, dbeta, c, p);
}

#elif defined(BNAUDIT_CONV)
// Calls visit(x, w, y) with the indices of every product of a 2-D convolution, channels first.
template <class Visit> __device__ void products(const Problem& p, Visit visit) {
    int cs = p.c / p.groups, ks = p.k / p.groups, y = 0;
    for (int n = 0; n < p.n; n++)
        for (int k = 0; k < p.k; k++)
            for (int oh = 0; oh < p.out_h; oh++)
                for (int ow = 0; ow < p.out_w; ow++, y++)
                    for (int c = 0; c < cs; c++)
                        for (int r = 0; r < p.kernel_h; r++)
                            for (int s = 0; s < p.kernel_w; s++) {
                                int h = oh * p.stride_h - p.padding_h + r * p.dilation_h;
                                int w = ow * p.stride_w - p.padding_w + s * p.dilation_w;
                                if (h < 0 || h >= p.in_h || w < 0 || w >= p.in_w) continue;
                                int x = ((n * p.c + k / ks * cs + c) * p.in_h + h) * p.in_w + w;
                                visit(x, ((k * cs + c) * p.kernel_h + r) * p.kernel_w + s, y);
                            }
}

KERNEL conv_forward(const T* x, const T* w, const T* bias, T* y, Problem p) {
    THREAD(own, p.n * p.k * p.out_h * p.out_w);
    double sum = bias ? widen(bias[own / (p.out_h * p.out_w) % p.k]) : 0;
    products(p, [&](int i, int j, int o) {
        if (o == own) sum += (double)widen(x[i]) * widen(w[j]);
    });
    y[own] = narrow(sum);
}

KERNEL conv_backward_data(const T* dy, const T* w, T* dx, Problem p) {
    THREAD(own, p.elements);
    double sum = 0;
    products(p, [&](int i, int j, int o) {
        if (i == own) sum += (double)widen(dy[o]) * widen(w[j]);
    });
    dx[own] = narrow(sum);
}

KERNEL conv_backward_filter(const T* x, const T* dy, T* dw, T* dbias, Problem p) {
    THREAD(own, p.k * p.c / p.groups * p.kernel_h * p.kernel_w);
    double sum = 0, total = 0;
    products(p, [&](int i, int j, int o) {
        if (j == own) sum += (double)widen(x[i]) * widen(dy[o]);
    });
    dw[own] = narrow(sum);
    if (!dbias || own >= p.k) return;
    i64 area = p.out_h * p.out_w;
    for (i64 j = 0; j < p.n * area; j++)
        total += widen(dy[(j / area * p.k + own) * area + j % area]);
    dbias[own] = narrow(total);
}

#elif defined(BNAUDIT_SOFTMAX)
#define EACH(i)                                                                           \
    for (i64 j = 0, i = row / p.inner * p.length * p.inner + row % p.inner; j < p.length; \
         j++, i += p.inner)

__device__ void blend(T& out, double value, const Problem& p) {
    out = narrow(p.alpha * value + (p.beta != 0 ? p.beta * widen(out) : 0));
}

KERNEL softmax_forward(const T* x, T* y, Problem p) {
    THREAD(row, p.rows);
    double sum = 0;
    EACH (i) sum += exp((double)widen(x[i]));
    EACH (i) blend(y[i], p.log ? widen(x[i]) - log(sum) : exp((double)widen(x[i])) / sum, p);
}

KERNEL softmax_backward(const T* y, const T* dy, T* dx, Problem p) {
    THREAD(row, p.rows);
    double sum = 0;
    EACH (i) sum += widen(dy[i]) * (p.log ? 1.0 : widen(y[i]));
    EACH (i) {
        double value = widen(y[i]), gradient = widen(dy[i]);
        blend(dx[i], p.log ? gradient - exp(value) * sum : value * (gradient - sum), p);
    }
}

#else
// SplitMix64's finaliser.
__device__ unsigned long long mix(unsigned long long z) {
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

// The mask reaches the backward pass through the workspace.
__device__ void mask(const T* in, T* out, bool draw, const Problem& p) {
    THREAD(i, p.elements);
    bool& kept = ((bool*)p.workspace)[i];
    if (draw)
        kept = (mix(mix(mix(p.seed) + p.call) + i * 0x9e3779b97f4a7c15) >> 11) * 0x1p-53 >= p.p;
    out[i] = narrow(kept ? widen(in[i]) / (1 - p.p) : 0);
}

KERNEL dropout_forward(const T* x, T* y, Problem p) { mask(x, y, true, p); }
KERNEL dropout_eval_forward(const T* x, T* y, Problem p) { mask(x, y, true, p); }
KERNEL dropout_backward(const T* dy, T* dx, Problem p) { mask(dy, dx, false, p); }
#endif
