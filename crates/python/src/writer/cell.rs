//! Python values to MDS cells. Only a value that plainly fits its column is encoded here; every
//! other goes to the column's Python encoder, which converts it or says what is wrong.

use arrow_schema::DataType;
use pyo3::exceptions::PyKeyError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyFloat, PyInt, PyString};
use shardmill::sink::mds::format::{Column, Encoding, Number, ndarray};

const LONG_TEXT_CHARS: usize = 256;

pub enum Cell {
    /// The first so many bytes of a little-endian word.
    Number([u8; 8], usize),
    Text(PyBackedStr),
    /// A header, and the bytes that follow it.
    Bytes(Vec<u8>, PyBackedBytes),
}

impl Cell {
    fn parts(&self) -> (&[u8], &[u8]) {
        match self {
            Self::Number(word, width) => (&[], &word[..*width]),
            Self::Text(text) => (&[], text.as_bytes()),
            Self::Bytes(header, body) => (header, body),
        }
    }

    pub fn size(&self) -> usize {
        let (header, body) = self.parts();
        header.len() + body.len()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let (header, body) = self.parts();
        out.extend_from_slice(header);
        out.extend_from_slice(body);
    }

    /// Python keeps the UTF-8 that it lends for as long as the string lives, so a long one is
    /// encoded into a copy that is freed.
    fn text(text: &Bound<PyString>) -> PyResult<Self> {
        if text.len()? < LONG_TEXT_CHARS {
            return Ok(Self::Text(text.clone().try_into()?));
        }
        Ok(Self::Bytes(Vec::new(), text.encode_utf8()?.into()))
    }

    fn bytes(header: Vec<u8>, body: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self::Bytes(header, body.cast::<PyBytes>()?.clone().into()))
    }
}

enum Shortcut {
    None,
    Bytes,
    Text,
    Int,
    /// With the class of the numpy scalars that convert as Python's own numbers do.
    Number(Number, Py<PyAny>),
    Array {
        class: Py<PyAny>,
        dtype: Py<PyAny>,
        shape: Option<Vec<usize>>,
    },
}

pub struct CellEncoder {
    name: Py<PyString>,
    size: Option<usize>,
    shortcut: Shortcut,
    fallback: Py<PyAny>,
}

impl CellEncoder {
    pub fn new(column: &Column, fallback: Bound<PyAny>) -> PyResult<Self> {
        let py = fallback.py();
        let numpy = py.import("numpy")?;
        let shortcut = match &column.encoding {
            Encoding::Bytes | Encoding::Opaque(_) => Shortcut::Bytes,
            Encoding::Str => Shortcut::Text,
            Encoding::Int => Shortcut::Int,
            Encoding::Number(number) => {
                let class = if number.data_type().is_integer() { "integer" } else { number.name() };
                Shortcut::Number(*number, numpy.getattr(class)?.unbind())
            }
            Encoding::NdArray { number: Some(number), shape } => Shortcut::Array {
                class: numpy.getattr("ndarray")?.unbind(),
                dtype: numpy.call_method1("dtype", (number.name(),))?.unbind(),
                shape: shape.clone(),
            },
            _ => Shortcut::None,
        };
        let name = PyString::intern(py, &column.name).unbind();
        Ok(Self { name, size: column.size, shortcut, fallback: fallback.unbind() })
    }

    pub fn is_fixed(&self) -> bool {
        self.size.is_some()
    }

    pub fn encode(&self, sample: &Bound<PyAny>, row: u64) -> PyResult<Cell> {
        let fallback = self.fallback.bind(sample.py());
        let value = match sample.get_item(&self.name) {
            Err(error) if error.is_instance_of::<PyKeyError>(sample.py()) => {
                return Err(PyErr::from_value(fallback.call_method1("missing", (row,))?));
            }
            found => found?,
        };
        match self.shortcut.encode(&value) {
            Some(cell) => Ok(cell),
            None => {
                let _call = crate::exit::CallGuard::enter(sample.py());
                Cell::bytes(Vec::new(), &fallback.call1((value, row, self.size))?)
            }
        }
    }
}

impl Shortcut {
    fn encode(&self, value: &Bound<PyAny>) -> Option<Cell> {
        let py = value.py();
        match self {
            Self::None => None,
            Self::Bytes => {
                Some(Cell::Bytes(Vec::new(), value.cast::<PyBytes>().ok()?.clone().into()))
            }
            Self::Text => Cell::text(value.cast().ok()?).ok(),
            Self::Int => {
                let whole: i64 = value.cast::<PyInt>().ok()?.extract().ok()?;
                Some(Cell::Number(whole.to_le_bytes(), 8))
            }
            Self::Number(number, scalar) => {
                let word = number_word(*number, value, scalar)?;
                Some(Cell::Number(word.to_le_bytes(), number.width()))
            }
            Self::Array { class, dtype, shape: fixed } => {
                let plain = value.get_type().is(class)
                    && value.getattr(intern!(py, "dtype")).ok()?.eq(dtype).ok()?;
                let shape = plain.then(|| value.getattr(intern!(py, "shape")))?;
                let shape: Vec<usize> = shape.ok()?.extract().ok()?;
                let mut header = Vec::new();
                match fixed {
                    Some(fixed) if *fixed == shape => {}
                    None if (1..64).contains(&shape.len()) => {
                        ndarray::write_shape(&shape, &mut header);
                    }
                    _ => return None,
                }
                Cell::bytes(header, &value.call_method0(intern!(py, "tobytes")).ok()?).ok()
            }
        }
    }
}

/// The bits of `value` as a `number`, in the low bytes.
fn number_word(number: Number, value: &Bound<PyAny>, scalar: &Py<PyAny>) -> Option<u64> {
    let is_scalar = || value.is_instance(scalar.bind(value.py())).unwrap_or(false);
    let float = || {
        let plain = value.is_instance_of::<PyFloat>() || is_scalar();
        plain.then(|| value.extract::<f64>().ok())?
    };
    match number.data_type() {
        DataType::Float16 => None,
        DataType::Float32 => {
            let wide = float()?;
            let narrow = wide as f32;
            (narrow.is_finite() == wide.is_finite()).then(|| narrow.to_bits().into())
        }
        DataType::Float64 => Some(float()?.to_bits()),
        // Asking anything else for an integer can warn, as numpy's booleans do.
        _ if !value.is_instance_of::<PyInt>() && !is_scalar() => None,
        unsigned if unsigned.is_unsigned_integer() => {
            let whole: u64 = value.extract().ok()?;
            (whole <= u64::MAX >> (64 - 8 * number.width())).then_some(whole)
        }
        _ => {
            let whole: i64 = value.extract().ok()?;
            matches!(whole >> (8 * number.width() - 1), 0 | -1).then_some(whole as u64)
        }
    }
}
