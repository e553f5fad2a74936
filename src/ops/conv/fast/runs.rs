//! Moves one channel of a tile between a tensor and a patch.

use std::ops::Range;

use super::memory::prefetch;
use crate::tensor::Tensor;

/// The most elements that are widened at once.
const SPAN: usize = 2048;
/// Widening this many unneeded elements is cheaper than starting anew.
const GAP: usize = 64;

/// Elements that are adjacent in the patch, and a step apart in the tensor's channel 0.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub tensor: usize,
    pub patch: usize,
    pub len: usize,
}

/// Runs that lie close together in the tensor.
#[derive(Clone, Debug)]
struct Span {
    elements: Range<usize>,
    runs: Range<usize>,
}

/// The runs of a tile, which serve every channel.
#[derive(Clone, Debug)]
pub struct Gather {
    pub runs: Vec<Run>,
    pub step: usize,
    /// Elements from one channel of the tensor to the next.
    pub volume: usize,
    spans: Vec<Span>,
}

impl Gather {
    pub fn new(mut runs: Vec<Run>, step: usize, volume: usize) -> Self {
        runs.dedup_by(|next, run| {
            let joins =
                (next.tensor, next.patch) == (run.tensor + run.len * step, run.patch + run.len);
            run.len += if joins { next.len } else { 0 };
            joins
        });
        runs.sort_by_key(|run| run.tensor);
        let mut spans: Vec<Span> = Vec::new();
        for (index, run) in runs.iter().enumerate() {
            let end = run.tensor + (run.len - 1) * step + 1;
            match spans.last_mut() {
                Some(Span { elements, runs })
                    if run.tensor <= elements.end + GAP
                        && elements.end.max(end) <= elements.start + SPAN =>
                {
                    (elements.end, runs.end) = (elements.end.max(end), index + 1);
                }
                _ => spans.push(Span { elements: run.tensor..end, runs: index..index + 1 }),
            }
        }
        Self { runs, step, volume, spans }
    }

    /// Widens a channel into `patch`, and leaves the padding as it is.
    pub fn load(&self, tensor: &Tensor, channel: usize, patch: &mut [f64], staging: &mut Staging) {
        let (base, size) = (channel * self.volume, tensor.dtype.size());
        for Span { elements, runs } in &self.spans {
            let runs = &self.runs[runs.clone()];
            let ahead = (base + 2 * self.volume + elements.start) * size;
            let ahead = ahead..ahead + elements.len().min(SPAN) * size;
            prefetch(tensor.bytes.get(ahead).unwrap_or_default());
            match runs {
                [run] if self.step == 1 || elements.len() > SPAN => {
                    let into = &mut patch[run.patch..][..run.len];
                    tensor.read_strided(base + run.tensor, self.step, into);
                }
                _ => {
                    let staged = &mut staging.0[..elements.len()];
                    tensor.read(base + elements.start, staged);
                    spread(staged, elements.start, runs, self.step, patch);
                }
            }
        }
    }
}

/// Room for one span.
#[repr(align(64))]
pub struct Staging([f64; SPAN]);

impl Staging {
    pub fn new() -> Self {
        Self([0.0; SPAN])
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn spread(staged: &[f64], first: usize, runs: &[Run], step: usize, patch: &mut [f64]) {
    for run in runs {
        let (from, to) = (&staged[run.tensor - first..], &mut patch[run.patch..][..run.len]);
        match step {
            1 => to.copy_from_slice(&from[..run.len]),
            _ => to.iter_mut().zip(from.iter().step_by(step)).for_each(|(to, from)| *to = *from),
        }
    }
}
