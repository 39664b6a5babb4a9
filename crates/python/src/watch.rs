//! Runs the engine without the GIL, while Ctrl-C, warnings and progress still reach Python.

use std::sync::Mutex;
use std::time::Instant;

use pyo3::prelude::*;
use shardmill::exec::{TICK, lock};
use shardmill::{Error, ErrorKind, Monitor, Progress, Result};

use crate::errors::{carry, raise};
use crate::exit::{self, CallGuard};
use crate::progress::ProgressDisplay;

/// Collects events from any thread, and hands them to Python on the calling thread once a tick.
struct PythonMonitor {
    display: Option<ProgressDisplay>,
    pending: Mutex<PendingEvents>,
}

/// What has happened since the last flush.
struct PendingEvents {
    since: Instant,
    progress: Option<Progress>,
    warnings: Vec<String>,
}

impl PendingEvents {
    fn new() -> Self {
        Self { since: Instant::now(), progress: None, warnings: Vec::new() }
    }
}

/// `on_progress` is what `meter()` of `_convert/progress.py` gives.
pub fn run<T: Send>(
    py: Python,
    on_progress: Option<Py<PyAny>>,
    work: impl FnOnce(&dyn Monitor) -> Result<T> + Send,
) -> PyResult<T> {
    let _call = CallGuard::enter(py);
    let display = on_progress.map(|display| ProgressDisplay::open(py, display)).transpose()?;
    let monitor = PythonMonitor { display, pending: Mutex::new(PendingEvents::new()) };
    let outcome = py.detach(|| shardmill::exec::guard(|| work(&monitor)));
    exit::park_if_exiting(py);
    let flushed = monitor.flush(py);
    let value = outcome.map_err(raise)?;
    flushed.map(|()| value)
}

impl PythonMonitor {
    fn flush(&self, py: Python) -> PyResult<()> {
        let events = std::mem::replace(&mut *lock(&self.pending), PendingEvents::new());
        for warning in events.warnings {
            py.import("shardmill._errors")?.call_method1("warn", (warning,))?;
        }
        self.display.as_ref().map_or(Ok(()), |display| display.update(py, events.progress))
    }
}

impl Monitor for PythonMonitor {
    fn check(&self) -> Result<()> {
        if exit::is_exiting() {
            return Err(Error::interrupted());
        }
        if lock(&self.pending).since.elapsed() < TICK {
            return Ok(());
        }
        let checked = Python::try_attach(|py| {
            py.check_signals().map_err(|signal| Error::carrying(ErrorKind::Interrupted, signal))?;
            self.flush(py).map_err(carry)
        });
        checked.unwrap_or_else(|| Err(Error::interrupted()))
    }

    fn progress(&self, progress: Progress) {
        lock(&self.pending).progress = Some(progress);
    }

    fn warn(&self, message: shardmill::Message) {
        lock(&self.pending).warnings.push(message.worded(crate::arguments::argument));
    }
}
