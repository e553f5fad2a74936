//! The times that have been taken, so that the same work keeps others off the GPU only once.

use std::collections::HashMap;

use crate::case::Case;
use crate::worker::{Mode, Run};

/// A disturbance adds a few milliseconds at most, so a mode that takes this long is timed only once.
pub const LONG_US: f64 = 20_000.0;

#[derive(Default)]
pub struct Times {
    /// The current case without its values.
    problem: String,
    by_mode: HashMap<(String, String), f64>,
    by_launches: HashMap<u64, f64>,
}

impl Times {
    pub fn begin(&mut self, case: &Case) {
        self.problem = case.without_values().to_string();
        self.forget_launches();
    }

    /// They compare only within one case in one worker.
    pub fn forget_launches(&mut self) {
        self.by_launches.clear();
    }

    /// The time of this mode on other values, or of another mode that launched what `run` did.
    pub fn known(&self, mode: &Mode, run: Option<&Run>) -> Option<f64> {
        let own = self.by_mode.get(&self.key(mode)).filter(|_| mode.ignores_values);
        own.or_else(|| self.by_launches.get(&run?.launches?)).copied()
    }

    pub fn note(&mut self, mode: &Mode, run: &Run, time_us: f64) {
        self.by_mode.insert(self.key(mode), time_us);
        self.by_launches.extend(run.launches.map(|launches| (launches, time_us)));
    }

    fn key(&self, mode: &Mode) -> (String, String) {
        (self.problem.clone(), mode.name.clone())
    }
}

/// The lower median, since a disturbance can only add time.
pub fn typical(mut times: Vec<f64>) -> Option<f64> {
    times.sort_by(f64::total_cmp);
    times.get(times.len().checked_sub(1)? / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_serves_the_same_work_and_no_other() {
        let begin = |times: &mut Times, rest: &str| {
            times.begin(&format!("op=batchnorm,shape=2x3x4x4{rest}").parse().unwrap())
        };
        let mode = |name, ignores_values| Mode { ignores_values, ..Mode::new(name) };
        let [first, twin, users] = [mode("a", true), mode("b", true), mode("c", false)];
        let launching = |launches| Run { launches, ..Run::default() };
        let mut times = Times::default();
        begin(&mut times, "");
        times.note(&first, &launching(Some(7)), 10.0);
        times.note(&users, &launching(None), 20.0);
        let of_twin = |times: &Times, launches| times.known(&twin, Some(&launching(launches)));
        assert_eq!(
            [Some(7), Some(8), None].map(|it| of_twin(&times, it)),
            [Some(10.0), None, None]
        );

        begin(&mut times, ",inputs=large-mean,seed=2");
        assert_eq!([&first, &users].map(|mode| times.known(mode, None)), [Some(10.0), None]);
        assert_eq!(of_twin(&times, Some(7)), None);
        for other in [",layout=nhwc", ",dtype=f16", ",offset=1", ",beta=1", ",pass=backward"] {
            begin(&mut times, other);
            assert_eq!(times.known(&first, None), None, "{other}");
        }
    }
}
