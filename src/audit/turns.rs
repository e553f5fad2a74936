//! Who may launch kernels on the GPU: any number of untimed runs, or one worker that is timed.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static GPU: RwLock<()> = RwLock::new(());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Company {
    Shared,
    Alone,
}

/// A thread's turn, which it keeps from run to run until it ends it.
#[derive(Default)]
pub struct Turn {
    _shared: Option<RwLockReadGuard<'static, ()>>,
    alone: Option<RwLockWriteGuard<'static, ()>>,
}

impl Turn {
    /// Waits until this thread may go on. A shared turn first lets those who wait to be alone by.
    pub fn take(&mut self, company: Company) {
        if company == Company::Alone && self.alone.is_some() {
            return;
        }
        self.end();
        match company {
            Company::Shared => {
                self._shared = Some(GPU.read().unwrap_or_else(PoisonError::into_inner));
            }
            Company::Alone => {
                self.alone = Some(GPU.write().unwrap_or_else(PoisonError::into_inner));
            }
        }
    }

    pub fn end(&mut self) {
        *self = Self::default();
    }
}

/// Does work that uses the GPU, while nothing is being timed.
pub fn untimed<T>(work: impl FnOnce() -> T) -> T {
    let mut turn = Turn::default();
    turn.take(Company::Shared);
    work()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_timed_turn_has_no_company() {
        let running = AtomicUsize::new(0);
        let work = || {
            let mut turn = Turn::default();
            for company in [Company::Shared, Company::Alone, Company::Alone].repeat(500) {
                turn.take(company);
                running.fetch_add(1, SeqCst);
                std::thread::yield_now();
                let seen = running.fetch_sub(1, SeqCst);
                assert!(company == Company::Shared || seen == 1, "{seen} ran at once");
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
    }
}
