//! Turns finished sums into values and budgets, in their places.

use super::memory::Canvas;
use super::runs::Run;
use super::simd::Real;
use crate::ops::conv::budget::Budget;

/// Results of this many elements would not stay in the cache anyway.
const BEYOND_CACHE: usize = if cfg!(test) { 1 << 12 } else { 1 << 21 };
/// Shorter stretches write too many cache lines only in part.
const LONG_STRETCH: usize = 256;

pub struct Output {
    value: Canvas,
    arithmetic: Canvas,
    budget: Option<Budget>,
    /// Undoes the scaling of the squares.
    unscale: f64,
}

/// Sums of one filter, with their sums of squares.
pub struct Row<'a, S> {
    pub sums: &'a mut [f64],
    pub squares: &'a [S],
    pub bias: f64,
}

impl Output {
    /// `stretch` elements in a row belong to one image and channel.
    pub fn new(len: usize, stretch: usize, budget: Option<Budget>, unscale: f64) -> Self {
        let canvas = |len| Canvas::new(len, len >= BEYOND_CACHE && stretch >= LONG_STRETCH);
        Self { value: canvas(len), arithmetic: canvas(budget.map_or(0, |_| len)), budget, unscale }
    }

    /// Writes the runs of a row from the element `base` on. The row is used up.
    ///
    /// # Safety
    /// As for [`Canvas::write`].
    pub unsafe fn write<S: Real>(&self, row: Row<S>, base: usize, runs: &[Run], step: usize) {
        let copy = |canvas: &Canvas, cells: &[f64]| {
            for run in runs {
                // SAFETY: the caller vouches that the elements are this thread's.
                unsafe { canvas.write(base + run.tensor, step, &cells[run.patch..][..run.len]) };
            }
        };
        if row.bias != 0.0 {
            row.sums.iter_mut().for_each(|sum| *sum += row.bias);
        }
        copy(&self.value, row.sums);
        if let Some(budget) = self.budget {
            into_budgets(budget, row.sums, row.squares, self.unscale, row.bias * row.bias);
            copy(&self.arithmetic, row.sums);
        }
    }

    /// The values and their budgets.
    ///
    /// # Safety
    /// Every element must have been written.
    pub unsafe fn finish(self) -> (Vec<f64>, Vec<f64>) {
        // SAFETY: `write` fills both canvases alike.
        unsafe { (self.value.finish(), self.arithmetic.finish()) }
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn into_budgets<S: Real>(budget: Budget, sums: &mut [f64], squares: &[S], unscale: f64, more: f64) {
    for (sum, &squares) in sums.iter_mut().zip(squares) {
        *sum = budget.of_moderate(*sum, squares.into() * unscale + more);
    }
}
