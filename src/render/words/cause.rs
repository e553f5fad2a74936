//! A cause in words.

use super::summary::{Item, Medium, Weight};
use crate::judge::Verdict;
use crate::ops::OPS;
use crate::report::Environment;
use crate::report::causes::Cause;
use crate::report::drift::{Change, Drift};
use crate::report::exposure::Exposure;
use crate::report::groups::tally;
use crate::text::{all_of, count, excerpt, printable, rough, shell_word, some_of, thousands};
use crate::worker::Provider;

impl Exposure {
    /// It follows "Findings" or a count of regressions.
    pub fn place(self) -> &'static str {
        match self {
            Self::RealTensors => "in your job, on its real tensors",
            Self::JobScale => "in your job, at your scales",
            Self::Drift => "in your job, if your values drift",
            Self::Risk => "in your job's modes, on drawn inputs",
            Self::OwnCode => "in your own kernels and functions",
            Self::DefaultPick => "in what frameworks run by default",
            Self::Autotuned => "in modes that an autotuner may pick",
            Self::Asked => "in modes that run only if you ask for them",
            Self::Minor => "of minor size",
            Self::Waived => "under a waiver",
        }
    }

    /// What to know before acting on its findings.
    pub fn caveat(self) -> Option<String> {
        let line =
            "Your scales are unknown. To judge your own values, use `bnaudit run -- COMMAND`.";
        (self == Self::Risk).then(|| line.to_owned())
    }

    pub fn weight(self) -> Weight {
        match self {
            _ if self.is_urgent() => Weight::Urgent,
            Self::Autotuned => Weight::Likely,
            _ => Weight::Aside,
        }
    }
}

