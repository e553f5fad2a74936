//! Batch normalisation.

mod problem;
mod reference;

pub use problem::Batchnorm;
