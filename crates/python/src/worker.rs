//! Runs the user's code on Python threads of its own, which `_functions/workers.py` drives.
//!
//! A generator stays on one thread, so its thread-local state holds, and no engine thread is ever
//! inside Python code when the interpreter exits.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use arrow_select::concat::concat_batches;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use shardmill::exec::{TICK, lock, waiting};
use shardmill::ops::{Argument, Batches, Caller, Function, Role};
use shardmill::{Error, Monitor, Result};

use crate::batch::Batch;
use crate::errors::{carry, raise};
use crate::file::OpenFile;
use crate::{borrowed, exit};

/// How long a consumer that stops waits for a generator's `finally`.
const CLOSE_WITHIN: Duration = Duration::from_millis(300);

/// A `Function` of `_native.pyi`.
#[derive(Clone)]
pub struct Code {
    pub function: Arc<Py<PyAny>>,
    role: Role,
    batch_rows: Option<usize>,
    version: Option<String>,
    name: String,
    code_digest: String,
    /// For a filter that is an expression: a text that names every column that it reads.
    column_text: Option<String>,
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
        let text = |name| function.getattr_opt(name)?.map_or(Ok(None), |text| text.extract());
        let (version, column_text) = (text("fingerprint")?, text("column_text")?);
        let (name, code_digest) = (text("name")?, text("code_digest")?);
        let (name, code_digest) = (name.unwrap_or_default(), code_digest.unwrap_or_default());
        let function = Arc::new(function.clone().unbind());
        Ok(Arc::new(Self { function, role, batch_rows, version, name, code_digest, column_text }))
    }
}

impl Function for Code {
    fn role(&self) -> Role {
        self.role
    }

    fn batch_rows(&self) -> Option<usize> {
        self.batch_rows
    }

    fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn code_digest(&self) -> &str {
        &self.code_digest
    }

    fn may_read(&self, column: &str) -> bool {
        self.column_text.as_ref().is_none_or(|text| text.contains(column))
    }

    fn start(&self) -> Arc<dyn Caller> {
        Arc::new(WorkerPool { code: self.clone(), idle: Mutex::default() })
    }
}

/// The worker threads of one pass. Calls that do not overlap share one worker, so that the state of
/// a user's class stays on one thread.
struct WorkerPool {
    code: Code,
    idle: Mutex<Vec<Worker>>,
}

/// The engine's end of the channels to a worker thread. Dropping it ends the thread.
struct Worker {
    requests: Sender<Request>,
    replies: Receiver<Reply>,
}

enum Request {
    /// Calls the function, and asks for its first batch.
    Call(Argument),
    NextBatch,
}

/// A batch, the end of the call, or the exception that it raised.
type Reply = Result<Option<RecordBatch>>;

impl WorkerPool {
    /// An idle worker, or else a new one.
    fn acquire(&self) -> Result<Worker> {
        let idle = lock(&self.idle).pop();
        idle.map_or_else(|| self.spawn(), Ok)
    }

    fn spawn(&self) -> Result<Worker> {
        let ((requests, request_receiver), (reply_sender, replies)) = (channel(), channel());
        let channel = WorkerChannel {
            requests: Mutex::new(request_receiver),
            replies: reply_sender,
            copies_batches: !matches!(self.code.role, Role::Source | Role::Filter),
        };
        let start = |py: Python| {
            py.import("shardmill._functions.workers")?
                .call_method1("start", (channel, &*self.code.function))
                .map(drop)
        };
        let started = (!exit::is_exiting()).then(|| Python::try_attach(start)).flatten();
        started.ok_or_else(Error::interrupted)?.map_err(carry)?;
        Ok(Worker { requests, replies })
    }
}

impl Caller for WorkerPool {
    fn call(self: Arc<Self>, argument: Argument) -> Box<dyn Batches> {
        Box::new(Call { pool: self, argument: Some(argument), worker: None })
    }
}

/// One call of the function. It holds a worker from its first batch to its last.
struct Call {
    pool: Arc<WorkerPool>,
    argument: Option<Argument>,
    worker: Option<Worker>,
}

