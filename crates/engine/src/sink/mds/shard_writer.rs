//! Cuts a task's samples into shards in order, and stores several at a time.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use shardmill_mds::index::ShardEntry;
use shardmill_mds::{Layout, MdsError, Samples, ShardCutter};
use shardmill_store::{Condition, Location};
use tokio::sync::watch;

use super::shard::OpenShard;
use super::spill::{self, Segment};
use crate::exec::{InFlight, Permit, Pool, wait};
use crate::job::Task;
use crate::sink::file::Outlet;
use crate::source::Position;
use crate::{Error, ErrorKind, Monitor, Result};

/// Small shards are worth sending many at a time; large ones meet the budget first.
pub(super) const MOST_UPLOADS: usize = 64;
/// How long an interrupted task waits for uploads that are under way.
const GRACE: Duration = Duration::from_millis(600);

pub(super) struct Limits {
    pub pool: Pool,
    /// For the shard being filled and those on their way. One shard is always allowed.
    pub bytes: usize,
    pub uploads: usize,
    /// Whether a shard that outgrows `bytes` waits in the destination until it is whole.
    pub spills: bool,
}

/// Where the rows of a batch of samples came from.
pub(super) trait RowOrigin {
    fn position(&self, row: usize) -> Option<Position>;

    fn with_place(&self, error: MdsError) -> Error;
}

pub(super) struct ShardWriter {
    layout: Arc<Layout>,
    limits: Limits,
    cutter: ShardCutter,
    open: OpenShard,
    /// The samples of the open shard that come before those in memory.
    spilled: Vec<Segment>,
    /// The [`ShardEntry::unfit_columns`] of all samples so far.
    pub unfit_columns: BTreeSet<String>,
    uploads: InFlight<ShardEntry>,
    /// Once true, shards that are not packed yet are given up.
    stopped: watch::Sender<bool>,
}

impl ShardWriter {
    pub fn new(layout: Layout, limits: Limits) -> Self {
        let (open, uploads, stopped) = Default::default();
        Self {
            cutter: ShardCutter::new(&layout),
            layout: layout.into(),
            limits,
            open,
            spilled: Vec::new(),
            unfit_columns: BTreeSet::new(),
            uploads,
            stopped,
        }
    }

    /// Takes the samples from `first` on.
    pub fn push(
        &mut self,
        task: &mut Task<ShardEntry>,
        (samples, first): (Samples, usize),
        origin: &dyn RowOrigin,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let (samples, mut start) = (Arc::new(samples), first);
        for (sample, size) in (first..).zip(samples.sizes(first..samples.count())) {
            let refused =
                |error| origin.with_place(MdsError { row: Some(samples.row(sample)), ..error });
            if self.cutter.push(size).map_err(refused)? {
                self.open.push(&samples, start..sample);
                self.store(task, origin.position(samples.row(sample)), monitor)?;
                start = sample;
            }
        }
        self.open.push(&samples, start..samples.count());
        if self.limits.spills && self.open.weight >= self.limits.bytes {
            self.spill(task)?;
        }
        self.collect(task, usize::MAX, self.limits.bytes.saturating_sub(self.open.weight), monitor)
    }

    /// Stores the last shard, and waits for all.
    pub fn finish(&mut self, task: &mut Task<ShardEntry>, monitor: &dyn Monitor) -> Result<()> {
        if !(self.open.is_empty() && self.spilled.is_empty()) {
            self.store(task, None, monitor)?;
        }
        self.collect(task, 0, 0, monitor)
    }

    fn spill(&mut self, task: &Task<ShardEntry>) -> Result<()> {
        let name = task.output.claim.spill_record(&task.attempt, self.spilled.len());
        let (shard, place) = (std::mem::take(&mut self.open), task.output.folder.join(&name));
        Segment::write(shard, place).map(|segment| self.spilled.push(segment))
    }

    /// Adds stored shards to the task, and waits for more until so few are on their way.
    fn collect(
        &mut self,
        task: &mut Task<ShardEntry>,
        shards: usize,
        bytes: usize,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        while let Some(entry) = self.uploads.pop(shards, bytes, monitor)? {
            task.entries.push(entry);
        }
        Ok(())
    }

