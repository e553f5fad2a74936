//! From an output, its reference and its budget to a verdict. `docs/verdict.md` states the rule.

mod expected;

pub use expected::{Expected, Region, Slicing, growth, held, held_fold, quadrature, roundoff};

use crate::report::OutputResult;
use crate::tensor::Tensors;

/// The version of the rule. Verdicts under different versions do not compare.
pub const RULE_VERSION: u32 = 1;

/// What an op gives the judge for one pass.
pub enum Reference {
    Values(Vec<Expected>),
    /// For an op with no fixed answer.
    Check(Box<dyn Check>),
}

/// An op's own way to judge its outputs.
pub trait Check: Send + Sync {
    fn judge(&self, inputs: &Tensors, outputs: &Tensors) -> Result<Vec<OutputResult>, String>;
}
