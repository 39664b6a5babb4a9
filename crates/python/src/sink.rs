//! The sinks of `_convert/write.py`.

use pyo3::prelude::*;
use shardmill::job::{Address, Executor};
use shardmill::sink::Target;
use shardmill::sink::file::Destination;

use crate::cluster::WriteOptions;
use crate::dataset::Dataset;
use crate::errors::options;
use crate::ray::Ray;
use crate::watch;

/// Returns the report as JSON.
#[pyfunction]
pub fn write(
    py: Python,
    dataset: &Dataset,
    out: &str,
    how: &str,
    sink: &str,
    on_ray: bool,
    on_progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let target = if sink == "megatron" {
        let WriteOptions::<()> { job, storage_options, .. } = options(how)?;
        Target::megatron(out, &storage_options, job)
    } else if sink == "mds" {
        let WriteOptions { sink, job, storage_options } = options(how)?;
        Address::parse(out, &storage_options).and_then(|out| Target::mds(out, sink, job))
    } else {
        let WriteOptions { sink, job, storage_options: storage } = options(how)?;
        Destination::parse(out, &storage).and_then(|out| Target::file(out, &storage, &sink, job))
    };
    watch::run(py, on_progress, |monitor| {
        let (target, ray) = (target?, on_ray.then(Ray::import).transpose()?);
        let executor = ray.as_deref().map_or(Executor::Local, Executor::Cluster);
        Ok(serde_json::to_string(&target.write(&dataset.0, executor, monitor)?)?)
    })
}
