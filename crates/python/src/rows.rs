//! Indexes and rows by number, for `_rows.py`.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, RecordBatch};
use arrow_pyarrow::PyArrowType;
use arrow_schema::{DataType, Field, Schema};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyInt, PyList, PyString};
use shardmill::job::Executor;
use shardmill::loader::RandomAccess;
use shardmill::source::Consumer;
use shardmill::values::ListRows;

use crate::batch::Batch;
use crate::dataset::Dataset;
use crate::errors::raise;
use crate::ray::Ray;
use crate::watch;

const SHARED_INTS: i64 = 1 << 17;
/// The length from which a list is taken for one of tokens.
const MANY: usize = 64;

#[pyfunction]
pub fn indexed(
    py: Python,
    dataset: &Dataset,
    path: Option<&str>,
    on_ray: bool,
    on_progress: Option<Py<PyAny>>,
) -> PyResult<Dataset> {
    watch::run(py, on_progress, |monitor| {
        let ray = on_ray.then(Ray::import).transpose()?;
        let executor = ray.as_deref().map_or(Executor::Local, Executor::Cluster);
        Ok(Dataset(shardmill::index::indexed(&dataset.0, path, executor, monitor)?.0))
    })
}

#[pyclass(frozen, module = "shardmill._native")]
pub struct Rows {
    rows: RandomAccess,
    names: Vec<Py<PyString>>,
}

#[pymethods]
impl Rows {
    /// `None` if the row counts are unknown. `as_written` gives nested JSON as text.
    #[staticmethod]
    fn of(py: Python, dataset: &Dataset, as_written: bool) -> PyResult<Option<Self>> {
        let consumer = if as_written { Consumer::Values } else { Consumer::Arrow };
        let rows = watch::run(py, None, |monitor| RandomAccess::of(&dataset.0, consumer, monitor))?;
        Ok(rows.map(|rows| {
            let names = rows
                .schema()
                .fields()
                .iter()
                .map(|it| PyString::intern(py, it.name()).unbind())
                .collect();
            Self { rows, names }
        }))
    }

    #[getter]
    fn count(&self) -> u64 {
        self.rows.rows()
    }

    #[getter]
    fn schema(&self) -> PyArrowType<Schema> {
        PyArrowType(Schema::clone(&self.rows.schema()))
    }

    /// For each column, whether [`Self::row`] gives its value. For the others it gives a [`Batch`].
    #[getter]
    fn are_plain(&self) -> Vec<bool> {
        self.rows.schema().fields().iter().map(|field| is_plain(field)).collect()
    }

    fn take(&self, py: Python, numbers: Vec<u64>) -> PyResult<PyArrowType<RecordBatch>> {
        watch::run(py, None, |monitor| self.rows.take(&numbers, monitor)).map(PyArrowType)
    }

    /// Going through pyarrow would take longer than reading the row.
    fn row<'py>(&self, py: Python<'py>, number: u64) -> PyResult<Bound<'py, PyDict>> {
        let batch = watch::run(py, None, |monitor| self.rows.take(&[number], monitor))?;
        let row = PyDict::new(py);
        for (at, (name, field)) in self.names.iter().zip(batch.schema_ref().fields()).enumerate() {
            match is_plain(field) {
                true => row.set_item(name, values(py, batch.column(at))?.get_item(0)?)?,
                false => row.set_item(name, Batch::from(batch.project(&[at]).map_err(raise)?))?,
            }
        }
        Ok(row)
    }
}

fn is_plain(field: &Field) -> bool {
    use DataType::*;
    field.extension_type_name().is_none_or(|name| name == "arrow.json")
        && match field.data_type() {
            List(item) | LargeList(item) | FixedSizeList(item, _) => is_plain(item),
            Boolean | Float32 | Float64 | Utf8 | LargeUtf8 | Binary | LargeBinary => true,
            other => other.is_integer(),
        }
}

/// Most of the time for a row of tokens would go into making its ints, so those of a vocabulary
/// are made once.
fn shared_ints<'py, T: Copy + Into<i64>>(
    py: Python<'py>,
    numbers: &[T],
) -> PyResult<Bound<'py, PyList>> {
    static INTS: PyOnceLock<Vec<Py<PyInt>>> = PyOnceLock::new();
    let ints =
        INTS.get_or_init(py, || (0..SHARED_INTS).map(|it| PyInt::new(py, it).unbind()).collect());
    let int = |&number: &T| match ints.get(number.into() as usize) {
        Some(shared) => shared.bind(py).clone(),
        None => PyInt::new(py, number.into()),
    };
    PyList::new(py, numbers.iter().map(int))
}

/// The values of an array that [`is_plain`], as pyarrow's `to_pylist` gives them.
fn values<'py>(py: Python<'py>, array: &dyn Array) -> PyResult<Bound<'py, PyList>> {
    macro_rules! numbers {
        ($kind:ty) => {
            match array.as_primitive::<$kind>() {
                all if all.null_count() == 0 => PyList::new(py, all.values().iter().copied()),
                some => PyList::new(py, some),
            }
        };
    }
    macro_rules! ids {
        ($kind:ty) => {
            match array.as_primitive::<$kind>() {
                all if all.null_count() == 0 && all.len() >= MANY => shared_ints(py, all.values()),
                some => PyList::new(py, some),
            }
        };
    }
    match array.data_type() {
        DataType::Boolean => PyList::new(py, array.as_boolean()),
        DataType::Int8 => numbers!(Int8Type),
        DataType::Int16 => numbers!(Int16Type),
        DataType::Int32 => ids!(Int32Type),
        DataType::Int64 => ids!(Int64Type),
        DataType::UInt8 => numbers!(UInt8Type),
        DataType::UInt16 => ids!(UInt16Type),
        DataType::UInt32 => ids!(UInt32Type),
        DataType::UInt64 => numbers!(UInt64Type),
        DataType::Float32 => numbers!(Float32Type),
        DataType::Float64 => numbers!(Float64Type),
        DataType::Utf8 => PyList::new(py, array.as_string::<i32>()),
        DataType::LargeUtf8 => PyList::new(py, array.as_string::<i64>()),
        DataType::Binary => PyList::new(py, array.as_binary::<i32>()),
        DataType::LargeBinary => PyList::new(py, array.as_binary::<i64>()),
        _ => {
            let lists = ListRows::of(&array.slice(0, array.len()));
            let list = |row| match lists.as_ref().filter(|_| array.is_valid(row)) {
                Some(lists) => {
                    let range = lists.range(row);
                    values(py, &lists.values.slice(range.start, range.len())).map(Bound::into_any)
                }
                None => py.None().into_bound_py_any(py),
            };
            PyList::new(py, (0..array.len()).map(list).collect::<PyResult<Vec<_>>>()?)
        }
    }
}
