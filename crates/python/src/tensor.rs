//! Lends the memory of the engine's tensors to numpy, for `_batches/tensors.py`.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use shardmill::tensor::{self, Tensors};

/// Whether Python may write to the memory of the Arrow arrays.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ReadOnly,
    Writable,
}

/// A [`Tensor`], a tuple of the fields of `Slices`, or a list with an item for each row.
pub fn lend(py: Python, tensors: Tensors, access: Access) -> PyResult<Bound<PyAny>> {
    let lent = |tensor| Tensor { tensor, access };
    match tensors {
        Tensors::Stacked(whole) => lent(whole).into_bound_py_any(py),
        Tensors::Slices { numbers, offsets, null_rows } => {
            (lent(numbers), offsets, null_rows).into_bound_py_any(py)
        }
        Tensors::Rows(rows) => {
            Vec::from_iter(rows.into_iter().map(|row| row.map(lent))).into_bound_py_any(py)
        }
    }
}

/// Has numpy's array interface, since Python 3.10's stable ABI lacks the buffer protocol.
#[pyclass(frozen, module = "shardmill._native")]
pub struct Tensor {
    tensor: tensor::Tensor,
    access: Access,
}

#[pymethods]
impl Tensor {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let tensor::Tensor { number, shape, permutation, bytes, .. } = &self.tensor;
        let typestr = number.map_or("|b1".into(), |n| format!("<{}{}", &n.name()[..1], n.width()));
        // Booleans have been unpacked into memory of their own.
        let read_only = self.access == Access::ReadOnly && number.is_some();
        let interface = PyDict::new(py);
        interface.set_item(intern!(py, "version"), 3)?;
        interface.set_item(intern!(py, "typestr"), typestr)?;
        interface.set_item(intern!(py, "data"), (bytes.as_ptr() as usize, read_only))?;
        let Some(axes) = permutation else {
            interface.set_item(intern!(py, "shape"), PyTuple::new(py, shape)?)?;
            return Ok(interface);
        };
        let width = number.map_or(1, |number| number.width());
        let stride = |axis: &usize| width * shape[axis + 1..].iter().product::<usize>();
        interface.set_item("shape", PyTuple::new(py, axes.iter().map(|axis| shape[*axis]))?)?;
        interface.set_item("strides", PyTuple::new(py, axes.iter().map(stride))?)?;
        Ok(interface)
    }

    /// Booleans of the same shape that are true for the nulls, if there are nulls.
    #[getter]
    fn mask(&self) -> Option<Self> {
        let tensor::Tensor { shape, permutation, mask, .. } = &self.tensor;
        let bytes = mask.clone()?;
        let tensor = tensor::Tensor {
            permutation: permutation.clone(),
            ..tensor::Tensor::new(None, shape.clone(), bytes)
        };
        Some(Self { tensor, access: self.access })
    }
}
