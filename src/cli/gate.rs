use std::path::{Path, PathBuf};

use super::diff::Growth;
use super::job::JobArgs;
use super::output::{Outputs, all_written, settle};
use super::policy::PolicyArgs;
use super::selection::{Selection, Side};
use crate::audit::{Baseline, Timing};
use crate::backends::python::Interpreter;
use crate::config::Suite;
use crate::diff::{self, Diff};
use crate::error::{Error, Exit, Result};
use crate::render::terminal;
use crate::report::{Report, Scope};
use crate::worker::{Device, DeviceChoice};
use crate::{signals, text};

const EXAMPLES: &str = "\
Examples:
  bnaudit gate --old venv-old --new venv-new                          each with its own PyTorch and cuDNN
  bnaudit gate --old /opt/cudnn-9.14 --new /opt/cudnn-9.19 --python .venv    one PyTorch on each cuDNN
  bnaudit gate --old /opt/cudnn-9.14 --new /opt/cudnn-9.19 --config job.toml --out diff.md
  bnaudit gate --old venv-old --new venv-new -- python train.py       every call of your own job
  bnaudit gate --old before.json --new .venv --save-new after.json    across drivers or machines

Exit codes: 0 no regression, 1 a regression, 2 bad input, 3 coverage lost or nothing upgraded.";

const NOT_UPGRADED: &str = "nothing was upgraded: both sides have the same libraries, driver, GPU \
    and numerics variables. Check --old and --new, or give --allow-unchanged";

const WITHOUT_PYTORCH: &str =
    "not covered: PyTorch's own kernels, attention and compiled code. Add --python ENV";

/// Audit two environments or cuDNN libraries on the same inputs, and fail if the new one is worse
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The environment or cuDNN in use, or a stored report of it, which then supplies the config
    #[arg(long, value_name = "ENV|CUDNN|REPORT")]
    old: PathBuf,
    /// What to move to: a Python environment, or cuDNN's library file or folder
    #[arg(long, value_name = "ENV|CUDNN")]
    new: PathBuf,
    /// Write the old side's report. May be repeated
    #[arg(long, value_name = "FILE")]
    save_old: Vec<PathBuf>,
    /// Write the new side's report, which can be the next --old. May be repeated
    #[arg(long, value_name = "FILE")]
    save_new: Vec<PathBuf>,
    /// Let a gate pass although its two sides have the same libraries, driver and GPU
    #[arg(long)]
    allow_unchanged: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    growth: Growth,
    #[command(flatten)]
    policy: PolicyArgs,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    job: JobArgs,
}

pub fn execute(mut args: Args) -> Result<Exit> {
    if is_report(&args.new) {
        let cause =
            "--new takes an environment or a cuDNN. Compare two reports with `bnaudit diff`";
        return Err(Error::in_file(&args.new, cause));
    }
    let stored = is_report(&args.old).then(|| Report::load(&args.old)).transpose()?;
    let suite = match &stored {
        Some(report) => inherit(&mut args.selection, report, &args.old)?,
        None => None,
    };
    let mut sides = args.sides(stored.as_ref());
    let written = Outputs::from([args.outputs.paths(), &args.save_new, &args.save_old].concat());
    args.job.narrow(&mut args.selection);
    if args.job.is_given() {
        written.check(&[vec![&*args.old], args.policy.files()].concat())?;
        args.policy.within(Scope::Used, &[])?;
    }
    let ran = args.job.run(&args.selection, &mut sides)?;
    let suite = suite.or_else(|| ran.last().map(|new| new.neighbours.clone()));
    let mut audit = args.selection.audit(suite, &sides, written.paths())?;
    if args.selection.list {
        return args.selection.print_cases(&audit);
    }
    written
        .check(&[vec![&*args.old], args.selection.files(&audit), args.policy.files()].concat())?;
    let policy = args.policy.within(audit.scope, &audit.suite.waivers)?;
    if let Some(report) = &stored {
        check_files(&audit.suite, report)?;
        audit.baseline = Baseline::of(report).into();
    }
    if !audit.suite.is_built_in() {
        audit.timing = Timing::Fixes;
    }

    let finished = audit.run()?;
    let first_fresh = usize::from(stored.is_some());
    let mut reports: Vec<_> = stored.into_iter().chain(finished.reports).collect();
    ran.into_iter().zip(&mut reports[first_fresh..]).for_each(|(ran, report)| ran.add_to(report));
    if let [old, new] = &reports[..] {
        let first = Diff::new(old, new, &policy, args.growth.factor);
        let (doubtful, slower) = (first.doubtful_modes(), first.slower_modes());
        if !doubtful.is_empty() && !signals::interrupted() {
            audit.rerun(&doubtful, &mut reports[first_fresh..])?;
        }
        if !slower.is_empty() && !signals::interrupted() {
            audit.retime(&slower, &mut reports[1])?;
        }
    }
    reports[first_fresh..].iter_mut().for_each(|report| policy.apply(report));
    let [old, new] = &reports[..] else {
        return Err(Error::incomplete("the audit did not give a report for each side"));
    };
    let mut diff = Diff::new(old, new, &policy, args.growth.factor);
    let is_unchanged = diff::is_same_stack(&old.environment, &new.environment);
    if old.complete && new.complete && is_unchanged && !args.allow_unchanged {
        diff.lose(None, NOT_UPGRADED);
    }

    if sides.iter().all(|side| side.python.is_none()) {
        diff.warnings.insert(0, WITHOUT_PYTORCH.to_owned());
    }
    let saved = [
        Outputs::from(args.save_old).write(old),
        match args.save_new.is_empty() {
            true => Ok(()),
            false => Outputs::from(args.save_new).write(&diff.next_baseline(new)),
        },
        args.outputs.write(&diff),
    ];
    let written = all_written(saved);
    if let Some(journal) = finished.journal.filter(|_| written.is_ok()) {
        journal.remove();
    }
    settle(written, &terminal::diff(&diff, args.outputs.verbose), diff.exit())
}

