//! When to try again, how long to wait first, and when to stop waiting for a reply.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Remote;
use crate::error::{Attempt, Fault, Retry};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A wrong address should fail in seconds, though an outage in mid-job is waited out.
const ATTEMPTS_TO_CONNECT: u32 = 3;
const SILENCE: Duration = Duration::from_secs(60);
/// Bytes a second, for each request.
const SLOWEST_UPLOAD: u64 = 32 << 10;

/// The failures of one operation.
pub(super) struct Backoff<'a> {
    remote: &'a Remote,
    failures: u32,
}

impl<'a> Backoff<'a> {
    pub(super) fn new(remote: &'a Remote) -> Self {
        Self { remote, failures: 0 }
    }

    /// Progress earns a fresh set of attempts.
    pub(super) fn reset(&mut self) {
        self.failures = 0;
    }

    /// Returns when it is time for the next attempt, or fails if there is to be none.
    pub(super) async fn after(&mut self, fault: Fault) -> Attempt<()> {
        let Remote { store, attempts, .. } = self.remote;
        let (attempts, least, remedy) = match fault.retry {
            Retry::Never => return Err(fault),
            Retry::Unreachable if !store.has_answered.load(Ordering::Relaxed) => (
                ATTEMPTS_TO_CONNECT.min(*attempts),
                Duration::ZERO,
                "check the address and the network",
            ),
            Retry::Unreachable => (*attempts, Duration::ZERO, "check the network and run again"),
            Retry::After(least) => (*attempts, least, "check the store and run again"),
        };
        self.failures += 1;
        if self.failures >= attempts {
            let tried = match self.failures {
                1 => "once".to_owned(),
                count => format!("{count} times"),
            };
            return Err(Fault::new(
                fault.kind,
                format!("{} (tried {tried}); {remedy}", fault.cause),
            ));
        }
        store.retries.fetch_add(1, Ordering::Relaxed);
        if !store.backend.abilities().simulated {
            let pause = (FIRST_PAUSE * (1 << (self.failures - 1).min(16))).min(LONGEST_PAUSE);
            let jittered = pause.mul_f64(0.5 + fastrand::f64() / 2.0);
            tokio::time::sleep(least.min(LONGEST_RETRY_AFTER) + jittered).await;
        }
        Ok(())
    }
}

impl Remote {
    /// Repeats a request that sends `size` bytes and is safe to repeat.
    pub(super) async fn retrying<T, F>(&self, size: u64, request: impl Fn() -> F) -> Attempt<T>
    where
        F: Future<Output = Attempt<T>>,
    {
        let mut backoff = Backoff::new(self);
        loop {
            match self.once(size, request()).await {
                Ok(value) => return Ok(value),
                Err(fault) => backoff.after(fault).await?,
            }
        }
    }

    /// One wait for the store: for the reply to `size` bytes, or for the next chunk of a body.
    pub(super) async fn once<T>(
        &self,
        size: u64,
        wait: impl Future<Output = Attempt<T>>,
    ) -> Attempt<T> {
        let limit = SILENCE + Duration::from_secs(size / SLOWEST_UPLOAD);
        let outcome = tokio::time::timeout(limit, wait).await.unwrap_or_else(|_| {
            Err(Fault::transient(format!("the store was silent for {} seconds", limit.as_secs())))
        });
        if !matches!(&outcome, Err(fault) if fault.retry == Retry::Unreachable) {
            self.store.has_answered.store(true, Ordering::Relaxed);
        }
        outcome
    }
}
