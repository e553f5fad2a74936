//! Judges each distinct set of outputs once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use super::Prepared;
use crate::case::Case;
use crate::judge::{Arithmetic, OutputResult};
use crate::tensor::Tensors;
use crate::threads::lock;
use crate::worker::{Failure, Mode, Run, SharedTensors};

/// The digest that a report shows, and what the judge found.
type Judgement = Result<(u64, Vec<OutputResult>), String>;
/// A digest of outputs in memory order, and the arithmetic that they are held to.
type Key = (u64, Arithmetic);

/// The outputs of one case that have been judged. The sides of a gate share them, since they mostly
/// give the same bits.
#[derive(Default)]
pub struct Judgements(Mutex<HashMap<Key, Arc<OnceLock<Judgement>>>>);

pub struct Judged<'a> {
    pub prepared: &'a Prepared,
    pub judgements: &'a Judgements,
    /// It sees each set of outputs that is judged.
    pub observe: &'a mut dyn FnMut(&Tensors),
}

impl Judged<'_> {
    /// The results of a run whose worker took a digest, if they need no fetch.
    pub fn known(&self, run: &Run, mode: &Mode) -> Option<Vec<OutputResult>> {
        let judgements = lock(&self.judgements.0);
        let judgement = judgements.get(&(run.digest?, mode.arithmetic))?.get()?;
        Some(judgement.as_ref().ok()?.1.clone())
    }

    /// Also gives the run a digest, if its worker took none.
    pub fn judge(
        &mut self,
        run: &mut Run,
        mode: &Mode,
        case: &Case,
        fetched: &mut SharedTensors,
    ) -> Result<Vec<OutputResult>, Failure> {
        // The memory of a refused output still holds what an earlier mode left there.
        let is_computed = |name: &String| run.refused.iter().all(|refused| refused.0 != *name);
        let digest_of =
            |outputs: &Tensors| run.digest.unwrap_or_else(|| outputs.only(is_computed).digest());
        let key = (digest_of(&fetched.outputs_in_memory_order(case)), mode.arithmetic);
        let cell = lock(&self.judgements.0).entry(key).or_default().clone();
        let judgement = cell.get_or_init(|| {
            let outputs = fetched.outputs(case);
            let results = self.prepared.judge.judge(&outputs, mode.arithmetic)?;
            (self.observe)(&outputs);
            Ok((digest_of(&outputs), results))
        });
        let (digest, results) = (judgement.clone())
            .map_err(|cause| Failure::Broken(format!("bnaudit cannot judge this: {cause}")))?;
        run.digest = Some(digest);
        Ok(results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Files;

    #[test]
    fn equal_bits_are_judged_once_for_both_sides_and_other_bits_anew() {
        let case: Case = "op=softmax,shape=2x3x4x4,layout=nhwc".parse().unwrap();
        let prepared = &Prepared::new(&case, &Files::default()).unwrap();
        let (judgements, mut judged) = (&Judgements::default(), 0);
        let mut side = |byte: u8| {
            let (mut fetched, mut run) = (SharedTensors::new().unwrap(), Run::default());
            assert!(fetched.put_inputs(&case, &prepared.judge.inputs).is_ok());
            fetched.arena.memory.iter_mut().zip(0..).for_each(|(at, i)| *at = byte + (i % 7) as u8);
            let mut side = Judged { prepared, judgements, observe: &mut |_| judged += 1 };
            let results = side.judge(&mut run, &Mode::new("host/f32"), &case, &mut fetched);
            assert_eq!(run.digest, Some(fetched.outputs(&case).digest()));
            results.unwrap()[0].relative_error.0
        };
        let [old, new, other] = [0x38, 0x38, 0x40].map(&mut side);
        assert!(old == new && new != other, "{old} {new} {other}");
        assert_eq!(judged, 2);
    }
}
