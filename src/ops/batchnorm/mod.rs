//! Batch normalisation.

mod problem;
mod reference;
mod statistics;

pub use problem::Batchnorm;
