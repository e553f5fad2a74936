//! Multiplies a block's lists out into cases.

use serde_json::Value;

use super::Entry;
use super::file::{Axis, Block};
use super::files::Files;
use super::values::{Many, spell};
use crate::case::fields::{self, FieldError, Fields, ensure};
use crate::case::{Case, FAMILIES, Family, Pass, Recording};
use crate::ops::Problem;
use crate::tensor::{Dtype, Layout};
use crate::{limits, text};

/// Fields of a case that go together.
type Choice = Vec<(String, String)>;

/// Config keys whose case field has another name.
const PLURALS: [(&str, &str); 7] = [
    ("shapes", "shape"),
    ("dtypes", "dtype"),
    ("layouts", "layout"),
    ("passes", "pass"),
    ("seeds", "seed"),
    ("offsets", "offset"),
    ("bundles", "bundle"),
];

pub struct Expander<'a> {
    pub seed: u64,
    pub files: &'a mut Files,
    /// Cases that may still be added.
    pub room: usize,
}

impl Expander<'_> {
    /// The block's cases. Lists that were left out are filled in, for the report's copy.
    /// An error's key is the config's.
    pub fn expand(&mut self, op: &str, mut block: Block) -> Result<Vec<Entry>, FieldError> {
        let cases = match block.bundles.clone() {
            Some(bundles) => self.recorded(op, &at("bundles", bundles.texts())?, &mut block),
            None => self.seeded(op, &mut block),
        };
        let cases = cases.map_err(|FieldError { key, cause }| match key.contains('.') {
            true => FieldError::new("inputs", format!("`{}`: {cause}", text::excerpt(&key))),
            false => {
                FieldError::new(PLURALS.iter().find(|p| p.1 == key).map_or(&key, |p| p.0), cause)
            }
        })?;
        let list =
            |key, list: &Option<Many<_>>| at(key, list.as_ref().map(Many::texts).transpose());
        let (modes, used) = (list("modes", block.modes)?, list("used", block.used)?);
        let name = at("name", block.name.as_ref().map(|name| name.text()).transpose())?;
        let calls = block.calls.as_ref().map(|calls| fields::integer(&calls.text()?));
        let calls = at("calls", calls.transpose())?;
        let entry = |(case, layer): (Case, Option<String>)| Entry {
            case,
            name: name.clone().or(layer),
            modes: modes.iter().flatten().map(|mode| mode.to_lowercase()).collect(),
            used: used.iter().flatten().map(|mode| mode.to_lowercase()).collect(),
            calls,
        };
        Ok(cases.into_iter().map(entry).collect())
    }

    fn seeded(
        &mut self,
        op: &str,
        block: &mut Block,
    ) -> Result<Vec<(Case, Option<String>)>, FieldError> {
        let mut axes = vec![vec![vec![("op".to_owned(), op.to_owned())]]];
        axes.extend(given(&block.problem)?);
        let first = Problem::parse(&mut to_fields(axes.iter().flat_map(|axis| axis.first())))?;
        let is_flat = |shape: &Choice| fields::shape(&shape[0].1).is_ok_and(|s| s.len() <= 2);
        let layouts = if axes[1].iter().all(is_flat) { &Layout::ALL[..1] } else { &Layout::ALL };
        let passes = first.op().standard_passes();
        block.passes.get_or_insert_with(|| names(passes.iter().map(|pass| pass.name())));
        block.dtypes.get_or_insert_with(|| names(Dtype::ALL[..3].iter().map(|d| d.name())));
        block.layouts.get_or_insert_with(|| names(layouts.iter().map(|layout| layout.name())));
        let inputs = block.inputs.get_or_insert_with(|| Many::new(first.op().standard_families()));
        let inputs: Result<Vec<_>, _> = at("inputs", inputs.items())?.iter().map(fills).collect();
        let inputs = at("inputs", inputs)?;

        // A family that changes none of a pass's tensors would only repeat `normal`.
        let family = |choice: &Choice| match &choice[..] {
            [(key, name)] if key == "inputs" => Family::parse(name).ok(),
            _ => None,
        };
        let named: Vec<&Family> = inputs.iter().filter_map(family).collect();
        let repeats_normal = |case: &Case| {
            let op = case.op();
            let drawn = |name| op.derived_from(name).unwrap_or(name);
            let tensors: Vec<&str> = op.inputs(case.pass).iter().map(|i| drawn(i.name)).collect();
            let family = case.inputs.family;
            named.contains(&&FAMILIES[0])
                && *family != FAMILIES[0]
                && case.inputs.is_plain()
                && !family.affects(&tensors)
        };
        axes.push(inputs.clone());
        let cases = self.multiply(axes, block, Vec::new())?;
        Ok(cases
            .into_iter()
            .filter(|case| !repeats_normal(case))
            .map(|case| (case, None))
            .collect())
    }

    fn recorded(
        &mut self,
        op: &str,
        paths: &[String],
        block: &mut Block,
    ) -> Result<Vec<(Case, Option<String>)>, FieldError> {
        let clash = block.problem.iter().find(|axis| axis.1.is_some()).map(|axis| axis.0);
        if let Some(key) = clash.or(block.inputs.is_some().then_some("inputs")) {
            return Err(FieldError::new(key, "comes from the bundles. Remove it or `bundles`"));
        }
        let (mut cases, mut stored) = (Vec::new(), Vec::new());
        for path in paths {
            let (name, path) = at("bundles", self.files.add(path))?;
            let recording = at("bundles", Recording::open(&path).map_err(|e| e.message))?;
            let found = recording.problem.op().name();
            let cause = format_args!("{name} holds {found}. Move it to a [[{found}]] block");
            ensure(found == op, "bundles", cause)?;
            let runnable = recording.runnable_passes();
            let cause = format_args!("{name} lacks the inputs of every pass. Save them too");
            ensure(!runnable.is_empty(), "bundles", cause)?;
            let layouts = recording.layouts();
            let defaults = vec![
                ("passes", runnable.iter().map(|pass| pass.name()).collect()),
                ("dtypes", vec![recording.dtype.name()]),
                ("layouts", layouts.iter().map(|layout| layout.name()).collect()),
            ];
            let mut fixed = recording.problem.pairs().0;
            fixed.push(("bundle".to_owned(), name.clone()));
            for case in self.multiply(vec![vec![fixed]], block, defaults)? {
                check_inputs(&recording, &name, case.pass)?;
                cases.push((case, recording.layer.clone()));
            }
            stored.push(name);
        }
        *block.bundles = Some(Many::new(stored));
        Ok(cases)
    }

    /// Every combination. Placements vary fastest, so that cases with one reference are adjacent.
    fn multiply(
        &mut self,
        mut axes: Vec<Vec<Choice>>,
        block: &Block,
        defaults: Vec<(&str, Vec<&str>)>,
    ) -> Result<Vec<Case>, FieldError> {
        let listed = |key, list: &Option<Many<_>>| -> Axis {
            let default = defaults.iter().find(|default| default.0 == key);
            let default = default.map(|default| Ok(default.1.iter().map(|&v| v.into()).collect()));
            (key, list.as_ref().map(Many::texts).or(default))
        };
        axes.insert(0, vec![vec![("seed".to_owned(), self.seed.to_string())]]);
        axes.extend(given(&[listed("dtypes", block.dtypes), listed("passes", block.passes)])?);
        axes.extend(given(&block.variants)?);
        axes.extend(given(&[listed("layouts", block.layouts)])?);
        let count = axes.iter().fold(1usize, |count, axis| count.saturating_mul(axis.len()));
        let cause = format_args!(
            "takes the config past the limit of {} cases. Shorten its lists, or split the config",
            limits::CASES
        );
        ensure(count <= self.room, "", cause)?;
        self.room -= count;
        let lengths: Vec<usize> = axes.iter().map(Vec::len).collect();
        let case = |number| {
            let picks = crate::tensor::coordinates(&lengths, number);
            Case::from_fields(to_fields(axes.iter().zip(picks).map(|(axis, pick)| &axis[pick])))
        };
        (0..count).map(case).collect()
    }
}

