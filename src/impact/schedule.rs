//! Works through the runs, seed by seed, so that an arm that cannot run shows that at once.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::Experiment;
use super::run::{Ending, Failure, Run, run};
use crate::audit::{Journal, progress_bar};
use crate::error::Result;
use crate::signals;

/// Those of one arm.
pub struct Runs {
    /// By seed.
    pub finished: Vec<Option<Run>>,
    /// The first, which ends the arm. The baseline's ends every arm.
    pub failure: Option<Failure>,
}

pub fn run_all(
    experiment: &Experiment,
    mut journal: Option<&mut Journal<Run>>,
) -> Result<Vec<Runs>> {
    let Experiment { routes, seeds, .. } = experiment;
    let key = |arm: usize, seed| routes[arm].settings(seed).to_string();
    let resume = |arm| {
        let kept = |seed| journal.as_mut()?.take(&key(arm, seed));
        Runs { finished: (1..=*seeds).map(kept).collect(), failure: None }
    };
    let mut arms: Vec<_> = (0..routes.len()).map(resume).collect();
    let all = (1..=*seeds).flat_map(|seed| (0..routes.len()).map(move |arm| (arm, seed)));
    let due: Vec<_> = all.filter(|&(arm, seed)| arms[arm].finished[seed - 1].is_none()).collect();

    let bar = progress_bar(due.len() as u64);
    let show = || bar.set_message(format!("{} of {} runs", bar.position(), due.len()));
    show();
    bar.enable_steady_tick(Duration::from_secs(1));
    let (next, mut error) = (AtomicUsize::new(0), None);
    let failed: Vec<_> = routes.iter().map(|_| AtomicBool::new(false)).collect();
    let must_stop = |arm: usize| {
        let is_alone = failed[1..].iter().all(|other| other.load(Relaxed));
        signals::interrupted() || failed[0].load(Relaxed) || failed[arm].load(Relaxed) || is_alone
    };
    let work = |results: mpsc::Sender<_>| {
        while let Some(&(arm, seed)) = due.get(next.fetch_add(1, Relaxed)) {
            let ending = match must_stop(arm) {
                true => Ok(Ending::Stopped),
                false => run(experiment, &routes[arm], seed, || must_stop(arm)),
            };
            match ending {
                Ok(Ending::Failed(_)) => failed[arm].store(true, Relaxed),
                Err(_) => failed[0].store(true, Relaxed),
                Ok(_) => {}
            }
            let _ = results.send((arm, seed, ending));
        }
    };
    thread::scope(|scope| {
        let (sender, results) = mpsc::channel();
        for sender in vec![sender; experiment.jobs] {
            scope.spawn(|| work(sender));
        }
        for (arm, seed, ending) in results {
            match ending {
                Ok(Ending::Finished(run)) => {
                    if let Some(journal) = &mut journal {
                        journal.record(&key(arm, seed), &run);
                    }
                    arms[arm].finished[seed - 1] = Some(run);
                }
                Ok(Ending::Failed(failure)) => _ = arms[arm].failure.get_or_insert(failure),
                Ok(Ending::Stopped) => {}
                Err(cause) => error = Some(cause),
            }
            bar.inc(1);
            show();
        }
    });
    bar.finish_and_clear();
    error.map_or(Ok(arms), Err)
}