impl Cause<'_> {
    /// The mode, or the first of several. Stored tensors go by their file's name.
    fn modes(&self, most: usize) -> String {
        let worst = self.group.worst().result;
        let names = match worst.is_bundle() {
            true => self.group.distinct(|it| Some(excerpt(&it.result.case))),
            false => self.group.distinct(|it| Some(excerpt(it.result.family()))),
        };
        match (names.len(), worst.f16_suffix()) {
            (1, _) => excerpt(&self.group.mode()),
            (_, Some(suffix)) => excerpt(&format!("{}/*{suffix}", worst.backend())),
            _ => some_of(&names, most),
        }
    }

    /// What sets it off, as a clause and in a word.
    fn trigger(&self) -> (String, String) {
        let inputs = excerpt(&self.group.worst().inputs());
        let worst = self.group.worst().result;
        // Its inputs were drawn with all else, and values seldom cause a crash.
        let is_drawn_crash = worst.drawn && worst.verdict == Verdict::Crashed;
        let is_ordinary =
            is_drawn_crash || inputs == "normal" || self.group.inputs().contains(&"normal".into());
        match (inputs.as_str(), self.contrast.conditions.first()) {
            ("your scales", _) => ("at your scales".into(), inputs),
            ("real tensors", _) => ("on real tensors".into(), inputs),
            (_, Some(it)) if is_ordinary && it.key == "offset" => {
                (format!("on misaligned tensors ({})", it.short()), "misaligned".into())
            }
            (_, Some(it)) if is_ordinary => (format!("with {}", it.short()), it.short()),
            _ if is_drawn_crash => ("on a drawn case".into(), "drawn".into()),
            _ => (format!("on {inputs} inputs"), inputs),
        }
    }

    /// `cudnn/persistent batchnorm`.
    pub fn name(&self) -> String {
        format!("{} {}", self.modes(1), excerpt(&self.group.worst().result.op))
    }

    /// `8 of 8 cases with p=0.25`.
    fn share(&self) -> String {
        let (flagged, contrast) = (self.group.cases_flagged(), &self.contrast);
        let mut line = match contrast.cases {
            0 => count(flagged, "case"),
            all => format!("{} of {}", thousands(flagged), count(all.max(flagged), "case")),
        };
        if contrast.needs_inputs {
            line += " with those inputs";
        }
        if let [first, ..] = contrast.conditions[..] {
            let all: Vec<_> = contrast.conditions.iter().map(|it| it.explained()).collect();
            line += &format!(" with {}", all_of(&all));
            if contrast.is_only_value {
                line += &format!(", and no other {} was tried", excerpt(first.key));
            }
        }
        line
    }

    fn dtype(&self) -> String {
        excerpt(self.group.worst().result.dtype().unwrap_or("its dtype"))
    }

    /// The worst case: `gradient dbeta is 366% off in f32 on tiny-gradients inputs`.
    pub fn problem(&self) -> String {
        format!("{} in {} {}", self.group.worst().plain_symptom(), self.dtype(), self.trigger().0)
    }

    /// `first destroying at dy 100× smaller than yours`.
    fn distance(&self, environment: &Environment) -> Option<String> {
        let (result, Drift { tensor, change, factor }) = self.first_fault?;
        let times = if factor < 1e6 { thousands(factor.round() as usize) } else { rough(factor) };
        let way = match change {
            Change::Smaller => format!("{tensor} {times}× smaller than yours"),
            Change::Larger => format!("{tensor} {times}× larger than yours"),
            Change::OffCentre => format!("{tensor} with a mean of {times}× its spread"),
            Change::Below => {
                let own = environment.job.as_ref()?.lowest_logit?;
                format!("a mean {tensor} of -{times}, and your lowest row has {own:.0}")
            }
        };
        // Only a few logits are tried, so the fault may begin well before.
        let first = if change == Change::Below { "" } else { "first " };
        Some(format!("{first}{} at {way}", result.verdict))
    }

    /// The cases, layers and aliases that show it.
    fn extent(&self, medium: Medium) -> Vec<String> {
        let (group, worst) = (&self.group, self.group.worst().result);
        let mut parts = Vec::new();
        if !worst.is_bundle() {
            let (flagged, inputs) = (group.cases_flagged(), group.inputs());
            let dtypes = group.distinct(|finding| finding.result.dtype());
            let mut line = self.share();
            if dtypes.len() > 1 {
                line += &format!(", in {}", all_of(&dtypes));
            }
            if self.repeats > 0 {
                line += &format!(", and {}", count(self.repeats, "harsher case"));
            }
            parts.push(line);
            if self.contrast.lacks_sound_case && !worst.has_real_tensors() {
                parts.push("no sound case was tried, so the trigger is unknown".into());
            }
            let smallest = self.smallest.filter(|_| flagged > 1).and_then(|it| it.field("shape"));
            parts.extend(smallest.map(|shape| format!("the smallest is {}", excerpt(shape))));
            parts.extend(
                (inputs.len() > 1).then(|| format!("inputs: {}", some_of(&inputs, medium.most(3)))),
            );
        }
        let layers: Vec<_> = group.layers().into_iter().map(excerpt).collect();
        parts.extend(
            (!layers.is_empty()).then(|| format!("in {}", some_of(&layers, medium.most(2)))),
        );
        let own = group.distinct(|finding| Some(finding.result.family()));
        let aliases = tally(self.aliases.iter().map(|result| result.family()));
        // A mode that shares the kernel only on other cases may be the one that is named as ok.
        let sound = group.worst().sound.map(|result| result.mode.as_str());
        let aliases = aliases.iter().filter(|it| !own.contains(&it.0) && Some(it.0) != sound);
        let aliases: Vec<_> = aliases.map(|it| excerpt(it.0)).collect();
        parts.extend(
            (!aliases.is_empty())
                .then(|| format!("same kernel as {}", some_of(&aliases, medium.most(2)))),
        );
        if worst.traits.provider == Provider::Bnaudit {
            parts.push("one of bnaudit's own kernels, which no framework runs".into());
        }
        parts
    }

    /// The command that measures what a finding in a PyTorch job costs its model.
    fn impact(&self, environment: &Environment) -> Option<String> {
        let job = environment
            .job
            .as_ref()
            .filter(|job| !job.torch.is_empty() && !job.command.is_empty())?;
        let (op, job) = (shell_word(&self.group.worst().result.op), &job.command);
        let line =
            format!(r"bnaudit impact --metric 'accuracy (\S+)' --ops {op} -- {job} ARGUMENTS");
        let is_routed = OPS.iter().any(|op| op.name == self.group.worst().result.op);
        (self.exposure.is_job() && is_routed).then(|| printable(&line))
    }

    pub fn item(&self, environment: &Environment, medium: Medium) -> Item {
        let (worst, dtype, inputs) = (self.group.worst(), self.dtype(), self.trigger().1);
        let result = worst.result;
        let distance = self.distance(environment).map(|it| format!("; {it}")).unwrap_or_default();
        let cases = self.group.cases_flagged();
        let details = [self.extent(medium), worst.measures()].map(|parts| parts.join("; "));
        let remedy = match (self.remedy, &result.waived) {
            (_, Some(reason)) if self.exposure == Exposure::Waived => {
                Some(format!("Waived: {reason}"))
            }
            (Some(remedy), _) => Some(remedy.sentence(cases)),
            _ if result.is_bundle() => None,
            _ => Some("No change that you can make was audited ok on these cases.".into()),
        };
        let with_repro =
            self.group.findings.iter().map(|it| it.result).find(|it| it.repro.is_some());
        let safe = self.remedy.filter(|it| it.cured >= cases && it.own_faults == 0);
        Item {
            verdict: Some(result.verdict),
            subject: format!("{}, {}", self.modes(medium.most(1)), self.group.operation()),
            problem: self.problem() + &distance,
            brief: format!(
                "{} {}: {} ({dtype}, {inputs}){distance}",
                self.modes(1),
                result.op,
                worst.symptom()
            ),
            hint: safe.map(|remedy| remedy.action().replace(&format!("{}/", result.backend()), "")),
            details: details.into_iter().filter(|line| !line.is_empty()).collect(),
            remedy,
            paste: self.remedy.map(|remedy| remedy.paste(environment)).unwrap_or_default(),
            instead: self.remedy.map(|remedy| remedy.example.1.mode.clone()),
            op: result.op.clone(),
            dtypes: self.group.distinct(|it| it.result.dtype().map(str::to_owned)),
            results: self.results().map(|it| [it.case.clone(), it.mode.clone()]).collect(),
            commands: [medium.rerun(environment, with_repro.or(self.smallest).unwrap_or(result))]
                .into_iter()
                .chain(self.impact(environment))
                .collect(),
            target: [result.case.clone(), result.mode.clone()],
        }
    }
}
