//! The sums over one channel, each with the error that honest arithmetic explains.

use crate::judge::{growth, quadrature, roundoff, sum_budget};
use crate::tensor::{Slices, Tensor};

/// A true value with its budget.
#[derive(Clone, Copy, Debug)]
pub struct Known {
    pub value: f64,
    pub error: f64,
}

/// A channel's mean and biased variance.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub mean: Known,
    pub var: Known,
}

impl Moments {
    pub fn of(x: &Tensor, channels: Slices, channel: usize, eps: f64) -> Self {
        let (count, u) = (channels.len(), roundoff(x.dtype));
        let n = count as f64;
        let rough_mean = channels.sums(channel, [x], |x| x)[0] / n;
        let [shift, squares, fourths] = channels.sums(channel, [x], |[x]| {
            let d = x - rough_mean;
            [d, d * d, (d * d) * (d * d)]
        });
        let mean = rough_mean + shift / n;
        // Rounding can take this below 0. NaN must stay NaN.
        let var = (squares / n - (shift / n).powi(2)).clamp(0.0, f64::INFINITY);
        let mean_error = sum_budget(x.dtype, count, n * mean, n * (var + mean * mean)) / n;
        let var_error = quadrature([
            sum_budget(x.dtype, count, squares, fourths) / n,
            u * mean * var.sqrt(),
            mean_error * mean_error,
            u * eps,
        ]);
        Self {
            mean: Known { value: mean, error: mean_error },
            var: Known { value: var, error: var_error },
        }
    }

    pub fn normaliser(&self, eps: f64, u: f64) -> Normaliser {
        let spread = self.var.value + eps;
        Normaliser {
            mean: self.mean,
            r: 1.0 / spread.sqrt(),
            rho: quadrature([self.var.error / (2.0 * spread), u]),
            from_batch: true,
        }
    }
}

/// What maps x to x̂ = (x − mean)·r.
#[derive(Clone, Copy, Debug)]
pub struct Normaliser {
    pub mean: Known,
    pub r: f64,
    /// The relative budget of r.
    pub rho: f64,
    from_batch: bool,
}

impl Normaliser {
    /// From running statistics. A kernel may fold them into `a·x + b`, which rounds `a·mean`.
    pub fn fixed(mean: Known, var: Known, eps: f64, u: f64) -> Self {
        let spread = var.value + eps;
        Self {
            mean: Known { error: quadrature([mean.error, u * mean.value]), ..mean },
            r: 1.0 / spread.sqrt(),
            // One rounding each for the root, the division and the product with x.
            rho: quadrature([var.error / (2.0 * spread), u, u, u]),
            from_batch: false,
        }
    }

    /// x̂ and the square of its budget.
    #[inline(always)]
    pub fn apply(&self, x: f64) -> (f64, f64) {
        let xhat = (x - self.mean.value) * self.r;
        (xhat, (self.r * self.mean.error).powi(2) + (xhat * self.rho).powi(2))
    }
}

/// dγ = Σ dy·x̂ and dβ = Σ dy.
#[derive(Clone, Copy, Debug)]
pub struct Gradients {
    pub dgamma: Known,
    pub dbeta: Known,
}

impl Gradients {
    pub fn of([x, dy]: [&Tensor; 2], channels: Slices, channel: usize, by: &Normaliser) -> Self {
        let (n, u) = (channels.len(), roundoff(x.dtype));
        let [dbeta, dy_squares, dgamma, product_squares, xhat_squares] =
            channels.sums(channel, [x, dy], |[x, dy]| {
                let xhat = (x - by.mean.value) * by.r;
                [dy, dy * dy, dy * xhat, (dy * xhat).powi(2), xhat * xhat]
            });
        let dbeta_error = sum_budget(x.dtype, n, dbeta, dy_squares);
        // An error that all x̂ share is multiplied by dβ. It comes from the mean, and from the bits
        // that x − mean loses in the same way for every x.
        let mean_error = by.r * by.mean.error;
        let lost_bits =
            u * (xhat_squares / n as f64).sqrt() * if by.from_batch { growth(n) } else { 1.0 };
        let dgamma_error = quadrature([
            sum_budget(x.dtype, n, dgamma, product_squares),
            quadrature([mean_error, lost_bits]) * dbeta,
            mean_error * dbeta_error,
            by.rho * dgamma,
        ]);
        Self {
            dgamma: Known { value: dgamma, error: dgamma_error },
            dbeta: Known { value: dbeta, error: dbeta_error },
        }
    }
}
