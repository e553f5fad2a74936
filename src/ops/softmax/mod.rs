//! Softmax and log-softmax.

mod problem;
mod reference;

pub use problem::Softmax;
