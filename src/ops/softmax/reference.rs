use super::Softmax;
use crate::case::Pass;
use crate::judge::{Reference, Region};
use crate::tensor::Tensors;

pub fn compute(_: &Softmax, _: Pass, _: &Tensors, _: &Region) -> Result<Reference, String> {
    Err("no reference".into())
}
pub fn rounded_forward(_: &Softmax, x: &crate::tensor::Tensor) -> crate::tensor::Tensor<'static> {
    x.cast(x.dtype)
}
