//! The filter, packed once into the order in which the kernel reads it.

use ndarray::{Array3, Axis};
use rayon::prelude::*;

use super::Job;
use super::simd::Real;
use super::squares::square;
use super::tiling::Phase;
use crate::ops::conv::Direction;

/// `[group][panel][phase][channel][tap of the phase][row of the panel]`, with zeros for the rows
/// that a group's last panel lacks.
pub struct Weights<S> {
    pub values: Vec<f64>,
    /// Empty when no budget is wanted.
    pub squares: Vec<S>,
    pub height: usize,
    pub panel_pitch: usize,
    pub panels_per_group: usize,
}

impl<S: Real> Weights<S> {
    pub fn pack(job: &Job, phases: &[Phase], height: usize) -> Self {
        let panels_per_group = job.filters.div_ceil(height);
        let panel_pitch = job.channels * job.taps * height;
        let mut values = vec![0.0; job.groups * panels_per_group * panel_pitch];
        values.par_chunks_mut(panel_pitch).enumerate().for_each(|(panel, cells)| {
            let first = panel % panels_per_group * height;
            let block = read(job, panel / panels_per_group, first, height.min(job.filters - first));
            let mut terms = cells.chunks_exact_mut(height);
            for phase in phases {
                for channel in block.axis_iter(Axis(1)) {
                    for (&(tap, _), term) in phase.taps.iter().zip(&mut terms) {
                        term.iter_mut().zip(channel.column(tap)).for_each(|(to, from)| *to = *from);
                    }
                }
            }
        });
        let mut squares = Vec::new();
        if let Some(scale) = job.right.scale {
            squares = vec![S::default(); values.len()];
            let panels = squares.par_chunks_mut(panel_pitch).zip(values.par_chunks(panel_pitch));
            panels.for_each(|(squares, values)| square(values, scale, squares));
        }
        Self { values, squares, height, panel_pitch, panels_per_group }
    }
}

/// Some filters of a group, as `[filter, channel, tap]`. From Y to X, W's first two axes swap roles.
fn read(job: &Job, group: usize, first: usize, count: usize) -> Array3<f64> {
    let swapped = job.direction == Direction::Data;
    let (shape, start, pitch) = match swapped {
        false => ((count, job.channels, job.taps), first * job.channels, job.channels),
        true => ((job.channels, count, job.taps), first, job.filters),
    };
    let mut block = Array3::zeros(shape);
    let start = group * job.filters * job.channels + start;
    for (row, mut cells) in block.outer_iter_mut().enumerate() {
        let cells = cells.as_slice_mut().unwrap_or_default();
        job.right.tensor.read((start + row * pitch) * job.taps, cells);
    }
    if swapped { block.permuted_axes([1, 0, 2]) } else { block }
}
