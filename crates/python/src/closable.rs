//! Batches that one thread can close while another waits for the next.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;
use shardmill::exec::lock;
use shardmill::{Error, Monitor, Result};

use crate::watch;

pub struct Closable<T> {
    inner: Mutex<Option<T>>,
    closed: AtomicBool,
}

impl<T: Send> Closable<T> {
    pub fn new(inner: T) -> Self {
        Self { inner: Mutex::new(Some(inner)), closed: AtomicBool::new(false) }
    }

    /// Runs without the GIL.
    pub fn call<R: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut T, &dyn Monitor) -> Result<R> + Send,
    ) -> PyResult<R> {
        watch::run(py, None, |monitor| {
            let mut inner = lock(&self.inner);
            work(
                inner.as_mut().ok_or_else(Error::interrupted)?,
                &UntilClosed(monitor, &self.closed),
            )
        })
    }

    /// Also ends a call on another thread.
    pub fn close(&self, py: Python) {
        self.closed.store(true, Relaxed);
        let inner = self.inner.try_lock().ok().and_then(|mut inner| inner.take());
        py.detach(|| drop(inner));
    }
}

struct UntilClosed<'a>(&'a dyn Monitor, &'a AtomicBool);

impl Monitor for UntilClosed<'_> {
    fn check(&self) -> Result<()> {
        if self.1.load(Relaxed) { Err(Error::interrupted()) } else { self.0.check() }
    }

    fn warn(&self, message: shardmill::Message) {
        self.0.warn(message);
    }
}
