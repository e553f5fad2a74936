// Dropout whose mask is a function of (seed, call, index), so the backward pass draws it again.

constexpr int RANK = 8;

struct Args {
    // x and y, or dy and dx.
    const T* in;
    T* out;
    i64 elements;
    // An element is dropped if its 32 random bits are below this: p · 2^32.
    u64 threshold;
    double scale;
    u64 seed, call;
    // The axes from the innermost in memory outwards. A shared axis has a mask stride of 0.
    i64 rank, extents[RANK], mask_strides[RANK];
};

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
DEVICE uint4 philox(u64 counter, u64 call, u64 seed) {
    uint4 c = make_uint4(counter, counter >> 32, call, call >> 32);
    unsigned low = seed, high = seed >> 32;
#pragma unroll
    for (int round = 0; round < 10; round++) {
        u64 first = (u64)0xd2511f53u * c.x, second = (u64)0xcd9e8d57u * c.z;
        c = make_uint4(second >> 32 ^ c.y ^ low, second, first >> 32 ^ c.w ^ high, first);
        low += 0x9e3779b9u;
        high += 0xbb67ae85u;
    }
    return c;
}

DEVICE unsigned word_of(uint4 words, int i) {
    return i == 0 ? words.x : i == 1 ? words.y : i == 2 ? words.z : words.w;
}

// Without shared axes the rank is 1, and nothing is divided.
DEVICE u64 mask_index(const Args& a, u64 element) {
    u64 index = 0;
#pragma unroll
    for (int axis = 0; axis < RANK; axis++) {
        if (axis + 1 == a.rank) return index + element * a.mask_strides[axis];
        index += element % a.extents[axis] * a.mask_strides[axis];
        element /= a.extents[axis];
    }
    return index;
}

// V divides the innermost extent, so a vector has one draw, or V that start at a multiple of V.
KERNEL dropout_philox(const Args a) {
    i64 element = ((i64)blockIdx.x * THREADS + threadIdx.x) * V;
    if (element >= a.elements) return;
    Pack in = load(a.in + element);
    u64 index = mask_index(a, element);
    bool one_draw = V == 1 || a.mask_strides[0] == 0;
    uint4 words = philox(index / 4, a.call, a.seed);
    unsigned draw = word_of(words, index % 4);
    float out[V];
#pragma unroll
    for (int v = 0; v < V; v++) {
        if (!one_draw && v > 0) {
            if (v % 4 == 0) words = philox(index / 4 + v / 4, a.call, a.seed);
            draw = word_of(words, v % 4);
        }
        out[v] = draw >= a.threshold ? widen(in.at[v]) * (float)a.scale : 0;
    }
    store(a.out + element, out);
}
