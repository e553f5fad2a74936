//! Follows one log's calls to their outcome, and adds those that ran to a job.

use std::collections::BTreeMap;
use std::io::{self, Read};

use super::call::Call;
use super::job::Job;
use super::record::{Node, Origin, Record};
use super::scan::{Event, Scanner};
use super::{graph, legacy, source};

/// Threads whose last call may still turn out to have failed.
const THREADS: usize = 4096;
const VERSIONS: usize = 16;

const EXECUTE: [&str; 2] = ["cudnnBackendExecute", "cudnnBackendPopulateCudaGraph"];
const NESTED: &str = "cudnnBackendExecuteInternal";

/// Whether a function works on tensors. Unknown ones count, so that they are listed.
fn computes(function: &str) -> bool {
    const HOUSEKEEPING: [&str; 17] = [
        "Backend",
        "Create",
        "Destroy",
        "Get",
        "Set",
        "Derive",
        "Restore",
        "Query",
        "Init",
        "Find",
        "Make",
        "Build",
        "Copy",
        "Graph",
        "RNNGet",
        "RNNSet",
        "DropoutGet",
    ];
    let name = function.trim_start_matches("cudnn");
    EXECUTE.contains(&function)
        || function == NESTED
        || !(HOUSEKEEPING.iter().any(|verb| name.starts_with(verb))
            || name.ends_with("VersionCheck"))
}

/// A call is logged before it runs. Its status, or an error, follows in a record of its own.
struct Pending {
    function: String,
    origin: Origin,
    call: Result<Call, String>,
}

struct Log<'a> {
    job: &'a mut Job,
    number: usize,
    /// By process and thread.
    pending: BTreeMap<(u64, u64), Pending>,
}

/// Returns how many records the log holds, and whether it could be read to its end.
pub fn read(job: &mut Job, number: usize, raw: impl Read) -> (u64, io::Result<()>) {
    let mut log = Log { job, number, pending: BTreeMap::new() };
    let mut scanner = Scanner::new(computes);
    let mut emit = |event| log.handle(event);
    let outcome = source::for_each_line(raw, |line| scanner.line(line, &mut emit));
    scanner.finish(&mut emit);
    log.settle(|_| true);
    (scanner.headers, outcome)
}

impl Log<'_> {
    fn handle(&mut self, event: Event) {
        match event {
            Event::Record(record) => self.record(&record),
            Event::CutOff(function) if function == NESTED => {}
            Event::CutOff(function) => {
                self.job.not_audited.add(format!("{function}: the record is cut off"));
            }
        }
    }

    fn record(&mut self, record: &Record) {
        let Record { function, origin, .. } = record;
        let thread = (origin.process, origin.thread);
        let last = self.pending.get_mut(&thread);
        if function == NESTED {
            // The call around it counts, be it a plan, a legacy call or a search.
            if let Some(last) = last
                && last.call.as_ref().is_err_and(|reason| reason == graph::OPAQUE_PLAN)
            {
                last.call = graph::parse_nested(Node::root(&record.lines()));
            }
            return;
        }
        let lines = record.lines();
        let node = Node::root(&lines);
        let status = node.get("status").map(Node::value);
        if record.failed || status.is_ok() {
            if let Some(last) = last.filter(|last| last.function == *function)
                && status != Ok("CUDNN_STATUS_SUCCESS")
            {
                last.call = Err("the call failed".into());
            }
            if status.is_ok() {
                self.settle_thread(thread);
            }
            return;
        }
        let call = match EXECUTE.contains(&function.as_str()) {
            true => graph::parse(node),
            false => legacy::parse(function, node),
        };
        if self.job.versions.len() < VERSIONS {
            self.job.versions.extend(record.version);
        }
        // Another thread's call of the same problem came first, and order tells trials apart.
        let full = self.pending.len() >= THREADS;
        self.settle(|other| full || (other.origin.process == origin.process && same(other, &call)));
        self.settle_thread(thread);
        self.pending.insert(thread, Pending { function: function.clone(), origin: *origin, call });
    }

    fn settle(&mut self, due: impl Fn(&Pending) -> bool) {
        let due = self.pending.iter().filter(|(_, pending)| due(pending));
        for thread in due.map(|(&thread, _)| thread).collect::<Vec<_>>() {
            self.settle_thread(thread);
        }
    }

    fn settle_thread(&mut self, thread: (u64, u64)) {
        if let Some(Pending { function, origin, call }) = self.pending.remove(&thread) {
            self.job.add(&function, (self.number, origin.process, origin.gpu), call);
        }
    }
}

fn same(pending: &Pending, call: &Result<Call, String>) -> bool {
    matches!((&pending.call, call), (Ok(a), Ok(b)) if a.description == b.description)
}
