//! Convolution, plain and transposed.

mod geometry;
mod problem;
mod reference;

pub use geometry::{Direction, Geometry, Product};
pub use problem::Conv;
