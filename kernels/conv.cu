// Every direction of a convolution as one matrix product per group, whose left factor is gathered:
//
//     out[row][column] = Σ over terms of gathered(row, term) · other[term][column]
//
// A row and a term each stand for an offset in space. Their sum is the place to gather from, and
// gives 0 outside the tensor. A block computes ROWS × COLUMNS results, TERMS terms at a time, and a
// thread OWN_ROWS × OWN_COLUMNS of them. Each round's products join a compensated sum.

// Offsets in memory always have 64 bits. Coordinates have them only where they need to.
#if WIDE
typedef i64 Coordinate;
typedef u64 Count;
#else
typedef int Coordinate;
typedef unsigned Count;
#endif

// A row or a term.
struct alignas(16) Place {
    Coordinate at[3];
    // A strided data gradient has a product only where a row's phase equals the term's.
    Coordinate phase;
    // In the gathered tensor, and in `out` for a row or `other` for a term. −1 past the end.
    i64 gathered, offset;
};

// How rows or terms are numbered: by a channel or sample (the lead), and by D, H and W.
struct Walk {
    i64 size, lead_innermost, extents[4];
    // Strides of the tensor that `Place::offset` is for.
    i64 strides[4];
    i64 lead_stride;
    // at = sign · (digit · scale + shift) / divisor, and the remainders make the phase.
    i64 sign, scales[3], shifts[3];
};

struct Args {
    // Null stands for all ones, which sums `other` into the bias's gradient.
    const T* gathered;
    const T *other, *bias;
    T* out;
    // With several splits of the terms, their results go here, each laid out like `out`.
    float* partials;
    i64 out_elements, splits, split_terms;
    Walk rows, terms;
    // Of the gathered tensor, along D, H and W.
    i64 extents[3], strides[3], divisors[3];
    i64 columns, other_column, out_column;
    i64 groups, gathered_group, other_group, out_group;
    // Whether the gathered tensor is contiguous along rows, or else along terms.
    i64 gather_along_rows;
    Blend blend;
};

DEVICE Place locate(const Args& a, const Walk& walk, i64 number, i64 end, int absent_phase) {
    if (number >= end) return {{0, 0, 0}, absent_phase, 0, -1};
    Place place = {};
    Count rest = number, lead = 0;
    if (walk.lead_innermost) {
        lead = rest % (Count)walk.extents[0];
        rest /= (Count)walk.extents[0];
    }
#pragma unroll
    for (int axis = 2; axis >= 0; axis--) {
        Count extent = walk.extents[axis + 1], digit = rest % extent, divisor = a.divisors[axis];
        rest /= extent;
        Coordinate at = digit * walk.scales[axis] + walk.shifts[axis];
        if (divisor > 1) {
            place.phase = place.phase * divisor + (Count)at % divisor;
            at = (Count)at / divisor;
        }
        place.at[axis] = at * walk.sign;
        place.gathered += place.at[axis] * a.strides[axis];
        place.offset += digit * walk.strides[axis + 1];
    }
    lead += rest;
    place.gathered += lead * walk.lead_stride;
    place.offset += lead * walk.strides[0];
    return place;
}

DEVICE float gather(const Args& a, i64 group, Place row, Place term) {
    bool inside = row.phase == term.phase;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        inside &= (Count)(row.at[axis] + term.at[axis]) < (Count)a.extents[axis];
    }
    if (!inside || !a.gathered) return inside;
    return widen(a.gathered[group * a.gathered_group + row.gathered + term.gathered]);
}

// The padding keeps rows 16-byte aligned and spreads a column over the banks.
struct alignas(16) Staged {
    float left[TERMS][ROWS + 4], right[TERMS][COLUMNS + 4];
    // `terms` holds the places of the next THREADS terms, so that divisions are rare.
    Place rows[ROWS], terms[THREADS];
};

DEVICE void stage(const Args& a, Staged& s, int first_term, i64 group, i64 first_column) {
#pragma unroll 4
    for (unsigned cell = threadIdx.x; cell < ROWS * TERMS; cell += THREADS) {
        int row = a.gather_along_rows ? cell % ROWS : cell / TERMS;
        int term = a.gather_along_rows ? cell / ROWS : cell % TERMS;
        s.left[term][row] = gather(a, group, s.rows[row], s.terms[first_term + term]);
    }
    const T* other = a.other + group * a.other_group + first_column * a.other_column;
#pragma unroll 4
    for (unsigned cell = threadIdx.x; cell < COLUMNS * TERMS; cell += THREADS) {
        int column = a.other_column == 1 ? cell % COLUMNS : cell / TERMS;
        int term = a.other_column == 1 ? cell / COLUMNS : cell % TERMS;
        i64 offset = s.terms[first_term + term].offset;
        bool inside = offset >= 0 && first_column + column < a.columns;
        s.right[term][column] = inside ? widen(other[offset + column * a.other_column]) : 0;
    }
}

