//! A case's tensors on the GPU, and the checks for faults that are not rounding.

use std::cell::{Cell, RefCell};

use super::digest::Span;
use super::harness::{Guarded, Harness, PATTERNS};
use super::{Gpu, trace};
use crate::case::{Case, Slot};
use crate::tensor::mix;
use crate::worker::{Attempt, Damage, Failure, Run, StrayWrite, digest};

const POISON: u16 = u16::from_le_bytes([digest::POISON; 2]);

/// Many workers share the GPU in a search. Only FFTs of thin shapes ask for more.
const DRAWN_WORKSPACE: u64 = 2 << 30;

/// One case, ready to be run in any mode.
pub struct Stage<'a> {
    pub case: &'a Case,
    pub gpu: &'a Gpu,
    is_drawn: bool,
    harness: &'a Harness,
    inputs: Vec<(Slot, Guarded)>,
    outputs: Vec<(Slot, Guarded)>,
    /// The host's copy of each input, in memory order.
    pristine: Vec<&'a [u8]>,
    input_digests: Vec<u64>,
    scratch: RefCell<Vec<Guarded>>,
    workspace_bytes: Cell<u64>,
    /// Whether this run's time counts.
    is_timed: Cell<bool>,
    time_us: Cell<f64>,
    kernels: RefCell<Vec<String>>,
    launches: Cell<Option<u64>>,
    refused: RefCell<Vec<(String, String)>>,
    overflow_flag: Cell<Option<bool>>,
    /// The latest run's digests of the outputs, if they were taken without waiting for all streams.
    early_digests: RefCell<Option<Vec<u64>>>,
}

impl<'a> Stage<'a> {
    /// Uploads the inputs, which come in the order of `Case::input_slots`.
    pub fn new(
        harness: &'a Harness,
        case: &'a Case,
        pristine: Vec<&'a [u8]>,
        is_drawn: bool,
    ) -> Attempt<Self> {
        let (inputs, outputs) = (case.input_slots(), case.output_slots());
        let total: usize = inputs.iter().chain(&outputs).map(Slot::bytes).sum();
        let mut number = 0;
        let mut place = |slot: Slot| {
            number += 1;
            match harness.guarded(&slot.name, number, slot.offset * slot.dtype.size(), slot.bytes())
            {
                Err(Failure::Skipped(_) | Failure::NoMemory(_)) => Err(Failure::NoMemory(format!(
                    "the case's tensors need {total} bytes of GPU memory, which are not free"
                ))),
                guarded => Ok((slot, guarded?)),
            }
        };
        let mut stage = Self {
            case,
            gpu: &harness.gpu,
            is_drawn,
            harness,
            inputs: inputs.into_iter().map(&mut place).collect::<Attempt<_>>()?,
            outputs: outputs.into_iter().map(&mut place).collect::<Attempt<_>>()?,
            pristine,
            input_digests: Vec::new(),
            scratch: RefCell::default(),
            workspace_bytes: Cell::default(),
            is_timed: Cell::default(),
            time_us: Cell::default(),
            kernels: RefCell::default(),
            launches: Cell::default(),
            refused: RefCell::default(),
            overflow_flag: Cell::default(),
            early_digests: RefCell::default(),
        };
        stage.upload()?;
        let spans: Vec<Span> = stage.inputs.iter().map(|input| input.1.data).collect();
        stage.input_digests = harness.digester.digests(&spans, true)?;
        Ok(stage)
    }

    fn upload(&self) -> Attempt {
        let mut pairs = self.inputs.iter().zip(&self.pristine);
        pairs.try_for_each(|(input, bytes)| self.gpu.upload(bytes, input.1.data.address))
    }

    fn find(&self, name: &str) -> Attempt<&(Slot, Guarded)> {
        let found = self.inputs.iter().chain(&self.outputs).find(|entry| entry.0.name == name);
        found.ok_or_else(|| Failure::Broken(format!("this case has no tensor `{name}`")))
    }

