//! The engine's loader, for `_train/loader.py`. Checkpoints and ranks travel as JSON.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_pyarrow::PyArrowType;
use arrow_schema::{DataType, Schema};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyList;
use shardmill::loader::{self, Column, State, Values};

use crate::closable::Closable;
use crate::dataset::Dataset;
use crate::errors::{options, raise};
use crate::tensor::{Access, lend};
use crate::watch;

#[pyclass(frozen, module = "shardmill._native")]
pub struct Loader(loader::Loader);

#[pymethods]
impl Loader {
    #[new]
    fn new(py: Python, dataset: &Dataset, how: &str) -> PyResult<Self> {
        let (dataset, how) = (dataset.0.clone(), options(how)?);
        watch::run(py, None, |monitor| loader::Loader::new(dataset, how, monitor)).map(Self)
    }

    fn state(&self, py: Python, saved: Option<&str>, place: &str) -> PyResult<String> {
        let place = options(place)?;
        watch::run(py, None, |monitor| {
            let state = self.0.state(saved.map(State::parse).transpose()?, &place, monitor)?;
            Ok(serde_json::to_string(&state)?)
        })
    }

    fn length(&self, place: &str) -> PyResult<Option<u64>> {
        self.0.length(&options(place)?).map_err(raise)
    }

    fn batches(&self, py: Python, state: &str, place: &str) -> PyResult<LoaderBatches> {
        let place = options(place)?;
        let batches =
            watch::run(py, None, |monitor| self.0.batches(State::parse(state)?, &place, monitor))?;
        Ok(batches.into())
    }

    fn at_step(&self, py: Python, state: &str, step: u64, place: &str) -> PyResult<String> {
        let place = options(place)?;
        watch::run(py, None, |_| {
            Ok(serde_json::to_string(&self.0.at_step(State::parse(state)?, step, &place)?)?)
        })
    }

    fn rows_at(
        &self,
        py: Python,
        state: &str,
        at: (Option<u64>, u64),
        place: &str,
    ) -> PyResult<Vec<u64>> {
        let place = options(place)?;
        watch::run(py, None, |_| self.0.rows_at(State::parse(state)?, at, &place))
    }
}

impl From<loader::Batches> for LoaderBatches {
    fn from(batches: loader::Batches) -> Self {
        Self(Closable::new(batches))
    }
}

#[pyclass(frozen, module = "shardmill._native")]
pub struct LoaderBatches(Closable<loader::Batches>);

/// A column's name and its tensors, its encoding, and else its cells, which are still in that.
pub type Converted<'py> =
    (String, Option<Bound<'py, PyAny>>, Option<String>, Option<Bound<'py, PyAny>>);

#[pymethods]
impl LoaderBatches {
    /// The columns, the state after them, and whether they are the last.
    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<(Vec<Converted<'py>>, String, bool)>> {
        let Some(batch) = self.0.call(py, loader::Batches::next)? else { return Ok(None) };
        let columns = batch.columns.into_iter().map(|column| {
            let encoding = column.encoding().map(str::to_owned);
            converted(py, column, encoding)
        });
        Ok(Some((columns.collect::<PyResult<_>>()?, batch.checkpoint, batch.is_last)))
    }

    fn close(&self, py: Python) {
        self.0.close(py);
    }
}

/// Strings and bytes become lists here. Other types without a tensor go as an Arrow batch.
pub fn converted(
    py: Python<'_>,
    column: Column,
    encoding: Option<String>,
) -> PyResult<Converted<'_>> {
    let name = column.field.name().clone();
    let array = match column.values {
        Values::Tensors(tensors) => {
            return Ok((name, Some(lend(py, tensors, Access::Writable)?), encoding, None));
        }
        Values::Other(array) => array,
    };
    let cells = match array.data_type() {
        DataType::Utf8 => PyList::new(py, array.as_string::<i32>()),
        DataType::LargeUtf8 => PyList::new(py, array.as_string::<i64>()),
        DataType::Utf8View => PyList::new(py, array.as_string_view()),
        DataType::Binary => PyList::new(py, array.as_binary::<i32>()),
        DataType::LargeBinary => PyList::new(py, array.as_binary::<i64>()),
        DataType::BinaryView => PyList::new(py, array.as_binary_view()),
        _ => {
            let batch = RecordBatch::try_new(Schema::new([column.field]).into(), vec![array]);
            let batch = PyArrowType(batch.map_err(raise)?).into_bound_py_any(py)?;
            return Ok((name, None, None, Some(batch)));
        }
    };
    Ok((name, None, encoding, Some(cells?.into_any())))
}
