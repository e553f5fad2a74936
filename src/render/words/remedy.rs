//! A remedy in words, and as a line to paste.

use crate::backends::words::{FRAMEWORK_TITLE, lines};
use crate::judge::Arithmetic;
use crate::report::Environment;
use crate::report::remedy::{Change, Remedy};
use crate::text::{count, excerpt, printable, thousands, time_ratio};

/// What follows advice that is itself at fault on some cases.
pub fn beware(cases: usize) -> String {
    match cases {
        0 => String::new(),
        _ => format!(". Beware: it is destroying on {}", count(cases, "other case")),
    }
}

impl Remedy<'_> {
    /// `use cudnn/spatial`.
    pub fn action(&self) -> String {
        let (from, to) = self.example;
        match self.change {
            Change::NoAutotuning => "turn autotuning off".into(),
            Change::GradientOrder => "give the gradient the output's memory order".into(),
            Change::ChannelsLast => "use channels-last".into(),
            Change::ChannelsFirst => "leave channels-last".into(),
            Change::F32Parameters => "keep the parameters in f32".into(),
            Change::Packed => "copy the sliced inputs".into(),
            Change::F32Sums => "add in f32".into(),
            Change::DefaultPick if to.is_engine() => "use the default engine".into(),
            Change::Mode(_) | Change::DefaultPick | Change::Compile => to
                .traits
                .action
                .as_ref()
                .map_or_else(|| format!("use {}", to.mode), |it| excerpt(it)),
            // Errata reach only what a framework chooses among, and so no engine of a norm.
            Change::OtherEngine if from.is_tunable() => "block the engine".into(),
            Change::OtherEngine => "use another engine".into(),
            Change::F32 => "compute this op in f32".into(),
        }
    }

    /// The action, with the evidence that it works. `cases` is the number that it should cure.
    pub fn sentence(&self, cases: usize) -> String {
        let (from, to) = self.example;
        let mut evidence = match (self.cured, cases) {
            (1, 1) => "ok on this case".into(),
            (2, 2) => "ok on both cases".into(),
            (n, all) if n == all => format!("ok on all {} cases", thousands(all)),
            (n, all) => format!("shown ok on only {} of the {}", thousands(n), count(all, "case")),
        };
        if to.arithmetic == Arithmetic::Tf32 && from.arithmetic != Arithmetic::Tf32 {
            evidence += ", in TF32";
        }
        // An autotuner picks the faulty mode only where that is the fastest.
        let is_timed = |&time: &f64| time > 0.0 && self.change != Change::NoAutotuning;
        let times = to.time_us.zip(from.time_us.filter(is_timed));
        evidence
            .extend(times.map(|(after, before)| format!("; time {}", time_ratio(after / before))));
        format!("Fix: {} ({evidence}){}.", self.action(), beware(self.own_faults))
    }

    pub fn paste(&self, environment: &Environment) -> Vec<String> {
        let (from, to) = self.example;
        let line = match self.change {
            // A log of a library's calls does not say which framework made them.
            Change::NoAutotuning
                if environment.job.as_ref().is_some_and(|job| job.torch.is_empty()) =>
            {
                return vec![format!(
                    "{}, if the job is {FRAMEWORK_TITLE}'s",
                    lines::NO_AUTOTUNING
                )];
            }
            Change::NoAutotuning => lines::NO_AUTOTUNING,
            Change::GradientOrder => lines::GRADIENT_ORDER,
            Change::ChannelsLast if to.rank() == 5 => lines::CHANNELS_LAST_3D,
            Change::ChannelsLast => lines::CHANNELS_LAST,
            Change::ChannelsFirst => lines::CHANNELS_FIRST,
            Change::F32Parameters => lines::F32_PARAMETERS,
            Change::Packed => lines::PACKED,
            Change::F32Sums => lines::F32_SUMS,
            Change::OtherEngine if from.is_tunable() => lines::BLOCK_ENGINES,
            Change::OtherEngine => return Vec::new(),
            Change::F32 => lines::F32,
            Change::Mode(_) | Change::DefaultPick | Change::Compile => {
                let both = from.traits.unselect.iter().chain(&to.traits.select);
                return both.flat_map(|code| code.lines()).map(printable).collect();
            }
        };
        vec![line.to_owned()]
    }
}
