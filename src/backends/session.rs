//! A back end in use: it keeps a worker running, and outlives that worker's crashes.

use std::sync::Arc;

use super::Backend;
use crate::case::Case;
use crate::error::{Error, Result};
use crate::worker::{Description, Device, Failure, Lost, Opening, Settings, Worker, protocol};

pub struct Session {
    pub backend: Arc<dyn Backend>,
    opening: Opening,
    /// Absent after a crash, and until a copy is first needed.
    pub worker: Option<Worker>,
    /// As the first worker gave it, with every library that has been mapped since.
    pub description: Description,
}

/// Why a mode gave no verdict.
pub enum Stop {
    Failed(Failure),
    Interrupted,
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Lost> for Stop {
    fn from(lost: Lost) -> Self {
        match lost {
            Lost::Crashed(reason) => Self::Failed(Failure::Crashed(reason)),
            Lost::Hung(reason) => Self::Failed(Failure::Hung(reason)),
            Lost::Broken(reason) => Self::Failed(Failure::Broken(reason)),
            Lost::NoMemory(reason) => Self::Failed(Failure::NoMemory(reason)),
            Lost::Interrupted => Self::Interrupted,
        }
    }
}

impl Session {
    pub(super) fn start(
        backend: impl Backend + 'static,
        device: Device,
        settings: &Settings,
    ) -> Result<Self, Lost> {
        let (protocol, options) = (protocol::VERSION, backend.options());
        let opening = Opening { protocol, device, settings: settings.clone(), options };
        let (worker, description) = Worker::start(backend.command(), &opening)?;
        Ok(Self { backend: Arc::new(backend), opening, worker: Some(worker), description })
    }

    /// Another session of the same back end, with no worker until `restart`.
    pub fn idle_copy(&self) -> Self {
        let (opening, description) = (self.opening.clone(), self.description.clone());
        Self { backend: self.backend.clone(), opening, worker: None, description }
    }

    pub fn problems(&self) -> Vec<String> {
        self.backend.problems(&self.description)
    }

    /// Compiles or loads the user's code for a case. A failure there is bad input.
    pub fn check(&mut self, case: &Case) -> Result<()> {
        match self.worker.as_mut().filter(|_| self.backend.has_users_code(case)) {
            Some(worker) => worker.check(case)?.map_or(Ok(()), |cause| Err(Error::input(cause))),
            None => Ok(()),
        }
    }

    /// A new worker must have all that the first had, or its modes would vanish unnoticed.
    /// That it cannot start is no mode's fault.
    pub fn restart(&mut self) -> Result<(), Stop> {
        let problem = match Worker::start(self.backend.command(), &self.opening) {
            Ok((worker, description)) => match self.new_problem(&description) {
                None => {
                    self.worker = Some(worker);
                    return Ok(());
                }
                Some(problem) => problem,
            },
            Err(Lost::Interrupted) => return Err(Stop::Interrupted),
            Err(lost) => lost.to_string(),
        };
        Err(Failure::NoWorker(problem).into())
    }

    /// Notes the libraries that have been mapped since, as cuDNN opens some of its parts only when
    /// a case needs them. Returns a problem that has come with them.
    pub fn update_description(&mut self) -> Option<String> {
        let Ok(description) = self.worker.as_mut()?.describe() else {
            self.worker = None;
            return None;
        };
        let problem = self.new_problem(&description);
        self.description.files.extend(description.files.into_iter().filter(|_| problem.is_none()));
        problem
    }

    fn new_problem(&self, description: &Description) -> Option<String> {
        self.backend
            .problems(description)
            .into_iter()
            .find(|problem| !self.problems().contains(problem))
    }
}
