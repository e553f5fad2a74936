//! How two results of one case compare. Each question is answered here and nowhere else.

use super::ModeResult;

impl ModeResult {
    /// Whether the two gave the very same outputs. `None` if their digests cannot tell.
    pub fn same_bits(&self, other: &Self) -> Option<bool> {
        let (own, its) = self.outputs_digest.as_ref().zip(other.outputs_digest.as_ref())?;
        (self.old_digest == other.old_digest).then_some(own == its)
    }

    /// Whether its bits differ from run to run, as was seen or as its maker says.
    pub fn varies(&self) -> bool {
        self.deterministic == Some(false) || self.traits.nondeterministic
    }

    /// Whether its error is under half of the other's: on this output, or else on the other's worst.
    /// `None` if they have no such output in common.
    pub fn errs_less_than(&self, other: &Self, output: Option<&str>) -> Option<bool> {
        let its = output.map_or_else(|| other.worst_output(), |name| other.output(name))?;
        let (own, its) = (self.output(&its.name)?.relative_error.0, its.relative_error.0);
        Some(its.is_nan() || 2.0 * own < its)
    }

    /// Whether the two come from one kernel: by their bits, or where those vary, by the kernels' names.
    pub fn is_same_kernel(&self, other: &Self) -> bool {
        let by_name = self.varies() && other.varies() && self.kernels == other.kernels;
        self.verdict == other.verdict
            && (self.same_bits(other) == Some(true) || by_name && !self.kernels.is_empty())
    }
}
