//! The host mode's convolution as matrix products, in the accumulator's own precision.
//!
//! The taps of a tile of positions are gathered into a matrix, with zeros for padding. Partial
//! products are added pairwise, so that a long sum errs about as little as a short one.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, NdFloat, s};
use rayon::prelude::*;

use super::plain::positions;
use super::{Direction, Geometry};

/// The positions that are gathered at once.
const TILE: usize = 256;
/// The most terms that are added one after another.
const SERIAL: usize = 32;

/// The factors are in logical order, and in that of `Product::factors`. So is the result.
pub fn multiply<A: NdFloat>(
    g: &Geometry,
    direction: Direction,
    first: &[A],
    second: &[A],
) -> Vec<A> {
    let (group_c, group_k, taps) = (g.c / g.groups, g.k / g.groups, len(g.kernel));
    let weight = |group, k, c, tap| second[((group * group_k + k) * group_c + c) * taps + tap];
    let weights = |group| match direction {
        Direction::Data => Array2::from_shape_fn((group_c, group_k * taps), |(c, j)| {
            weight(group, j / taps, c, j % taps)
        }),
        _ => Array2::from_shape_fn((group_k, group_c * taps), |(k, j)| {
            weight(group, k, j / taps, j % taps)
        }),
    };
    let patches = Patches { g, values: first, is_transposed: direction == Direction::Data };
    if direction == Direction::Filter {
        let of_group = |group| filter(&patches, second, group, 0..g.n * patches.tiles());
        return (0..g.groups).into_par_iter().flat_map_iter(of_group).collect();
    }
    let (weights, tiles): (Vec<_>, _) = ((0..g.groups).map(weights).collect(), patches.tiles());
    let product = |i: usize| {
        let (n, group) = (i / tiles / g.groups, i / tiles % g.groups);
        pairwise(weights[group].view(), patches.gather(n, group, patches.tile(i % tiles)).view())
    };
    let products: Vec<_> = (0..g.n * g.groups * tiles).into_par_iter().map(product).collect();
    let mut result = Vec::with_capacity(products.iter().map(Array2::len).sum());
    for block in products.chunks(tiles) {
        for channel in 0..block[0].nrows() {
            block.iter().for_each(|tile| result.extend(tile.row(channel)));
        }
    }
    result
}

/// A group's gradient over some tiles, which are numbered through all samples.
fn filter<A: NdFloat>(x: &Patches<A>, dy: &[A], group: usize, tiles: Range<usize>) -> Array2<A> {
    if tiles.len() > 1 {
        let middle = tiles.start.midpoint(tiles.end);
        let half = |tiles| filter(x, dy, group, tiles);
        let (left, right) = rayon::join(|| half(tiles.start..middle), || half(middle..tiles.end));
        return left + right;
    }
    let (g, n, tile) = (x.g, tiles.start / x.tiles(), x.tile(tiles.start % x.tiles()));
    let (group_k, outputs) = (g.k / g.groups, len(g.output));
    let start = (n * g.k + group * group_k) * outputs + tile.start;
    let dy = Array2::from_shape_fn((group_k, tile.len()), |(k, o)| dy[start + k * outputs + o]);
    pairwise(dy.view(), x.gather(n, group, tile).t())
}

fn pairwise<A: NdFloat>(a: ArrayView2<A>, b: ArrayView2<A>) -> Array2<A> {
    if a.ncols() <= SERIAL {
        return a.dot(&b);
    }
    let half = a.ncols() / 2;
    pairwise(a.slice(s![.., ..half]), b.slice(s![..half, ..]))
        + pairwise(a.slice(s![.., half..]), b.slice(s![half.., ..]))
}

fn len(extents: [usize; 3]) -> usize {
    extents.iter().product()
}

/// X as the outputs see it through the taps, or if transposed, Y as the inputs do.
struct Patches<'a, A> {
    g: &'a Geometry,
    values: &'a [A],
    is_transposed: bool,
}

impl<A: NdFloat> Patches<'_, A> {
    /// The channels and extents of the values, and the extents of the positions that see them.
    fn sizes(&self) -> (usize, [usize; 3], [usize; 3]) {
        let g = self.g;
        if self.is_transposed { (g.k, g.output, g.input) } else { (g.c, g.input, g.output) }
    }

    fn tiles(&self) -> usize {
        len(self.sizes().2).div_ceil(TILE)
    }

    fn tile(&self, number: usize) -> Range<usize> {
        number * TILE..len(self.sizes().2).min((number + 1) * TILE)
    }

    /// A row for each channel of the group and each tap, and a column for each position.
    fn gather(&self, n: usize, group: usize, tile: Range<usize>) -> Array2<A> {
        let (g, (channels, from, to)) = (self.g, self.sizes());
        let own: Vec<_> = tile.map(|p| [p / to[2] / to[1], p / to[2] % to[1], p % to[2]]).collect();
        let offset = |own, tap| {
            let [d, h, w] =
                if self.is_transposed { g.output_at(own, tap) } else { g.input_at(own, tap) }?;
            Some((d * from[1] + h) * from[2] + w)
        };
        let offsets: Vec<_> = positions(g.kernel)
            .flat_map(|tap| own.iter().map(move |&at| offset(at, tap)))
            .collect();
        let per_group = channels / g.groups;
        let planes = self.values.chunks(len(from)).skip(n * channels + group * per_group);
        let mut matrix = Array2::zeros((per_group * len(g.kernel), own.len()));
        let rows = matrix.as_slice_mut().into_iter().flat_map(|all| all.chunks_mut(offsets.len()));
        for (rows, plane) in rows.zip(planes) {
            for (value, offset) in rows.iter_mut().zip(&offsets) {
                *value = offset.map_or(A::zero(), |offset| plane[offset]);
            }
        }
        matrix
    }
}
