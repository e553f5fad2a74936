//! The stored model of an audit: its fields, and how it is merged and queried.

mod as_run;
pub mod causes;
mod compare;
pub mod contrast;
mod coverage;
pub mod drift;
mod environment;
pub mod exposure;
pub mod findings;
pub mod groups;
pub mod job_scale;
pub mod left_out;
mod merge;
mod minor;
mod model;
mod query;
pub mod remedy;
pub mod rerun;
mod runs;
mod search;
mod selection;
mod threshold;
mod waiver;

pub use as_run::{AsRun, Unjudged};
pub use coverage::{Launched, Seen};
pub use job_scale::CHANNELS_LAST_RANKS;
pub use model::*;
pub use search::{Reach, Search};
pub use threshold::{FailOn, Scope, Threshold};
pub use waiver::Waiver;
