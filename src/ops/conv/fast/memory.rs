//! Memory that threads share, and memory that each thread keeps.

use std::cell::RefCell;

use super::simd::Real;

/// An output that tasks fill in scattered, disjoint pieces. It is not zeroed first, which would
/// cost as much as a thin convolution.
pub struct Canvas {
    cells: Vec<f64>,
    start: *mut f64,
    len: usize,
    bypasses_cache: bool,
}

// SAFETY: `write` is the only shared access, and its callers keep their cells apart.
unsafe impl Sync for Canvas {}

impl Canvas {
    /// To bypass the cache saves reading each line before it is overwritten.
    pub fn new(len: usize, bypasses_cache: bool) -> Self {
        // Tests see a cell that nobody wrote.
        let mut cells = if cfg!(test) { vec![f64::MAX; len] } else { Vec::with_capacity(len) };
        Self { start: cells.as_mut_ptr(), cells, len, bypasses_cache }
    }

    /// Writes the cells `first`, `first + step`, ...
    ///
    /// # Safety
    /// No other thread may write the same cells, and this one must call [`publish`] afterwards.
    #[inline(always)]
    pub unsafe fn write(&self, first: usize, step: usize, values: &[f64]) {
        assert!(first + values.len().saturating_sub(1) * step < self.len);
        // SAFETY: the cells lie in the allocation, and are this thread's alone.
        unsafe {
            let to = self.start.add(first);
            match step {
                #[cfg(target_arch = "x86_64")]
                1 if self.bypasses_cache => stream(values, to),
                1 => to.copy_from_nonoverlapping(values.as_ptr(), values.len()),
                _ => values.iter().enumerate().for_each(|(i, &v)| to.add(i * step).write(v)),
            }
        }
    }

    /// # Safety
    /// Every cell must have been written.
    pub unsafe fn finish(mut self) -> Vec<f64> {
        // SAFETY: the capacity is `len`, and the caller vouches for the contents.
        unsafe { self.cells.set_len(self.len) };
        self.cells
    }
}

/// # Safety
/// `to` must have room for the values.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn stream(values: &[f64], to: *mut f64) {
    use std::arch::x86_64::{_mm_loadu_pd, _mm_stream_pd, _mm_stream_si64};
    let head = (to as usize / size_of::<f64>() % 2).min(values.len());
    let (pairs, tail) = values[head..].as_chunks::<2>();
    // SAFETY: every x86-64 processor has the instructions, and the pairs are aligned.
    unsafe {
        let single = |i: usize| _mm_stream_si64(to.add(i).cast(), values[i].to_bits() as i64);
        (0..head).for_each(single);
        for (i, pair) in pairs.iter().enumerate() {
            _mm_stream_pd(to.add(head + 2 * i), _mm_loadu_pd(pair.as_ptr()));
        }
        (values.len() - tail.len()..values.len()).for_each(single);
    }
}

/// Makes this thread's writes past the cache visible to the others.
pub fn publish() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// Working memory that starts on a cache line.
#[derive(Default)]
pub struct Buffer(Vec<CacheLine>);

impl Buffer {
    /// Holds whatever its last use left.
    pub fn stale<T: Real>(&mut self, len: usize) -> &mut [T] {
        let lines = (len * size_of::<T>()).div_ceil(size_of::<CacheLine>());
        if self.0.len() < lines {
            self.0 = vec![CacheLine([0; 64]); lines];
        }
        // SAFETY: the lines are initialised, aligned and long enough, and any bits are a float.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), len) }
    }
}

/// Lends this thread's buffers, which outlive the call because fresh memory costs page faults.
/// `work` must not wait for other tasks.
pub fn with_buffers<R>(work: impl FnOnce(&mut [Buffer; 4]) -> R) -> R {
    thread_local!(static BUFFERS: RefCell<[Buffer; 4]> = RefCell::default());
    BUFFERS.with_borrow_mut(work)
}

/// Asks for bytes that will be read soon. Pieces of a tile are too short for the processor to guess.
#[inline(always)]
pub fn prefetch(bytes: &[u8]) {
    for _line in bytes.chunks(size_of::<CacheLine>()) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction, and it cannot fault.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T1>(_line.as_ptr().cast());
        }
    }
}
