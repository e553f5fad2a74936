//! What sets flagged cases apart from those on which the same mode is sound.

use std::collections::HashSet;

use super::ModeResult;
use super::findings::Finding;
use super::groups::group_by;

/// Keys of a case id that a summary gives in another way, or that are too fine to describe a cause.
const NO_CONDITIONS: [&str; 8] =
    ["op", "pass", "dtype", "inputs", "shape", "filter", "seed", "bundle"];
const MOST_CONDITIONS: usize = 3;
/// Fewer drawn cases than this have something rare in common by luck.
const FEWEST_DRAWN: usize = 3;
/// How often luck alone may give a search's findings a trigger that sets them apart.
const MOST_LUCK: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Condition<'a> {
    pub key: &'a str,
    pub value: Value<'a>,
}

/// The most telling come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value<'a> {
    NotPositive,
    Is(&'a str),
    /// Whatever is not the key's default.
    Unusual,
}

impl<'a> Condition<'a> {
    fn holds(self, result: &ModeResult) -> bool {
        result.field(self.key).is_some_and(|own| match self.value {
            Value::NotPositive => own.parse().is_ok_and(|number: f64| number <= 0.0),
            Value::Is(value) => own == value,
            Value::Unusual => true,
        })
    }

    fn all_of(result: &'a ModeResult) -> impl Iterator<Item = Self> {
        let pairs = result.case.split(',').filter_map(|pair| pair.split_once('='));
        let pairs = pairs.filter(|(key, _)| !key.contains('.') && !NO_CONDITIONS.contains(key));
        let forms = |(key, own)| {
            [Value::NotPositive, Value::Is(own), Value::Unusual].map(|value| Self { key, value })
        };
        pairs.flat_map(forms).filter(|condition| condition.holds(result))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Contrast<'a> {
    /// Together they hold for every flagged case, and for few or none of the sound ones.
    pub conditions: Vec<Condition<'a>>,
    /// There is no condition, but every flagged case has one unusual family of inputs.
    pub needs_inputs: bool,
    /// The cases that ran: all of the mode's, or those with the conditions or inputs.
    pub cases: usize,
    /// Cases ran, and none was sound.
    pub lacks_sound_case: bool,
    /// The first condition is a number, and no case had another but the default.
    pub is_only_value: bool,
}

fn is_sound(result: &ModeResult) -> bool {
    !result.is_finding() || result.minor
}

fn count_cases<'a>(results: impl Iterator<Item = &'a ModeResult>) -> usize {
    HashSet::<_>::from_iter(results.map(|result| &result.case)).len()
}

/// The sound results that are like some flagged one in their pass, dtype and inputs.
fn rivals<'a>(flagged: &[&ModeResult], run: &[&'a ModeResult]) -> Vec<&'a ModeResult> {
    let passes = HashSet::<_>::from_iter(flagged.iter().map(|it| (&it.pass, it.dtype())));
    let inputs = HashSet::<_>::from_iter(flagged.iter().map(|it| it.field("inputs")));
    let is_alike = |it: &&ModeResult| {
        passes.contains(&(&it.pass, it.dtype())) && inputs.contains(&it.field("inputs"))
    };
    run.iter().copied().filter(|it| is_sound(it)).filter(is_alike).collect()
}

fn are_enough(flagged: &[&ModeResult]) -> bool {
    flagged.len() >= FEWEST_DRAWN || flagged.iter().any(|result| !result.drawn)
}

