// How batchnorm's work is cut up, and how a block's partial results become one per channel.
//
// In memory a tensor is (outer, channels, inner). With PLANES, inner > 1: a tile is a run of one
// channel's vectors. Otherwise inner = 1: a tile is a run of rows of a few neighbouring channels.
// No thread takes more than 32 vectors of a tile, which keeps its f32 sums short.

// Loads that a thread has in flight, per tensor.
constexpr int BATCH = 4;
// Channels in one vector.
constexpr int WIDTH = PLANES ? 1 : V;

struct Tiling {
    i64 channels, inner;
    // A channel's vectors with PLANES, else rows.
    i64 positions;
    // log2 of the threads side by side in a row. 0 with PLANES.
    i64 lane_bits;
    // Tiles across the channels, tiles along the positions, and the positions of each.
    i64 groups, parts, span;
    // One step of a thread in elements: along `inner` (with PLANES), and in memory.
    i64 inner_step, step;

    DEVICE i64 tiles() const { return groups * parts; }
};

// One thread's share of a tile.
struct Cursor {
    i64 part, first_channel, channel, offset, within;
    int count;

    DEVICE Cursor(const Tiling& t, i64 tile) {
        int bits = PLANES ? 0 : t.lane_bits;
        part = tile / t.groups;
        first_channel = ((tile - part * t.groups) << bits) * WIDTH;
        channel = first_channel + (threadIdx.x & ((1 << bits) - 1)) * WIDTH;
        int row = threadIdx.x >> bits, rows = THREADS >> bits;
        int left = (int)min(t.span, t.positions - part * t.span) - row;
        count = channel < t.channels && left > 0 ? ((left + rows - 1) << bits) / THREADS : 0;
        i64 position = part * t.span + row;
        if (PLANES) {
            i64 outer = position * V / t.inner;
            within = position * V - outer * t.inner;
            offset = (outer * t.channels + channel) * t.inner + within;
        } else {
            offset = position * t.channels + channel;
        }
    }

    DEVICE void advance(const Tiling& t) {
        offset += t.step;
        if (PLANES && (within += t.inner_step) >= t.inner) {
            within -= t.inner;
            offset += (t.channels - 1) * t.inner;
        }
    }

    // Calls visit(number, offset, x, dy) for each vector. dy is loaded only with BOTH.
    template <bool BOTH, class Visit>
    DEVICE void each(const Tiling& t, const T* x, const T* dy, Visit visit) {
#pragma unroll 1
        for (int done = 0; done < count; done += BATCH) {
            i64 offsets[BATCH];
            Pack xs[BATCH], dys[BATCH];
#pragma unroll
            for (int b = 0; b < BATCH; b++) {
                offsets[b] = offset;
                if (done + b < count) {
                    xs[b] = load(x + offset);
                    if (BOTH) dys[b] = load(dy + offset);
                }
                advance(t);
            }
#pragma unroll
            for (int b = 0; b < BATCH; b++) {
                if (done + b < count) visit(done + b, offsets[b], xs[b], dys[b]);
            }
        }
    }
};

// Forward: a count, a mean and the sum of squared deviations. Otherwise two plain sums.
struct Partial {
    float n, first, second;
};

DEVICE Partial shuffle(Partial p, int distance) {
    return {shuffle(p.n, distance), shuffle(p.first, distance), shuffle(p.second, distance)};
}

struct MergePartials {
    DEVICE Partial operator()(Partial a, Partial b) const {
        if (PASS != FORWARD) return {0, a.first + b.first, a.second + b.second};
        // Chan's formula.
        float n = a.n + b.n, weight = b.n * __frcp_rn(fmaxf(n, 1)), gap = b.first - a.first;
        return {n, a.first + gap * weight, a.second + b.second + gap * (gap * (a.n * weight))};
    }
};

// Merges the block's partials, and stores them as partials[channel][part].
DEVICE void publish(const Tiling& t, const Cursor& cursor, Partial (&own)[V], float4* partials) {
    MergePartials merge;
    int width = PLANES ? 1 : V << t.lane_bits;
    if (!PLANES && V > 1) {
        // From V channels of one row to V rows of one channel. The padding avoids bank conflicts.
        __shared__ Partial cells[THREADS * (V + 1)];
        __syncthreads();
#pragma unroll
        for (int v = 0; v < V; v++) cells[threadIdx.x * (V + 1) + v] = own[v];
        __syncthreads();
#pragma unroll
        for (int v = 0; v < V; v++) {
            unsigned cell = (threadIdx.x & -width) * V + v * width + (threadIdx.x & (width - 1));
            own[v] = cells[cell + cell / V];
        }
    }
#pragma unroll
    for (int half = V / 2; half > 0; half /= 2) {
#pragma unroll
        for (int v = 0; v < half; v++) own[v] = merge(own[v], own[v + half]);
    }
    Partial all = across(own[0], width, THREADS, merge);
    i64 channel = cursor.first_channel + threadIdx.x;
    if (threadIdx.x < width && channel < t.channels) {
        partials[channel * t.parts + cursor.part] = make_float4(all.n, all.first, all.second, 0);
    }
}

// Waits for the whole grid, which must have been launched cooperatively. Together the blocks add
// 2^31, so the counter's top bit flips when the last arrives, and the rest is 0 again.
DEVICE void grid_barrier(unsigned* counter) {
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        unsigned before = atomicAdd(counter, blockIdx.x == 0 ? 0x80000001u - gridDim.x : 1);
        while (((before ^ *(volatile unsigned*)counter) & 0x80000000u) == 0) {
        }
        __threadfence();
    }
    __syncthreads();
}
