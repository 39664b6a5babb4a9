//! The native half of `MDSWriter`: rows to samples, handed to the engine a block at a time.

mod cell;

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use shardmill::exec::lock;
use shardmill::job::{Address, Existing};
use shardmill::sink::mds::format::{Column, Layout, MdsError, Samples};
use shardmill::sink::mds::{MdsJob, SampleWriter};
use shardmill::{Monitor, Resources};

use crate::arguments::with_overwrite;
use crate::errors::raise;
use crate::watch;
use cell::{Cell, CellEncoder};

const BLOCK_BYTES: usize = 1 << 20;

/// The `_Settings` of `_mosaic/writer.py`.
#[derive(FromPyObject)]
struct Settings {
    out: String,
    mirror: Option<String>,
    storage_options: BTreeMap<String, String>,
    compression: Option<String>,
    hashes: Vec<String>,
    size_limit: Option<u64>,
    overwrite: bool,
    uploads: Option<usize>,
    attempts: Option<u32>,
}

impl Settings {
    fn layout(&self, columns: &BTreeMap<String, String>) -> Result<Layout, MdsError> {
        let columns = columns.iter().map(|(name, spelling)| Column::new(name, spelling));
        Layout::new(
            columns.collect::<Result<_, _>>()?,
            self.compression.as_deref().map(str::parse).transpose()?,
            self.hashes.iter().map(|name| name.parse()).collect::<Result<_, _>>()?,
            self.size_limit,
        )
    }

    fn open(self, layout: Layout, monitor: &dyn Monitor) -> shardmill::Result<SampleWriter> {
        let out = Address::parse(&self.out, &self.storage_options)?;
        let out = out.with(self.mirror.as_deref(), self.attempts)?;
        let existing = if self.overwrite { Existing::Overwrite } else { Existing::Refuse };
        SampleWriter::open(out, layout, existing, self.uploads, monitor)
            .map_err(|error| with_overwrite(error, "exist_ok=True"))
    }
}

/// Samples that the engine has not seen yet.
struct Block {
    data: Vec<u8>,
    bounds: Vec<usize>,
}

impl Block {
    fn new() -> Self {
        Self { data: Vec::with_capacity(BLOCK_BYTES), bounds: vec![0] }
    }

    fn has_room(&self, size: usize) -> bool {
        self.data.len() + size <= BLOCK_BYTES
    }

    fn append(&mut self, encoders: &[CellEncoder], cells: &[Cell], size: usize) {
        self.data.reserve_exact(size);
        for (_, cell) in encoders.iter().zip(cells).filter(|(encoder, _)| !encoder.is_fixed()) {
            // A value past 4 GiB is cut short here, and its sample refused by the engine.
            self.data.extend_from_slice(&(cell.size() as u32).to_le_bytes());
        }
        cells.iter().for_each(|cell| cell.write(&mut self.data));
        self.bounds.push(self.data.len());
    }

    fn send(self, writer: &mut SampleWriter, monitor: &dyn Monitor) -> shardmill::Result<()> {
        match self.bounds.len() {
            1 => Ok(()),
            _ => writer.push(Samples::new(self.data, self.bounds), monitor),
        }
    }
}

enum State {
    Open(Box<SampleWriter>, Block),
    Finished,
    /// Every later call repeats the error, so that a caller who caught it cannot publish the rest.
    Failed(PyErr),
}

#[pyclass(frozen, module = "shardmill._native")]
pub struct RowWriter {
    encoders: Vec<CellEncoder>,
    state: Mutex<State>,
    /// The thread that is waiting for the store. Its signal handlers run under the lock.
    waiter: Mutex<Option<ThreadId>>,
    rows: AtomicU64,
    process: u32,
    /// The JSON in the header of every shard.
    #[pyo3(get)]
    config: Vec<u8>,
    /// What the commit takes, if this is a task of a cluster job.
    #[pyo3(get)]
    token: Option<String>,
}

#[pymethods]
impl RowWriter {
    /// `fallbacks` holds a `ColumnEncoder` of `_batches/encoders.py` for each column.
    #[new]
    fn new(
        columns: BTreeMap<String, String>,
        fallbacks: &Bound<PyAny>,
        settings: Settings,
    ) -> PyResult<Self> {
        let layout = settings.layout(&columns).map_err(raise)?;
        Self::open(&layout, fallbacks, |monitor| settings.open(layout.clone(), monitor))
    }

    /// One attempt at a task of a job that was planned for samples.
    #[staticmethod]
    fn for_task(
        job: &str,
        task: usize,
        fallbacks: &Bound<PyAny>,
        threads: usize,
    ) -> PyResult<Self> {
        let job = MdsJob::from_description(job).map_err(raise)?;
        let resources = Resources { threads: Some(threads), memory: None };
        let layout = job.options().sample_layout().map_err(raise)?;
        Self::open(&layout, fallbacks, |monitor| {
            SampleWriter::for_task(job, task, resources, monitor)
        })
    }

