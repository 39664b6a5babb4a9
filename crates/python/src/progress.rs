//! Drives a `Display` of `_convert/progress.py` with the engine's meter.

use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use shardmill::Progress;
use shardmill::exec::lock;
use shardmill::meter::{LOG_INTERVAL, Meter, Style};

pub struct ProgressDisplay {
    display: Py<PyAny>,
    meter: Mutex<Meter>,
}

impl ProgressDisplay {
    /// Shows at once what is due from the start.
    pub fn open(py: Python, display: Py<PyAny>) -> PyResult<Self> {
        let style = match display.getattr(py, "style")?.extract::<String>(py)?.as_str() {
            "terminal" => Style::Terminal,
            "notebook" => Style::Notebook,
            _ => Style::Log(LOG_INTERVAL),
        };
        let opened = Self { display, meter: Mutex::new(Meter::new(style)) };
        opened.update(py, None).map(|()| opened)
    }

    /// `progress` is the latest report, if one has come since the last call.
    pub fn update(&self, py: Python, progress: Option<Progress>) -> PyResult<()> {
        let seconds = self.display.call_method0(py, "elapsed")?.extract(py)?;
        let now = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        if let Some(progress) = progress {
            lock(&self.meter).record(progress, now);
        }
        let Some(text) = lock(&self.meter).poll(now) else { return Ok(()) };
        self.display.call_method1(py, "show", (text,)).map(drop)
    }
}
