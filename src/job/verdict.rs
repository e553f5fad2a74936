//! From a worker's answer to the result of a job's call.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::coverage::Kinds;
use super::spool::Label;
use crate::audit::judge_pass;
use crate::case::{Case, Id, Recording};
use crate::import::fields_of;
use crate::judge::{
    self, Arithmetic, Comparator, Expected, Number, OutputResult, Slicing, Terms, Verdict,
    finite_rms,
};
use crate::ops::{self, Pass};
use crate::report::ModeResult;
use crate::report::groups::group_by;
use crate::tensor::bundle::Bundle;
use crate::tensor::{Dtype, Fold, Tensor, Tensors};
use crate::text;
use crate::worker::{Provider, Traits};

pub const GRAPH: &str = "graph";
const MODE: &str = "job/as-run";
/// It ends each id, so that none is that of a seeded case.
const INPUTS: &str = "inputs=as-run";
/// Shorter rows are judged together, since the RMS of a few elements says little.
const SHORTEST_ROW: usize = 16;

/// What the file beside a parcel holds.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Bundle {
        pass: String,
        outputs: Vec<String>,
    },
    /// For each output by its number: `actual`, `value` and `budget`.
    Values {
        outputs: Vec<Output>,
        coarsest: Option<Dtype>,
    },
}

#[derive(Debug, Deserialize)]
pub struct Output {
    name: String,
    /// Any other must equal its value.
    is_real: bool,
    /// Its own and the right one, in place of its tensors, if they differ or are empty.
    shapes: Option<[Vec<usize>; 2]>,
}

#[derive(Debug)]
pub enum Unanswered {
    /// The call has no answer to compare with. Its kind counts as not judged.
    NoReference(String),
    /// The same, because its true values are NaN or a tie.
    NoValues,
    /// bnaudit has failed, so the audit is incomplete.
    Lost(String),
}

impl Unanswered {
    pub fn reason(&self) -> &str {
        match self {
            Self::NoReference(reason) | Self::Lost(reason) => reason,
            Self::NoValues => "NaN or a tie leaves it without an answer",
        }
    }
}

pub struct Outcome {
    pub result: ModeResult,
    /// The budget of its median output as a share of the values, where that comes from noise.
    pub budget_share: f64,
}

/// One parcel.
pub struct Judged {
    pub label: Label,
    pub outcome: Result<Outcome, Unanswered>,
    /// Kept if it was flagged.
    pub parcel: Option<PathBuf>,
}

/// The worst parcel of one case id.
pub struct Call {
    pub label: Label,
    pub result: ModeResult,
    pub parcel: Option<PathBuf>,
}

fn case_id(label: &Label) -> Result<String, String> {
    let id = match ops::named(&label.op) {
        Ok(_) => Case::from_fields(fields_of(&label.op, &label.keys))
            .map_err(|e| e.to_string())?
            .to_string(),
        Err(_) => {
            let keys = label
                .keys
                .iter()
                .map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().into()));
            Id(&[("op".to_owned(), label.op.clone())].into_iter().chain(keys).collect::<Vec<_>>())
                .to_string()
        }
    };
    Ok(format!("{id},{INPUTS}"))
}

pub fn of(label: &Label, answer: &Answer, file: &Path) -> Result<Outcome, Unanswered> {
    let bundle = Bundle::open(file).map_err(|error| Unanswered::Lost(error.message))?;
    let tensors = bundle.load(bundle.tensors.keys().map(String::as_str));
    let tensors = tensors.map_err(|error| Unanswered::Lost(error.message))?;
    let judged = match answer {
        Answer::Bundle { pass, outputs } => of_bundle(file, &tensors, pass, outputs),
        Answer::Values { outputs, coarsest } => {
            of_values(&tensors, outputs, *coarsest, label.sampled)
        }
    };
    let no_reference = |cause: String| Unanswered::NoReference(text::without_paths(&cause));
    let (mut outputs, arithmetic, budget_share) = judged.map_err(no_reference)?;
    for (number, output) in outputs.iter_mut().enumerate().filter(|_| label.sampled) {
        let tensor = tensors.get(&output.name).or(tensors.get(&format!("{number}.actual")));
        output.sampled = output.sampled.or(tensor.map(|tensor| tensor.len() as u64));
    }
    let mut result = ModeResult {
        case: case_id(label).map_err(no_reference)?,
        name: Some(label.layer.clone()),
        inputs_digest: format!("{:016x}", tensors.digest()),
        op: label.op.clone(),
        pass: label.pass().to_owned(),
        mode: MODE.to_owned(),
        traits: Traits::of(Provider::Job),
        used: true,
        arithmetic,
        verdict: judge::verdict(&outputs),
        outputs,
        ..ModeResult::default()
    };
    result.minor = result.is_minor_by_itself();
    match result.verdict {
        Verdict::Skipped if result.outputs.iter().any(|output| output.ill_conditioned) => {
            Err(no_reference("too ill-conditioned".into()))
        }
        Verdict::Skipped => Err(Unanswered::NoValues),
        _ => Ok(Outcome { result, budget_share }),
    }
}

type Measured = (Vec<OutputResult>, Arithmetic, f64);

