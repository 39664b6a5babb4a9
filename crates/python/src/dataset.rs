//! The engine's dataset, for `_dataset.py`.

use std::sync::Mutex;

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use arrow_schema::{FieldRef, Schema};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use shardmill::exec::lock;
use shardmill::index::is_indexed;
use shardmill::loader::RandomAccess;
use shardmill::ops::{Apply, Op};
use shardmill::plan::{BatchIterator, RowOrder};
use shardmill::sink::mds::format::index::encode_schema;
use shardmill::source::{Consumer, Scan};
use shardmill::values::type_name;
use shardmill::{Preview, ReadOptions, Resources};

use crate::batch::Batch;
use crate::errors::{options, raise};
use crate::file::path_of;
use crate::watch;
use crate::worker::Code;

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

    #[staticmethod]
    fn source(function: &Bound<PyAny>, resources: &str) -> PyResult<Self> {
        let resources: Resources = options(resources)?;
        shardmill::Dataset::produced_by(Code::of(function)?, resources).map(Self).map_err(raise)
    }

    fn apply(&self, function: &Bound<PyAny>) -> PyResult<Self> {
        self.0.then(Op::Apply(Apply(Code::of(function)?))).map(Self).map_err(raise)
    }

    /// Adds any other operator, given as JSON.
    fn then(&self, op: &str) -> PyResult<Self> {
        self.0.then(options(op)?).map(Self).map_err(raise)
    }

    /// The same rows, with nested JSON as text wherever no step needs its type.
    fn as_written(&self) -> Self {
        Self(self.0.as_written(Consumer::Values))
    }

    fn schema(&self, py: Python) -> PyResult<PyArrowType<Schema>> {
        watch::run(py, None, |monitor| Ok(PyArrowType(Schema::clone(&*self.0.schema(monitor)?))))
    }

    fn count(&self, py: Python) -> PyResult<u64> {
        watch::run(py, None, |monitor| {
            let open = || RandomAccess::of(&self.0, Consumer::Values, monitor);
            let indexed = is_indexed(&self.0).then(open).transpose()?.flatten();
            indexed.map_or_else(|| self.0.count(monitor), |all| Ok(all.rows()))
        })
    }

    fn settled_schema(&self, py: Python) -> PyResult<PyArrowType<Schema>> {
        watch::run(py, None, |monitor| {
            Ok(PyArrowType(Schema::clone(&*self.0.settled_schema(monitor)?)))
        })
    }

    fn known_schema(&self) -> Option<Vec<(String, String)>> {
        let named = |field: &FieldRef| (field.name().clone(), type_name(field.data_type()));
        self.0.known_schema().map(|schema| schema.fields().iter().map(named).collect())
    }

    fn html(&self, py: Python, caption: &str) -> PyResult<String> {
        watch::run(py, None, |monitor| Preview::fragment(&self.0, caption, monitor))
    }

    fn warn_of_file_order(&self, py: Python) -> PyResult<()> {
        watch::run(py, None, |monitor| {
            self.0.warn_of_file_order(RowOrder::Kept, monitor);
            Ok(())
        })
    }

    fn split(&self, py: Python, parts: usize) -> PyResult<Vec<Self>> {
        Ok(watch::run(py, None, |monitor| self.0.split(parts, monitor))?
            .into_iter()
            .map(Self)
            .collect())
    }

    /// The manifest's indices of the first file and of the one after the last, and their bytes.
    fn file_span(&self, py: Python) -> (usize, usize, u64) {
        let mut shares = self.0.scan().into_iter().flat_map(Scan::shares).peekable();
        py.detach(|| {
            let first = shares.peek().map_or(0, |(index, _)| *index);
            shares.fold((first, first, 0), |(_, _, bytes), (index, share)| {
                (first, index + 1, bytes + share.end - share.start)
            })
        })
    }

    fn file_path(&self, index: usize) -> PyResult<String> {
        let manifest =
            self.0.scan().map(|scan| &scan.files.manifest).filter(|files| index < files.count());
        let location = manifest.ok_or_else(|| PyIndexError::new_err(index))?.location(index);
        Ok(path_of(&location.map_err(raise)?))
    }

    fn batches(&self, py: Python, rows: Option<usize>, uniform: bool) -> PyResult<Batches> {
        let iterator =
            watch::run(py, None, |monitor| BatchIterator::new(&self.0, rows, uniform, monitor))?;
        Ok(Batches(Mutex::new(Some(iterator))))
    }
}

impl Drop for Dataset {
    fn drop(&mut self) {
        // A run that was started for the schema needs the GIL to close its generators.
        if !self.0.plan().is_native() {
            Python::try_attach(|py| py.detach(|| self.0.stop_unshared()));
        }
    }
}

#[pyclass(frozen, module = "shardmill._native")]
pub struct Batches(Mutex<Option<BatchIterator>>);

#[pymethods]
impl Batches {
    fn __iter__(this: PyRef<Self>) -> PyRef<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<PyArrowType<RecordBatch>>> {
        Ok(self.next_batch(py)?.map(|batch| PyArrowType(batch.rows)))
    }

    /// As `next`, but the batch is not yet converted to pyarrow, and the end is `None`.
    fn next_batch(&self, py: Python) -> PyResult<Option<Batch>> {
        watch::run(py, None, |monitor| {
            let batch = lock(&self.0).as_mut().map(|batches| batches.next(monitor)).transpose()?;
            Ok(batch.flatten().map(Batch::from))
        })
    }

    fn close(&self, py: Python) {
        py.detach(|| drop(lock(&self.0).take()));
    }
}
