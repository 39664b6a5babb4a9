//! How a caller watches a job, and stops it.

use std::pin::pin;
use std::time::Duration;

use crate::{Message, Result};

/// The longest that a wait goes without [`Monitor::check`].
pub const TICK: Duration = Duration::from_millis(25);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Progress {
    Listing {
        files: u64,
    },
    /// `done` and `total` count bytes of input. `total` is unknown for a pipe or a stream.
    Reading {
        rows: u64,
        done: u64,
        total: Option<u64>,
    },
}

pub trait Monitor: Sync {
    /// Called often, on the caller's own thread. An error stops the job.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Called for every block, on any thread, so it must be cheap.
    fn progress(&self, _progress: Progress) {}

    fn warn(&self, _message: Message) {}
}

/// Watches nothing and never stops the job.
impl Monitor for () {}

/// Blocks on a future of the store layer for as long as the monitor lets the job go on.
pub fn wait<F: Future>(monitor: &dyn Monitor, future: F) -> Result<F::Output> {
    let mut future = pin!(future);
    let mut output = None;
    super::waiting(|| {
        while output.is_none() {
            monitor.check()?;
            let tick = async { tokio::time::timeout(TICK, &mut future).await };
            output = shardmill_store::block_on(tick).ok();
        }
        Ok(())
    })
    .map(|()| output.expect("the loop ends with an output"))
}
