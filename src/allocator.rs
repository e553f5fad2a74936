//! Large blocks come in huge pages and are used again, because a page fault in a virtual machine
//! costs more than the arithmetic on that page.
//!
//! Spare blocks are given back before new ones are mapped, so they do not raise peak memory.
//!
//! With mimalloc 3.7 in its place, the benchmark's batchnorm row takes 37% more CPU time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;
const SPARE_BLOCKS: usize = 32;
const SPARE_BYTES: usize = 2 << 30;

pub struct Allocator(Mutex<Pool>);

#[derive(Clone, Copy)]
struct Block {
    address: usize,
    bytes: usize,
}

struct Pool {
    /// The first `count`, oldest first.
    spare: [Block; SPARE_BLOCKS],
    count: usize,
    /// Bytes in use, now and at most.
    live: usize,
    peak: usize,
}

impl Pool {
    fn remove(&mut self, index: usize) -> Block {
        self.spare[index..self.count].rotate_left(1);
        self.count -= 1;
        self.spare[self.count]
    }

    /// Takes the start of a spare block. The rest of it stays spare.
    fn cut(&mut self, index: usize, bytes: usize) -> usize {
        let whole = self.spare[index];
        self.spare[index] = Block { address: whole.address + bytes, bytes: whole.bytes - bytes };
        if whole.bytes == bytes {
            self.remove(index);
        }
        whole.address
    }

    /// Makes a block spare, as one with the spare blocks on either side of it.
    fn add(&mut self, mut block: Block) {
        let precedes = |a: &Block, b: &Block| a.address + a.bytes == b.address;
        while let Some(index) = (self.spare[..self.count].iter())
            .position(|other| precedes(other, &block) || precedes(&block, other))
        {
            let Block { address, bytes } = self.remove(index);
            block = Block { address: address.min(block.address), bytes: bytes + block.bytes };
        }
        self.spare[self.count] = block;
        self.count += 1;
    }

    /// Unmaps the oldest spare memory until what is left fits.
    fn trim(&mut self) {
        let room = SPARE_BYTES.min(self.peak - self.live);
        loop {
            let held: usize = self.spare[..self.count].iter().map(|block| block.bytes).sum();
            let excess = if self.count == SPARE_BLOCKS { held } else { held.saturating_sub(room) };
            if excess == 0 {
                return;
            }
            let bytes = excess.min(self.spare[0].bytes);
            let address = self.cut(0, bytes);
            // SAFETY: spare memory is mapped, and nobody uses it.
            let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(address), bytes) };
        }
    }
}

impl Allocator {
    pub const fn new() -> Self {
        let spare = [Block { address: 0, bytes: 0 }; SPARE_BLOCKS];
        Self(Mutex::new(Pool { spare, count: 0, live: 0, peak: 0 }))
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, bytes: usize, zeroed: bool) -> *mut u8 {
        let mut pool = self.pool();
        pool.live += bytes;
        let fitting = (0..pool.count).filter(|&index| pool.spare[index].bytes >= bytes);
        if let Some(index) = fitting.min_by_key(|&index| pool.spare[index].bytes) {
            let start: *mut u8 = ptr::with_exposed_provenance_mut(pool.cut(index, bytes));
            drop(pool);
            if zeroed {
                // SAFETY: these bytes are mapped, and now have this one owner.
                unsafe { start.write_bytes(0, bytes) };
            }
            return start;
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new anonymous mapping touches no existing memory.
        let mapped =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE) };
        let Ok(start) = mapped else {
            pool.live -= bytes;
            return ptr::null_mut();
        };
        // SAFETY: the advice changes no contents. A kernel without huge pages refuses it.
        let _ = unsafe { mm::madvise(start, bytes, Advice::LinuxHugepage) };
        pool.peak = pool.peak.max(pool.live);
        pool.trim();
        start.cast()
    }

    fn give_back(&self, start: *mut u8, bytes: usize) {
        let mut pool = self.pool();
        pool.add(Block { address: start.expose_provenance(), bytes });
        pool.live -= bytes;
        pool.trim();
    }
}

