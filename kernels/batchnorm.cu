// Batchnorm in three phases: `reduce` tiles to partials, `finish` each channel, `apply` to tiles.
//
// PASS is FORWARD, BACKWARD, EVAL_FORWARD, EVAL_BACKWARD, or SUMS for the sums of x and x².

constexpr bool GRADIENT = PASS == BACKWARD || PASS == EVAL_BACKWARD;
constexpr bool EVAL = PASS == EVAL_FORWARD || PASS == EVAL_BACKWARD;

// Outputs that are null are left out.
struct Args {
    Tiling tiling;
    const T *x, *dy;
    // y or dx.
    T* out;
    const float *gamma, *beta;
    // The saved statistics: FORWARD writes them and BACKWARD reads them.
    float *mean, *inv_std;
    // FORWARD updates these and the eval passes read them.
    float *running_mean, *running_var;
    float *dgamma, *dbeta;
    float4* partials;
    // Per channel, for `apply`: the mean, gamma · inv_std, then beta, or dx's two corrections.
    float4* factors;
    unsigned* barrier;
    // Values in a channel, over all shards.
    i64 count;
    // Threads that finish one channel: a power of two, at most a warp.
    i64 team;
    // C for per-activation parameters of a channels-last tensor, else 1.
    i64 interleaved;
    double eps, momentum;
    Blend blend;

    // Where the parameters of a channel lie. They are channels-first whatever the layout.
    DEVICE i64 parameter(i64 channel) const {
        if (PLANES || interleaved == 1) return channel;
        return reordered(channel, interleaved, tiling.channels);
    }

    static __device__ __noinline__ i64 reordered(i64 channel, i64 interleaved, i64 channels) {
        return channel % interleaved * (channels / interleaved) + channel / interleaved;
    }

    // The factors that are known before any reduction.
    DEVICE float4 given_factors(i64 channel) const {
        i64 p = parameter(channel);
        if (!EVAL) return make_float4(mean[p], 0, 0, 0);
        float scale = gamma[p] / sqrtf(running_var[p] + (float)eps);
        return make_float4(running_mean[p], scale, GRADIENT ? 0 : beta[p], 0);
    }
};

// Eval-mode dx does not depend on the sums, so it is written on the way.
DEVICE void reduce_tile(const Args& a, i64 tile) {
    Cursor cursor(a.tiling, tile);
    float4 factors[WIDTH];
    if (GRADIENT && cursor.count > 0) {
#pragma unroll
        for (int w = 0; w < WIDTH; w++) factors[w] = a.given_factors(cursor.channel + w);
    }
    Partial own[V];
#pragma unroll
    for (int v = 0; v < V; v++) own[v] = {(float)cursor.count, 0, 0};
    cursor.each<GRADIENT>(a.tiling, a.x, a.dy, [&](int number, i64 offset, Pack& xs, Pack& dys) {
        float weight = __frcp_rn(number + 1), dx[V];
#pragma unroll
        for (int v = 0; v < V; v++) {
            float x = widen(xs.at[v]);
            if (PASS == FORWARD) {
                // Welford's update.
                float gap = x - own[v].first;
                own[v].first += gap * weight;
                own[v].second += gap * (x - own[v].first);
            } else if (PASS == SUMS) {
                own[v].first += x;
                own[v].second += x * x;
            } else {
                float dy = widen(dys.at[v]);
                own[v].first += dy;
                own[v].second += dy * (x - factors[v % WIDTH].x);
                dx[v] = dy * factors[v % WIDTH].y;
            }
        }
        if (PASS == EVAL_BACKWARD) a.blend.store(a.out + offset, dx);
    });
    publish(a.tiling, cursor, own, a.partials);
}

// Merges each channel's partials in f64, and calls use(channel, first, second) in one thread.
template <class Use> DEVICE void each_channel(const Args& a, Use use) {
    int team = a.team, member = threadIdx.x & (team - 1), teams = THREADS / team;
    for (i64 base = (i64)blockIdx.x * teams; base < a.tiling.channels; base += gridDim.x * teams) {
        i64 channel = base + threadIdx.x / team;
        i64 parts = channel < a.tiling.channels ? a.tiling.parts : 0;
        const float4* partials = a.partials + channel * parts;
        // Chan's formula for many parts at once, with the gaps taken from the first part's mean.
        double pivot = PASS == FORWARD && parts > 0 ? partials[0].y : 0, first = 0, second = 0;
#pragma unroll 8
        for (i64 part = member; part < parts; part += team) {
            float4 p = partials[part];
            double gap = p.y - pivot;
            first += PASS == FORWARD ? p.x * gap : gap;
            second += PASS == FORWARD ? p.z + p.x * gap * gap : p.z;
        }
        for (int distance = 1; distance < team; distance *= 2) {
            first += shuffle(first, distance);
            second += shuffle(second, distance);
        }
        if (PASS == FORWARD) {
            double shift = first / a.count;
            second -= first * shift;
            first = pivot + shift;
        }
        if (parts > 0 && member == 0) use(channel, first, second);
    }
}

