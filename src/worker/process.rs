//! The parent's end of a worker.

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::de::DeserializeOwned;

use super::launch::launch;
use super::protocol::{self, Order, resolved};
use super::{Attempt, Description, Listing, Mode, Opening, Request, Run, SharedTensors};
use crate::case::Case;
use crate::error::Error;
use crate::tensor::Tensors;
use crate::{signals, system, text};

/// How often a wait looks for an interruption.
const TICK: Duration = Duration::from_millis(50);
/// Loading libraries and building plans is no mode's time, so it gets this on top of `timeout`.
const PREPARATION: Duration = Duration::from_secs(30);

/// A drawn case takes a GPU milliseconds, and a search cannot wait long for each one that hangs.
const DRAWN_SHARE: u32 = 12;

/// Why a worker is gone.
#[derive(Clone, Debug)]
pub enum Lost {
    Crashed(String),
    /// It gave no answer in time.
    Hung(String),
    /// It could not be started, or does not keep to the protocol. That is no mode's fault.
    Broken(String),
    /// The shared memory could not be had.
    NoMemory(String),
    Interrupted,
}

impl std::fmt::Display for Lost {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Crashed(reason)
            | Self::Hung(reason)
            | Self::Broken(reason)
            | Self::NoMemory(reason) => f.write_str(reason),
            Self::Interrupted => f.write_str("interrupted"),
        }
    }
}

/// For a worker that is lost before any mode has run.
impl From<Lost> for Error {
    fn from(lost: Lost) -> Self {
        match lost {
            Lost::Interrupted => Self::incomplete(lost),
            _ => Self::incomplete(format!("while it was starting, {lost}. Run `bnaudit doctor`")),
        }
    }
}

pub struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
    shared: SharedTensors,
    /// The last line that it printed, sent when it ends.
    last_words: Receiver<String>,
    timeout: Duration,
    is_on_gpu: bool,
    /// That of a run of the loaded case.
    run_timeout: Duration,
    has_ended: bool,
}

impl Worker {
    /// The worker ends with this process, however that ends.
    pub fn start(command: Command, opening: &Opening) -> Result<(Self, Description), Lost> {
        let timeout = Duration::from_secs_f64(opening.settings.timeout);
        let mut worker = Self::spawn(command, timeout)
            .map_err(|e| Lost::Broken(format!("cannot start a worker: {e}")))?;
        worker.is_on_gpu = !opening.device.is_host();
        let description: Description = worker.ask(&Order::Open(opening.clone()), PREPARATION)?;
        if description.protocol != protocol::VERSION {
            let (spoken, own) = (description.protocol, protocol::VERSION);
            return Err(Lost::Broken(format!("the worker speaks protocol {spoken}, not {own}")));
        }
        Ok((worker, description))
    }

    fn spawn(command: Command, timeout: Duration) -> io::Result<Self> {
        let (socket, far_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(PREPARATION))?;
        let shared = SharedTensors::new()?;
        let (child, last_words) = launch(command, far_end, shared.arena.file.as_fd())?;
        Ok(Self {
            child,
            socket: BufReader::new(socket),
            shared,
            last_words,
            timeout,
            is_on_gpu: false,
            run_timeout: timeout,
            has_ended: false,
        })
    }

    /// Sends a message and waits for the answer, for the timeout plus `grace`.
    fn ask<T: DeserializeOwned>(&mut self, message: &Order, grace: Duration) -> Result<T, Lost> {
        self.ask_within(message, self.timeout + grace)
    }

