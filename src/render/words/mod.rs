//! The sentences and groupings that every format shows.

pub mod diff;
pub mod exploration;
mod findings;
pub mod impact;
pub mod report;
