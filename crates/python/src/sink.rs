//! The sinks of `_convert/write.py`.

use pyo3::prelude::*;
use shardmill::cluster::Sink;
use shardmill::file::{Destination, FileOptions};
use shardmill::mds::MdsOptions;
use shardmill::store::Location;

use crate::cluster::Ray;
use crate::dataset::Dataset;
use crate::errors::{options, raise};
use crate::watch;

/// Returns the report as JSON.
#[pyfunction]
pub fn write(
    py: Python,
    dataset: &Dataset,
    out: &str,
    how: &str,
    as_mds: bool,
    on_ray: bool,
    on_progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let sink = if as_mds {
        let how: MdsOptions = options(how)?;
        Sink::Mds(Location::parse(out, &how.storage_options).map_err(raise)?, how)
    } else {
        let how: FileOptions = options(how)?;
        Sink::File(Destination::parse(out, &how.storage_options).map_err(raise)?, how)
    };
    watch::run(py, on_progress, |monitor| {
        let executor = on_ray.then(Ray::import).transpose()?;
        Ok(serde_json::to_string(&dataset.0.write(&sink, executor.as_deref(), monitor)?)?)
    })
}
