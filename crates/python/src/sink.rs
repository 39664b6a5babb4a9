//! The sinks of `_write.py`.

use pyo3::prelude::*;
use shardmill::file::{Destination, FileOptions};

use crate::dataset::Dataset;
use crate::errors::options;
use crate::watch;

/// Returns the report as JSON.
#[pyfunction]
pub fn write_file(
    py: Python,
    dataset: &Dataset,
    out: &str,
    how: &str,
    on_progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let how: FileOptions = options(how)?;
    watch::run(py, on_progress, |monitor| {
        let out = Destination::parse(out, &how.storage_options)?;
        Ok(serde_json::to_string(&dataset.0.write_file(&out, &how, monitor)?)?)
    })
}
