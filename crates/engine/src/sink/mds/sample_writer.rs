//! A task whose samples the caller encodes, as `MDSWriter` does.

use shardmill_mds::index::ShardEntry;
use shardmill_mds::{Layout, MdsError, Samples};

use super::options::MdsOptions;
use super::shard_writer::{Limits, MOST_UPLOADS, RowOrigin, ShardWriter};
use super::sink::{MdsJob, MdsSink};
use crate::exec::Pool;
use crate::job::{Address, Existing, JobOptions, Task};
use crate::source::Position;
use crate::{Error, Monitor, Resources, Result};

/// Writers are commonly opened one to a process, many to a machine, so each stays small.
const SHARDS_IN_MEMORY: usize = 3;
const LEAST_MEMORY: usize = 32 << 20;

/// Dropping it before [`Self::finish`] removes what it has written.
pub struct SampleWriter {
    job: MdsJob,
    open: Option<(ShardWriter, Task<ShardEntry>)>,
    /// What the driver's commit takes, if this is one task of a cluster's job.
    token: Option<String>,
    rows: u64,
}

/// The number of the first row of some samples.
struct FirstRow(u64);

impl RowOrigin for FirstRow {
    fn position(&self, _: usize) -> Option<Position> {
        None
    }

    fn with_place(&self, error: MdsError) -> Error {
        let row = self.0 + error.row.unwrap_or(0) as u64 + 1;
        Error::from(error).at(format!("row {row}"))
    }
}

fn shard_writer(layout: Layout, uploads: Option<usize>, resources: Resources) -> ShardWriter {
    let shards = uploads.map_or(SHARDS_IN_MEMORY, |uploads| uploads.saturating_add(1));
    let bytes = (layout.size_limit().unwrap_or(0) as usize).saturating_mul(shards);
    let limits = Limits {
        pool: Pool::new(&resources),
        bytes: bytes.min(resources.memory()).max(LEAST_MEMORY),
        uploads: uploads.unwrap_or(MOST_UPLOADS).max(1),
        spills: false,
    };
    ShardWriter::new(layout, limits)
}

impl SampleWriter {
    /// A job of its own, with `uploads` shards on their way at most.
    pub fn open(
        out: Address,
        layout: Layout,
        existing: Existing,
        uploads: Option<usize>,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let mut sink = MdsSink::new(out, MdsOptions::default())?;
        sink.allows_empty = true;
        let job = JobOptions { existing, ..JobOptions::default() };
        let job = MdsJob::for_callers_rows(sink, job, (None, false), true, monitor)?;
        let open = (shard_writer(layout, uploads, Resources::default()), job.attempt(0, monitor)?);
        Ok(Self { job, open: Some(open), token: None, rows: 0 })
    }

    /// One attempt at a task of a job that was opened for samples.
    pub fn for_task(
        job: MdsJob,
        task: usize,
        resources: Resources,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let shards = shard_writer(job.options().sample_layout()?, None, resources);
        let task = job.attempt(task, monitor)?;
        Ok(Self { job, token: Some(task.attempt.name()), open: Some((shards, task)), rows: 0 })
    }

    pub fn token(&self) -> Option<String> {
        self.token.clone()
    }

    pub fn push(&mut self, samples: Samples, monitor: &dyn Monitor) -> Result<()> {
        let first = FirstRow(self.rows);
        self.rows += samples.count() as u64;
        let (shards, task) = self.open.as_mut().ok_or_else(failed)?;
        shards.push(task, (samples, 0), &first, monitor).map_err(|error| self.abort(error, monitor))
    }

    pub fn finish(mut self, monitor: &dyn Monitor) -> Result<()> {
        let (shards, task) = self.open.as_mut().ok_or_else(failed)?;
        let mut finish = || {
            shards.finish(task, monitor)?;
            self.job.finish(task, Default::default(), monitor)?;
            self.token
                .is_none()
                .then(|| self.job.publish(vec![task.attempt], None, monitor))
                .transpose()
        };
        finish().map_err(|error| self.abort(error, monitor))?;
        self.open = None;
        Ok(())
    }

    /// Any failure ends the task.
    fn abort(&mut self, error: Error, monitor: &dyn Monitor) -> Error {
        let Some((shards, mut task)) = self.open.take() else { return error };
        shards.stop(&mut task, &error, monitor);
        if self.token.is_none() {
            return self.job.abort(error, false);
        }
        task.withdraw();
        error
    }
}

fn failed() -> Error {
    Error::usage("the writer has failed")
}

impl Drop for SampleWriter {
    fn drop(&mut self) {
        self.abort(Error::interrupted(), &());
    }
}
