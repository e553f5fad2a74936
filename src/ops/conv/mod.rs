//! Convolution, plain and transposed.

mod budget;
mod fast;
mod geometry;
mod plain;
mod problem;
mod reference;
#[cfg(test)]
mod tests;

pub use geometry::{Direction, Geometry, Product};
pub use problem::Conv;
pub use reference::values_alone;
