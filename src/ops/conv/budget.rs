//! The error that honest arithmetic explains in a sum of products.

use super::plain::Sum;
use crate::judge::{growth, quadrature, roundoff, underflow};
use crate::tensor::Dtype;

/// The unit roundoff of a TF32 operand.
const TF32_ROUNDOFF: f64 = 1.0 / (1 << 11) as f64;

/// `u·n^¼·sqrt(Σt² + (Σt)²) ⊕ floor`, for sums of n terms t.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    data: Dtype,
    /// `u·n^¼`.
    relative: f64,
    /// `sqrt(n)·u·smallest normal`: each term may underflow in the accumulator.
    floor: f64,
}

impl Budget {
    pub fn new(data: Dtype, terms: usize) -> Self {
        let u = roundoff(data);
        let floor = (terms as f64).sqrt() * u * underflow(data);
        Self { data, relative: u * growth(terms), floor }
    }

    /// A sum that is not finite has no budget: it is matched or it is not.
    pub fn of(self, sum: Sum) -> f64 {
        if !sum.value.is_finite() {
            return 0.0;
        }
        (self.relative * sum.norm).hypot(self.relative * sum.value).hypot(self.floor)
    }

    /// The same from `Σt` and `Σt²`, for terms whose squares are safely inside f64's range.
    #[inline(always)]
    pub fn of_moderate(self, value: f64, squares: f64) -> f64 {
        let floor = self.floor / self.relative;
        let budget = self.relative * (squares + value * value + floor * floor).sqrt();
        if value.is_finite() { budget } else { 0.0 }
    }

    pub fn tf32_gain(self) -> f64 {
        match self.data {
            Dtype::F32 => quadrature([TF32_ROUNDOFF, self.relative]) / self.relative,
            _ => 1.0,
        }
    }
}
