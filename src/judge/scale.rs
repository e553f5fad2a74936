//! The sizes that errors are measured against. They part `degraded` from `destroying`, and never
//! decide what is over budget.

use std::ops::Range;

use super::{Expected, Slicing, Terms};
use crate::tensor::{Slices, mix};

/// Elements that a slice's medians are estimated from.
const MEDIAN_SAMPLE: usize = 127;
/// The RMS of fewer elements than this can be far from what is usual by luck alone.
pub const FEW: usize = 16;
/// No size counts as less than this share of the output's ordinary size.
const NEGLIGIBLE: f64 = 1e-6;

/// What is typical of one slice.
#[derive(Clone, Copy, Default)]
pub struct Typical {
    /// The medians of the arithmetic budget and of |reference|. 0 where elements stand alone.
    pub median_arithmetic: f64,
    pub median_value: f64,
    /// The RMS of the reference and of the arithmetic budget. 0 where elements stand alone.
    pub rms: f64,
    budget: f64,
}

pub struct Scales {
    /// Per slice. Empty where elements stand alone.
    typical: Vec<Typical>,
    /// The mean of the slices' RMS, each weighted by itself, so that slices of zeros do not count.
    pub ordinary: f64,
    /// The RMS that a slice ordinarily has for each unit of its budget.
    per_budget: f64,
    /// The least size of any slice or element.
    pub least: f64,
    /// The RMS of the terms, if the output as a whole is zero or near it by luck. Otherwise 0.
    pub terms: f64,
}

impl Scales {
    pub fn new(expected: &Expected, slices: Slices) -> Self {
        let alone =
            Self { typical: vec![], ordinary: 0.0, per_budget: 0.0, least: 1.0, terms: 0.0 };
        match (expected.slicing, &expected.terms) {
            (Slicing::LogRows, _) => alone,
            (Slicing::Vector, terms) => {
                let size = |(i, value): (usize, &f64)| value.abs().max(terms.of(i));
                let sizes = expected.value.iter().enumerate().map(size).filter(|s| s.is_finite());
                let ordinary = share(sizes.clone().map(|s| s * s).sum(), sizes.sum());
                Self { least: NEGLIGIBLE * ordinary, ..alone }
            }
            (Slicing::Channels | Slicing::Rows, terms) => {
                let typical = slices.each(|slice| typical(expected, slices, slice));
                let weighted =
                    |of: fn(&Typical) -> f64| typical.iter().map(|t| t.rms * of(t)).sum::<f64>();
                let squares = weighted(|t| t.rms);
                let ordinary = share(squares, weighted(|_| 1.0));
                let per_budget = share(squares, weighted(|t| t.budget));
                let rms = (squares / typical.len() as f64).sqrt();
                let terms = match *terms {
                    Terms::Overall { size, .. } if expected.value.len() < FEW => size,
                    Terms::Overall { size, resolution } if rms <= resolution * size => size,
                    _ => 0.0,
                };
                let least = terms.max(NEGLIGIBLE * ordinary);
                Self { typical, ordinary, per_budget, least, terms }
            }
        }
    }

    pub fn stand_alone(&self) -> bool {
        self.typical.is_empty()
    }

    pub fn typical(&self, slice: usize) -> Typical {
        self.typical.get(slice).copied().unwrap_or_default()
    }

    /// The least RMS that a slice counts as having. A budget grows with the terms of a value, so it
    /// tells a slice whose terms cancel by luck from one whose terms are small as well.
    pub fn floor(&self, slice: usize) -> f64 {
        (self.per_budget * self.typical(slice).budget).min(self.ordinary).max(self.least)
    }
}

/// `part / whole`, or 0 where that is no number.
fn share(part: f64, whole: f64) -> f64 {
    Some(part / whole).filter(|share| share.is_finite()).unwrap_or(0.0)
}

fn typical(expected: &Expected, slices: Slices, slice: usize) -> Typical {
    let len = slices.len();
    // Hashed positions, since a fixed step could land on the same column of every image.
    let position = |i: usize| if len <= MEDIAN_SAMPLE { i } else { mix(i as u64) as usize % len };
    let (mut budgets, mut sizes, mut count) = ([0.0; MEDIAN_SAMPLE], [0.0; MEDIAN_SAMPLE], 0);
    for index in (0..len.min(MEDIAN_SAMPLE)).map(|i| slices.index(slice, position(i))) {
        (budgets[count], sizes[count]) = (expected.arithmetic[index], expected.value[index].abs());
        count += usize::from((budgets[count] + sizes[count]).is_finite());
    }
    let median = |values: &mut [f64]| match values.len() {
        0 => 0.0,
        n => *values.select_nth_unstable_by((n - 1) / 2, f64::total_cmp).1,
    };
    Typical {
        median_arithmetic: median(&mut budgets[..count]),
        median_value: median(&mut sizes[..count]),
        rms: rms(&expected.value, slices, slice),
        budget: rms(&expected.arithmetic, slices, slice),
    }
}

/// Over one slice.
fn rms(values: &[f64], slices: Slices, slice: usize) -> f64 {
    let squares = |range: Range<usize>| {
        let mut sum = 0.0;
        slices.runs(slice, range, |index, stride, place| {
            sum += match stride {
                1 => sum_of_squares(&values[index..][..place.len()]),
                _ => (0..place.len()).map(|i| square(values[index + i * stride])).sum(),
            }
        });
        sum
    };
    (slices.reduce(&squares, &|a, b| a + b) / slices.len() as f64).sqrt()
}

/// NaN and Inf count as 0.
#[inline(always)]
fn square(value: f64) -> f64 {
    if value.is_finite() { value * value } else { 0.0 }
}

#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn sum_of_squares(values: &[f64]) -> f64 {
    let ((whole, rest), mut lanes) = (values.as_chunks::<16>(), [0.0; 16]);
    for chunk in whole {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &value)| *lane += square(value));
    }
    lanes.iter().sum::<f64>() + rest.iter().map(|&value| square(value)).sum::<f64>()
}
