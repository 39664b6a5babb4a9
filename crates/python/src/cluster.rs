//! Jobs of many tasks, for `_convert/job.py` and `_ray/executor.py`. A job travels as its
//! description.

use arrow_pyarrow::PyArrowType;
use arrow_schema::Schema;
use pyo3::prelude::*;
use shardmill::job::{Address, JobOptions};
use shardmill::sink::mds::{CallersRows, Indexes, MdsJob, MdsSink};
use shardmill::store::Options;
use shardmill::{Error, ErrorKind};

use crate::arguments::{argument, with_overwrite};
use crate::dataset::Dataset;
use crate::errors::{options, raise};
use crate::watch;

/// What `_convert/write.py` makes of a writer's arguments.
#[derive(serde::Deserialize)]
pub struct WriteOptions<T> {
    pub sink: T,
    pub job: JobOptions,
    pub storage_options: Options,
}

#[derive(serde::Deserialize)]
struct Placement {
    out: String,
    indexes: Indexes,
    mirror: Option<String>,
    attempts: Option<u32>,
    offers_to_keep: bool,
}

/// Without a schema, tasks bring their own encoded `samples`, or else agree on one themselves.
/// `overwrite` is how messages spell the way to overwrite.
#[pyfunction]
pub fn plan_job(
    py: Python,
    placement: &str,
    how: &str,
    schema: Option<PyArrowType<Schema>>,
    samples: bool,
    overwrite: &str,
) -> PyResult<String> {
    let Placement { out, indexes, mirror, attempts, offers_to_keep } = options(placement)?;
    let WriteOptions { sink, job, storage_options } = options(how)?;
    let rows = match schema {
        Some(schema) => CallersRows::Batches { schema: schema.0.into(), offers_to_keep },
        None if samples => CallersRows::Samples,
        None => CallersRows::Unknown,
    };
    watch::run(py, None, |monitor| {
        let out = Address::parse(&out, &storage_options)?.with(mirror.as_deref(), attempts)?;
        let job = MdsSink::new(out, sink)?.open(rows, indexes, job, monitor);
        job.map_err(|error| with_overwrite(error, overwrite))?.describe()
    })
}

/// Returns the token.
#[pyfunction]
pub fn run_task(py: Python, job: &str, task: usize, rows: &Dataset) -> PyResult<String> {
    watch::run(py, None, |monitor| {
        Ok(MdsJob::from_description(job)?.run(task, &rows.0, monitor)?.0)
    })
}

/// Returns the report as JSON.
#[pyfunction]
pub fn commit_job(py: Python, job: &str, tokens: Vec<String>) -> PyResult<String> {
    watch::run(py, None, |monitor| {
        Ok(serde_json::to_string(&MdsJob::from_description(job)?.commit(tokens, monitor)?)?)
    })
}

/// Returns what the user must still do, if anything.
#[pyfunction]
pub fn abort_job(py: Python, job: &str) -> PyResult<String> {
    watch::run(py, None, |_| {
        let job = MdsJob::from_description(job)?;
        Ok(job.abort(Error::new(ErrorKind::Raised, ""), false).message().worded(argument))
    })
}

/// The name and encoding of each MDS column that rows of this schema get.
#[pyfunction]
pub fn default_encodings(schema: PyArrowType<Schema>) -> PyResult<Vec<(String, Option<String>)>> {
    let columns = MdsSink::default_columns(schema.0.into()).map_err(raise)?;
    Ok(columns.into_iter().map(|column| (column.name, column.encoding)).collect())
}

/// One attempt at a task of an executor. Returns the outcome as JSON.
#[pyfunction]
pub fn run_dataset_task(py: Python, job: &str, task: usize, dataset: &Dataset) -> PyResult<String> {
    watch::run(py, None, |monitor| {
        let outcome = shardmill::index::run_task(job, task, &dataset.0, monitor)
            .unwrap_or_else(|| shardmill::sink::run_task(job, task, &dataset.0, monitor))?;
        Ok(serde_json::to_string(&outcome)?)
    })
}

#[pyfunction]
pub fn part(py: Python, dataset: &Dataset, index: usize, parts: usize) -> PyResult<Dataset> {
    watch::run(py, None, |monitor| dataset.0.part(index, parts, monitor)).map(Dataset)
}

#[pyfunction]
pub fn is_divisible(dataset: &Dataset) -> bool {
    dataset.0.plan().is_divisible()
}
