//! The shared memory that holds a case's inputs and outputs, in memory order.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{FromRawFd, RawFd};

use memmap2::{MmapMut, MmapOptions};
use rayon::prelude::*;

use crate::case::{Case, Slot};

const PAGE: usize = 4096;

/// Where each tensor of a case lies.
pub struct Floor {
    pub inputs: Vec<(Slot, Range<usize>)>,
    pub outputs: Vec<(Slot, Range<usize>)>,
    /// Where the outputs start.
    pub divide: usize,
    pub bytes: usize,
}

impl Floor {
    pub fn of(case: &Case) -> Self {
        let mut end = 0usize;
        let mut place = |slot: Slot| {
            let range = end..end + slot.bytes();
            end = range.end.next_multiple_of(PAGE);
            (slot, range)
        };
        let inputs = case.input_slots().into_iter().map(&mut place).collect();
        let outputs: Vec<_> = case.output_slots().into_iter().map(&mut place).collect();
        Self {
            divide: outputs.first().map_or(end, |first| first.1.start),
            inputs,
            outputs,
            bytes: end,
        }
    }

    /// Cuts the memory from `divide` on into one piece per output.
    pub fn split_outputs<'m>(&self, memory: &'m mut [u8]) -> Vec<&'m mut [u8]> {
        let mut rest = memory;
        let mut piece = |range: &Range<usize>| {
            let (piece, tail) =
                std::mem::take(&mut rest).split_at_mut(range.len().next_multiple_of(PAGE));
            rest = tail;
            &mut piece[..range.len()]
        };
        self.outputs.iter().map(|output| piece(&output.1)).collect()
    }
}

pub struct Arena {
    pub file: File,
    pub memory: MmapMut,
}

impl Arena {
    pub fn create() -> io::Result<Self> {
        // SAFETY: the name is NUL-terminated.
        match unsafe { libc::memfd_create(c"bnaudit".as_ptr(), libc::MFD_CLOEXEC) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new.
            fd => unsafe { Self::adopt(fd) },
        }
    }

    /// # Safety
    /// Nothing else may own the descriptor.
    pub unsafe fn adopt(fd: RawFd) -> io::Result<Self> {
        // SAFETY: the caller hands it over.
        Ok(Self { file: unsafe { File::from_raw_fd(fd) }, memory: MmapMut::map_anon(1)? })
    }

    /// The size that holds `bytes`. Small arenas double, since the worker pins each new size anew.
    pub fn size_for(bytes: usize) -> usize {
        bytes.next_power_of_two().min(bytes + (1 << 27))
    }

    /// The contents are lost if it grows.
    pub fn grow(&mut self, bytes: usize) -> io::Result<()> {
        if bytes > self.memory.len() {
            self.file.set_len(Self::size_for(bytes) as u64)?;
            self.map(Self::size_for(bytes))?;
            // Pinning would take these page faults on one thread.
            self.memory.par_chunks_mut(PAGE).with_min_len(1024).for_each(|page| page[0] = 0);
        }
        Ok(())
    }

    pub fn map(&mut self, bytes: usize) -> io::Result<()> {
        // SAFETY: the file never shrinks, and the two processes take turns: the worker touches the
        // memory only between receiving an order and answering it.
        self.memory = unsafe { MmapOptions::new().len(bytes).map_mut(&self.file) }?;
        Ok(())
    }
}