fn of_bundle(
    file: &Path,
    tensors: &Tensors,
    pass: &str,
    outputs: &[String],
) -> Result<Measured, String> {
    let recording = Recording::open(file).map_err(|error| error.message)?;
    let pass = Pass::parse(pass, recording.problem.op())?;
    Ok((judge_pass(&recording, tensors, pass, outputs)?, recording.arithmetic, 0.0))
}

fn of_values(
    tensors: &Tensors,
    outputs: &[Output],
    coarsest: Option<Dtype>,
    is_sampled: bool,
) -> Result<Measured, String> {
    let (mut results, mut shares) = (Vec::new(), Vec::new());
    for (number, Output { name, is_real, shapes }) in outputs.iter().enumerate() {
        if let Some([own, right]) = shapes {
            if own != right && is_sampled {
                return Err("a part of it is not a call of its own".into());
            }
            let reason = format!("its shape is {own:?}, and must be {right:?}");
            let result = exactly((own != right).then_some((f64::INFINITY, reason)));
            results.push(OutputResult { name: name.clone(), ..result });
            continue;
        }
        let part = |part| tensors.need(&format!("{number}.{part}"));
        let (actual, value, budget) =
            (part("actual")?, part("value")?.to_f64(), part("budget")?.to_f64());
        if [value.len(), budget.len()] != [actual.len(); 2] || value.is_empty() {
            return Err(format!("the worker's tensors for `{name}` differ in size"));
        }
        let result = if *is_real {
            let [size, spread] = [&value, &budget].map(|all| finite_rms(all.iter().copied()));
            shares.extend((size > spread).then(|| spread / size));
            let expected = expected(&actual.shape, (value, budget), coarsest.unwrap_or(Dtype::F32));
            Comparator::new(expected).judge(actual, Arithmetic::Native)?
        } else {
            equality(actual, &value)
        };
        results.push(OutputResult { name: name.clone(), ..result });
    }
    shares.sort_by(f64::total_cmp);
    Ok((results, Arithmetic::Native, shares.get(shares.len() / 2).copied().unwrap_or(0.0)))
}

/// An image is judged by channel and a matrix by row. Its budgets come from rounding to `rounded`.
fn expected(shape: &[usize], held: (Vec<f64>, Vec<f64>), rounded: Dtype) -> Expected {
    let (channels, rows) = (Fold::channels(shape), Fold::around(shape, shape.len() - 1));
    let slices = match shape.len() {
        4.. if channels.lines() >= SHORTEST_ROW => (channels, Slicing::Channels),
        2.. if rows.mid >= SHORTEST_ROW => (rows, Slicing::Rows),
        _ => (Fold { outer: 1, mid: 1, inner: held.0.len() }, Slicing::Channels),
    };
    let terms =
        Terms::rounded(held.1.iter().map(|budget| budget / rounded.unit_roundoff()), rounded);
    Expected { terms, ..Expected::new("an output", shape, slices, None, held) }
}

/// For whole numbers and truth values. A choice near a tie has NaN as its value.
fn equality(actual: &Tensor, value: &[f64]) -> OutputResult {
    let unjudged = value.iter().filter(|value| value.is_nan()).count();
    let wrong = value.iter().zip(actual.to_f64()).filter(|(a, b)| !a.is_nan() && *a != b).count();
    let reason = format!("it must be exact, and is not in {}", text::count(wrong, "element"));
    let result = exactly((wrong > 0).then_some((wrong as f64 / value.len() as f64, reason)));
    let verdict = if unjudged == value.len() { Verdict::Skipped } else { result.verdict };
    OutputResult { verdict, ..result }
}

/// An output that has no budget, with its error and the reason if it is wrong.
fn exactly(fault: Option<(f64, String)>) -> OutputResult {
    let (error, reason) = fault.unzip();
    OutputResult {
        verdict: if reason.is_some() { Verdict::Destroying } else { Verdict::Ok },
        relative_error: Number(error.unwrap_or(0.0)),
        budget_ratio: Number(if reason.is_some() { f64::INFINITY } else { 0.0 }),
        reason,
        ..OutputResult::default()
    }
}

/// One result for each case id: the worst of the layers, processes and kinds of values that share it.
pub fn merged(judged: Vec<Judged>, kinds: &Kinds) -> Vec<Call> {
    let calls = judged.into_iter().filter_map(|Judged { label, outcome, parcel }| {
        Some(Call { label, result: outcome.ok()?.result, parcel })
    });
    let worst = |mut alike: Vec<Call>| {
        let own = group_by(alike.iter(), |call| (call.label.process, call.label.kind));
        let calls = own.iter().map(|same| kinds.calls(&same[0].label)).sum();
        let rank = |call: &Call| (call.result.verdict, !call.result.minor, call.parcel.is_some());
        alike.sort_by(|a, b| rank(a).cmp(&rank(b)).then(a.result.by_gravity(&b.result)));
        let mut worst = alike.pop()?;
        alike.iter().rev().for_each(|call| worst.result.note_lesser_call(&call.result));
        worst.result.calls = Some(calls);
        Some(worst)
    };
    group_by(calls, |call| call.result.case.clone()).into_iter().filter_map(worst).collect()
}
