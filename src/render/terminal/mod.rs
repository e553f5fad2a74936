//! What the commands print.

mod errata;
mod exploration;
mod impact;
mod summary;

pub use errata::render as errata;
pub use exploration::render as exploration;
pub use impact::render as impact;
pub use summary::{of_diff as diff, of_report as report};
