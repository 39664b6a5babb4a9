//! A job whose samples the caller encodes, as `MDSWriter` does.

use shardmill_mds::{Layout, Samples};
use shardmill_store::Location;

use super::MdsJob;
use super::commit::Empty;
use super::convert::MOST_UPLOADS;
use super::destination::inspect;
use super::job::{Intent, Job, Planned};
use super::records::Attempt;
use super::task::{Limits, Refusal, Task};
use crate::exec::Pool;
use crate::source::Cursor;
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
    /// Set if this is one task of a cluster job, which the driver commits.
    attempt: Option<Attempt>,
    rows: u64,
}

fn limits(layout: &Layout, uploads: Option<usize>, resources: Resources) -> Limits {
    let shards = uploads.map_or(SHARDS_IN_MEMORY, |uploads| uploads.saturating_add(1));
    let bytes = (layout.size_limit().unwrap_or(0) as usize).saturating_mul(shards);
    Limits {
        pool: Pool::new(&resources),
        bytes: bytes.min(resources.memory()).max(LEAST_MEMORY),
        uploads: uploads.unwrap_or(MOST_UPLOADS).max(1),
    }
}

impl SampleWriter {
    pub fn open(
        out: Location,
        layout: Layout,
        settings: WriterSettings,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let limits = limits(&layout, settings.uploads, Resources::default());
        let intent =
            Intent { existing: settings.existing, identity: None, local: true, schema: None };
        let Planned::Open(job) = Job::plan(&out, &inspect(&out, monitor)?, intent, monitor)? else {
            return Err(Error::usage("a writer of single rows cannot resume"));
        };
        let task = Task::new(&job, &layout, job.claim.local_attempt(), limits);
        Ok(Self { job: *job, task: Some(task), attempt: None, rows: 0 })
    }

    /// One attempt at a task of a job that was planned for samples.
    pub fn for_task(
        job: &MdsJob,
        task: usize,
        resources: Resources,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let layout = job.options().sample_layout()?;
        let (job, attempt) = job.begin(task, monitor)?;
        let task = Task::new(&job, &layout, attempt.clone(), limits(&layout, None, resources));
        Ok(Self { job, task: Some(task), attempt: Some(attempt), rows: 0 })
    }

    /// What the commit takes for this task, once it has finished.
    pub fn token(&self) -> Option<String> {
        self.attempt.as_ref().map(Attempt::name)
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
        let (rows, is_task) = (self.rows, self.attempt.is_some());
        let commit = |task: &mut Task, job: &Job| {
            let attempt = task.finish(rows, 0, monitor)?;
            match is_task {
                true => job.check_open(monitor).map(|()| Report { rows, ..Report::default() }),
                false => job.commit(&[attempt], Empty::Publish, monitor),
            }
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
        let Some(attempt) = &self.attempt else { return self.job.abort(error, false) };
        self.job.withdraw(attempt).ok();
        error
    }
}

impl Drop for SampleWriter {
    fn drop(&mut self) {
        self.abort(Error::interrupted(), &());
    }
}