    fn write(&self, sample: &Bound<PyAny>) -> PyResult<()> {
        let (py, row) = (sample.py(), self.rows.load(Ordering::Relaxed) + 1);
        // Encoding runs the user's Python code, so it comes before the lock.
        let mut cells = Vec::with_capacity(self.encoders.len());
        let mut size = 0;
        for encoder in &self.encoders {
            let cell = encoder.encode(sample, row)?;
            size += cell.size() + if encoder.is_fixed() { 0 } else { 4 };
            cells.push(cell);
        }
        let mut state = self.lock(py)?;
        let (writer, block) = match &mut *state {
            State::Open(writer, block) => (writer, block),
            State::Failed(error) => return Err(error.clone_ref(py)),
            State::Finished => return Err(refusal("this MDSWriter has finished; open another")),
        };
        if !block.has_room(size) {
            let full = mem::replace(block, Block::new());
            if let Err(error) = self.wait(py, |monitor| full.send(writer, monitor)) {
                fail(py, &mut state, error.clone_ref(py));
                return Err(error);
            }
        }
        block.append(&self.encoders, &cells, size);
        self.rows.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// Publishes the dataset and returns its number of rows.
    fn finish(&self, py: Python) -> PyResult<u64> {
        let mut state = self.lock(py)?;
        let outcome = match mem::replace(&mut *state, State::Finished) {
            State::Finished => Ok(()),
            State::Failed(error) => Err(error),
            State::Open(mut writer, block) => self.wait(py, move |monitor| {
                block.send(&mut writer, monitor)?;
                writer.finish(monitor)
            }),
        };
        outcome.inspect_err(|error| *state = State::Failed(error.clone_ref(py)))?;
        Ok(self.rows.load(Ordering::Relaxed))
    }

    /// Removes what an unfinished writer has stored, and tells whether there was one.
    fn abort(&self, py: Python) -> bool {
        let cause = "an exception ended this MDSWriter, and its rows are gone; open another";
        self.end_with(py, || refusal(cause))
    }

    /// As `abort`, for a writer that is garbage or is still open at exit. A daemon thread that goes
    /// on writing then gets `SystemExit`, which ends it without a traceback.
    fn discard(&self, py: Python) -> bool {
        let cause = "this MDSWriter was discarded at exit; finish it before Python exits";
        self.end_with(py, || PySystemExit::new_err(cause))
    }
}

impl RowWriter {
    fn open(
        layout: &Layout,
        fallbacks: &Bound<PyAny>,
        start: impl FnOnce(&dyn Monitor) -> shardmill::Result<SampleWriter> + Send,
    ) -> PyResult<Self> {
        let encoder = |column: &Column| CellEncoder::new(column, fallbacks.get_item(&column.name)?);
        let encoders = layout.columns().iter().map(encoder).collect::<PyResult<_>>()?;
        let writer = watch::run(fallbacks.py(), None, start)?;
        let (config, token) = (layout.config().to_vec(), writer.token());
        let state = Mutex::new(State::Open(Box::new(writer), Block::new()));
        let (waiter, rows) = Default::default();
        Ok(Self { encoders, state, waiter, rows, process: std::process::id(), config, token })
    }

    /// Makes an open writer fail with `error`, and tells whether it was open.
    fn end_with(&self, py: Python, error: impl FnOnce() -> PyErr) -> bool {
        let Ok(mut state) = self.lock(py) else { return false };
        let open = matches!(*state, State::Open(..));
        if open {
            fail(py, &mut state, error());
        }
        open
    }

    fn lock(&self, py: Python) -> PyResult<MutexGuard<'_, State>> {
        if self.process != std::process::id() {
            return Err(refusal(
                "this MDSWriter belongs to the process that opened it; open one in each process, \
                 each on its own folder, and join them with merge_index",
            ));
        }
        if let Ok(state) = self.state.try_lock() {
            return Ok(state);
        }
        if *lock(&self.waiter) == Some(thread::current().id()) {
            return Err(refusal(
                "a signal handler cannot use the MDSWriter that it interrupted; let it set a flag",
            ));
        }
        Ok(self.state.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner))
    }

    fn wait(
        &self,
        py: Python,
        work: impl FnOnce(&dyn Monitor) -> shardmill::Result<()> + Send,
    ) -> PyResult<()> {
        *lock(&self.waiter) = Some(thread::current().id());
        let outcome = watch::run(py, None, work);
        *lock(&self.waiter) = None;
        outcome
    }
}

impl Drop for RowWriter {
    fn drop(&mut self) {
        // A forked child has none of the writer's threads, and must not remove its parent's files.
        if self.process != std::process::id() {
            mem::forget(mem::replace(&mut self.state, Mutex::new(State::Finished)));
        }
    }
}

fn fail(py: Python, state: &mut State, error: PyErr) {
    let abandoned = mem::replace(state, State::Failed(error));
    py.detach(|| drop(abandoned));
}

fn refusal(cause: &str) -> PyErr {
    raise(MdsError::new(cause))
}
