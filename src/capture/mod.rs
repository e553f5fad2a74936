//! Runs a job with cuDNN's API log on, and with the recorder in each of its Python processes.

mod messages;
mod processes;
mod recorder;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, thread};

pub use recorder::{Recorder, not_started};
use serde_json::json;

use crate::error::Result;
use crate::signals;

/// How long a job may take to end by itself once a process has made its last step.
pub const GRACE: Duration = Duration::from_secs(30);
pub const POLL: Duration = Duration::from_millis(20);

pub struct Capture<'a> {
    pub command: &'a [OsString],
    /// The folder for cuDNN's logs and the recorder's. All paths are absolute.
    pub logs: &'a Path,
    pub tensors: Option<&'a Path>,
    pub steps: Option<u64>,
    pub grace: Duration,
}

pub struct Outcome {
    pub status: ExitStatus,
    /// A process made the last step that was asked for.
    pub reached_steps: bool,
    /// Why the record may lack calls that the job was meant to make.
    pub faults: Vec<String>,
}

impl Capture<'_> {
    pub fn run(&self) -> Result<Outcome> {
        let tensors = self.tensors.map(recorder::utf8).transpose()?;
        let settings = json!({ "tensors": tensors, "steps": self.steps });
        let mut recorder = Recorder::new(self.logs, settings)?;
        let mut command = recorder.command(self.command)?;
        // cuDNN replaces %i with the process id. Processes that share a file overwrite each other.
        command.env("CUDNN_LOGDEST_DBG", self.logs.join("cudnn-%i.log"));
        // The first is cuDNN 9's switch, the others cuDNN 8's.
        command.envs([
            ("CUDNN_LOGLEVEL_DBG", "3"),
            ("CUDNN_LOGINFO_DBG", "1"),
            ("CUDNN_LOGERR_DBG", "1"),
        ]);
        let ended = signals::leave_interrupts_to(|| self.wait(&mut command, &mut recorder));
        let (status, was_ended) = ended.map_err(|e| not_started(&command, &e))?;
        let messages = recorder.messages;
        let mut faults = Vec::new();
        if !status.success() && !was_ended {
            faults.push(format!("the job did not finish ({status})"));
        }
        faults
            .extend(messages.failures.iter().map(|cause| format!("the recorder failed: {cause}")));
        // cuDNN does not say when it cannot write its log.
        if rustix::fs::statvfs(self.logs).is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail == 0)
        {
            faults.push("the disk that holds the logs is full".into());
        }
        Ok(Outcome { status, reached_steps: messages.reached_steps, faults })
    }

    /// The job's status, and whether it had to be ended after its last step.
    fn wait(
        &self,
        command: &mut Command,
        recorder: &mut Recorder,
    ) -> io::Result<(ExitStatus, bool)> {
        let (mut job, mut last_step) = (command.spawn()?, None);
        loop {
            let status = job.try_wait()?;
            recorder.messages.read();
            if let Some(status) = status {
                return Ok((status, false));
            }
            if recorder.messages.reached_steps
                && last_step.get_or_insert_with(Instant::now).elapsed() > self.grace
            {
                recorder.end_job(self.grace);
                let _ = job.kill();
                return Ok((job.wait()?, true));
            }
            thread::sleep(POLL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_that_outlast_the_last_step_are_ended_and_that_is_no_fault() {
        let logs = tempfile::tempdir().unwrap();
        let script = format!(
            "cd {}; (sh -c 'trap \"touch ended; exit\" TERM; \
             echo stopped > $BNAUDIT_CAPTURE/messages; while :; do sleep 1; done' &); sleep 600",
            logs.path().display()
        );
        let command = ["sh", "-c", &script].map(OsString::from);
        let (steps, grace) = (Some(1), Duration::from_secs(2));
        let capture = Capture { command: &command, logs: logs.path(), tensors: None, steps, grace };
        let outcome = capture.run().unwrap();
        assert!(outcome.reached_steps && outcome.faults.is_empty() && !outcome.status.success());
        assert!(logs.path().join("ended").exists());
    }
}
