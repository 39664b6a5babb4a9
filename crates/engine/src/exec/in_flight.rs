//! Work that runs side by side, and whose results are taken in the order in which it was started.

use std::collections::VecDeque;
use std::pin::pin;

use futures::FutureExt;
use futures::future::{BoxFuture, Either, select};
use tokio::sync::watch;

use super::{Monitor, wait};
use crate::Result;

/// Dropping the queue drops its futures.
pub struct InFlight<T> {
    queue: VecDeque<BoxFuture<'static, Result<T>>>,
    bytes: watch::Sender<usize>,
}

/// Counts bytes as in flight until it is dropped.
pub struct Permit {
    total: watch::Sender<usize>,
    bytes: usize,
}

impl Permit {
    pub fn resize(&mut self, bytes: usize) {
        self.total.send_modify(|total| *total = *total + bytes - self.bytes);
        self.bytes = bytes;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl<T> Default for InFlight<T> {
    fn default() -> Self {
        Self { queue: VecDeque::new(), bytes: Default::default() }
    }
}

impl<T> InFlight<T> {
    pub fn count(&self) -> usize {
        self.queue.len()
    }

    pub fn permit(&self, bytes: usize) -> Permit {
        let mut permit = Permit { total: self.bytes.clone(), bytes: 0 };
        permit.resize(bytes);
        permit
    }

    /// The work must be running already: only the oldest future is ever polled.
    pub fn push(&mut self, result: BoxFuture<'static, Result<T>>) {
        self.queue.push_back(result);
    }

    pub fn push_front(&mut self, result: BoxFuture<'static, Result<T>>) {
        self.queue.push_front(result);
    }

    /// The oldest result, if it is ready. Waits for it for as long as more than `most_items` or
    /// `most_bytes` are in flight.
    pub fn pop(
        &mut self,
        most_items: usize,
        most_bytes: usize,
        monitor: &dyn Monitor,
    ) -> Result<Option<T>> {
        let (items, mut bytes) = (self.queue.len(), self.bytes.subscribe());
        let has_room = |bytes: &usize| items <= most_items && *bytes <= most_bytes;
        let Some(oldest) = self.queue.front_mut() else { return Ok(None) };
        let result = match oldest.now_or_never() {
            Some(result) => result,
            None if has_room(&bytes.borrow()) => return Ok(None),
            None => {
                match wait(monitor, select(oldest, pin!(bytes.wait_for(has_room).map(drop))))? {
                    Either::Left((result, _)) => result,
                    Either::Right(_) => return Ok(None),
                }
            }
        };
        self.queue.pop_front();
        result.map(Some)
    }
}