    pub fn slot(&self, name: &str) -> Attempt<&Slot> {
        Ok(&self.find(name)?.0)
    }

    /// The device address of an input or output.
    pub fn address(&self, name: &str) -> Attempt<u64> {
        Ok(self.find(name)?.1.data.address)
    }

    pub fn addresses<const N: usize>(&self, names: [&str; N]) -> Attempt<[u64; N]> {
        let mut addresses = [0; N];
        for (address, name) in addresses.iter_mut().zip(names) {
            *address = self.address(name)?;
        }
        Ok(addresses)
    }

    /// Poisoned, guarded memory for this run, reported as the mode's workspace. Null for 0 bytes.
    pub fn workspace(&self, bytes: usize) -> Attempt<u64> {
        let (total, limit) =
            (self.workspace_bytes.get().saturating_add(bytes as u64), self.harness.workspace_limit);
        if self.is_drawn && total > DRAWN_WORKSPACE {
            return Err(Failure::Unsupported("its workspace is too large for a search".into()));
        }
        if total > limit {
            let reason = format!("needs {total} bytes of workspace, over the limit of {limit}");
            return Err(Failure::Skipped(reason));
        }
        self.workspace_bytes.set(total);
        self.scratch("the workspace", bytes)
    }

    /// Poisoned, guarded memory that does not count as workspace, such as for the y of the forward
    /// pass that precedes a backward pass.
    pub fn scratch(&self, name: &str, bytes: usize) -> Attempt<u64> {
        if bytes == 0 {
            return Ok(0);
        }
        let mut scratch = self.scratch.borrow_mut();
        let guarded =
            self.harness.guarded(name, PATTERNS - 1 - scratch.len() % PATTERNS, 0, bytes)?;
        let Span { address, bytes } = guarded.data;
        scratch.push(guarded);
        self.gpu.fill(address, bytes, POISON)?;
        Ok(address)
    }

    /// Scratch memory that holds what a tensor holds now, without the case's offset.
    pub fn aligned_copy(&self, name: &str) -> Attempt<u64> {
        let Span { address, bytes } = self.find(name)?.1.data;
        let copy = self.scratch(&format!("a copy of {name}"), bytes)?;
        self.gpu.copy(address, copy, bytes).map(|()| copy)
    }

    /// Traces what `work` queues on the main stream. A timed run also waits for it to end.
    pub fn timed(&self, work: impl FnOnce() -> Attempt) -> Attempt {
        let traced = || {
            let (queued, launches) = trace::traced(work);
            self.kernels.borrow_mut().extend(launches.symbols);
            let earlier = self.launches.get().unwrap_or(0);
            self.launches.set(launches.hash.map(|hash| mix(earlier) ^ hash));
            queued
        };
        let time_us = match self.is_timed.get() {
            true => self.harness.timer.time(traced),
            false => traced().map(|()| 0.0),
        };
        self.time_us.set(self.time_us.get() + time_us?);
        Ok(())
    }

    /// Notes that the library does not compute this output, so that the others are judged alone.
    pub fn refuse(&self, output: &str, reason: String) {
        self.refused.borrow_mut().push((output.to_owned(), reason));
    }

    pub fn note_overflow(&self, flag: bool) {
        self.overflow_flag.set(Some(flag || self.overflow_flag.get() == Some(true)));
    }

