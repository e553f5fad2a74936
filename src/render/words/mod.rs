//! The sentences and groupings that every format shows.

mod answer;
mod cause;
pub mod diff;
pub mod exploration;
mod facts;
mod findings;
mod remedy;
pub mod report;
pub mod summary;
