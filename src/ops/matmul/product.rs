//! Every pass as `C = A · B` for each of a batch, and that as a convolution: B is an image with one
//! row, and A holds its filters.

use super::Matmul;
use crate::judge::Region;
use crate::ops::Pass;
use crate::ops::conv::{self, Direction, Factors, Geometry};
use crate::tensor::{Dtype, Fold, Layout, Tensor, Tensors, mix};

/// A result is sampled from this many elements, or from `TERMS` times as many products. So is one
/// whose A is as large, since the reference widens all of A at once.
const SAMPLE_FROM: usize = 1 << 26;
const TERMS: f64 = 1024.0;
/// A sample has one row in so many, within these bounds on its rows and its elements.
const SHARE: usize = 64;
const FEWEST_ROWS: usize = 16;
const MOST_ELEMENTS: usize = 1 << 23;
/// So few columns give few threads work. So many rows and terms repay turning B.
const FEW_COLUMNS: usize = 256;
const MANY_ROWS: usize = 16;
const LONG_SUM: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub batch: usize,
    /// Of C.
    pub rows: usize,
    pub columns: usize,
    /// In each of its sums.
    pub terms: usize,
    /// Whether B is stored with a row for each column of C.
    pub is_b_transposed: bool,
}

impl Sizes {
    pub fn products(self) -> f64 {
        [self.batch, self.rows, self.terms, self.columns].map(|size| size as f64).iter().product()
    }

    /// A and C, with a line for each row.
    pub fn rows_of(self, len: usize) -> Fold {
        Fold { outer: self.batch * self.rows, mid: len, inner: 1 }
    }

    /// B, with a line for each column of C.
    pub fn columns_of_b(self) -> Fold {
        let [outer, inner] =
            if self.is_b_transposed { [self.columns, 1] } else { [1, self.columns] };
        Fold { outer: self.batch * outer, mid: self.terms, inner }
    }

    pub fn convolution(self) -> (Geometry, Direction) {
        let (channels, width, direction) = match self.is_b_transposed {
            false => (self.terms, self.columns, Direction::Forward),
            true => (self.columns, self.terms, Direction::Filter),
        };
        let geometry = Geometry {
            rank: 1,
            n: 1,
            c: self.batch * channels,
            k: self.batch * self.rows,
            groups: self.batch,
            input: [1, 1, width],
            kernel: [1; 3],
            output: [1, 1, width],
            stride: [1; 3],
            dilation: [1; 3],
            padding: [0; 3],
            padding_end: [0; 3],
        };
        (geometry, direction)
    }

    /// Threads share the terms of a sum only where B is transposed, and otherwise the columns.
    fn gains_by_turning(self) -> bool {
        let repays = self.rows >= MANY_ROWS && self.terms >= LONG_SUM;
        !self.is_b_transposed && self.columns <= FEW_COLUMNS && repays
    }

    /// How many rows of each matrix are judged, where that is not all of them.
    fn sampled_rows(self, region: &Region) -> Option<usize> {
        let limit = region.sample_from.min(SAMPLE_FROM);
        let is_large = self.batch * self.rows * self.columns.max(self.terms) >= limit
            || self.products() >= TERMS * limit as f64;
        let most = (MOST_ELEMENTS / (self.batch * self.columns)).max(2);
        let count = (self.rows / SHARE).max(FEWEST_ROWS).min(most);
        (is_large && 2 * count <= self.rows).then_some(count)
    }

    /// The rows to judge, numbered through the batch: each matrix's first and last, and one from
    /// anywhere in each stretch between, so that every place in a tile has its chance.
    pub fn sample(self, region: &Region) -> Option<Vec<usize>> {
        let count = self.sampled_rows(region)?;
        let row = |number: usize| {
            let (matrix, i) = (number / count, number % count);
            let [start, end] = [i, i + 1].map(|i| i * self.rows / count);
            let within = match i {
                0 => 0,
                _ if end == self.rows => end - 1,
                _ => start + mix(number as u64) as usize % (end - start),
            };
            matrix * self.rows + within
        };
        Some((0..self.batch * count).map(row).collect())
    }

