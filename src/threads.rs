//! Small helpers for threads.

use std::panic::resume_unwind;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ScopedJoinHandle};

use rustix::process::{getpriority_process, setpriority_process};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does two things at the same time, or one after the other if no thread can be had.
pub fn both<A, B: Send>(first: impl FnOnce() -> A, second: impl FnMut() -> B + Send) -> (A, B) {
    let second = Mutex::new(second);
    let second = || lock(&second)();
    thread::scope(|scope| {
        let started = thread::Builder::new().spawn_scoped(scope, second);
        let first = first();
        let finish =
            |thread: ScopedJoinHandle<B>| thread.join().unwrap_or_else(|e| resume_unwind(e));
        (first, started.map_or_else(|_| second(), finish))
    })
}

/// Works on all at the same time, such as the sides of a gate.
pub fn on_each<S: Send, T: Send>(all: &mut [S], work: &(dyn Fn(&mut S) -> T + Sync)) -> Vec<T> {
    match all {
        [first, rest @ ..] if !rest.is_empty() => {
            let (first, rest) = both(|| work(first), || on_each(rest, work));
            [first].into_iter().chain(rest).collect()
        }
        _ => all.iter_mut().map(work).collect(),
    }
}

/// Lowers this thread's priority. While a worker is timed all others wait, so neither it nor the
/// thread that gives its orders should wait for a core.
pub fn give_way() {
    let own = getpriority_process(None).unwrap_or(0);
    let _ = setpriority_process(None, own.max(10));
}
