//! A case's inputs and reference, and the host memory that they take.

use std::fs;

use crate::case::{Case, Slot};
use crate::config::Files;
use crate::judge::{Judge, Region};
use crate::tensor::Tensors;
use crate::tensor::bundle::Bundle;
use crate::worker::Worker;

pub struct Prepared {
    pub judge: Judge,
    /// A hash of the inputs.
    pub digest: String,
}

impl Prepared {
    /// With the case's own inputs: seeded, or from its bundle.
    pub fn new(case: &Case, files: &Files) -> Result<Self, String> {
        let mut given = Tensors::default();
        if let Some(name) = &case.bundle {
            let slots = case.input_slots();
            let names =
                slots.iter().flat_map(|s| [Some(&*s.name), case.op().derived_from(&s.name)]);
            let loaded =
                Bundle::open(&files.path(name)).and_then(|bundle| bundle.load(names.flatten()));
            given = loaded.map_err(|error| error.message)?;
        }
        Self::with_inputs(case, case.make_inputs(&given)?)
    }

    /// With a tensor for each of `Case::input_slots`.
    pub fn with_inputs(case: &Case, inputs: Tensors<'static>) -> Result<Self, String> {
        Ok(Self { digest: format!("{:016x}", inputs.digest()), judge: Judge::new(case, inputs)? })
    }
}

/// Upper estimates of a case's host memory, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// The inputs and the reference.
    pub prepared: u64,
    /// Each worker's copies of the tensors.
    pub per_worker: u64,
}

impl Footprint {
    pub fn of(case: &Case, on_host: bool) -> Self {
        let (inputs, outputs) = (case.input_slots(), case.output_slots());
        let total = |slots: &[Slot], size: &dyn Fn(&Slot) -> usize| {
            slots.iter().map(size).sum::<usize>() as u64
        };
        let region = Region::new(Vec::new(), case.dtype);
        // A value and a budget in f64 for each judged element.
        let reference = total(&outputs, &|slot| {
            16 * if slot.len() < region.sample_from { slot.len() } else { 1 << 21 }
        });
        // Host modes widen every tensor, and the convolution lists its outputs' coordinates.
        let widened = if on_host {
            24 * total(&inputs, &Slot::len) + 56 * total(&outputs, &Slot::len)
        } else {
            0
        };
        let loaded = if case.bundle.is_some() { 8 * total(&inputs, &Slot::len) } else { 0 };
        let prepared = total(&inputs, &Slot::bytes) + reference + loaded;
        Self { prepared, per_worker: Worker::bytes_for(case) as u64 + widened }
    }
}

/// Half of the memory that is free, within the container's limit.
pub fn default_memory_limit() -> u64 {
    let number = |path: &str| fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
    let available = fs::read_to_string("/proc/meminfo").ok().and_then(|info| {
        let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
        line.trim().trim_end_matches(" kB").parse::<u64>().ok().map(|kilobytes| kilobytes << 10)
    });
    let container =
        ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"].map(number);
    container.into_iter().chain([available]).flatten().min().unwrap_or(8 << 30) / 2
}
