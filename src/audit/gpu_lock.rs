//! Who may use the GPU: any number of untimed runs, or one worker that is timed.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::backends::{Session, Stop};
use crate::threads::lock;

/// Untimed work waits behind a worker that wants to be timed. But that one may itself be waiting
/// for a compilation or a restart, and after this long the others need not stand idle too.
const LONGEST_WAIT: Duration = Duration::from_millis(20);

struct Users {
    /// When each untimed lock began, the oldest first.
    sharing: Vec<Instant>,
    is_taken: bool,
    waiting_for_exclusive: usize,
}

static USERS: Mutex<Users> =
    Mutex::new(Users { sharing: Vec::new(), is_taken: false, waiting_for_exclusive: 0 });
static FREED: Condvar = Condvar::new();

fn users() -> MutexGuard<'static, Users> {
    lock(&USERS)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Shared,
    Exclusive,
}

/// A thread's access to the GPU, and since when it has had it. It lasts until it is released.
#[derive(Default)]
pub struct GpuLock(Option<(Access, Instant)>);

impl GpuLock {
    /// Waits until this thread may go on. A shared lock is given up and taken anew.
    pub fn acquire(&mut self, access: Access) {
        let is_exclusive = access == Access::Exclusive;
        if is_exclusive && matches!(self.0, Some((Access::Exclusive, _))) {
            return;
        }
        self.release();
        let may_go = |users: &Users| match users.sharing.first() {
            _ if users.is_taken => false,
            oldest if is_exclusive => oldest.is_none(),
            oldest => {
                users.waiting_for_exclusive == 0
                    || oldest.is_some_and(|at| at.elapsed() > LONGEST_WAIT)
            }
        };
        let mut users = users();
        users.waiting_for_exclusive += usize::from(is_exclusive);
        while !may_go(&users) {
            let woken = FREED.wait_timeout(users, LONGEST_WAIT / 4);
            users = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        let now = Instant::now();
        users.waiting_for_exclusive -= usize::from(is_exclusive);
        users.is_taken = is_exclusive;
        users.sharing.extend((!is_exclusive).then_some(now));
        self.0 = Some((access, now));
    }

    pub fn release(&mut self) {
        let Some((access, began)) = self.0.take() else { return };
        let mut users = users();
        match access {
            Access::Exclusive => users.is_taken = false,
            Access::Shared => {
                let own = users.sharing.iter().position(|&at| at == began);
                own.map(|place| users.sharing.remove(place));
            }
        }
        if users.sharing.is_empty() {
            FREED.notify_all();
        }
    }
}

impl Drop for GpuLock {
    fn drop(&mut self) {
        self.release();
    }
}

/// Does work that uses the GPU, while nothing is being timed.
pub fn untimed<T>(work: impl FnOnce() -> T) -> T {
    let mut lock = GpuLock::default();
    lock.acquire(Access::Shared);
    work()
}

/// Starts a new worker. Timing waits for that, unless it would wait for seconds of work on the CPU.
pub fn restart(session: &mut Session) -> Result<(), Stop> {
    if session.backend.starts_slowly() { session.restart() } else { untimed(|| session.restart()) }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::thread;

    use super::*;

    #[test]
    fn exclusive_access_is_shared_with_nobody() {
        let running = AtomicUsize::new(0);
        let work = || {
            let mut lock = GpuLock::default();
            for access in [Access::Shared, Access::Exclusive, Access::Exclusive].repeat(500) {
                lock.acquire(access);
                running.fetch_add(1, SeqCst);
                thread::yield_now();
                let seen = running.fetch_sub(1, SeqCst);
                assert!(access == Access::Shared || seen == 1, "{seen} ran at once");
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
    }

    #[test]
    fn slow_untimed_work_does_not_hold_up_other_untimed_work() {
        thread::scope(|scope| {
            let went_on = untimed(|| {
                scope.spawn(|| GpuLock::default().acquire(Access::Exclusive));
                while users().waiting_for_exclusive == 0 {
                    thread::yield_now();
                }
                scope.spawn(|| untimed(|| true)).join().unwrap()
            });
            assert!(went_on);
        });
    }
}