    /// Starts to store the open shard. `next` is where the input goes on after it.
    fn store(
        &mut self,
        task: &mut Task<ShardEntry>,
        next: Option<Position>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        self.collect(task, self.limits.uploads - 1, usize::MAX, monitor)?;
        let (number, at_root) =
            (task.entries.len() + self.uploads.count(), task.output.claim.at_root);
        let folder = if at_root { String::new() } else { format!("{}/", task.attempt.name()) };
        let name = format!("{folder}shard.{number:05}.mds");
        let path = self.layout.stored_name(&name);
        let condition = if at_root { task.condition(&path) } else { Condition::Any };
        let (place, checkpoint) = (task.begin_file(&path), task.checkpoint(number, next));
        let unfit_columns = Vec::from_iter(self.unfit_columns.iter().cloned());

        if !self.spilled.is_empty() {
            self.spill(task)?;
            self.collect(task, 0, 0, monitor)?;
            let (segments, outlet) =
                (std::mem::take(&mut self.spilled), Outlet::upload(&place, condition));
            let entry =
                spill::store(segments, (name, outlet), (&self.layout, &self.limits.pool), monitor)?;
            task.entries.push(wait(&(), checkpoint(ShardEntry { unfit_columns, ..entry }))??);
            return Ok(());
        }
        let (shard, mut stopped) = (std::mem::take(&mut self.open), self.stopped.subscribe());
        let permit = self.uploads.permit(shard.weight);
        let packed = shard.pack(name, self.layout.clone(), self.limits.pool.clone());
        let upload = async move {
            let (entry, parts) = tokio::select! {
                biased;
                _ = stopped.wait_for(|stopped| *stopped) => return Err(Error::interrupted()),
                packed = packed => packed?,
            };
            put(parts, &place, condition, permit).await?;
            checkpoint(ShardEntry { unfit_columns, ..entry }).await
        };
        let (upload, stored) = upload.remote_handle();
        shardmill_store::runtime().spawn(upload);
        self.uploads.push(stored.boxed());
        Ok(())
    }

    /// Lets what is being stored end, so that nothing appears after the clean-up.
    pub fn stop(mut self, task: &mut Task<ShardEntry>, cause: &Error, monitor: &dyn Monitor) {
        // Rows that the user's code took long to make are worth storing for a resumed run.
        let is_kept = cause.kind() == ErrorKind::Raised && task.output.claim.identity.is_some();
        self.stopped.send_replace(!is_kept);
        // A write to a local disk cannot be called off, and is soon over.
        let grace = if task.output.folder.local_path().is_some() { Duration::MAX } else { GRACE };
        let with_grace = GraceMonitor { monitor, grace, interrupted: OnceLock::new() };
        if cause.kind() == ErrorKind::Interrupted {
            with_grace.interrupted.get_or_init(Instant::now);
        }
        while self.uploads.count() > 0 && with_grace.check().is_ok() {
            self.stopped.send_modify(|stopped| *stopped |= with_grace.interrupted.get().is_some());
            task.entries.extend(self.uploads.pop(0, 0, &with_grace).ok().flatten());
        }
    }
}

/// A local file takes its parts one by one, so the next shard can use their memory at once. A store
/// may have to be sent them again.
async fn put(
    parts: Vec<Bytes>,
    place: &Location,
    condition: Condition,
    mut permit: Permit,
) -> Result<()> {
    let mut left = parts.iter().map(Bytes::len).sum();
    permit.resize(left);
    if place.local_path().is_none() {
        return Ok(place.put(parts, condition).await.map(drop)?);
    }
    let mut upload = place.upload(condition);
    for part in parts {
        left -= part.len();
        // The upload keeps its failure, and cleans up when it is finished.
        upload.write(part).await.ok();
        permit.resize(left);
    }
    Ok(upload.finish().await.map(drop)?)
}

/// Stops a wait only once `grace` has passed since the job was interrupted.
struct GraceMonitor<'a> {
    monitor: &'a dyn Monitor,
    grace: Duration,
    interrupted: OnceLock<Instant>,
}

impl Monitor for GraceMonitor<'_> {
    fn check(&self) -> Result<()> {
        let is_interrupted = self.interrupted.get().is_some() || self.monitor.check().is_err();
        let is_over =
            is_interrupted && self.interrupted.get_or_init(Instant::now).elapsed() > self.grace;
        if is_over { Err(Error::interrupted()) } else { Ok(()) }
    }
}
