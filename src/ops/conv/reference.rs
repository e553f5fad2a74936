use super::Conv;
use crate::case::Pass;
use crate::judge::{Reference, Region};
use crate::tensor::Tensors;

pub fn compute(_: &Conv, _: Pass, _: &Tensors, _: &Region) -> Result<Reference, String> {
    Err("no reference".into())
}
