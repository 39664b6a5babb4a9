//! Runs the user's code on Python threads of its own, which `_functions/workers.py` drives.
//!
//! A generator stays on one thread, so its thread-local state holds, and no engine thread is ever
//! inside Python code when the interpreter exits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use arrow_select::concat::concat_batches;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use shardmill::dataset::{Argument, Batches, Caller, Function, Role};
use shardmill::exec::{TICK, lock, waiting};
use shardmill::{Error, Monitor, Result};

use crate::batch::Batch;
use crate::errors::{carry, raise};
use crate::file::OpenFile;

/// How long a consumer that stops waits for a generator's `finally`.
const CLOSE_WITHIN: Duration = Duration::from_millis(300);

static EXITING: AtomicBool = AtomicBool::new(false);

/// Tells every worker to close its generator and end.
#[pyfunction]
pub fn stop_workers() {
    EXITING.store(true, Ordering::SeqCst);
}

/// A `Function` of `_native.pyi`.
#[derive(Clone)]
pub struct Code {
    pub function: Arc<Py<PyAny>>,
    role: Role,
    batch_rows: Option<usize>,
}

impl Code {
    pub fn of(function: &Bound<PyAny>) -> PyResult<Arc<dyn Function>> {
        let role = match function.getattr("role")?.extract::<String>()?.as_str() {
            "source" => Role::Source,
            "reader" => Role::Reader,
            "filter" => Role::Filter,
            "map" => Role::Map,
            "class" => Role::Class,
            _ => Role::Object,
        };
        let batch_rows = function.getattr("batch_size")?.extract()?;
        Ok(Arc::new(Self { function: Arc::new(function.clone().unbind()), role, batch_rows }))
    }
}

impl Function for Code {
    fn role(&self) -> Role {
        self.role
    }

    fn batch_rows(&self) -> Option<usize> {
        self.batch_rows
    }

    fn start(&self) -> Arc<dyn Caller> {
        Arc::new(Crew { code: self.clone(), idle: Mutex::default() })
    }
}

/// The workers of one pass. Calls that come in turn all get the same one.
struct Crew {
    code: Code,
    idle: Mutex<Vec<Worker>>,
}

/// Dropping it ends the thread.
struct Worker {
    /// An argument starts a call, and `None` asks for its next batch.
    orders: Sender<Option<Argument>>,
    replies: Receiver<PyResult<Option<RecordBatch>>>,
}

impl Crew {
    fn hire(&self) -> Result<Worker> {
        if let Some(worker) = lock(&self.idle).pop() {
            return Ok(worker);
        }
        let ((orders, ordered), (replied, replies)) = (channel(), channel());
        // Users reuse their buffers, and a small view would keep a large array alive.
        let copies = !matches!(self.code.role, Role::Source | Role::Filter);
        let line = Line { orders: Mutex::new(ordered), replies: replied, copies };
        let start = |py: Python| {
            py.import("shardmill._functions.workers")?
                .call_method1("start", (line, &*self.code.function))
                .map(drop)
        };
        let started =
            (!EXITING.load(Ordering::SeqCst)).then(|| Python::try_attach(start)).flatten();
        started.ok_or_else(Error::interrupted)?.map_err(carry)?;
        Ok(Worker { orders, replies })
    }
}

impl Caller for Crew {
    fn call(self: Arc<Self>, argument: Argument) -> Box<dyn Batches> {
        Box::new(Call { crew: self, argument: Some(argument), worker: None })
    }
}

struct Call {
    crew: Arc<Crew>,
    argument: Option<Argument>,
    worker: Option<Worker>,
}

impl Batches for Call {
    fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<RecordBatch>> {
        waiting(|| {
            if self.argument.is_some() {
                self.worker = Some(self.crew.hire()?);
            }
            let Some(worker) = &self.worker else { return Ok(None) };
            worker.orders.send(self.argument.take()).ok();
            let reply = loop {
                match worker.replies.recv_timeout(TICK) {
                    Ok(reply) => break reply,
                    Err(RecvTimeoutError::Timeout) => monitor.check()?,
                    Err(RecvTimeoutError::Disconnected) => return Err(Error::interrupted()),
                }
            };
            if !matches!(reply, Ok(Some(_))) {
                lock(&self.crew.idle).extend(self.worker.take());
            }
            reply.map_err(carry)
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let Some(Worker { orders, replies }) = self.worker.take() else { return };
        drop(orders);
        let end = Instant::now() + CLOSE_WITHIN;
        waiting(|| {
            while let Ok(Ok(Some(_))) =
                replies.recv_timeout(end.saturating_duration_since(Instant::now()))
            {}
        });
    }
}

/// A worker's end of its channels.
#[pyclass(frozen, module = "shardmill._native")]
pub struct Line {
    orders: Mutex<Receiver<Option<Argument>>>,
    replies: Sender<PyResult<Option<RecordBatch>>>,
    copies: bool,
}

impl Line {
    /// `None` once nothing more is wanted.
    fn next_order(&self) -> Option<Option<Argument>> {
        while !EXITING.load(Ordering::SeqCst) {
            match lock(&self.orders).recv_timeout(4 * TICK) {
                Err(RecvTimeoutError::Timeout) => {}
                order => return order.ok(),
            }
        }
        None
    }
}

#[pymethods]
impl Line {
    /// Waits for a call, and returns its one argument in a tuple, or `None` to end the thread.
    fn take(&self, py: Python) -> PyResult<Option<(Py<PyAny>,)>> {
        let Some(argument) = py.detach(|| self.next_order().flatten()) else { return Ok(None) };
        Ok(Some((match argument {
            Argument::Nothing => py.None(),
            Argument::File(file) => OpenFile::new(file).into_py_any(py)?,
            Argument::Batch(batch) => Batch::from(batch).into_py_any(py)?,
        },)))
    }

    /// Hands a batch over, and waits to tell whether another is wanted.
    fn give(&self, py: Python, batch: PyArrowType<RecordBatch>) -> PyResult<bool> {
        let PyArrowType(batch) = batch;
        let copy = self.copies.then(|| py.detach(|| copied(&batch))).transpose().map_err(raise)?;
        let batch = copy.unwrap_or(batch);
        Ok(py.detach(|| self.replies.send(Ok(Some(batch))).is_ok() && self.next_order().is_some()))
    }

    /// Ends the call, with the exception that it raised, if any. A generator that was closed for
    /// the interpreter's exit must not pass for one that ran to its end.
    fn end(&self, exception: Option<Bound<PyAny>>) {
        let cut_short = EXITING.load(Ordering::SeqCst).then(|| raise(Error::interrupted()));
        self.replies
            .send(exception.map(PyErr::from_value).or(cut_short).map_or(Ok(None), Err))
            .ok();
    }
}

fn copied(batch: &RecordBatch) -> Result<RecordBatch> {
    // One batch alone would come back as it is.
    Ok(concat_batches(batch.schema_ref(), [batch, &batch.slice(0, 0)])?)
}
