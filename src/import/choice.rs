//! Tells an autotuner's trials from its final choice.
//!
//! The log does not mark trials, but their order does. A tuner runs each candidate the same few
//! times in a row, and then comes back to the winner.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat_n;

/// Runs that are kept in order. Later calls are added to their mode's last run.
const RUNS: usize = 2048;
/// Two modes are as likely to be two layers of one shape as two candidates, so both count as used.
const FEWEST_CANDIDATES: usize = 3;
/// Calls of a trial in PyTorch and XLA: one to warm up and one that is timed.
const USUAL_TRIAL: u64 = 2;
/// Runs of more calls are alike in the search for a period.
const LONG_RUN: u64 = 64;

/// Calls of one mode in a row.
#[derive(Debug)]
struct Run {
    mode: usize,
    calls: u64,
}

/// The modes that one process ran one problem with on one GPU, in order.
#[derive(Debug, Default)]
pub struct History {
    modes: Vec<String>,
    runs: Vec<Run>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Choice {
    /// Calls by mode, trials left out. Empty if the log ends before the tuner has chosen.
    pub used: BTreeMap<String, u64>,
    pub trials: u64,
    /// The modes of the processes whose log ends before they have chosen.
    pub candidates: BTreeSet<String>,
}

impl History {
    /// Returns whether this took more memory.
    pub fn push(&mut self, mode: &str) -> bool {
        let mode = self.modes.iter().position(|known| known == mode).unwrap_or_else(|| {
            self.modes.push(mode.to_owned());
            self.modes.len() - 1
        });
        let reach = if self.runs.len() < RUNS { 1 } else { self.runs.len() };
        let run = self.runs.iter_mut().rev().take(reach).find(|run| run.mode == mode);
        let grows = run.map(|run| run.calls += 1).is_none();
        if grows {
            self.runs.push(Run { mode, calls: 1 });
        }
        grows
    }

    pub fn add_to(&self, choice: &mut Choice) {
        let (trial, mut has_chosen) = (self.trial_length(), false);
        for (index, run) in self.runs.iter().enumerate() {
            let real = trial.map_or(run.calls, |trial| self.real_calls(index, trial));
            choice.trials += run.calls - real;
            if real > 0 {
                *choice.used.entry(self.modes[run.mode].clone()).or_default() += real;
                has_chosen = true;
            }
        }
        if !has_chosen {
            choice.candidates.extend(self.modes.iter().cloned());
        }
    }

    /// Layers of one shape take their turns in every step, while a tuner ends with its winner.
    fn is_periodic(&self) -> bool {
        let calls =
            self.runs.iter().flat_map(|run| repeat_n(run.mode, run.calls.min(LONG_RUN) as usize));
        let calls: Vec<usize> = calls.take(RUNS).collect();
        let is_period = |period: usize| calls.iter().zip(&calls[period..]).all(|(a, b)| a == b);
        (0..self.modes.len()).all(|mode| calls.contains(&mode))
            && (self.modes.len()..=calls.len() / 2).any(is_period)
    }

    /// The commonest length of a run, if there was tuning.
    fn trial_length(&self) -> Option<u64> {
        let mut counts = BTreeMap::<u64, usize>::new();
        for run in self.runs.split_last()?.1 {
            *counts.entry(run.calls).or_default() += 1;
        }
        let commonest = counts.into_iter().max_by_key(|&(_, count)| count)?.0;
        (self.modes.len() >= FEWEST_CANDIDATES && !self.is_periodic()).then_some(commonest)
    }

    fn real_calls(&self, index: usize, trial: u64) -> u64 {
        let (run, earlier) = (&self.runs[index], &self.runs[..index]);
        let last = index + 1 == self.runs.len();
        // A shorter run is a warm-up: XLA makes those before the trials.
        let own = || earlier.iter().filter(|other| other.mode == run.mode);
        let tried = || own().any(|other| other.calls >= trial);
        // A mode that keeps coming back is a layer's, whatever runs between its calls.
        let recurs = || own().filter(|other| other.calls == trial).nth(1).is_some();
        if (last || run.calls > trial) && tried() || recurs() {
            run.calls
        } else if last && run.calls > USUAL_TRIAL && earlier.iter().all(|r| r.calls < run.calls) {
            // The last candidate won, so the job's calls follow its trial without a break.
            run.calls - trial
        } else {
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(calls: &str) -> (String, u64) {
        let (mut history, mut choice) = (History::default(), Choice::default());
        calls.chars().for_each(|mode| _ = history.push(&mode.to_string()));
        history.add_to(&mut choice);
        (choice.used.iter().map(|(mode, n)| format!("{mode}{n}")).collect(), choice.trials)
    }

    #[test]
    fn the_order_of_calls_shows_the_choice() {
        for (calls, used, trials, story) in [
            ("aaa", "a3", 0, "no tuning"),
            ("ababab", "a3b3", 0, "two layers of one shape"),
            ("aabbccb", "b1", 6, "one step after tuning"),
            ("aabbccbb", "b2", 6, "as many steps as a trial has calls"),
            ("aabbccccc", "c3", 6, "the last candidate wins"),
            ("abca", "a1", 3, "one call a trial"),
            ("aabbccbbbbaabbccaaa", "a3b4", 12, "tuned twice"),
            ("abcabc", "a2b2c2", 0, "two steps of three layers of one shape"),
            ("abacabac", "a4b2c2", 0, "two layers share a mode"),
            ("aabcaabca", "a5b2c2", 0, "cut off in the third step"),
            ("abcabcabcabc", "a4b4c4", 0, "four steps"),
            ("aabbccd", "", 7, "cut off within a trial"),
            ("aabbccdd", "", 8, "cut off after a trial"),
            ("abcdd", "", 5, "cut off after the warm-ups and one trial"),
            ("daabbccdd", "", 9, "cut off after the trial of a warmed-up mode"),
        ] {
            assert_eq!(choose(calls), (used.to_owned(), trials), "{story}");
        }
    }

    #[test]
    fn one_process_s_choice_does_not_speak_for_another() {
        let mut choice = Choice::default();
        for calls in ["aabbccb", "aabbddee"] {
            let mut history = History::default();
            calls.chars().for_each(|mode| _ = history.push(&mode.to_string()));
            history.add_to(&mut choice);
        }
        assert!(choice.used.keys().eq(["b"]) && choice.candidates.iter().eq(["a", "b", "d", "e"]));
    }

    #[test]
    fn a_long_job_takes_bounded_memory() {
        let mut history = History::default();
        let grown = (0..100_000).filter(|i| history.push(["a", "b"][i % 2])).count();
        assert_eq!(grown, RUNS);
        assert_eq!(history.runs.iter().map(|run| run.calls).sum::<u64>(), 100_000);
    }
}
