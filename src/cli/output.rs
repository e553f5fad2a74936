//! `--out`: files that are checked before any work, and replaced whole or not at all.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fs, iter};

use crate::audit::Journal;
use crate::error::{Error, Exit, Result};
use crate::policy::Policy;
use crate::report::{self, Document, Format, Report};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Outputs {
    /// Write the outcome as .json, .json.gz, .csv, .html, .md or .xml (JUnit). May be repeated
    #[arg(long = "out", value_name = "FILE")]
    out: Vec<PathBuf>,
}

impl From<Vec<PathBuf>> for Outputs {
    fn from(out: Vec<PathBuf>) -> Self {
        Self { out }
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
            if inputs.iter().any(|input| same_file(input, &Journal::path_for(path))) {
                return Err(Error::in_file(
                    path,
                    "its journal would overwrite an input. Choose another path",
                ));
            }
            if self.out[..i].iter().any(|earlier| same_file(earlier, path)) {
                return Err(Error::in_file(path, "is named twice as an output. Keep one"));
            }
        }
        Ok(())
    }

    /// An incomplete audit must replace an older report, or that would pass for today's. So a
    /// complete one is first copied to `previous-NAME`.
    pub fn write_report(&self, report: &Report) -> Result<()> {
        let is_whole_report = |path: &&PathBuf| {
            !report.complete && path.is_file() && Report::load(path).is_ok_and(|old| old.complete)
        };
        for path in self.out.iter().filter(is_whole_report) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let copy = path.with_file_name(format!("previous-{name}"));
            write_atomic(&copy, &fs::read(path).map_err(|e| unwritten(&copy, e.to_string()))?)?;
            super::warn(format_args!("the older, complete report is now {}", copy.display()));
        }
        self.write(report)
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
        settle(written, &report::summary(&report, policy), policy.exit(&report))
    }

    /// Writes the files and prints the summary.
    pub fn deliver(&self, document: &impl Document, summary: &str, exit: Exit) -> Result<Exit> {
        settle(self.write(document), summary, exit)
    }

    /// Tries every file, so that one bad disk does not cost the others.
    pub fn write(&self, document: &impl Document) -> Result<()> {
        let write = |path: &PathBuf| {
            let bytes = Format::of(path)?.render(document).map_err(|e| unwritten(path, e))?;
            write_atomic(path, &bytes)
        };
        all_written(self.out.iter().map(write))
    }
}

/// One error that names every write that failed.
pub fn all_written(writes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let failures: Vec<_> = writes.into_iter().filter_map(Result::err).map(|e| e.message).collect();
    if failures.is_empty() { Ok(()) } else { Err(Error::incomplete(failures.join("\n"))) }
}

/// Prints the summary. Output that was lost is no clean exit, and does not hide a finding.
pub fn settle(written: Result<()>, summary: &str, exit: Exit) -> Result<Exit> {
    match written.and(super::print(summary)) {
        Err(error) if exit == Exit::Findings => Err(Error { exit, ..error }),
        done => done.map(|()| exit),
    }
}

/// Refuses a path that cannot be written or is one of `inputs`. It leaves nothing behind.
pub fn check_writable(path: &Path, inputs: &[&Path]) -> Result<()> {
    let refuse = |cause: String| Err(Error::in_file(path, format!("{cause}. Choose another path")));
    if let Some(input) = inputs.iter().find(|input| same_file(input, path)) {
        return refuse(format!("would overwrite {}, which this command uses", input.display()));
    }
    let target = resolve(path);
    match fs::metadata(&target) {
        Ok(found) if found.is_dir() => return refuse("is a folder".into()),
        Ok(found) if !found.is_file() => return Ok(()),
        Ok(found) if found.permissions().readonly() => return refuse("is read-only".into()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            return refuse(format!("cannot be written: {error}"));
        }
        _ => {}
    }
    match scratch_beside(&target).map_err(|error| error.kind()) {
        Ok(_) => Ok(()),
        Err(io::ErrorKind::NotFound) => {
            Err(Error::in_file(path, "cannot be written: its folder does not exist. Create it"))
        }
        Err(cause) => refuse(format!("cannot be written: {cause}")),
    }
}

/// Replaces the file in one step. After a failure it is as it was.
pub fn write_atomic(path: &Path, bytes: &[u8]) -> Result<()> {
    let target = resolve(path);
    let write = || -> io::Result<()> {
        let existing = fs::metadata(path).ok();
        // Renaming over a pipe or a device would remove it.
        if existing.as_ref().is_some_and(|found| !found.is_file()) {
            return fs::write(path, bytes);
        }
        let mut scratch = scratch_beside(&target)?;
        if let Some(found) = existing {
            // Some network file systems refuse this, and the contents matter more.
            let _ = scratch.as_file().set_permissions(found.permissions());
        }
        scratch.as_file_mut().write_all(bytes)?;
        scratch.as_file().sync_all()?;
        scratch.persist(&target)?;
        Ok(())
    };
    write().map_err(|error| unwritten(path, format!("{error}. Free space or choose another path")))
}

fn unwritten(path: &Path, cause: String) -> Error {
    Error::incomplete(format!("{}: was not written: {cause}", path.display()))
}

fn scratch_beside(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let create = |name: &Path| fs::File::create_new(name);
    tempfile::Builder::new().prefix(".bnaudit-").suffix(".tmp").make_in(folder(path), create)
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file that a path stands for, through links, whether or not it exists yet.
fn resolve(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(folder(link).join(fs::read_link(link).ok()?));
    let end = iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS).last();
    let end = end.unwrap_or_default();
    match (folder(&end).canonicalize(), end.file_name()) {
        (Ok(folder), Some(name)) => folder.join(name),
        _ => end,
    }
}

fn same_file(a: &Path, b: &Path) -> bool {
    resolve(a) == resolve(b)
}
