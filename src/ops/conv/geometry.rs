//! A convolution in the one form that references and back ends work on.

/// Which tensor of `Y = X ⋆ W` is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Y from X and W.
    Forward,
    /// X from Y and W.
    Data,
    /// W from X and Y.
    Filter,
}

/// The cross-correlation of X (n, c, input) with W (k, c / groups, kernel) into Y (n, k, output).
/// Spatial sizes are D, H, W; a problem of lower rank has leading sizes of 1.
/// `output` may stop short of the positions that X has room for: see `Conv::pads_a_whole_stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// Spatial dimensions of the problem, 1 to 3.
    pub rank: usize,
    pub n: usize,
    pub c: usize,
    pub k: usize,
    pub groups: usize,
    pub input: [usize; 3],
    pub kernel: [usize; 3],
    pub output: [usize; 3],
    pub stride: [usize; 3],
    pub dilation: [usize; 3],
    pub padding: [usize; 3],
    pub padding_end: [usize; 3],
}

pub(super) type Position = [usize; 3];

impl Geometry {
    /// The nominal number of products in one element of the result.
    pub fn terms(&self, direction: Direction) -> usize {
        let taps: usize = self.kernel.iter().product();
        match direction {
            Direction::Forward => self.c / self.groups * taps,
            Direction::Data => self.k / self.groups * taps,
            Direction::Filter => self.n * self.output.iter().product::<usize>(),
        }
    }

    /// The input that an output reads through a tap, unless that is padding.
    pub(super) fn input_at(&self, output: Position, tap: Position) -> Option<Position> {
        let axis = |a: usize| {
            let padded = output[a] * self.stride[a] + tap[a] * self.dilation[a];
            padded.checked_sub(self.padding[a]).filter(|&i| i < self.input[a])
        };
        Some([axis(0)?, axis(1)?, axis(2)?])
    }

    /// The output that reads an input through a tap, if one does.
    pub(super) fn output_at(&self, input: Position, tap: Position) -> Option<Position> {
        let axis = |a: usize| {
            let start = (input[a] + self.padding[a]).checked_sub(tap[a] * self.dilation[a])?;
            let output = start / self.stride[a];
            (start % self.stride[a] == 0 && output < self.output[a]).then_some(output)
        };
        Some([axis(0)?, axis(1)?, axis(2)?])
    }
}

/// One product of a pass, with the names of the case's tensors that play X, W and Y.
/// A transposed convolution swaps the roles, so no back end needs to know of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Product {
    pub direction: Direction,
    pub x: &'static str,
    pub w: &'static str,
    pub y: &'static str,
}

impl Product {
    pub fn result(&self) -> &'static str {
        match self.direction {
            Direction::Forward => self.y,
            Direction::Data => self.x,
            Direction::Filter => self.w,
        }
    }

    /// The two tensors that are read, in the order X, Y, W.
    pub fn factors(&self) -> [&'static str; 2] {
        match self.direction {
            Direction::Forward => [self.x, self.w],
            Direction::Data => [self.y, self.w],
            Direction::Filter => [self.x, self.y],
        }
    }
}
