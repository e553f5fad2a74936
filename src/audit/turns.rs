//! Who may use the GPU: any number of untimed runs, or one worker that is timed.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Untimed work waits behind a worker that wants to be timed. But that one may itself be waiting
/// for a compilation or a restart, and after this long the others need not stand idle too.
const PATIENCE: Duration = Duration::from_millis(20);

struct Users {
    /// When each untimed turn began, the oldest first.
    sharing: Vec<Instant>,
    is_taken: bool,
    waiting_to_be_alone: usize,
}

static USERS: Mutex<Users> =
    Mutex::new(Users { sharing: Vec::new(), is_taken: false, waiting_to_be_alone: 0 });
static FREED: Condvar = Condvar::new();

fn users() -> MutexGuard<'static, Users> {
    USERS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Company {
    Shared,
    Alone,
}

/// A thread's turn with its start. It is kept from run to run until it is ended.
#[derive(Default)]
pub struct Turn(Option<(Company, Instant)>);

impl Turn {
    /// Waits until this thread may go on. A shared turn is given up and taken anew.
    pub fn take(&mut self, company: Company) {
        let wants_alone = company == Company::Alone;
        if wants_alone && matches!(self.0, Some((Company::Alone, _))) {
            return;
        }
        self.end();
        let may_go = |users: &Users| match users.sharing.first() {
            _ if users.is_taken => false,
            oldest if wants_alone => oldest.is_none(),
            oldest => {
                users.waiting_to_be_alone == 0 || oldest.is_some_and(|at| at.elapsed() > PATIENCE)
            }
        };
        let mut users = users();
        users.waiting_to_be_alone += usize::from(wants_alone);
        while !may_go(&users) {
            let woken = FREED.wait_timeout(users, PATIENCE / 4);
            users = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        let now = Instant::now();
        users.waiting_to_be_alone -= usize::from(wants_alone);
        users.is_taken = wants_alone;
        users.sharing.extend((!wants_alone).then_some(now));
        self.0 = Some((company, now));
    }

    pub fn end(&mut self) {
        let Some((company, began)) = self.0.take() else { return };
        let mut users = users();
        match company {
            Company::Alone => users.is_taken = false,
            Company::Shared => {
                let own = users.sharing.iter().position(|&at| at == began);
                own.map(|place| users.sharing.remove(place));
            }
        }
        if users.sharing.is_empty() {
            FREED.notify_all();
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end();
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
    use std::thread;

    use super::*;

    #[test]
    fn a_timed_turn_has_no_company() {
        let running = AtomicUsize::new(0);
        let work = || {
            let mut turn = Turn::default();
            for company in [Company::Shared, Company::Alone, Company::Alone].repeat(500) {
                turn.take(company);
                running.fetch_add(1, SeqCst);
                thread::yield_now();
                let seen = running.fetch_sub(1, SeqCst);
                assert!(company == Company::Shared || seen == 1, "{seen} ran at once");
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
    }

    #[test]
    fn slow_untimed_work_does_not_hold_up_other_untimed_work() {
        thread::scope(|scope| {
            let went_on = untimed(|| {
                scope.spawn(|| Turn::default().take(Company::Alone));
                while users().waiting_to_be_alone == 0 {
                    thread::yield_now();
                }
                scope.spawn(|| untimed(|| true)).join().unwrap()
            });
            assert!(went_on);
        });
    }
}
