//! Student's interval for paired runs.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

pub struct Paired {
    pub difference: f64,
    standard_error: f64,
    distribution: StudentsT,
}

pub fn mean(values: &[f64]) -> f64 {
    values.mean()
}

impl Paired {
    /// None if neither side varies: the runs may then be one run, repeated.
    pub fn of(own: &[f64], baseline: &[f64]) -> Option<Self> {
        let varies = |values: &[f64]| values.windows(2).any(|pair| pair[0] != pair[1]);
        if !varies(own) && !varies(baseline) {
            return None;
        }
        let differences: Vec<_> = own.iter().zip(baseline).map(|(a, b)| a - b).collect();
        let count = differences.len() as f64;
        // A metric that moves in steps can differ by the same amount on every seed, by chance.
        // Rounding both values to a step of s alone gives their difference a variance of s²/6.
        let least = smallest_step([own, baseline].concat()) / 6f64.sqrt();
        let deviation = differences.iter().std_dev();
        // Values near the end of f64's range leave a deviation of NaN, which must stay one.
        let deviation = if deviation < least { least } else { deviation };
        Some(Self {
            difference: mean(&differences),
            standard_error: deviation / count.sqrt(),
            distribution: StudentsT::new(0.0, 1.0, count - 1.0).ok()?,
        })
    }

    /// It misses the true difference with the probability `level`.
    pub fn interval(&self, level: f64) -> [f64; 2] {
        let margin = self.distribution.inverse_cdf(1.0 - level / 2.0) * self.standard_error;
        [self.difference - margin, self.difference + margin]
    }
}

fn smallest_step(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let steps = values.windows(2).map(|pair| pair[1] - pair[0]);
    steps.filter(|step| *step > 0.0).fold(f64::INFINITY, f64::min)
}