DEVICE void finish_forward(const Args& a, i64 channel, double mean, double squares) {
    i64 p = a.parameter(channel);
    double inv_std = rsqrt(squares / a.count + a.eps);
    a.factors[channel] = make_float4(mean, a.gamma[p] * inv_std, a.beta[p], 0);
    if (a.mean) {
        a.mean[p] = mean;
        a.inv_std[p] = inv_std;
    }
    if (a.running_mean) {
        double keep = 1 - a.momentum, unbiased = squares / (a.count - 1);
        double old_mean = a.running_mean[p], old_var = a.running_var[p];
        a.running_mean[p] = keep * old_mean + a.momentum * mean;
        a.running_var[p] = keep * old_var + a.momentum * unbiased;
    }
}

// `product` is Σ dy · (x − mean).
DEVICE void finish_backward(const Args& a, i64 channel, double dbeta, double product) {
    i64 p = a.parameter(channel);
    double inv_std = EVAL ? rsqrt(a.running_var[p] + a.eps) : a.inv_std[p];
    double dgamma = product * inv_std, share = 1.0 / a.count;
    if (!EVAL) {
        a.factors[channel] =
            make_float4(a.mean[p], a.gamma[p] * inv_std, dbeta * share, dgamma * inv_std * share);
    }
    if (a.dgamma) {
        a.blend.store_parameter(a.dgamma + p, dgamma);
        a.blend.store_parameter(a.dbeta + p, dbeta);
    }
}

DEVICE void finish_channels(const Args& a) {
    each_channel(a, [&](i64 channel, double first, double second) {
        if (GRADIENT) finish_backward(a, channel, first, second);
        else finish_forward(a, channel, first, second);
    });
}

DEVICE void apply_tile(const Args& a, i64 tile) {
    Cursor cursor(a.tiling, tile);
    if (cursor.count == 0) return;
    float4 factors[WIDTH];
#pragma unroll
    for (int w = 0; w < WIDTH; w++) {
        factors[w] = EVAL ? a.given_factors(cursor.channel + w) : a.factors[cursor.channel + w];
    }
    cursor.each<GRADIENT>(a.tiling, a.x, a.dy, [&](int, i64 offset, Pack& xs, Pack& dys) {
        float out[V];
#pragma unroll
        for (int v = 0; v < V; v++) {
            float4 f = factors[v % WIDTH];
            float centred = widen(xs.at[v]) - f.x;
            out[v] =
                GRADIENT ? f.y * (widen(dys.at[v]) - f.z - centred * f.w) : centred * f.y + f.z;
        }
        a.blend.store(a.out + offset, out);
    });
}

// Only the kernel that is asked for is compiled.
#if defined(ENTRY_batchnorm_reduce)
KERNEL batchnorm_reduce(const Args a) { reduce_tile(a, blockIdx.x); }
#endif

#if defined(ENTRY_batchnorm_finish)
KERNEL batchnorm_finish(const Args a) { finish_channels(a); }
#endif

#if defined(ENTRY_batchnorm_apply)
KERNEL batchnorm_apply(const Args a) { apply_tile(a, blockIdx.x); }
#endif

// A shard's totals, in `factors`, for the CPU to combine.
#if defined(ENTRY_batchnorm_collect)
KERNEL batchnorm_collect(const Args a) {
    each_channel(a, [&](i64 channel, double first, double second) {
        a.factors[channel] = make_float4(a.count, first, second, 0);
    });
}
#endif

#if defined(ENTRY_batchnorm_persistent)
KERNEL batchnorm_persistent(const Args a) {
    for (i64 tile = blockIdx.x; tile < a.tiling.tiles(); tile += gridDim.x) reduce_tile(a, tile);
    grid_barrier(a.barrier);
    finish_channels(a);
    grid_barrier(a.barrier);
    for (i64 tile = blockIdx.x; tile < a.tiling.tiles(); tile += gridDim.x) apply_tile(a, tile);
}
#endif