fn check_inputs(recording: &Recording, name: &str, pass: Pass) -> Result<(), FieldError> {
    match recording.missing_input(pass) {
        Some(tensor) => {
            let cause = format!("{name} has no `{tensor}`, which {pass} needs. Remove that pass");
            Err(FieldError::new("passes", cause))
        }
        None => Ok(()),
    }
}

fn at<T>(key: &str, result: Result<T, String>) -> Result<T, FieldError> {
    result.map_err(|cause| FieldError::new(key, cause))
}

fn names<'a, K: super::values::Kind>(names: impl Iterator<Item = &'a str>) -> Many<K> {
    Many::new(names.collect::<Vec<_>>())
}

fn given(axes: &[Axis]) -> Result<Vec<Vec<Choice>>, FieldError> {
    let choices = |(key, values): &Axis| {
        let field = PLURALS.iter().find(|plural| plural.0 == *key).map_or(*key, |plural| plural.1);
        let choice = |value| vec![(field.to_owned(), value)];
        Some(at(key, values.clone()?).map(|values| values.into_iter().map(choice).collect()))
    };
    axes.iter().filter_map(choices).collect()
}

fn to_fields<'a>(choices: impl Iterator<Item = &'a Choice>) -> Fields {
    let mut fields = Fields::default();
    for (key, value) in choices.flatten() {
        fields.set(key, value);
    }
    fields
}

/// One entry of `inputs`: a family's name, or `{ family = "...", dy = { std = 1e-10 } }`.
fn fills(entry: &Value) -> Result<Choice, String> {
    let Value::Object(table) = entry else {
        return Ok(vec![("inputs".to_owned(), spell(entry, false)?)]);
    };
    let mut choice = Vec::new();
    for (tensor, fill) in table {
        match fill {
            Value::Object(parameters) => {
                for (key, value) in parameters {
                    choice.push((format!("{tensor}.{key}"), spell(value, false)?));
                }
            }
            _ if tensor == "family" => choice.push(("inputs".to_owned(), spell(fill, false)?)),
            Value::String(name) => choice.push((format!("{tensor}.dist"), name.clone())),
            _ => {
                let tensor = text::excerpt(tensor);
                return Err(format!(
                    "`{tensor}` is no fill. Write {{ x = {{ mean = 0, std = 1 }} }}"
                ));
            }
        }
    }
    Ok(choice)
}
