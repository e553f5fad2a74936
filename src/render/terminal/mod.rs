//! What the commands print.

mod diff;
mod errata;
mod exploration;
mod impact;
mod report;

pub use diff::render as diff;
pub use errata::render as errata;
pub use exploration::render as exploration;
pub use impact::render as impact;
pub use report::render as report;
