//! Runs a training job in several arms on paired seeds, and compares the metric that it prints.

mod calls;
mod metric;
mod model;
mod route;
mod run;
mod schedule;
mod statistics;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

use calls::Calls;
pub use metric::Metric;
pub use model::{Arm, Conclusion, Impact};
pub use route::Route;
use schedule::Runs;
use serde_json::json;

use crate::audit::Journal;
use crate::config::sha256;
use crate::error::Result;
use crate::{signals, text};

/// Files with these endings are taken to define the job, if its command names them.
const SOURCES: [&str; 5] = ["py", "sh", "toml", "yaml", "yml"];

pub struct Experiment<'a> {
    pub command: &'a [OsString],
    pub metric: Metric,
    pub lower_is_better: bool,
    pub ops: Vec<&'static str>,
    /// One for each arm, with the baseline's first.
    pub routes: Vec<Route>,
    /// The seeds are 1 to this.
    pub seeds: usize,
    pub jobs: usize,
}

impl Experiment<'_> {
    /// The journal stays afterwards, so that seeds and arms can be added.
    pub fn run(&self, journal: Option<&Path>, resume: bool) -> Result<Impact> {
        let start = Instant::now();
        let open = |path| Journal::open(path, &self.heading(), resume);
        let mut journal = journal.map(open).transpose()?;
        signals::catch_interruptions();
        let runs = schedule::run_all(self, journal.as_mut());
        if let Some(journal) = journal.filter(Journal::is_empty) {
            journal.remove();
        }
        Ok(self.conclude(&runs?, start.elapsed().as_secs_f64()))
    }

    /// What must be the same for earlier runs to count.
    fn heading(&self) -> String {
        let is_source = |path: &&Path| {
            path.is_file() && path.extension().is_some_and(|it| SOURCES.iter().any(|s| it == *s))
        };
        let sources = self.command.iter().map(Path::new).filter(is_source);
        let heading = json!({
            "bnaudit": env!("CARGO_PKG_VERSION"),
            "command": self.words().collect::<Vec<_>>(),
            "sources": sources.map(|path| sha256(path).ok()).collect::<Vec<_>>(),
            "metric": self.metric.pattern(),
            "ops": self.ops,
        });
        heading.to_string()
    }

    fn words(&self) -> impl Iterator<Item = String> {
        self.command.iter().map(|word| word.to_string_lossy().into_owned())
    }

    fn conclude(&self, runs: &[Runs], seconds: f64) -> Impact {
        let (mut arms, mut incomplete) = (Vec::<Arm>::new(), Vec::new());
        let mut software = BTreeSet::new();
        for (route, runs) in self.routes.iter().zip(runs) {
            let mut calls = Calls::default();
            runs.finished.iter().flatten().for_each(|run| calls.add(&run.calls));
            let values = runs.finished.iter().map(|run| run.as_ref().map(|run| run.value));
            let mut arm = Arm::new(&route.mode, values.collect());
            let gap = arm.compare(arms.first(), self.routes.len() - 1, self.lower_is_better).err();
            let reasons = runs.failure.iter().map(|failure| failure.reason.as_str()).chain(gap);
            incomplete.extend(reasons.map(|reason| format!("{}: {reason}", route.mode)));
            let output = runs.failure.iter().flat_map(|failure| &failure.output);
            arm.failed_output = output.map(|line| text::without_paths(line)).collect();
            (arm.routed, arm.not_routed) = (calls.routed, calls.not_routed);
            software.extend(calls.software);
            arms.push(arm);
        }
        if signals::interrupted() {
            incomplete.push("it was interrupted. With --out, --resume finishes the rest".into());
        }
        Impact {
            schema: model::SCHEMA,
            complete: incomplete.is_empty(),
            incomplete: text::shareable_lines(&incomplete),
            bnaudit: env!("CARGO_PKG_VERSION").into(),
            software: software.into_iter().collect(),
            command: self.words().map(|word| text::without_paths(&word)).collect(),
            metric: self.metric.pattern().into(),
            lower_is_better: self.lower_is_better,
            ops: self.ops.clone(),
            seeds: (1..=self.seeds).collect(),
            seconds,
            arms,
        }
    }
}
