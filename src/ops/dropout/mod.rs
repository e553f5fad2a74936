//! Dropout.

mod mask;
mod problem;
mod reference;

pub use problem::{Dropout, NEXT_CALL, NEXT_SEED, SAME_SEED};
