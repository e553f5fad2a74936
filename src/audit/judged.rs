//! Judges each distinct set of outputs once.

use std::collections::HashMap;

use super::Prepared;
use crate::judge::{Arithmetic, OutputResult};
use crate::tensor::Tensors;
use crate::worker::{Failure, Mode, Run};

/// A case's reference, with the outputs that have been judged against it.
pub struct Judged<'a> {
    pub prepared: &'a Prepared,
    observe: &'a mut dyn FnMut(&Tensors),
    by_digest: HashMap<(u64, Arithmetic), Vec<OutputResult>>,
}

impl<'a> Judged<'a> {
    pub fn new(prepared: &'a Prepared, observe: &'a mut dyn FnMut(&Tensors)) -> Self {
        Self { prepared, observe, by_digest: HashMap::new() }
    }

    pub fn known(&self, run: &Run, mode: &Mode) -> Option<Vec<OutputResult>> {
        self.by_digest.get(&(run.digest?, mode.arithmetic)).cloned()
    }

    /// Also gives the run a digest, if its worker took none.
    pub fn judge(
        &mut self,
        run: &mut Run,
        mode: &Mode,
        outputs: &Tensors,
    ) -> Result<Vec<OutputResult>, Failure> {
        // The memory of a refused output still holds what an earlier mode left there.
        let is_computed = |name: &String| run.refused.iter().all(|refused| refused.0 != *name);
        let digest = run.digest.unwrap_or_else(|| outputs.only(is_computed).digest());
        run.digest = Some(digest);
        if let Some(results) = self.known(run, mode) {
            return Ok(results);
        }
        let results = (self.prepared.judge.judge(outputs, mode.arithmetic))
            .map_err(|cause| Failure::Broken(format!("bnaudit cannot judge this: {cause}")))?;
        (self.observe)(outputs);
        self.by_digest.insert((digest, mode.arithmetic), results.clone());
        Ok(results)
    }
}
