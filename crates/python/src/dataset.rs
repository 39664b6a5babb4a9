//! The engine's dataset, for `_dataset.py`.

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use arrow_schema::Schema;
use pyo3::prelude::*;
use shardmill::ReadOptions;
use shardmill::dataset::Stream;
use shardmill::mds::MdsOptions;
use shardmill::mds::format::index::encode_schema;
use shardmill::store::Location;

use crate::errors::{options, raise};
use crate::watch;

#[pyclass(frozen, module = "shardmill._native")]
pub struct Dataset(pub shardmill::Dataset);

#[pymethods]
impl Dataset {
    #[staticmethod]
    fn read(
        py: Python,
        inputs: Vec<String>,
        how: &str,
        schema: Option<PyArrowType<Schema>>,
        resources: &str,
    ) -> PyResult<Self> {
        let (mut how, resources): (ReadOptions, _) = (options(how)?, options(resources)?);
        how.schema = schema.map(|schema| encode_schema(&schema.0));
        watch::run(py, None, |monitor| shardmill::Dataset::read(&inputs, how, resources, monitor))
            .map(Self)
    }

    fn select(&self, columns: Vec<String>) -> PyResult<Self> {
        self.0.select(columns).map(Self).map_err(raise)
    }

    fn limit(&self, rows: u64) -> Self {
        Self(self.0.limit(rows))
    }

    fn schema(&self, py: Python) -> PyResult<PyArrowType<Schema>> {
        watch::run(py, None, |monitor| Ok(PyArrowType(Schema::clone(&*self.0.schema(monitor)?))))
    }

    fn count(&self, py: Python) -> PyResult<u64> {
        watch::run(py, None, |monitor| self.0.count(monitor))
    }

    fn blocks(&self, py: Python) -> PyResult<Blocks> {
        watch::run(py, None, |monitor| self.0.batches(monitor)).map(|stream| Blocks(Some(stream)))
    }

    /// Returns the report as JSON.
    fn write_mds(
        &self,
        py: Python,
        out: &str,
        how: &str,
        on_progress: Option<Py<PyAny>>,
    ) -> PyResult<String> {
        let how: MdsOptions = options(how)?;
        watch::run(py, on_progress, |monitor| {
            let out = Location::parse(out, &how.storage_options)?;
            Ok(serde_json::to_string(&self.0.write_mds(&out, &how, monitor)?)?)
        })
    }
}

#[pyclass(module = "shardmill._native")]
pub struct Blocks(Option<Stream<RecordBatch>>);

#[pymethods]
impl Blocks {
    fn __iter__(this: PyRef<Self>) -> PyRef<Self> {
        this
    }

    fn __next__(&mut self, py: Python) -> PyResult<Option<PyArrowType<RecordBatch>>> {
        let Some(stream) = &mut self.0 else { return Ok(None) };
        watch::run(py, None, |monitor| Ok(stream.next(monitor)?.map(PyArrowType)))
    }

    fn close(&mut self, py: Python) {
        let stream = self.0.take();
        py.detach(|| drop(stream));
    }
}
