//! Matrices of true values with their squared budgets, and the products that carry those along.

use std::ops::Range;

use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, Axis, Zip, s};

use crate::judge::{roundoff, underflow};
use crate::tensor::{Dtype, Tensor};

/// The roundoffs of honest arithmetic on one dtype, by their names in `docs/verdict.md`.
#[derive(Clone, Copy)]
pub struct Rounding {
    /// The accumulator's roundoff and smallest normal number.
    pub u: f64,
    pub m: f64,
    /// The same of the data.
    pub u_op: f64,
    pub t: f64,
}

impl Rounding {
    pub fn of(data: Dtype) -> Self {
        let (u, m) = (roundoff(data), underflow(data));
        Self { u, m, u_op: data.unit_roundoff(), t: data.smallest_normal().max(m) }
    }

    /// Whether a mask's value is so large that its neighbours in the accumulator lie beyond the range
    /// of exp, as the lowest value of f32 or bf16 is. A logit that equals it has lost its product
    /// in any arithmetic, so nothing is left to round.
    pub fn is_vast(self, offset: f64) -> bool {
        self.u * offset.abs() > 1e3
    }

    /// The squared relative error that each term of a product's sum of `n` gets, and the sum too.
    fn relative(self, n: usize) -> f64 {
        self.u_op.powi(2) + self.u.powi(2) * (n as f64).sqrt()
    }
}

/// One head of an input, with its squares.
pub struct Matrix {
    pub value: Array2<f64>,
    square: Array2<f64>,
    /// The share of its squares that lies in its mean row: 1 for equal rows, 1/n for random ones.
    pub alikeness: f64,
}

/// Some of its rows.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub value: ArrayView2<'a, f64>,
    pub square: ArrayView2<'a, f64>,
}

impl Matrix {
    /// `head` counts through the whole batch.
    pub fn read(tensor: &Tensor, head: usize, [.., rows, width]: [usize; 4]) -> Self {
        let mut value = Array2::zeros((rows, width));
        tensor.read(head * rows * width, value.as_slice_mut().unwrap_or_default());
        let square = value.pow2();
        let of_mean = value.sum_axis(Axis(0)).pow2().sum() / rows as f64;
        Self { alikeness: (of_mean / square.sum()).min(1.0), square, value }
    }

    pub fn rows(&self, range: &Range<usize>) -> Rows<'_> {
        let part = s![range.clone(), ..];
        Rows { value: self.value.slice(part), square: self.square.slice(part) }
    }

    pub fn is_finite(&self) -> bool {
        self.value.iter().all(|value| value.is_finite())
    }
}

/// True values, each with the square of its budget. A variance of 0 marks an exact zero, as of a
/// masked key, which no later rounding changes.
#[derive(Clone)]
pub struct Estimate {
    pub value: Array2<f64>,
    pub variance: Array2<f64>,
    /// The part of the values that f16 rounds to zero. It has no random sign, so it adds up.
    pub flushed: Option<Array2<f64>>,
}

/// A·B, laid out row by row whatever the factors are.
pub fn product(a: ArrayView2<f64>, b: ArrayView2<f64>) -> Array2<f64> {
    let mut result = Array2::zeros((a.nrows(), b.ncols()));
    general_mat_mul(1.0, &a, &b, 0.0, &mut result);
    result
}

impl Estimate {
    pub fn zeros(rows: usize, width: usize) -> Self {
        Self::new(Array2::zeros((rows, width)), Array2::zeros((rows, width)))
    }

    fn new(value: Array2<f64>, variance: Array2<f64>) -> Self {
        Self { value, variance, flushed: None }
    }

    /// A·Bᵀ of exact inputs, with the budget S of each sum.
    pub fn dots(a: Rows, b: Rows, Rounding { u, m, .. }: Rounding) -> Self {
        let value = product(a.value, b.value.t());
        let mut variance = product(a.square, b.square.t());
        let n = a.value.ncols() as f64;
        let (growth, floor) = (u * u * n.sqrt(), n * (u * m).powi(2));
        Zip::from(&mut variance).and(&value).for_each(|squares, sum| {
            *squares = growth * (*squares + sum * sum) + floor;
        });
        Self::new(value, variance)
    }

    /// Each row's values and variances.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = (&mut [f64], &mut [f64])> {
        let width = self.value.ncols();
        let [value, variance] = [&mut self.value, &mut self.variance]
            .map(|matrix| matrix.as_slice_mut().unwrap_or_default().chunks_mut(width));
        value.zip(variance)
    }

    /// Multiplies element by element.
    pub fn multiply(&mut self, other: &Self) {
        let all = Zip::from(&mut self.value).and(&mut self.variance);
        all.and(&other.value).and(&other.variance).for_each(|a, of_a, b, of_b| {
            (*a, *of_a) = (*a * b, *of_a * b * b + *a * *a * of_b);
        });
    }

    /// Rounds the left factor of a product that sums `n` terms to the data's dtype. Below
    /// `floor(row)` it loses relative precision.
    pub fn round_factor(&mut self, rounding: Rounding, n: usize, floor: &dyn Fn(usize) -> f64) {
        let relative = rounding.relative(n);
        for (row, (values, variances)) in self.rows_mut().enumerate() {
            let least = (rounding.u_op * floor(row)).powi(2);
            for (value, variance) in values.iter().zip(variances) {
                *variance += if *variance > 0.0 { relative * value * value + least } else { 0.0 };
            }
        }
        // In wider ranges, the accumulator loses as much.
        if rounding.t > rounding.m {
            let mut flushed = self.value.clone();
            for (row, mut values) in flushed.rows_mut().into_iter().enumerate() {
                let least = rounding.u_op * floor(row);
                values.mapv_inplace(|value| if value.abs() < least { value } else { 0.0 });
            }
            self.flushed = flushed.iter().any(|&value| value != 0.0).then_some(flushed);
        }
    }

    /// Adds W·B.
    pub fn add_product(&mut self, w: &Self, b: Rows) {
        general_mat_mul(1.0, &w.value, &b.value, 1.0, &mut self.value);
        general_mat_mul(1.0, &w.variance, &b.square, 1.0, &mut self.variance);
        if let Some(flushed) = &w.flushed {
            let sums = self.flushed.get_or_insert_with(|| Array2::zeros(self.value.dim()));
            general_mat_mul(1.0, flushed, &b.value, 1.0, sums);
        }
    }

    pub fn transposed(self) -> Self {
        let flushed = self.flushed.map(Array2::reversed_axes);
        Self { flushed, ..Self::new(self.value.reversed_axes(), self.variance.reversed_axes()) }
    }

    /// Ends sums of `n` products with the errors that their terms share: those of rounding equal
    /// factors, the terms that were flushed, and the relative error `shared(row)`.
    pub fn end_sums(&mut self, rounding: Rounding, n: usize, shared: &dyn Fn(usize) -> f64) {
        if let Some(flushed) = self.flushed.take() {
            self.variance += &flushed.pow2();
        }
        let least = n as f64 * (rounding.u * rounding.m).powi(2);
        for (row, (values, variances)) in self.rows_mut().enumerate() {
            let relative = rounding.relative(n) + shared(row).powi(2);
            for (value, variance) in values.iter().zip(variances) {
                *variance += relative * value * value + least;
            }
        }
    }
}