impl<'a> Contrast<'a> {
    /// `run` are all results of the findings' mode.
    pub fn of(findings: &[Finding<'a>], run: &[&ModeResult]) -> Self {
        let flagged: Vec<_> = findings.iter().map(|finding| finding.result).collect();
        let shared = Condition::all_of(flagged[0]).filter(|_| are_enough(&flagged));
        let shared: Vec<_> = shared.filter(|it| flagged.iter().all(|own| it.holds(own))).collect();
        let (mut left, mut conditions) = (rivals(&flagged, run), Vec::new());
        while !left.is_empty() && conditions.len() < MOST_CONDITIONS {
            let meeting = |it: &Condition| left.iter().filter(|rival| it.holds(rival)).count();
            let best = shared.iter().copied().min_by_key(meeting);
            let Some(best) = best.filter(|it| 2 * meeting(it) <= left.len()) else { break };
            left.retain(|rival| best.holds(rival));
            conditions.push(best);
        }
        let (own, sound) = (count_cases(flagged.iter().copied()), count_cases(left.into_iter()));
        if sound > own {
            conditions.clear();
        }
        let is_only = |it: &Condition| match it.value {
            Value::Is(own) if own.parse::<f64>().is_ok() => {
                run.iter().all(|result| result.field(it.key).is_none_or(|other| other == own))
            }
            _ => false,
        };
        let family = flagged[0].field("inputs");
        let is_alike = |it: &&ModeResult| it.field("inputs") == family;
        let needs_inputs = conditions.is_empty()
            && family.is_some()
            && flagged.iter().all(is_alike)
            && !run.iter().all(is_alike);
        Self {
            needs_inputs,
            cases: if conditions.is_empty() {
                count_cases(run.iter().copied().filter(|it| !needs_inputs || is_alike(it)))
            } else {
                own + sound
            },
            lacks_sound_case: !run.is_empty() && !run.iter().any(|result| is_sound(result)),
            is_only_value: conditions.first().is_some_and(is_only),
            conditions,
        }
    }
}

fn has_normal_inputs(result: &ModeResult) -> bool {
    result.field("inputs").is_none() && result.fills().next().is_none()
}

/// A framework's one mode is many kernels, so findings with different triggers are different faults.
pub fn by_trigger<'a>(mut rest: Vec<Finding<'a>>, run: &[&ModeResult]) -> Vec<Vec<Finding<'a>>> {
    let mut parts = Vec::new();
    while let Some(condition) = sure_trigger(&rest, run) {
        parts.push(rest.extract_if(.., |finding| condition.holds(finding.result)).collect());
    }
    let normal = || run.iter().filter(|result| has_normal_inputs(result));
    let [sound, wrong] = [true, false].map(|wanted| {
        let chosen = normal().filter(|result| is_sound(result) == wanted);
        HashSet::<_>::from_iter(chosen.map(|result| result.problem()))
    });
    // The inputs on which a problem fails although it is sound on normal ones.
    let needed = rest.iter().filter(|it| sound.contains(&it.result.problem()));
    let needed = HashSet::<_>::from_iter(needed.filter_map(|it| it.result.field("inputs")));
    let needs_inputs = |it: &mut Finding| {
        it.result.field("inputs").is_some_and(|own| needed.contains(own))
            && !wrong.contains(&it.result.problem())
    };
    if rest.iter().any(|finding| has_normal_inputs(finding.result)) {
        parts.push(rest.extract_if(.., needs_inputs).collect());
    }
    parts.push(rest);
    parts.retain(|part: &Vec<_>| !part.is_empty());
    parts
}

/// The condition under which the mode fails most often, on normal inputs too, and is never sound.
fn sure_trigger<'a>(findings: &[Finding<'a>], run: &[&ModeResult]) -> Option<Condition<'a>> {
    let normal = findings.iter().map(|it| it.result).filter(|it| has_normal_inputs(it));
    let all = group_by(normal.flat_map(Condition::all_of), |&condition| condition);
    let tried = all.len() as f64;
    let measure = |same: Vec<Condition<'a>>| {
        let flagged = findings.iter().map(|it| it.result).filter(|it| same[0].holds(it));
        let flagged: Vec<_> = flagged.collect();
        let rivals = if are_enough(&flagged) { rivals(&flagged, run) } else { Vec::new() };
        let is_sure = !rivals.is_empty() && !rivals.iter().any(|rival| same[0].holds(rival));
        // Among many conditions, a rare one holds for flagged draws alone by chance.
        let share = findings.len() as f64 / (findings.len() + rivals.len()) as f64;
        let is_luck = flagged.iter().all(|result| result.drawn)
            && tried * share.powf(flagged.len() as f64) > MOST_LUCK;
        (is_sure && !is_luck).then_some((same[0], flagged.len()))
    };
    all.into_iter().filter_map(measure).min_by_key(|it| std::cmp::Reverse(it.1)).map(|it| it.0)
}