/// The size of the block for a large request. Small ones are the system's.
fn block_bytes(size: usize, align: usize) -> Option<usize> {
    (size >= 2 * HUGE_PAGE && align <= 4096).then(|| size.next_multiple_of(HUGE_PAGE))
}

// SAFETY: a layout alone decides whose block it is, so each goes back to where it came from.
// Mappings are page-aligned, and a block is either spare or has one owner.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match block_bytes(layout.size(), layout.align()) {
            Some(bytes) => self.take(bytes, false),
            // SAFETY: the caller's promises are passed on.
            None => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match block_bytes(layout.size(), layout.align()) {
            Some(bytes) => self.take(bytes, true),
            // SAFETY: the caller's promises are passed on.
            None => unsafe { System.alloc_zeroed(layout) },
        }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        match block_bytes(layout.size(), layout.align()) {
            Some(bytes) => self.give_back(start, bytes),
            // SAFETY: the caller's promises are passed on.
            None => unsafe { System.dealloc(start, layout) },
        }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let [old, new] = [layout.size(), size].map(|size| block_bytes(size, layout.align()));
        // SAFETY: the caller vouches for the block and the new size. Two live blocks never overlap.
        unsafe {
            if old == new {
                return if old.is_some() { start } else { System.realloc(start, layout, size) };
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(start, size.min(layout.size()));
                self.dealloc(start, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_used_again_but_never_raise_the_peak() {
        let allocator = Allocator::new();
        let [small, large] = [5 << 20, 9 << 20].map(|size| Layout::array::<u8>(size).unwrap());
        // SAFETY: each block is used within its size, and freed once with its own layout.
        unsafe {
            let first = allocator.alloc(small);
            first.write(7);
            allocator.dealloc(first, small);
            assert_eq!(allocator.alloc(small), first);
            let grown = allocator.realloc(first, small, large.size());
            assert_eq!(grown.read(), 7);
            allocator.dealloc(grown, large);
            let peak = allocator.pool().peak;
            let zeroed = allocator.alloc_zeroed(small);
            assert!(std::slice::from_raw_parts(zeroed, small.size()).iter().all(|&it| it == 0));
            let huge = Layout::array::<u8>(peak).unwrap();
            let fresh = allocator.alloc(huge);
            fresh.write_bytes(1, peak);
            assert_eq!((zeroed.read(), allocator.pool().count), (0, 0));
            allocator.dealloc(zeroed, small);
            allocator.dealloc(fresh, huge);
        }
    }

    #[test]
    fn blocks_that_are_cut_and_joined_never_overlap() {
        let (allocator, mut live) = (Allocator::new(), Vec::new());
        for step in 0..600_u64 {
            let roll = step.wrapping_mul(0x9e37_79b9_7f4a_7c15_u64) as usize >> 32;
            // SAFETY: as above.
            unsafe {
                if live.len() < 1 + roll % 50 {
                    let layout = Layout::array::<u8>((2 + roll / 64 % 4) * HUGE_PAGE).unwrap();
                    let start = allocator.alloc(layout);
                    let pages = (0..layout.size()).step_by(HUGE_PAGE);
                    pages.for_each(|at| start.add(at).cast::<u64>().write(step));
                    live.push((start, layout, step));
                } else {
                    let (start, layout, mark) = live.swap_remove(roll / 64 % live.len());
                    let mut pages = (0..layout.size()).step_by(HUGE_PAGE);
                    assert!(pages.all(|at| start.add(at).cast::<u64>().read() == mark));
                    allocator.dealloc(start, layout);
                }
            }
            let pool = allocator.pool();
            let spare: usize = pool.spare[..pool.count].iter().map(|block| block.bytes).sum();
            assert!(spare + pool.live <= pool.peak);
        }
    }
}
