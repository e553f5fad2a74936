//! What the commands print.

mod errata;
mod exploration;
mod summary;

pub use errata::render as errata;
pub use exploration::render as exploration;
pub use summary::{of_diff as diff, of_report as report};
