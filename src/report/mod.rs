//! The report model, and one file per format.

mod model;
mod number;

pub use model::*;
pub use number::Number;