typedef Sum Sums[OWN_ROWS][OWN_COLUMNS];

DEVICE void multiply(const Staged& s, int row, int column, Sums& sums) {
    float round[OWN_ROWS][OWN_COLUMNS] = {};
#pragma unroll 8
    for (int term = 0; term < TERMS; term++) {
#pragma unroll
        for (int i = 0; i < OWN_ROWS * OWN_COLUMNS; i++) {
            int r = i / OWN_COLUMNS, c = i % OWN_COLUMNS;
            round[r][c] += s.left[term][row + r] * s.right[term][column + c];
        }
    }
#pragma unroll
    for (int i = 0; i < OWN_ROWS * OWN_COLUMNS; i++) {
        sums[i / OWN_COLUMNS][i % OWN_COLUMNS].add(round[i / OWN_COLUMNS][i % OWN_COLUMNS]);
    }
}

DEVICE void put(const Args& a, i64 split, i64 group, i64 row_offset, i64 column, float sum) {
    if (row_offset < 0 || column >= a.columns) return;
    if (a.bias && split == 0) sum += widen(a.bias[group * a.columns + column]);
    i64 offset = group * a.out_group + row_offset + column * a.out_column;
    float one[1] = {sum};
    if (a.splits == 1) a.blend.store(a.out + offset, one);
    else a.partials[split * a.out_elements + offset] = sum;
}

#if defined(ENTRY_conv_tiled)
// Groups change fastest along the grid: with channels last, neighbouring groups share cache lines.
KERNEL conv_tiled(const Args a) {
    __shared__ Staged s;
    unsigned column_tiles = (a.columns + COLUMNS - 1) / COLUMNS,
             tile = blockIdx.x / (unsigned)a.groups;
    i64 group = blockIdx.x % (unsigned)a.groups, split = blockIdx.y;
    i64 first_column = (i64)(tile % column_tiles) * COLUMNS,
        first_row = (i64)(tile / column_tiles) * ROWS;
    i64 begin = split * a.split_terms, end = min(begin + a.split_terms, a.terms.size);

    // Neighbouring threads own results that are neighbours in memory.
    constexpr unsigned DOWN = ROWS / OWN_ROWS, ALONG = COLUMNS / OWN_COLUMNS;
    int row = OWN_ROWS * (a.out_column == 1 ? threadIdx.x / ALONG : threadIdx.x % DOWN);
    int column = OWN_COLUMNS * (a.out_column == 1 ? threadIdx.x % ALONG : threadIdx.x / DOWN);

    if (threadIdx.x < ROWS) {
        s.rows[threadIdx.x] = locate(a, a.rows, first_row + threadIdx.x, a.rows.size, -1);
    }
    Sums sums;
    for (i64 first = begin; first < end; first += THREADS) {
        s.terms[threadIdx.x] = locate(a, a.terms, first + threadIdx.x, end, -2);
        int count = min(end - first, (i64)THREADS);
#pragma unroll 1
        for (int term = 0; term < count; term += TERMS) {
            __syncthreads();
            stage(a, s, term, group, first_column);
            __syncthreads();
            multiply(s, row, column, sums);
        }
    }
#pragma unroll
    for (int i = 0; i < OWN_ROWS * OWN_COLUMNS; i++) {
        int r = i / OWN_COLUMNS, c = i % OWN_COLUMNS;
        put(a, split, group, s.rows[row + r].offset, first_column + column + c, sums[r][c].value());
    }
}
#endif

#if defined(ENTRY_conv_join)
// Adds the splits in order, so the result does not depend on which block finished first.
KERNEL conv_join(const Args a) {
    i64 offset = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (offset >= a.out_elements) return;
    Sum sum;
#pragma unroll 8
    for (i64 split = 0; split < a.splits; split++)
        sum.add(a.partials[split * a.out_elements + offset]);
    float one[1] = {sum.value()};
    a.blend.store(a.out + offset, one);
}
#endif
