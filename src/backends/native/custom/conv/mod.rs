//! `custom/tiled`: convolution as a tiled matrix product in f32, in every direction.

mod matrix;

use matrix::{Matrix, Strides};

use super::program::{Args, Library, Program, Step, kernel_file, queue};
use crate::backends::native::cuda::{Stage, Stream};
use crate::ops::Problem;
use crate::ops::conv::{Conv, Direction, Product};
use crate::tensor::Dtype;
use crate::worker::Attempt;

const THREADS: usize = 256;
/// Long sums are split until each multiprocessor has this many blocks.
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;
/// What staging one operand costs, in multiply-adds.
const STAGING_COST: usize = 24;

/// What a block computes at a time, and a thread's share of it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Tile {
    rows: usize,
    columns: usize,
    /// At most 32, since they are added one after another.
    terms: usize,
    own: [usize; 2],
}

const SQUARE: Tile = Tile { rows: 64, columns: 64, terms: 32, own: [4, 4] };
/// For few channels in a group.
const TALL: Tile = Tile { rows: 256, columns: 4, terms: 16, own: [1, 4] };
/// For few results with long sums, as in a depthwise weight gradient.
const SMALL: Tile = Tile { rows: 16, columns: 16, terms: 32, own: [1, 1] };

impl Tile {
    fn cheapest(matrix: &Matrix) -> Self {
        let cost = |tile: &Self| {
            let per_term = tile.rows * tile.columns + STAGING_COST * (tile.rows + tile.columns);
            let terms = matrix.terms.size().next_multiple_of(tile.terms);
            tile.count(matrix).saturating_mul(terms * per_term)
        };
        [SQUARE, TALL, SMALL].into_iter().min_by_key(cost).unwrap_or(SQUARE)
    }

    fn count(self, matrix: &Matrix) -> usize {
        matrix.groups
            * matrix.rows.size().div_ceil(self.rows)
            * matrix.columns.div_ceil(self.columns)
    }

    fn program(self, entry: &'static str, dtype: Dtype, wide: bool) -> Program {
        let defines = vec![
            ("ROWS", self.rows),
            ("COLUMNS", self.columns),
            ("TERMS", self.terms),
            ("OWN_ROWS", self.own[0]),
            ("OWN_COLUMNS", self.own[1]),
            ("WIDE", wide.into()),
        ];
        let files = &[kernel_file!("conv.cu")];
        Program { entry, files, dtype, vector: 1, threads: THREADS, defines }
    }
}

fn join_program(dtype: Dtype) -> Program {
    SMALL.program("conv_join", dtype, false)
}

#[cfg(test)]
pub fn variants(dtype: Dtype) -> Vec<Program> {
    let both = |tile: Tile| [false, true].map(|wide| tile.program("conv_tiled", dtype, wide));
    [SQUARE, TALL, SMALL].into_iter().flat_map(both).chain([join_program(dtype)]).collect()
}

pub fn tiled(library: &mut Library, stage: &Stage) -> Attempt {
    let Problem::Conv(conv) = &stage.case.problem else { return Err(super::wrong_op()) };
    let mut steps = Vec::new();
    let products = conv.products(stage.case.pass);
    for (product, stream) in products.iter().zip([Stream::Main, Stream::Side]) {
        for mut step in product_steps(library, stage, conv, product)? {
            step.launch.stream = stream;
            steps.push(step);
        }
    }
    stage.timed(|| {
        if products.len() == 1 {
            return queue(stage.gpu, &steps);
        }
        stage.gpu.fork()?;
        queue(stage.gpu, &steps)?;
        stage.gpu.join()
    })
}

fn product_steps(
    library: &mut Library,
    stage: &Stage,
    conv: &Conv,
    product: &Product,
) -> Attempt<Vec<Step>> {
    let strides = |name| stage.slot(name).map(|slot| Strides::new(&slot.strides()));
    let all = [strides(product.x)?, strides(product.w)?, strides(product.y)?];
    let matrix = Matrix::of(&conv.geometry(), product.direction, all);
    let ([gathered, other], result) = (product.factors(), product.result());
    let bias = if conv.bias && result == "y" { stage.address("bias")? } else { 0 };
    let inputs = [stage.address(gathered)?, stage.address(other)?, bias];
    let mut steps = matrix_steps(library, stage, &matrix, inputs, result)?;
    if conv.bias && product.direction == Direction::Filter {
        let sums = Matrix::channel_sums(&conv.output, strides("dy")?);
        steps.extend(matrix_steps(library, stage, &sums, [0, stage.address("dy")?, 0], "dbias")?);
    }
    Ok(steps)
}

/// `inputs` are the gathered factor, the other one and the bias.
fn matrix_steps(
    library: &mut Library,
    stage: &Stage,
    matrix: &Matrix,
    inputs: [u64; 3],
    result: &str,
) -> Attempt<Vec<Step>> {
    let (gpu, dtype) = (stage.gpu, stage.case.dtype);
    let tile = Tile::cheapest(matrix);
    let (tiles, terms) = (tile.count(matrix), matrix.terms.size());
    let wanted = (gpu.multiprocessors()? * BLOCKS_PER_MULTIPROCESSOR / tiles).max(1);
    let split_terms = terms.div_ceil(wanted).next_multiple_of(THREADS);
    let (splits, elements) = (terms.div_ceil(split_terms), stage.slot(result)?.len());
    let partial_bytes = if splits > 1 { splits * elements * size_of::<f32>() } else { 0 };
    let args = Args::default()
        .words(inputs)
        .words([stage.address(result)?, stage.workspace(partial_bytes)?])
        .sizes([elements, splits, split_terms]);
    let args = matrix.append(args).blend(stage.case.blend);

    let kernel = library.kernel(gpu, &tile.program("conv_tiled", dtype, matrix.is_wide()))?;
    let mut product = Step::new(kernel, tiles, THREADS, args.clone())?;
    product.launch.grid[1] = splits as u32;
    if splits == 1 {
        return Ok(vec![product]);
    }
    let join = library.kernel(gpu, &join_program(dtype))?;
    Ok(vec![product, Step::new(join, elements.div_ceil(THREADS), THREADS, args)?])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::Case;
    use crate::tensor::Layout;

    fn matrix(problem: &str, direction: Direction) -> Matrix {
        let case: Case = format!("op=conv,{problem}").parse().unwrap();
        let Problem::Conv(conv) = &case.problem else { unreachable!() };
        let shapes = [&conv.shape, &conv.filter, &conv.output];
        Matrix::of(
            &conv.geometry(),
            direction,
            shapes.map(|s| Strides::new(&Layout::Nchw.strides(s))),
        )
    }

    #[test]
    fn the_tile_follows_the_shape_of_the_product() {
        let dense = "shape=32x64x56x56,filter=64x64x3x3";
        let depthwise = "shape=32x144x56x56,filter=144x1x3x3,groups=144";
        assert_eq!(Tile::cheapest(&matrix(dense, Direction::Filter)), SQUARE);
        assert_eq!(Tile::cheapest(&matrix(depthwise, Direction::Data)), TALL);
        assert_eq!(Tile::cheapest(&matrix(depthwise, Direction::Filter)), SMALL);
    }

    #[test]
    fn coordinates_widen_before_they_overflow() {
        let is_wide = |problem| matrix(problem, Direction::Forward).is_wide();
        assert!(!is_wide("shape=32x64x56x56,filter=64x64x3x3"));
        assert!(is_wide("shape=1x1x2147483648,filter=1x1x3"));
        assert!(is_wide("shape=70000x1x256x256,filter=1x1x1x1"));
    }
}
