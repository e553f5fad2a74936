//! `--out`, and the exit code once its files are written.

use std::fs;
use std::path::{Path, PathBuf};

use super::files::{check_writable, same_file, unwritten, write_atomic};
use crate::audit::Journal;
use crate::error::{Error, Exit, Result};
use crate::policy::Policy;
use crate::render::{Document, Format, terminal};
use crate::report::Report;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Outputs {
    /// Write the outcome as .json, .json.gz, .csv, .html, .md or .xml (JUnit). May be repeated
    #[arg(long = "out", value_name = "FILE")]
    out: Vec<PathBuf>,
    /// Print every finding in full, and not only what fits one screen
    #[arg(long, short)]
    pub verbose: bool,
}

impl From<Vec<PathBuf>> for Outputs {
    fn from(out: Vec<PathBuf>) -> Self {
        Self { out, verbose: false }
    }
}

impl Outputs {
    pub fn paths(&self) -> &[PathBuf] {
        &self.out
    }

    /// Refuses what could not be written later, or would replace one of `inputs`.
    pub fn check(&self, inputs: &[&Path]) -> Result<()> {
        for (i, path) in self.out.iter().enumerate() {
            Format::of(path)?;
            check_writable(path, inputs)?;
            let taken = || inputs.iter().copied().chain(self.out.iter().map(PathBuf::as_path));
            for (what, beside) in [
                ("its journal", Journal::path_for(path)),
                ("the copy of its older report", previous(path)),
            ] {
                if let Some(other) = taken().find(|other| same_file(other, &beside)) {
                    let cause =
                        format!("{what} would overwrite {}. Choose another path", other.display());
                    return Err(Error::in_file(path, cause));
                }
            }
            if self.out[..i].iter().any(|earlier| same_file(earlier, path)) {
                return Err(Error::in_file(path, "is named twice as an output. Keep one"));
            }
        }
        Ok(())
    }

    /// An incomplete audit must replace an older report, or that would pass for today's. So a
    /// complete one is first moved to `previous-NAME`.
    pub fn write_report(&self, report: &Report) -> Result<()> {
        let write = |path: &PathBuf| {
            if !report.complete {
                keep_if_complete(path)?;
            }
            write_one(path, report)
        };
        all_written(self.out.iter().map(write))
    }

    /// Applies the policy to a fresh report, and delivers it.
    pub fn conclude(
        &self,
        mut report: Report,
        policy: &Policy,
        journal: Option<Journal>,
    ) -> Result<Exit> {
        policy.apply(&mut report);
        let written = self.write_report(&report);
        if let Some(journal) = journal.filter(|_| written.is_ok()) {
            journal.remove();
        }
        settle(written, &terminal::report(&report, policy, self.verbose), policy.exit(&report))
    }

    /// Writes the files and prints the summary.
    pub fn deliver(&self, document: &impl Document, summary: &str, exit: Exit) -> Result<Exit> {
        settle(self.write(document), summary, exit)
    }

    /// Tries every file, so that one bad disk does not cost the others.
    pub fn write(&self, document: &impl Document) -> Result<()> {
        all_written(self.out.iter().map(|path| write_one(path, document)))
    }
}

fn write_one(path: &Path, document: &impl Document) -> Result<()> {
    write_atomic(path, &document.render(Format::of(path)?).map_err(|e| unwritten(path, e))?)
}

fn keep_if_complete(path: &Path) -> Result<()> {
    if !(path.is_file() && Report::load(path).is_ok_and(|old| old.complete)) {
        return Ok(());
    }
    let kept = previous(path);
    // Moving needs no space on the disk, but a link must stay where it is.
    let moved =
        if path.is_symlink() { fs::copy(path, &kept).map(drop) } else { fs::rename(path, &kept) };
    let cause = |e| format!("its older report cannot be kept as {}: {e}", kept.display());
    moved.map_err(|e| unwritten(path, cause(e)))?;
    super::warn(format_args!("the older, complete report is now {}", kept.display()));
    Ok(())
}

fn previous(path: &Path) -> PathBuf {
    path.with_file_name(format!("previous-{}", path.file_name().unwrap_or_default().display()))
}

/// One error that names every write that failed.
pub fn all_written(writes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let failures: Vec<_> = writes.into_iter().filter_map(Result::err).map(|e| e.message).collect();
    if failures.is_empty() { Ok(()) } else { Err(Error::incomplete(failures.join("\n"))) }
}

/// Prints the summary. Output that was lost is no clean exit, and does not hide a finding.
pub fn settle(written: Result<()>, summary: &str, exit: Exit) -> Result<Exit> {
    let is_lost = written.is_err() && exit == Exit::Clean;
    let last = if is_lost { "INCOMPLETE, however: an output could not be written.\n" } else { "" };
    match written.and(super::print(format_args!("{summary}{last}"))) {
        Err(error) if exit == Exit::Findings => Err(Error { exit, ..error }),
        done => done.map(|()| exit),
    }
}