    fn ask_within<T: DeserializeOwned>(
        &mut self,
        message: &Order,
        limit: Duration,
    ) -> Result<T, Lost> {
        let (start, mut line) = (Instant::now(), Vec::new());
        let sent = protocol::send(self.socket.get_ref(), message);
        if let Some(error) = sent.as_ref().err().filter(|e| e.kind() == ErrorKind::InvalidData) {
            return Err(Lost::Broken(format!("a worker cannot be given its orders: {error}")));
        }
        while sent.is_ok() && !signals::interrupted() {
            match self.socket.read_until(b'\n', &mut line) {
                Ok(_) if !line.ends_with(b"\n") => break,
                Ok(_) => {
                    let unreadable = |error: serde_json::Error| {
                        Lost::Broken(format!(
                            "a worker's reply cannot be read: {}",
                            text::printable(&error.to_string())
                        ))
                    };
                    return serde_json::from_slice(&line).map_err(unreadable);
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => break,
                Err(_) if start.elapsed() > limit => {
                    let seconds = limit.as_secs_f64();
                    return Err(Lost::Hung(format!(
                        "hung: no answer within the timeout of {seconds} s"
                    )));
                }
                Err(_) => {}
            }
        }
        // A scheduler signals every process of a job, and the worker may be the first to get it.
        let cause = (!signals::interrupted()).then(|| self.cause_of_death());
        std::thread::sleep(TICK);
        Err(cause.filter(|_| !signals::interrupted()).map_or(Lost::Interrupted, Lost::Crashed))
    }

    fn cause_of_death(&mut self) -> String {
        let words = self.last_words.recv_timeout(Duration::from_secs(2)).unwrap_or_default();
        let status = self.end().map_or_else(|e| e.to_string(), |status| status.to_string());
        format!("the worker ended with {status}{}{words}", if words.is_empty() { "" } else { ": " })
    }

    /// Kills the worker with the compilers and other processes that it has started.
    fn end(&mut self) -> io::Result<std::process::ExitStatus> {
        // Once the worker has been waited for, its number may be another process's.
        if !std::mem::replace(&mut self.has_ended, true) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
        }
        self.child.wait()
    }

    pub fn describe(&mut self) -> Result<Description, Lost> {
        self.ask(&Order::Describe, PREPARATION)
    }

    /// Why the user's code does not compile or load for a case, if it does not.
    pub fn check(&mut self, case: &Case) -> Result<Option<String>, Lost> {
        self.ask(&Order::Check { case: resolved(case) }, PREPARATION)
    }

    /// A program that runs a mode without bnaudit, if the back end writes such.
    pub fn script(&mut self, case: &Case, mode: &str) -> Result<Option<String>, Lost> {
        self.ask(&Order::Script { case: resolved(case), mode: mode.to_owned() }, PREPARATION)
    }

    /// Hands over a case's inputs, and learns its modes.
    pub fn load(
        &mut self,
        case: &Case,
        inputs: &Tensors,
        request: &Request,
    ) -> Result<Listing, Lost> {
        self.shared.put_inputs(case, inputs)?;
        self.run_timeout =
            self.timeout / if request.drawn && self.is_on_gpu { DRAWN_SHARE } else { 1 };
        let (case, arena_bytes, request) =
            (resolved(case), self.shared.arena.memory.len(), request.clone());
        self.ask(&Order::Load { case, arena_bytes, request }, PREPARATION)
    }

    pub fn prepare(&mut self, mode: &Mode) -> Result<Attempt, Lost> {
        self.ask(&Order::Prepare { mode: mode.name.clone() }, PREPARATION)
    }

    pub fn run(&mut self, mode: &Mode, is_timed: bool) -> Result<Attempt<Run>, Lost> {
        let grace = if mode.compiles { PREPARATION } else { Duration::ZERO };
        let order = Order::Run { mode: mode.name.clone(), timed: is_timed };
        self.ask_within(&order, self.run_timeout + grace)
    }

    pub fn time(&mut self, mode: &Mode) -> Result<Attempt<f64>, Lost> {
        let grace = if mode.compiles { PREPARATION } else { self.timeout };
        self.ask(&Order::Time { mode: mode.name.clone() }, grace)
    }

    pub fn take(&mut self, mode: &Mode) -> Result<Attempt<Option<Run>>, Lost> {
        self.ask(&Order::Take { mode: mode.name.clone() }, PREPARATION)
    }

    /// Has the last run's outputs copied to the host.
    pub fn fetch(&mut self) -> Result<Attempt, Lost> {
        self.ask(&Order::Fetch, PREPARATION)
    }

    /// Where those outputs are.
    pub fn fetched(&mut self) -> &mut SharedTensors {
        &mut self.shared
    }

    /// The host memory that it keeps from case to case.
    pub fn held_bytes(&self) -> u64 {
        system::private_memory(self.child.id()).unwrap_or(0) + self.shared.held_bytes() as u64
    }
}

impl Drop for Worker {
    /// A worker ends when its socket closes, which lets tools such as compute-sanitizer report.
    /// One that is stuck is killed.
    fn drop(&mut self) {
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Both);
        let _ = self.last_words.recv_timeout(Duration::from_millis(500));
        let _ = self.end();
    }
}
