//! One attempt at one task: cuts samples into shards in order, and stores several at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{AbortHandle, abortable};
use shardmill_mds::index::ShardEntry;
use shardmill_mds::{Layout, MdsError, Samples, ShardCutter};
use shardmill_store::Condition;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::job::Job;
use super::records::{self, Attempt, Checkpoint, Receipt};
use super::shard::Filling;
use crate::exec::{Pool, wait};
use crate::source::Cursor;
use crate::{Error, ErrorKind, Monitor, Result};

/// How long an interrupted task waits for uploads that are under way.
const GRACE: Duration = Duration::from_millis(600);

pub(super) struct Limits {
    pub pool: Pool,
    /// For the shard being filled and those on their way. One shard is always allowed.
    pub bytes: usize,
    pub uploads: usize,
}

/// A shard on its way to the store.
struct Flight {
    stored: JoinHandle<Result<ShardEntry>>,
    packing: AbortHandle,
}

/// Counts a shard against the budget for as long as its bytes are in memory.
struct Charge {
    flying: watch::Sender<usize>,
    bytes: usize,
}

impl Charge {
    fn set(&mut self, bytes: usize) {
        self.flying.send_modify(|flying| *flying = *flying + bytes - self.bytes);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

pub(super) struct Task {
    job: Job,
    attempt: Attempt,
    layout: Arc<Layout>,
    limits: Limits,
    cutter: ShardCutter,
    filling: Filling,
    flights: VecDeque<Flight>,
    flying: watch::Sender<usize>,
    receipt: Receipt,
}

/// Why [`Task::push`] failed.
pub(super) enum Refusal {
    /// The error's row is that of the batch.
    Sample(MdsError),
    Other(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Task {
    pub fn new(job: &Job, layout: &Layout, attempt: Attempt, limits: Limits) -> Self {
        let (layout, cutter) = (Arc::new(layout.clone()), ShardCutter::new(layout));
        let (filling, flights, flying, receipt) = Default::default();
        Self {
            job: job.clone(),
            attempt,
            layout,
            limits,
            cutter,
            filling,
            flights,
            flying,
            receipt,
        }
    }

    /// The rows in verified shards.
    pub fn rows(&self) -> u64 {
        self.receipt.entries.iter().map(|entry| entry.samples).sum()
    }

    /// Goes on after shards that an earlier run verified.
    pub fn adopt(&mut self, entries: Vec<ShardEntry>) {
        self.receipt.entries = entries;
    }

    /// Takes the samples from `first` on. `cursor` tells where a row of their batch is in the input.
    pub fn push(
        &mut self,
        samples: Samples,
        first: usize,
        cursor: Cursor,
        monitor: &dyn Monitor,
    ) -> Result<(), Refusal> {
        let (samples, mut start) = (Arc::new(samples), first);
        for (sample, size) in (first..).zip(samples.sizes(first..samples.count())) {
            let refused =
                |error| Refusal::Sample(MdsError { row: Some(samples.row(sample)), ..error });
            if self.cutter.push(size).map_err(refused)? {
                self.filling.push(&samples, start..sample);
                self.launch(
                    Cursor { row: cursor.row + samples.row(sample) as u64, ..cursor },
                    monitor,
                )?;
                start = sample;
            }
        }
        self.filling.push(&samples, start..samples.count());
        let room = self.limits.bytes.saturating_sub(self.filling.weight);
        if *self.flying.borrow() > room {
            wait(monitor, self.flying.subscribe().wait_for(|flying| *flying <= room))?.ok();
        }
        while self.flights.front().is_some_and(|oldest| oldest.stored.is_finished()) {
            self.land(monitor)?;
        }
        Ok(())
    }

    fn launch(&mut self, next: Cursor, monitor: &dyn Monitor) -> Result<()> {
        while self.flights.len() >= self.limits.uploads {
            self.land(monitor)?;
        }
        let Job { out, claim, .. } = &self.job;
        let number = self.receipt.entries.len() + self.flights.len();
        let name = format!("{}shard.{number:05}.mds", claim.folder(&self.attempt));
        let resumable = claim.identity.is_some() && self.attempt == claim.local_attempt();
        let checkpoint = resumable.then(|| out.join(&self.attempt.checkpoint(number)));
        let condition = self.job.shard_condition(number);

        let (filling, out) = (std::mem::take(&mut self.filling), out.clone());
        let mut charge = Charge { flying: self.flying.clone(), bytes: 0 };
        charge.set(filling.weight);
        let (packed, packing) =
            abortable(filling.pack(name, self.layout.clone(), self.limits.pool.clone()));
        let stored = shardmill_store::runtime().spawn(async move {
            let (entry, parts) = packed.await.map_err(|_| Error::interrupted())??;
            charge.set(entry.stored().bytes as usize);
            out.join(&entry.stored().basename).put(parts, condition).await?;
            drop(charge);
            let record = Checkpoint { entry, next };
            if let Some(place) = checkpoint {
                records::write(&place, &record, Condition::Any).await?;
            }
            Ok(record.entry)
        });
        self.flights.push_back(Flight { stored, packing });
        Ok(())
    }

    /// Waits for the oldest shard on its way.
    fn land(&mut self, monitor: &dyn Monitor) -> Result<()> {
        let Some(oldest) = self.flights.front_mut() else { return Ok(()) };
        let outcome = wait(monitor, &mut oldest.stored)?;
        self.flights.pop_front();
        self.receipt.entries.push(outcome.map_err(|error| Error::new(ErrorKind::Store, error))??);
        Ok(())
    }

    /// Stores the last shard and the receipt. `rows` and `skipped` count the good and the bad rows
    /// of all the task's input.
    pub fn finish(&mut self, rows: u64, skipped: u64, monitor: &dyn Monitor) -> Result<Attempt> {
        if !self.filling.is_empty() {
            self.launch(
                Cursor { file: usize::MAX, row: 0, rows_before: rows, skipped_before: skipped },
                monitor,
            )?;
        }
        while !self.flights.is_empty() {
            self.land(monitor)?;
        }
        self.receipt.skipped_rows = skipped + rows - self.rows();
        self.receipt.retries = self.job.out.retries();
        let place = self.job.out.join(&self.attempt.receipt());
        // Not to be interrupted, or it could land after the clean-up.
        wait(&(), records::write(&place, &self.receipt, Condition::Any))??;
        Ok(self.attempt.clone())
    }

    /// Lets what is being stored end, so that nothing appears after the clean-up, and tells whether
    /// any shard is verified.
    pub fn stop(mut self, cause: &Error, monitor: &dyn Monitor) -> bool {
        self.flights.iter().for_each(|flight| flight.packing.abort());
        let mut verified = !self.receipt.entries.is_empty();
        let mut hurried = cause.kind() == ErrorKind::Interrupted;
        // A write to a local disk cannot be called off, and is soon over.
        let grace = if self.job.out.local_path().is_some() { Duration::MAX } else { GRACE };
        let mut all = Box::pin(async {
            for flight in &mut self.flights {
                verified |= matches!((&mut flight.stored).await, Ok(Ok(_)));
            }
        });
        hurried = hurried || wait(monitor, &mut all).is_err();
        if hurried {
            wait(&(), async { tokio::time::timeout(grace, &mut all).await.ok() }).ok();
        }
        drop(all);
        verified
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.flights.iter().for_each(|flight| flight.stored.abort());
    }
}
