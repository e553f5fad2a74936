//! An engine with its knobs: its name, its notes and its plan.

use std::fmt;

use super::node::{Enum, Kind, Node, Value};
use super::operation::Graph;
use crate::backends::native::cudnn::descriptors::Handle;
use crate::worker::{Attempt, Failure};

/// More than any version has of knob types, or of notes.
const ROOM: usize = 64;

/// `cudnnBackendNumericalNote_t`, in order.
const NOTES: [&str; 11] = [
    "tensor-core",
    "down-convert-inputs",
    "reduced-precision-reduction",
    "fft",
    "nondeterministic",
    "winograd",
    "winograd-4x4",
    "winograd-6x6",
    "winograd-13x13",
    "strict-nan-propagation",
    "full-precision-math",
];

/// It prints as the mode's name, such as `cudnn/engine-23+k2=3`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Config {
    pub engine: i64,
    /// Knob types with their values, sorted. Those left out have their default.
    pub knobs: Vec<(i32, i64)>,
}

/// The values of one knob: its type, then minimum, maximum and step.
pub type KnobRange = (i32, [i64; 3]);

pub struct Plan {
    pub node: Node,
    pub workspace_bytes: usize,
}

impl Plan {
    /// Finalises a plan from the HANDLE and this attribute.
    fn new(handle: Handle, source: (i32, Value)) -> Attempt<Self> {
        let node = Node::build(handle.api, Kind::Plan, &[(400, Value::Handle(handle)), source])?;
        // WORKSPACE_SIZE.
        Ok(Self { workspace_bytes: node.int(402)?.max(0) as usize, node })
    }

    /// Its JSON_REPRESENTATION, which holds the compiled kernels.
    pub fn save(&self) -> Attempt<Vec<u8>> {
        self.node.text(405)
    }

    pub fn restore(saved: &[u8], handle: Handle) -> Attempt<Self> {
        Self::new(handle, (405, Value::Text(saved)))
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cudnn/engine-{}", self.engine)?;
        self.knobs.iter().try_for_each(|(knob, value)| write!(f, "+k{knob}={value}"))
    }
}

impl Config {
    pub fn plain(engine: i64) -> Self {
        Self { engine, knobs: Vec::new() }
    }

    pub fn parse(mode: &str) -> Option<Self> {
        let mut parts = mode.strip_prefix("cudnn/engine-")?.split('+');
        let engine = parts.next()?.parse().ok()?;
        let knob = |part: &str| {
            let (knob, value) = part.strip_prefix('k')?.split_once('=')?;
            Some((knob.parse().ok()?, value.parse().ok()?))
        };
        Some(Self { engine, knobs: parts.map(knob).collect::<Option<_>>()? })
    }

    /// What one mode of the heuristics returns, best first.
    pub fn ranked(graph: &Graph, mode: i32) -> Attempt<Vec<Self>> {
        // OPERATION_GRAPH and MODE, then RESULTS.
        let attributes =
            [(201, Value::Node(&graph.node)), (200, Value::Enum(Enum::HeuristicsMode, mode))];
        let heuristics = Node::build(graph.node.api(), Kind::Heuristics, &attributes)?;
        match heuristics.count(202)? {
            0 => Ok(Vec::new()),
            count => {
                heuristics.nodes(202, Kind::EngineConfig, count)?.iter().map(Self::read).collect()
            }
        }
    }

    fn read(config: &Node) -> Attempt<Self> {
        // ENGINE with its GLOBAL_INDEX, and KNOB_CHOICES with their KNOB_TYPE and KNOB_VALUE.
        let engines = config.nodes(300, Kind::Engine, 1)?;
        let engine =
            engines.first().ok_or(Failure::Crashed("the heuristics named no engine".into()))?;
        let knob = |choice: &Node| Ok((knob_type(choice, 600)?, choice.int(601)?));
        let choices = config.nodes(302, Kind::KnobChoice, ROOM)?;
        let mut knobs: Vec<_> = choices.iter().map(knob).collect::<Attempt<_>>()?;
        knobs.sort_unstable();
        Ok(Self { engine: engine.int(1301)?, knobs })
    }

    fn engine_node(&self, graph: &Graph) -> Attempt<Node> {
        // OPERATION_GRAPH and GLOBAL_INDEX.
        let attributes = [(1300, Value::Node(&graph.node)), (1301, Value::Int(self.engine))];
        Node::build(graph.node.api(), Kind::Engine, &attributes)
    }

