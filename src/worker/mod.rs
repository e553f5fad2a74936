//! Modes run in a child process, because a bad kernel can hang, abort or lose the CUDA context,
//! and because one process can hold only one cuDNN.
//!
//! Messages go over a socket pair, since libraries log to standard output. Tensors go through a
//! `memfd`, since a container's `/dev/shm` is small.

mod arena;
mod backends;
mod facts;
mod process;
mod protocol;
mod serve;
mod tray;

pub use facts::Facts;
pub use process::{Lost, Worker};
pub use protocol::{Listing, Setup};
pub use serve::serve;
pub use tray::Tray;
