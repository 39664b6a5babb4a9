//! A record batch on its way to Python, whose numbers reach numpy without passing through pyarrow.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_pyarrow::{PyArrowType, ToPyArrow};
use arrow_select::filter::filter_record_batch;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use shardmill::Error;
use shardmill::source::typed_view;
use shardmill::tensor::{Layout, Tensors};

use crate::errors::raise;
use crate::tensor::{Access, lend};

#[pyclass(frozen, module = "shardmill._native")]
pub struct Batch {
    pub rows: RecordBatch,
    exported: PyOnceLock<Py<PyAny>>,
}

impl From<RecordBatch> for Batch {
    fn from(rows: RecordBatch) -> Self {
        Self { rows, exported: PyOnceLock::new() }
    }
}

#[pymethods]
impl Batch {
    #[new]
    fn new(rows: PyArrowType<RecordBatch>) -> Self {
        rows.0.into()
    }

    fn __len__(&self) -> usize {
        self.rows.num_rows()
    }

    #[getter]
    fn names(&self) -> Vec<&str> {
        self.rows.schema_ref().fields().iter().map(|field| field.name().as_str()).collect()
    }

    /// The same memory as a pyarrow batch.
    #[getter]
    fn arrow(&self, py: Python) -> PyResult<&Py<PyAny>> {
        self.exported.get_or_try_init(py, || self.rows.to_pyarrow(py).map(Bound::unbind))
    }

    /// The column at `index` as [`lend`] gives it, or `None` if it fits no tensor.
    fn tensors<'py>(
        &self,
        py: Python<'py>,
        index: usize,
        writable: bool,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let array = self.rows.columns().get(index).ok_or_else(|| PyIndexError::new_err(index))?;
        let tensors = Tensors::of(self.rows.schema_ref().field(index), array, Layout::ByType);
        let access = if writable { Access::Writable } else { Access::ReadOnly };
        tensors.map(|tensors| lend(py, tensors, access)).transpose()
    }

    /// The batch with structs for the nested JSON in the columns that `column_text` names, or in all.
    fn typed(&self, py: Python, column_text: Option<&str>) -> PyResult<Self> {
        let reads = |name: &str| column_text.is_none_or(|text| text.contains(name));
        py.detach(|| typed_view(&self.rows, reads)).map(Self::from).map_err(raise)
    }

    /// The rows for which the one column of `mask` is true. pyarrow cannot filter every type.
    fn filter(
        &self,
        py: Python,
        mask: PyArrowType<RecordBatch>,
    ) -> PyResult<PyArrowType<RecordBatch>> {
        let mask = mask.0.columns().first().and_then(|mask| mask.as_boolean_opt());
        let mask =
            mask.ok_or_else(|| raise(Error::usage("a filter must give a boolean for each row")))?;
        py.detach(|| filter_record_batch(&self.rows, mask)).map(PyArrowType).map_err(raise)
    }
}