    pub fn notes(&self, graph: &Graph) -> Attempt<Vec<String>> {
        let mut notes = self.engine_node(graph)?.enums(1303, Enum::NumericalNote, ROOM)?;
        notes.sort_unstable();
        let name = |note: i32| {
            NOTES.get(note as usize).map_or(format!("note-{note}"), |&name| name.into())
        };
        Ok(notes.into_iter().map(name).collect())
    }

    /// Whether it has the BEHAVIOR_NOTE RUNTIME_COMPILATION.
    pub fn compiles(&self, graph: &Graph) -> bool {
        let notes =
            self.engine_node(graph).and_then(|it| it.enums(1305, Enum::BehaviourNote, ROOM));
        notes.is_ok_and(|notes| notes.contains(&0))
    }

    pub fn knob_ranges(&self, graph: &Graph) -> Attempt<Vec<KnobRange>> {
        // KNOB_INFO, with TYPE, MINIMUM_VALUE, MAXIMUM_VALUE and STRIDE.
        let range = |info: &Node| {
            Ok((knob_type(info, 1200)?, [info.int(1202)?, info.int(1201)?, info.int(1203)?]))
        };
        self.engine_node(graph)?.nodes(1302, Kind::KnobInfo, ROOM)?.iter().map(range).collect()
    }

    /// Up to `limit` configurations that differ from this one in one knob, taking the knobs in turn.
    pub fn neighbours(&self, ranges: &[KnobRange], limit: usize) -> Vec<Self> {
        let turn = |(step, &(knob, [least, most, stride])): (i64, &KnobRange)| {
            let value = least.saturating_add(step.saturating_mul(stride.max(1)));
            let mut knobs: Vec<_> =
                self.knobs.iter().copied().filter(|own| own.0 != knob).collect();
            knobs.push((knob, value));
            knobs.sort_unstable();
            (value <= most && knobs != self.knobs).then_some(Self { engine: self.engine, knobs })
        };
        let turns =
            (0..=limit as i64).flat_map(|step| ranges.iter().map(move |range| (step, range)));
        turns.filter_map(turn).take(limit).collect()
    }

    /// This is where an engine refuses a problem, and where some compile their kernels.
    pub fn plan(&self, graph: &Graph, handle: Handle) -> Attempt<Plan> {
        let api = handle.api;
        let choice = |&(knob, value): &(i32, i64)| {
            Node::build(
                api,
                Kind::KnobChoice,
                &[(600, Value::Enum(Enum::KnobType, knob)), (601, Value::Int(value))],
            )
        };
        let build = || {
            let choices: Vec<_> = self.knobs.iter().map(choice).collect::<Attempt<_>>()?;
            let engine = self.engine_node(graph)?;
            let config = Node::build(
                api,
                Kind::EngineConfig,
                &[(300, Value::Node(&engine)), (302, Value::Nodes(&choices))],
            )?;
            // ENGINE_CONFIG.
            Plan::new(handle, (401, Value::Node(&config)))
        };
        // Frameworks pass over a plan that cannot be built, and engines refuse with many a status.
        // But one that took the problem and then failed to compile must stay on the list.
        build().map_err(|failure| match failure {
            Failure::Crashed(reason) if reason.contains("COMPILATION_FAILED") => {
                Failure::Skipped(reason)
            }
            Failure::Crashed(reason) => Failure::Unsupported(reason),
            other => other,
        })
    }
}

fn knob_type(node: &Node, attribute: i32) -> Attempt<i32> {
    Ok(node.enums(attribute, Enum::KnobType, 1)?.first().copied().unwrap_or(-1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_back() {
        let config = Config { engine: 23, knobs: vec![(2, -1), (14, 4)] };
        assert_eq!(config.to_string(), "cudnn/engine-23+k2=-1+k14=4");
        assert_eq!(Config::parse(&config.to_string()), Some(config));
        assert_eq!(Config::parse("cudnn/engine-*"), None);
    }

    #[test]
    fn a_sweep_takes_the_knobs_in_turn_within_its_bound() {
        let base = Config { engine: 1, knobs: vec![(2, 0)] };
        let names: Vec<_> = base
            .neighbours(&[(2, [0, 9, 1]), (5, [1, 3, 2])], 4)
            .iter()
            .map(Config::to_string)
            .collect();
        assert_eq!(
            names,
            ["+k2=0+k5=1", "+k2=1", "+k2=0+k5=3", "+k2=2"].map(|k| format!("cudnn/engine-1{k}"))
        );
    }
}
