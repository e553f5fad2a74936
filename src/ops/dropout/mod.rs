//! Dropout.

mod mask;
mod problem;
mod reference;

pub use problem::{Dropout, further_calls};
