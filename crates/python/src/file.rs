//! An input file for the user's reader, pinned to the version that was listed.

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use shardmill::exec::lock;
use shardmill::source::InputFile;
use shardmill::store::{File, Reader};

use crate::errors::raise;

const AHEAD_BYTES: usize = 8 << 20;

#[pyclass(frozen, module = "shardmill._native")]
pub struct OpenFile {
    input: InputFile,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    file: Option<File>,
    /// Where the last read ended. Only a read that goes on from there starts fetching ahead.
    end: Option<u64>,
    ahead: Option<Reader>,
}

impl OpenFile {
    pub fn new(input: InputFile) -> Self {
        Self { input, state: Mutex::default() }
    }

    fn fetch(&self, start: u64, length: usize) -> shardmill::Result<bytes::Bytes> {
        let State { file, end, ahead } = &mut *lock(&self.state);
        let file = match file {
            Some(file) => file,
            unopened => unopened.insert(self.input.open()?),
        };
        let range = start.min(file.size())..start.saturating_add(length as u64).min(file.size());
        if end.replace(range.end) != Some(start) || self.is_local() {
            *ahead = None;
            return Ok(file.read_at(range)?);
        }
        Ok(ahead
            .get_or_insert_with(|| file.reader(range.start..file.size(), AHEAD_BYTES))
            .next_bytes(length)?)
    }
}

#[pymethods]
impl OpenFile {
    #[getter]
    fn path(&self) -> String {
        path_of(&self.input.location)
    }

    #[getter]
    fn size(&self) -> u64 {
        self.input.stat.size
    }

    #[getter]
    fn is_local(&self) -> bool {
        self.input.location.local_path().is_some()
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        start: u64,
        length: usize,
    ) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &py.detach(|| self.fetch(start, length)).map_err(raise)?))
    }

    fn close(&self, py: Python) {
        py.detach(|| *lock(&self.state) = State::default());
    }
}

/// The same in every process: an absolute path, or a URL without its secrets.
pub fn path_of(location: &shardmill::store::Location) -> String {
    location
        .local_path()
        .map_or_else(|| location.to_string(), |path| path.to_string_lossy().into_owned())
}
