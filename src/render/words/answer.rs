//! The opening of a summary: whose question the audit answers, and what it did not look at.

use crate::backends::words::{FRAMEWORK_TITLE, LIBRARY, component_title};
use crate::error::Exit;
use crate::ops::OPS;
use crate::report::causes::Cause;
use crate::report::exposure::Exposure;
use crate::report::groups::group_by;
use crate::report::{Environment, ModeResult, Scope};
use crate::text::{all_of, count, excerpt, some_of};
use crate::worker::Provider;

/// What the reader runs, as far as the audit knows.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    Job,
    OwnCode,
    Defaults,
    /// Only modes that run on request were judged.
    Selection,
}

impl Focus {
    /// `None` if nothing was judged.
    pub fn of(cases: &[Vec<&ModeResult>]) -> Option<Self> {
        let focus = [Self::Job, Self::OwnCode, Self::Defaults, Self::Selection];
        focus.into_iter().find(|it| cases.iter().flatten().any(|r| r.verdict.ran() && it.holds(r)))
    }

    pub fn holds(self, result: &ModeResult) -> bool {
        match self {
            Self::Job => result.used || result.is_bundle(),
            Self::OwnCode => result.is_own_code(),
            Self::Defaults => result.default_pick,
            Self::Selection => true,
        }
    }

    /// A clause that can be a sentence's subject.
    pub fn subject(self, environment: &Environment) -> String {
        match self {
            Self::Job if environment.is_of_bundles() => "what your program computed".into(),
            Self::Job => "what your job runs".into(),
            Self::OwnCode => "your own code".into(),
            Self::Defaults if environment.has_framework() => {
                format!("what {FRAMEWORK_TITLE} runs by default")
            }
            Self::Defaults => {
                format!("what frameworks run by default in {}", component_title(LIBRARY))
            }
            Self::Selection => "what was audited".into(),
        }
    }

    /// The causes that the reader has to act on.
    pub fn causes<'a, 'b>(self, all: &'b [Cause<'a>]) -> Vec<&'b Cause<'a>> {
        let is_own = |cause: &&Cause| self.holds(cause.group.worst().result);
        all.iter().filter(|cause| cause.exposure < Exposure::Minor).filter(is_own).collect()
    }
}

/// What the last line adds to its counts.
pub fn ending(exit: Exit, environment: &Environment) -> String {
    let host = environment.is_on_host().then_some(" No GPU was audited.");
    let pass = (exit == Exit::Clean).then_some(" This is about accuracy, not speed.");
    host.into_iter().chain(pass).collect()
}

/// The causes that make the command fail, and of those the ones in what the reader runs.
pub fn failing<'a, 'b>(
    focus: Focus,
    causes: &'b [Cause<'a>],
    fails: impl Fn(&ModeResult) -> bool,
) -> [Vec<&'b Cause<'a>>; 2] {
    [false, true].map(|is_own| {
        let counts = |result: &ModeResult| fails(result) && (!is_own || focus.holds(result));
        causes.iter().filter(|cause| cause.results().any(counts)).collect()
    })
}

/// `a, b, c and 4 more`: the worst first, and bnaudit's own kernels last.
pub fn modes_to_avoid(causes: &[&Cause]) -> String {
    let mut sorted = causes.to_vec();
    let is_ours = |cause: &Cause| cause.group.worst().result.traits.provider == Provider::Bnaudit;
    sorted.sort_by(|a, b| {
        is_ours(a).cmp(&is_ours(b)).then(a.group.worst().worst_first(b.group.worst()))
    });
    let names = group_by(sorted.into_iter().map(Cause::name), String::clone);
    some_of(&Vec::from_iter(names.iter().map(|same| &same[0])), 4)
}

pub fn capitalised(sentence: &str) -> String {
    let mut letters = sentence.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// `in attention backward, gradient dq has 64 NaN; 2 more findings follow`.
pub fn lead(causes: &[&Cause], symptom: &str) -> String {
    let Some((first, rest)) = causes.split_first() else { return String::new() };
    let line = format!("in {}, {}", excerpt(&first.group.operation()), symptom);
    match rest.len() {
        0 => line,
        1 => format!("{line}; 1 more finding follows"),
        n => format!("{line}; {} follow", count(n, "more finding")),
    }
}

/// One sentence.
pub fn not_covered(environment: &Environment, cases: &[Vec<&ModeResult>]) -> String {
    let ran = || cases.iter().flatten().filter(|result| result.verdict.ran());
    let (ran_framework, is_job) =
        (ran().any(|it| it.is_framework()), Focus::of(cases) == Some(Focus::Job));
    let absent = OPS.iter().map(|op| op.name).filter(|&op| !ran().any(|result| result.op == op));
    let absent: Vec<_> = absent.collect();
    let hint = if environment.has_framework() { "" } else { " (add --python ENV)" };
    let has_own_calls = ran().any(|result| result.is_as_run());
    let parts = match environment.is_of_bundles() {
        _ if ran().next().is_none() => vec![Some("anything, since no mode ran".into())],
        true => vec![Some("other inputs and other modes than the stored ones".into())],
        false => vec![
            environment.is_on_host().then(|| "any GPU".into()),
            (!ran_framework && !has_own_calls)
                .then(|| format!("{FRAMEWORK_TITLE}'s own kernels{hint}")),
            (environment.scope != Scope::All && !has_own_calls)
                .then(|| format!("modes outside --scope {}", environment.scope.name())),
            (!environment.modes.is_empty()).then(|| {
                let patterns: Vec<_> = environment.modes.iter().map(|it| excerpt(it)).collect();
                format!("modes outside {}", some_of(&patterns, 2))
            }),
            match absent.len() {
                _ if has_own_calls => {
                    Some("later steps, and the calls named under Coverage".into())
                }
                _ if environment.job.is_some() => Some("the job's other ops (see Coverage)".into()),
                0 => Some("other ops and fused graphs".into()),
                n if n + 2 >= OPS.len() => Some("other ops".into()),
                _ => Some(all_of(&absent)),
            },
            (!ran().any(|it| it.drawn)).then(|| "other shapes (add --search N)".into()),
            (!is_job).then(|| "your own model (bnaudit run -- COMMAND)".into()),
        ],
    };
    format!("Not looked at: {}.", parts.into_iter().flatten().collect::<Vec<String>>().join("; "))
}
