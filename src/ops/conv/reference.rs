//! Convolution's f64 results with their budgets.

use rayon::prelude::*;

use super::budget::Budget;
use super::plain::{Factors, Sum};
use super::{Conv, Direction, Product};
use crate::case::Pass;
use crate::judge::{Expected, Reference, Region, Slicing, held_fold};
use crate::tensor::{Fold, Tensor, Tensors};

pub fn compute(
    conv: &Conv,
    pass: Pass,
    inputs: &Tensors,
    region: &Region,
) -> Result<Reference, String> {
    let mut outputs = Vec::new();
    for product in conv.products(pass) {
        if region.wants(product.result()) {
            outputs.push(product_of(conv, product, inputs, region)?);
        }
        if product.direction == Direction::Filter && region.wants("dbias") {
            outputs.push(bias_gradient(input(conv, inputs, "dy")?));
        }
    }
    Ok(Reference::Values(outputs))
}

/// An input whose size is the problem's, so that no index into it can fail.
fn input<'a>(
    conv: &Conv,
    inputs: &'a Tensors,
    name: &'static str,
) -> Result<&'a Tensor<'a>, String> {
    let (tensor, shape) = (inputs.need(name)?, conv.operand(name).shape);
    if tensor.len() != shape.iter().product::<usize>() {
        return Err(format!("the tensor `{name}` has the shape {:?}, not {shape:?}", tensor.shape));
    }
    Ok(tensor)
}

fn product_of(
    conv: &Conv,
    product: Product,
    inputs: &Tensors,
    region: &Region,
) -> Result<Expected, String> {
    let (name, direction, geometry) = (product.result(), product.direction, conv.geometry());
    let [left, right] = product.factors().map(|name| input(conv, inputs, name));
    let factors = Factors { geometry, direction, left: left?, right: right? };
    let bias = (conv.bias && name == "y").then(|| input(conv, inputs, "bias")).transpose()?;
    let terms = geometry.terms(direction) + usize::from(bias.is_some());
    let budget = Budget::new(factors.left.dtype, terms);

    let shape = conv.operand(name).shape;
    let (fold, lanes) = match direction {
        Direction::Filter => (Fold::around(&shape, 0), None),
        _ => (Fold::channels(&shape), region.lanes(&shape, Fold::channels(&shape))),
    };
    let (value, arithmetic) = (0..held_fold(fold, lanes.as_deref()).len())
        .into_par_iter()
        .map(|i| {
            let index = lanes.as_ref().map_or(i, |l| fold.index(l[i / fold.mid], i % fold.mid));
            let sum = factors.element(index);
            let sum = bias.map_or(sum, |bias| sum.plus(bias.get(fold.mid_of(index))));
            (sum.value, budget.of(sum))
        })
        .unzip();
    let (slicing, tf32_gain) = (Slicing::Channels, budget.tf32_gain());
    Ok(Expected { name, shape, fold, slicing, lanes, value, arithmetic, tf32_gain })
}

/// `dbias[k] = Σ dy[n, k, o]`.
fn bias_gradient(dy: &Tensor) -> Expected {
    let fold = Fold::channels(&dy.shape);
    let budget = Budget::new(dy.dtype, fold.lanes());
    let channel = |k| {
        let sum = Sum::of(|add| {
            for start in (0..fold.outer).map(|n| (n * fold.mid + k) * fold.inner) {
                (start..start + fold.inner).for_each(|index| add(dy.get(index)));
            }
        });
        (sum.value, budget.of(sum))
    };
    let sums: Vec<_> = (0..fold.mid).into_par_iter().map(channel).collect();
    Expected::vector("dbias", &[fold.mid], sums.into_iter())
}