    /// A's widened copy counts as well, and B's turned one, which has no budgets.
    pub fn held_elements(self, region: &Region) -> usize {
        let (geometry, direction) = self.convolution();
        let blocks = conv::blocks(&geometry, direction).map_or(0, |it| 2 * it.folded().mid);
        let sampled = self.sampled_rows(region).map(|rows| self.batch * rows + blocks);
        let turned = if self.gains_by_turning() { self.batch * self.columns } else { 0 };
        sampled.unwrap_or(self.batch * self.rows) * (self.columns + self.terms)
            + turned * self.terms / 2
    }
}

/// The factors' true values. A is stored row by row.
pub struct Product<'a> {
    pub sizes: Sizes,
    pub a: Tensor<'a>,
    pub b: Tensor<'a>,
    /// For each column. Empty without a bias.
    pub bias: Vec<f64>,
    /// Of the stored data.
    pub dtype: Dtype,
}

impl<'a> Product<'a> {
    pub fn of(matmul: &Matmul, pass: Pass, inputs: &'a Tensors) -> Result<Self, String> {
        let input = |name| conv::input(inputs, &matmul.operand(name)).map(Tensor::borrowed);
        let sizes = matmul.sizes(pass);
        let (a, b) = match pass {
            Pass::Forward => (input("x")?, input("w")?),
            Pass::BackwardData => (input("dy")?, input("w")?),
            _ => (transposed(&input("x")?, [sizes.batch, sizes.terms, sizes.rows]), input("dy")?),
        };
        let bias = (matmul.bias && pass == Pass::Forward).then(|| input("bias")).transpose()?;
        let bias = bias.map(|bias| bias.to_f64()).unwrap_or_default();
        let product = Self { sizes, dtype: a.dtype, a, b, bias };
        if matmul.scales.is_some() { product.scaled(inputs) } else { Ok(product) }
    }

    /// The product that gives the stored y from FP8 data.
    fn scaled(self, inputs: &Tensors) -> Result<Self, String> {
        let [of_a, of_b, of_c] = ["x_scale", "w_scale", "y_scale"].map(|name| inputs.need(name));
        let (of_a, of_b, of_c) = (of_a?, of_b?, of_c?.get(0));
        let scaled = |tensor: &Tensor, scales: &Tensor, fold: Fold, divisor: f64| {
            let scale = |index| scales.get(fold.line_of(index) % scales.len()) / divisor;
            Tensor::from_fn(Dtype::F64, &tensor.shape, |index| tensor.get(index) * scale(index))
        };
        Ok(Self {
            a: scaled(&self.a, of_a, self.sizes.rows_of(self.sizes.terms), of_c),
            b: scaled(&self.b, of_b, self.sizes.columns_of_b(), 1.0),
            bias: self.bias.iter().map(|bias| bias / of_c).collect(),
            ..self
        })
    }

    /// The same with some rows of A, equally many from each matrix.
    pub fn of_rows(&self, rows: &[usize]) -> Product<'_> {
        Product {
            sizes: Sizes { rows: rows.len() / self.sizes.batch, ..self.sizes },
            a: self.a.gather(self.sizes.rows_of(self.sizes.terms), rows),
            b: self.b.borrowed(),
            bias: self.bias.clone(),
            dtype: self.dtype,
        }
    }

    /// The same with B transposed, where that is faster.
    pub fn turned(&self) -> Option<Product<'_>> {
        let Sizes { batch, terms, columns, .. } = self.sizes;
        self.sizes.gains_by_turning().then(|| Product {
            sizes: Sizes { is_b_transposed: true, ..self.sizes },
            a: self.a.borrowed(),
            b: transposed(&self.b, [batch, terms, columns]),
            bias: self.bias.clone(),
            dtype: self.dtype,
        })
    }

    pub fn factors(&self) -> Factors<'_> {
        let (geometry, direction) = self.sizes.convolution();
        Factors { geometry, direction, left: &self.b, right: &self.a, bias: None }
    }
}

fn transposed(matrices: &Tensor, [batch, rows, columns]: [usize; 3]) -> Tensor<'static> {
    let (dtype, mut bytes) = (matrices.dtype, vec![0; matrices.bytes.len()]);
    Layout::Columns.pack(&[batch, rows, columns], dtype.size(), &matrices.bytes, &mut bytes);
    Tensor { dtype, shape: vec![batch, columns, rows], bytes: bytes.into() }
}
