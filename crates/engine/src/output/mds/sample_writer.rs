//! A job whose samples the caller encodes, as `MDSWriter` does.

use shardmill_mds::{Layout, Samples};
use shardmill_store::Location;

use super::commit::Empty;
use super::convert::MOST_UPLOADS;
use super::destination::inspect;
use super::job::{Intent, Job, Planned};
use super::task::{Limits, Refusal, Task};
use crate::flow::Pool;
use crate::input::Cursor;
use crate::{Error, Existing, Monitor, Report, Resources, Result};

/// Writers are commonly opened one to a process, many to a machine, so each stays small.
const SHARDS_IN_MEMORY: usize = 3;
const LEAST_MEMORY: usize = 32 << 20;

pub struct WriterSettings {
    pub existing: Existing,
    pub uploads: Option<usize>,
}

/// Dropping it before [`Self::finish`] removes what it has written.
pub struct SampleWriter {
    job: Job,
    task: Option<Task>,
    rows: u64,
}

impl SampleWriter {
    pub fn open(
        out: Location,
        layout: Layout,
        settings: WriterSettings,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let shards = settings.uploads.map_or(SHARDS_IN_MEMORY, |uploads| uploads.saturating_add(1));
        let resources = Resources::default();
        let bytes = (layout.size_limit().unwrap_or(0) as usize).saturating_mul(shards);
        let limits = Limits {
            pool: Pool::new(resources.threads()),
            bytes: bytes.min(resources.memory()).max(LEAST_MEMORY),
            uploads: settings.uploads.unwrap_or(MOST_UPLOADS).max(1),
        };
        let intent = Intent {
            existing: settings.existing,
            identity: None,
            local: true,
            layout,
            schema: None,
        };
        let Planned::Open(job) = Job::plan(&out, &inspect(&out, monitor)?, intent, monitor)? else {
            return Err(Error::usage("a writer of single rows cannot resume"));
        };
        let task = Task::new(&job, job.claim.local_attempt(), limits);
        Ok(Self { job: *job, task: Some(task), rows: 0 })
    }

    pub fn push(&mut self, samples: Samples, monitor: &dyn Monitor) -> Result<()> {
        let first_row = self.rows;
        self.rows += samples.count() as u64;
        self.attempt(monitor, |task, _| {
            task.push(samples, 0, Cursor::default(), monitor).map_err(|refusal| match refusal {
                Refusal::Sample(error) => {
                    let row = first_row + error.row.unwrap_or(0) as u64 + 1;
                    Error::from(error).at(format_args!("row {row}"))
                }
                Refusal::Other(error) => error,
            })
        })
    }

    pub fn finish(mut self, monitor: &dyn Monitor) -> Result<Report> {
        let rows = self.rows;
        let commit = |task: &mut Task, job: &Job| {
            job.commit(&[task.finish(rows, 0, monitor)?], Empty::Publish, monitor)
        };
        let report = self.attempt(monitor, commit)?;
        self.task = None;
        Ok(Report { retries: self.job.out.retries(), ..report })
    }

    /// Any failure ends the job.
    fn attempt<T>(
        &mut self,
        monitor: &dyn Monitor,
        work: impl FnOnce(&mut Task, &Job) -> Result<T>,
    ) -> Result<T> {
        let task = self.task.as_mut().ok_or_else(|| Error::usage("the writer has failed"))?;
        work(task, &self.job).map_err(|error| self.abort(error, monitor))
    }

    fn abort(&mut self, error: Error, monitor: &dyn Monitor) -> Error {
        let Some(task) = self.task.take() else { return error };
        task.stop(&error, monitor);
        self.job.abort(error, false)
    }
}

impl Drop for SampleWriter {
    fn drop(&mut self) {
        self.abort(Error::interrupted(), &());
    }
}
