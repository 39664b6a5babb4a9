//! Runs the engine without the GIL, while Ctrl-C, warnings and progress still reach Python.

use std::sync::Mutex;
use std::time::Instant;

use pyo3::prelude::*;
use shardmill::exec::{TICK, lock};
use shardmill::{Error, ErrorKind, Monitor, Progress, Result};

use crate::errors::{carry, raise};

struct Watch {
    /// Called with the rows, the input bytes done, and their total if it is known.
    on_progress: Option<Py<PyAny>>,
    news: Mutex<News>,
}

/// What has happened since Python was last told.
struct News {
    since: Instant,
    progress: Option<Progress>,
    warnings: Vec<String>,
}

pub fn run<T: Send>(
    py: Python,
    on_progress: Option<Py<PyAny>>,
    work: impl FnOnce(&dyn Monitor) -> Result<T> + Send,
) -> PyResult<T> {
    let news = News { since: Instant::now(), progress: None, warnings: Vec::new() };
    let watch = Watch { on_progress, news: Mutex::new(news) };
    let outcome = py.detach(|| shardmill::exec::guard(|| work(&watch)));
    let told = watch.tell(py);
    let value = outcome.map_err(raise)?;
    told.map(|()| value)
}

impl Watch {
    fn tell(&self, py: Python) -> PyResult<()> {
        let fresh = News { since: Instant::now(), progress: None, warnings: Vec::new() };
        let News { progress, warnings, .. } = std::mem::replace(&mut *lock(&self.news), fresh);
        for warning in warnings {
            py.import("shardmill._errors")?.call_method1("warn", (warning,))?;
        }
        if let (Some(callback), Some(Progress::Reading { rows, done, total })) =
            (&self.on_progress, progress)
        {
            callback.call1(py, (rows, done, total))?;
        }
        Ok(())
    }
}

impl Monitor for Watch {
    fn check(&self) -> Result<()> {
        if lock(&self.news).since.elapsed() < TICK {
            return Ok(());
        }
        let checked = Python::try_attach(|py| {
            py.check_signals().map_err(|signal| Error::carrying(ErrorKind::Interrupted, signal))?;
            self.tell(py).map_err(carry)
        });
        checked.unwrap_or_else(|| Err(Error::interrupted()))
    }

    fn progress(&self, progress: Progress) {
        lock(&self.news).progress = Some(progress);
    }

    fn warn(&self, message: shardmill::Message) {
        lock(&self.news).warnings.push(message.worded(crate::arguments::argument));
    }
}