impl Batches for Call {
    fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<RecordBatch>> {
        waiting(|| {
            if self.argument.is_some() {
                self.worker = Some(self.pool.acquire()?);
            }
            let Some(worker) = &self.worker else { return Ok(None) };
            worker
                .requests
                .send(self.argument.take().map_or(Request::NextBatch, Request::Call))
                .ok();
            let reply = loop {
                match worker.replies.recv_timeout(TICK) {
                    Ok(reply) => break reply,
                    Err(RecvTimeoutError::Timeout) => monitor.check()?,
                    Err(RecvTimeoutError::Disconnected) => return Err(Error::interrupted()),
                }
            };
            if !matches!(reply, Ok(Some(_))) {
                lock(&self.pool.idle).extend(self.worker.take());
            }
            reply
        })
    }
}

impl Drop for Call {
    /// Makes the worker close an unfinished generator, and waits a moment for it to do so.
    fn drop(&mut self) {
        let Some(Worker { requests, replies }) = self.worker.take() else { return };
        drop(requests);
        let end = Instant::now() + CLOSE_WITHIN;
        waiting(|| {
            while let Ok(Ok(Some(_))) =
                replies.recv_timeout(end.saturating_duration_since(Instant::now()))
            {}
        });
    }
}

/// A worker thread's end of its channels to the engine.
#[pyclass(frozen, module = "shardmill._native")]
pub struct WorkerChannel {
    requests: Mutex<Receiver<Request>>,
    replies: Sender<Reply>,
    /// A map or a reader may reuse its buffers, or give a view that keeps a large array alive.
    copies_batches: bool,
}

impl WorkerChannel {
    /// `None` once the engine has dropped the worker, or the interpreter is exiting.
    fn next_request(&self) -> Option<Request> {
        while !exit::is_exiting() {
            match lock(&self.requests).recv_timeout(4 * TICK) {
                Err(RecvTimeoutError::Timeout) => {}
                request => return request.ok(),
            }
        }
        None
    }
}

#[pymethods]
impl WorkerChannel {
    /// Waits for a call, and returns its one argument in a tuple, or `None` to end the thread.
    fn next_call(&self, py: Python) -> PyResult<Option<(Py<PyAny>,)>> {
        // At exit, a worker closes its generator, whose `finally` needs a working interpreter.
        exit::await_this_thread(py);
        let Some(Request::Call(argument)) = py.detach(|| self.next_request()) else {
            return Ok(None);
        };
        Ok(Some((match argument {
            Argument::Nothing => py.None(),
            Argument::File(file) => OpenFile::new(file).into_py_any(py)?,
            Argument::Batch(batch) => Batch::from(batch).into_py_any(py)?,
        },)))
    }

    /// Sends a batch to the engine, and waits to return whether it wants another.
    fn send(&self, py: Python, batch: PyArrowType<RecordBatch>) -> PyResult<bool> {
        let PyArrowType(imported) = batch;
        let mut batch = borrowed::guarded(&imported).map_err(raise)?;
        drop(imported);
        if self.copies_batches {
            batch = py.detach(|| copied(&batch)).map_err(raise)?;
        }
        Ok(py
            .detach(|| self.replies.send(Ok(Some(batch))).is_ok() && self.next_request().is_some()))
    }

    /// Ends the call, with the exception that it raised, if any. A generator that was closed for
    /// the interpreter's exit is reported as interrupted, since its rows are incomplete.
    fn end_call(&self, exception: Option<Bound<PyAny>>) {
        let cut_short = exit::is_exiting().then(|| raise(Error::interrupted()));
        self.replies
            .send(exception.map(PyErr::from_value).or(cut_short).map(carry).map_or(Ok(None), Err))
            .ok();
    }

    /// Ends a reader's call, for a file that may be skipped as bad data.
    fn skip_file(&self, cause: &str) {
        self.replies.send(Err(Error::data(cause))).ok();
    }
}

fn copied(batch: &RecordBatch) -> Result<RecordBatch> {
    // `concat_batches` does not copy a single batch, so an empty one is added.
    Ok(concat_batches(batch.schema_ref(), [batch, &batch.slice(0, 0)])?)
}
