// Softmax and log-softmax over the middle axis of (outer, length, inner).
//
// `depth` threads share a row, and `lanes` neighbouring rows lie side by side in a warp, so that
// loads are coalesced whichever axis is the contiguous one. Rows may start at any address.
//
// BATCH is the number of loads that a thread has in flight, per tensor. WIDE says that a whole
// block shares one contiguous row, which makes the distance between those loads a constant.

struct Args {
    // x, or y for the backward pass.
    const T* in;
    const T* dy;
    T* out;
    i64 rows, length, inner, lanes, depth, log;
    Blend blend;
};

// One thread's share of a row.
struct Share {
    i64 start, step, count;
    int lanes, span;

    DEVICE Share(const Args& a) : lanes(a.lanes), span(a.lanes * a.depth) {
        i64 team = (i64)blockIdx.x * (blockDim.x / span) + threadIdx.x / span;
        i64 row = team * lanes + threadIdx.x % lanes, first = threadIdx.x % span / lanes;
        start = (row / a.inner * a.length + first) * a.inner + row % a.inner;
        step = WIDE ? THREADS : a.depth * a.inner;
        count = row < a.rows ? (a.length - first + a.depth - 1) / a.depth : 0;
    }

    // Where rows are too few to fill the GPU, the blocks along y all find a row's statistics, and
    // each then writes a part of it.
    DEVICE void keep_own_part() {
        if (!WIDE) return;
        i64 most = (count + gridDim.y - 1) / gridDim.y, before = most * blockIdx.y;
        start += before * step;
        count = min(count - before, most);
    }

    // The batch that starts at element `done` of the share, filled up with `absent`.
    DEVICE void read(const T* from, i64 done, float absent, float (&values)[BATCH]) const {
        int left = min(count - done, (i64)BATCH);
        from += start + done * step;
        T stored[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; b++) stored[b] = b < left ? from[b * step] : narrow(absent);
#pragma unroll
        for (int b = 0; b < BATCH; b++) values[b] = widen(stored[b]);
    }

    template <class Value> DEVICE void write(const Args& a, i64 done, Value value) const {
        int left = min(count - done, (i64)BATCH);
        T* to = a.out + start + done * step;
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            float one[1] = {value(b)};
            if (b < left) a.blend.store(to + b * step, one);
        }
    }

    DEVICE float row_max(float own) const {
        return across(own, lanes, span, [](float a, float b) { return fmaxf(a, b); });
    }

    DEVICE float row_sum(float own) const {
        return across(own, lanes, span, [](float a, float b) { return a + b; });
    }
};

#if defined(ENTRY_softmax_forward)
// The sum is kept relative to the largest logit so far, so the statistics take one reading.
KERNEL softmax_forward(const Args a) {
    Share share(a);
    const float masked = __uint_as_float(0xff800000u);
    // Finite, so that masked logits never give −Inf + Inf.
    float largest = __uint_as_float(0xff7fffffu), x[BATCH];
    Sum sum;
    for (i64 done = 0; done < share.count; done += BATCH) {
        share.read(a.in, done, masked, x);
        float before = largest, batch = 0;
#pragma unroll
        for (int b = 0; b < BATCH; b++) largest = fmaxf(largest, x[b]);
#pragma unroll
        for (int b = 0; b < BATCH; b++) batch += expf(x[b] - largest);
        sum.scale(expf(before - largest));
        sum.add(batch);
    }
    float top = share.row_max(largest);
    float total = share.row_sum(sum.value() * expf(largest - top));
    float inverse = 1 / total, logarithm = logf(total);
    share.keep_own_part();
    for (i64 done = 0; done < share.count; done += BATCH) {
        share.read(a.in, done, masked, x);
        share.write(a, done, [&](int b) {
            return a.log ? x[b] - top - logarithm : expf(x[b] - top) * inverse;
        });
    }
}
#endif

#if defined(ENTRY_softmax_backward)
// dx = y · (dy − Σ dy · y), and for log-softmax dx = dy − exp(y) · Σ dy.
KERNEL softmax_backward(const Args a) {
    Share share(a);
    float y[BATCH], dy[BATCH];
    Sum sum;
    for (i64 done = 0; done < share.count; done += BATCH) {
        share.read(a.dy, done, 0, dy);
        if (!a.log) share.read(a.in, done, 0, y);
        float batch = 0;
#pragma unroll
        for (int b = 0; b < BATCH; b++) batch += a.log ? dy[b] : dy[b] * y[b];
        sum.add(batch);
    }
    float total = share.row_sum(sum.value());
    share.keep_own_part();
    for (i64 done = 0; done < share.count; done += BATCH) {
        share.read(a.dy, done, 0, dy);
        share.read(a.in, done, 0, y);
        share.write(a, done, [&](int b) {
            return a.log ? dy[b] - expf(y[b]) * total : y[b] * (dy[b] - total);
        });
    }
}
#endif
