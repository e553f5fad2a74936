//! Convolution, plain and transposed.

mod budget;
mod geometry;
mod plain;
mod problem;
mod reference;
#[cfg(test)]
mod tests;

pub use geometry::{Direction, Geometry, Product};
pub use problem::Conv;
