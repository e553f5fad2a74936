//! The convolutions that are drawn.

use crate::ops::{Domain, Pass};
use crate::tensor::{Dice, dims_text};
use crate::text::fields::Fields;

pub const DOMAIN: Domain =
    Domain { sizes, choices: &[("bias", &["", "", "", "true"])], most_cost: 8e8, usual_count: 700 };

/// The largest size along each spatial axis.
const SPACES: [&[usize]; 8] =
    [&[4096], &[4096], &[96, 96], &[96, 96], &[96, 96], &[256, 16], &[16, 1024], &[20, 20, 20]];
const VECTOR: usize = 8;
const MOST_BATCH: usize = 64;
/// The most groups, and the most channels in each.
const GROUPINGS: [[usize; 2]; 6] = [[1, 256], [1, 256], [1, 256], [1, 2048], [64, 32], [512, 1]];
const TAPS: [usize; 12] = [1, 1, 1, 2, 3, 3, 3, 3, 4, 5, 7, 11];
const STRIDES: [usize; 8] = [1, 1, 1, 1, 2, 2, 3, 4];
const DILATIONS: [usize; 8] = [1, 1, 1, 1, 1, 1, 2, 3];

fn sizes(dice: &mut Dice, _: Pass, fields: &mut Fields) {
    let (space, [groups, channels]) = (dice.pick(&SPACES), dice.pick(&GROUPINGS));
    // Most kernels for tensor cores take channels only in whole vectors.
    let vector = dice.pick(&[1, VECTOR.min(channels)]);
    let [groups, c, k] =
        [dice.size(groups), dice.size(channels / vector), dice.size(channels / vector)];
    let [c, k] = [c * vector, k * vector];
    let [taps, stride, dilation] = [&TAPS[..], &STRIDES, &DILATIONS].map(|values| {
        let (common, differ) = (dice.pick(values), dice.one_in(5));
        Vec::from_iter(space.iter().map(|_| if differ { dice.pick(values) } else { common }))
    });
    let reaches: Vec<_> = taps.iter().zip(&dilation).map(|(n, step)| (n - 1) * step).collect();
    let padding = |dice: &mut Dice| {
        let kind = dice.below(5);
        let of = |&reach: &usize| [0, 0, reach / 2, reach / 2, dice.below(reach + 2)][kind];
        dims_text(&reaches.iter().map(of).collect::<Vec<_>>())
    };
    fields.set("padding", padding(dice));
    if dice.one_in(12) {
        fields.set("padding_end", padding(dice));
    }
    let is_transposed = dice.one_in(7);
    if is_transposed {
        let extra = stride.iter().zip(&dilation).map(|(a, b)| dice.below(*a.max(b)));
        fields.set("output_padding", dims_text(&extra.collect::<Vec<_>>()));
    }
    let [first, second] = if is_transposed { [groups * c, k] } else { [groups * k, c] };
    let batch = dice.size(MOST_BATCH);
    fields.set("shape", format!("{batch}x{}x{}", groups * c, dice.shape(space)));
    fields.set("filter", format!("{first}x{second}x{}", dims_text(&taps)));
    fields.set("groups", groups.to_string());
    fields.set("stride", dims_text(&stride));
    fields.set("dilation", dims_text(&dilation));
    fields.set("transposed", is_transposed.to_string());
}
