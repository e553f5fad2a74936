//! Some channels of a tile, widened, beside their squares.

use std::ops::Range;

use super::Factor;
use super::memory::Buffer;
use super::runs::{Gather, Staging};
use super::simd::{Real, WIDEST};
use super::squares::square;

pub struct Patch<'a, S> {
    pub values: &'a mut [f64],
    /// Empty when no budget is wanted.
    pub squares: &'a mut [S],
    factor: Factor<'a>,
    gather: Gather,
    pitch: usize,
    staging: Staging,
    /// Cells of `values` whose padding has been zeroed.
    cleared: usize,
}

impl<'a, S: Real> Patch<'a, S> {
    /// Room for `channels` channels, `pitch` apart, and for a vector that overruns the last.
    pub fn new(
        factor: Factor<'a>,
        gather: Gather,
        channels: usize,
        pitch: usize,
        [values, squares]: [&'a mut Buffer; 2],
    ) -> Self {
        let len = channels * pitch + WIDEST;
        let squares = squares.stale(if factor.scale.is_some() { len } else { 0 });
        squares.iter_mut().rev().take(WIDEST).for_each(|cell| *cell = S::default());
        let (values, staging) = (values.stale(len), Staging::new());
        Self { values, squares, factor, gather, pitch, staging, cleared: 0 }
    }

    pub fn load(&mut self, channels: Range<usize>) {
        for (slot, channel) in channels.enumerate() {
            let cells = slot * self.pitch..(slot + 1) * self.pitch;
            // Only now, so that the channel is still in the first-level cache when it is filled.
            if self.cleared < cells.end + WIDEST {
                self.values[self.cleared..cells.end + WIDEST].fill(0.0);
                self.cleared = cells.end + WIDEST;
            }
            let values = &mut self.values[cells.clone()];
            self.gather.load(self.factor.tensor, channel, values, &mut self.staging);
            if let Some(scale) = self.factor.scale {
                square(values, scale, &mut self.squares[cells]);
            }
        }
    }
}