impl Args {
    /// The sides that are run. Without `--python`, each runs its own PyTorch if both have one.
    fn sides(&self, stored: Option<&Report>) -> Vec<Side> {
        let paths = if stored.is_some() { vec![&self.new] } else { vec![&self.old, &self.new] };
        let python = &self.selection.python;
        let are_environments = python.is_none()
            && stored.is_none_or(|report| report.environment.has_framework())
            && paths.iter().all(|path| Interpreter::with_torch_at(path).is_some());
        let side = |path: &PathBuf| match are_environments {
            true => Side { cudnn: None, python: Some(path.clone()) },
            false => Side { cudnn: Some(path.clone()), python: python.clone() },
        };
        paths.into_iter().map(side).collect()
    }
}

fn is_report(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    name.ends_with(".json") || name.ends_with(".json.gz")
}

/// Selects what the stored report audited, as far as no flag says otherwise. Whatever a flag
/// leaves out is lost coverage in the diff.
fn inherit(selection: &mut Selection, report: &Report, path: &Path) -> Result<Option<Suite>> {
    let environment = &report.environment;
    if selection.modes.is_empty() {
        selection.modes.clone_from(&environment.modes);
    }
    if selection.cases.is_empty() {
        selection.cases.clone_from(&environment.cases);
    }
    if selection.ops.is_empty() {
        selection.ops.clone_from(&environment.ops);
    }
    selection.stored_search.clone_from(&report.search);
    if environment.device == Device::Host.kind() {
        selection.device.get_or_insert(DeviceChoice::Named(Device::Host));
    }
    selection.scope.get_or_insert(environment.scope);
    selection.shard = selection.shard.or(report.shard);
    if selection.config.is_some() || selection.suite.is_some() {
        return Ok(None);
    }
    if environment.config.is_none() && environment.cases.is_empty() {
        let cause = "holds no config to run again. Give a report of `bnaudit run`, or --config";
        return Err(Error::in_file(path, cause));
    }
    let moved = |error| {
        let fix = "Run this in the folder that the report was made in, or give --config";
        Error::in_file(path, format!("{error}. {fix}"))
    };
    let suite = Suite::from_report(report).map_err(moved)?;
    suite.check_code_against(&environment.files).map(|()| Some(suite))
}

/// A changed bundle or kernel would pass for a change of the library.
fn check_files(suite: &Suite, stored: &Report) -> Result<()> {
    for (name, hash) in suite.files.hashes()? {
        if stored.environment.files.get(&name).is_some_and(|recorded| *recorded != hash) {
            return Err(Error::incomplete(format!(
                "{} is not the file that the old report was made from: its SHA-256 differs. \
                 Restore it, or audit the old side again",
                text::printable(&name)
            )));
        }
    }
    Ok(())
}