    /// Poisons the outputs, lets `mode` run, and checks what else it touched.
    pub fn run(&self, is_timed: bool, mode: impl FnOnce(&Self) -> Attempt) -> Attempt<Run> {
        self.is_timed.set(is_timed);
        for (slot, Guarded { data, .. }) in &self.outputs {
            match &slot.initial {
                Some(input) => self.gpu.copy(self.address(input)?, data.address, data.bytes)?,
                None => self.gpu.fill(data.address, data.bytes, POISON)?,
            }
        }
        let ran = mode(self);
        // A mode that gave up halfway may still have damaged what the next one needs, on any stream.
        // On a shared GPU the checks queue behind a mode, since a wait gives up this worker's turn.
        let stopped = if ran.is_ok() && !is_timed { Ok(()) } else { self.gpu.synchronize() };
        let checked = stopped.and_then(|()| self.inspect());
        let checked = checked.and_then(|checked| self.gpu.synchronize().map(|()| checked));
        self.harness.release(self.scratch.take());
        let measured = Run {
            time_us: self.time_us.take(),
            kernels: self.kernels.take().into_iter().map(trace::remembered).collect(),
            launches: self.launches.take(),
            workspace_bytes: Some(self.workspace_bytes.take()),
            refused: self.refused.take(),
            overflow_flag: self.overflow_flag.take(),
            ..Run::default()
        };
        let (digest, stray_writes) = match (ran, checked) {
            (Err(failure), Ok((_, stray_writes))) if !stray_writes.is_empty() => {
                return Err(Failure::Damaged { stray_writes, reason: failure.reason() });
            }
            (Err(failure), Err(_)) | (Ok(()), Err(failure)) if failure.is_crash() => {
                return Err(Failure::ContextLost(failure.reason()));
            }
            (_, Err(failure)) | (Err(failure), _) => {
                return Err(failure);
            }
            (Ok(()), Ok(checked)) => checked,
        };
        Ok(Run { digest: Some(digest), stray_writes, ..measured })
    }

    /// The outputs' digest, and a stray write for each input or guard band that changed. Restores those.
    fn inspect(&self) -> Attempt<(u64, Vec<StrayWrite>)> {
        let scratch = self.scratch.borrow();
        let tensors = || self.inputs.iter().chain(&self.outputs).map(|entry| &entry.1);
        let all = || tensors().chain(scratch.iter());
        let bands = all().flat_map(|guarded| self.harness.bands(guarded));
        let spans: Vec<Span> = tensors().map(|guarded| guarded.data).chain(bands).collect();
        let digests = self.harness.digester.digests(&spans, !self.is_timed.get())?;
        let (inputs, rest) = digests.split_at(self.inputs.len());
        let (outputs, bands) = rest.split_at(self.outputs.len());

        self.early_digests.replace((!self.is_timed.get()).then(|| outputs.to_vec()));
        let mut faults = Vec::new();
        for ((input, now), before) in self.inputs.iter().zip(inputs).zip(&self.input_digests) {
            if now != before {
                faults
                    .push(StrayWrite { kind: Damage::ChangedInput, tensor: input.0.name.clone() });
            }
        }
        for (guarded, pair) in all().zip(bands.chunks(2)) {
            for (kind, digest) in [Damage::BeforeStart, Damage::PastEnd].into_iter().zip(pair) {
                if !self.harness.is_intact(guarded, *digest) {
                    faults.push(StrayWrite { kind, tensor: guarded.name.clone() });
                }
            }
        }
        if !faults.is_empty() {
            self.upload()?;
            tensors().try_for_each(|guarded| self.harness.restore_bands(guarded))?;
        }
        Ok((digest::of_outputs(outputs.iter().copied()), faults))
    }

    /// Copies the outputs to the host, in the order of `Case::output_slots`.
    pub fn download(&self, into: &mut [&mut [u8]]) -> Attempt {
        // Their verdict will serve every run with that digest, so it must be theirs.
        if let Some(early) = self.early_digests.take() {
            let spans: Vec<Span> = self.outputs.iter().map(|output| output.1.data).collect();
            if self.harness.digester.digests(&spans, true)? != early {
                return Err(Failure::Crashed("it still wrote when its stream had ended".into()));
            }
        }
        let mut pairs = self.outputs.iter().zip(into);
        pairs.try_for_each(|(output, into)| self.gpu.download(output.1.data.address, into))
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.harness
            .release(self.inputs.drain(..).chain(self.outputs.drain(..)).map(|entry| entry.1));
    }
}
