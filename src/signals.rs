//! Ctrl-C and SIGTERM end an audit in order: finished results are kept and reports are written.

use std::sync::atomic::{AtomicBool, Ordering};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn note(signal: libc::c_int) {
    if INTERRUPTED.swap(true, Ordering::Relaxed) && signal == libc::SIGINT {
        // SAFETY: `_exit` may be called in a signal handler.
        unsafe { libc::_exit(crate::error::Exit::Incomplete as libc::c_int) }
    }
}

/// From here on, `interrupted` tells of these signals. A second Ctrl-C ends the process at once.
pub fn catch_interruptions() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler touches only an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

/// Makes a write past `ulimit -f` an error, as on a full disk, and not the end of the process.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}
