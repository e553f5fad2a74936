//! Text as people save and type it, and as they like to read it.

mod files;
mod names;
mod numbers;
mod quoting;

pub use files::*;
pub use names::*;
pub use numbers::*;
pub use quoting::*;
