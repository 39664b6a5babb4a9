//! What `_handle.py` needs to pickle a dataset, and to have it again.

use std::any::Any;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use shardmill::ops::{Apply, Function, Op};
use shardmill::plan::Source;
use shardmill::source::Handle;
use shardmill::{Error, Resources};

use crate::dataset::Dataset;
use crate::errors::{carry, options, raise};
use crate::watch;
use crate::worker::Code;

/// The source and then each operator, by name and with its argument. For files
/// that is their format and the selected columns.
#[pyfunction]
pub fn steps(py: Python, dataset: &Dataset) -> PyResult<Vec<(String, Py<PyAny>)>> {
    listed(py, dataset, false)
}

/// As [`steps`], for showing: an operator that may hold a whole tokenizer is a `line` of text.
#[pyfunction]
pub fn lines(py: Python, dataset: &Dataset) -> PyResult<Vec<(String, Py<PyAny>)>> {
    listed(py, dataset, true)
}

fn listed(py: Python, dataset: &Dataset, as_lines: bool) -> PyResult<Vec<(String, Py<PyAny>)>> {
    let python = |function: &dyn Function| {
        (function as &dyn Any)
            .downcast_ref::<Code>()
            .map(|code| code.function.clone_ref(py))
            .into_py_any(py)
    };
    let plan = dataset.0.plan();
    let mut steps = vec![match &plan.source {
        Source::Files(scan) | Source::ReadFiles(scan, _) => {
            ("files".into(), (scan.files.format.name(), &scan.columns).into_py_any(py)?)
        }
        Source::Function(function) => ("source".into(), python(&**function)?),
        Source::Pipe(_) => ("pipe".into(), py.None()),
    }];
    for op in plan.steps() {
        steps.push(match op {
            Op::Apply(Apply(function)) => ("apply".into(), python(&*function)?),
            other if as_lines && !matches!(other, Op::Select(_)) => {
                ("line".into(), other.line().into_py_any(py)?)
            }
            other => {
                let json = serde_json::to_string(&other).map_err(raise)?;
                let named = py.import("json")?.call_method1("loads", (json,))?;
                named.call_method0("popitem")?.extract()?
            }
        });
    }
    Ok(steps)
}

/// The JSON of the files' handle, if there are files, with the digest of a manifest that it does
/// not carry; and the JSON of the resources.
#[pyfunction]
pub fn handle(
    py: Python,
    dataset: &Dataset,
    for_tasks: bool,
) -> PyResult<(Option<String>, Option<String>, String)> {
    watch::run(py, None, |monitor| {
        let handle =
            dataset.0.scan().map(|scan| Handle::of(scan, for_tasks, monitor)).transpose()?;
        let published = handle.as_ref().and_then(|handle| handle.published().map(String::from));
        let json = handle.as_ref().map(serde_json::to_string).transpose()?;
        Ok((json, published, serde_json::to_string(dataset.0.resources())?))
    })
}

#[pyfunction]
pub fn saved_manifest<'py>(py: Python<'py>, dataset: &Dataset) -> PyResult<Bound<'py, PyBytes>> {
    let scan = dataset.0.scan().ok_or_else(|| raise(Error::usage("the dataset has no files")))?;
    Ok(PyBytes::new(py, &scan.files.manifest.save().concat()))
}

/// `fetch()` returns the saved manifest or `None`. It is called only if this machine lacks it.
#[pyfunction]
pub fn open_handle(
    py: Python,
    handle: &str,
    resources: &str,
    fetch: Py<PyAny>,
) -> PyResult<Dataset> {
    let resources: Resources = options(resources)?;
    let fetch = || {
        let fetched = Python::attach(|py| {
            Ok(fetch.call0(py)?.extract::<Option<PyBackedBytes>>(py)?.map(|bytes| bytes.to_vec()))
        });
        Ok(fetched.map_err(carry)?.map(bytes::Bytes::from))
    };
    let scan = watch::run(py, None, |monitor| Handle::parse(handle)?.open(fetch, monitor))?;
    Ok(Dataset(shardmill::Dataset::of_source(Source::Files(scan), resources)))
}
