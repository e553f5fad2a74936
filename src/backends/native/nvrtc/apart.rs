//! Each compilation in a process of its own.
//!
//! NVRTC 13.0 keeps some options, such as `--Ofast-compile`, for all later programs of a process,
//! and cuDNN compiles with it too. In a worker, a kernel's code would depend on the cases before.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use super::compile::Compiler;
use super::locate;
use crate::system::own_program;

#[derive(Serialize, Deserialize)]
pub struct Task {
    /// Where to look for NVRTC first.
    pub near: Vec<PathBuf>,
    pub source: String,
    pub options: Vec<String>,
}

impl Task {
    /// The error is the compiler's log.
    pub fn run_here(&self) -> Result<Vec<u8>, String> {
        Compiler::new(locate::open(&self.near)?.0)?.compile(&self.source, &self.options)
    }

    pub fn run_apart(&self) -> Result<Vec<u8>, String> {
        let run = || {
            let mut command = Command::new(own_program());
            // Compiling needs no GPU, and must not use one that is being timed.
            command.arg("compiler").env("CUDA_VISIBLE_DEVICES", "");
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let (task, mut child) = (serde_json::to_vec(self)?, command.spawn()?);
            // A child that has died says why below.
            let _ = child.stdin.take().map(|mut input| input.write_all(&task));
            child.wait_with_output()
        };
        let ended = run().map_err(|cause| format!("the compiler cannot be started: {cause}"))?;
        match String::from_utf8_lossy(&ended.stderr).trim() {
            _ if ended.status.success() => Ok(ended.stdout),
            "" => Err(format!("the compiler ended with {}", ended.status)),
            log => Err(log.to_owned()),
        }
    }
}

/// The child's end: a task on standard input, and its image or log out. False if it is the log.
pub fn serve_compiler() -> io::Result<bool> {
    let task: Task = serde_json::from_reader(io::stdin().lock())?;
    match task.run_here() {
        Ok(image) => io::stdout().write_all(&image).and(io::stdout().flush()).map(|()| true),
        Err(log) => io::stderr().write_all(log.as_bytes()).map(|()| false),
    }
}
