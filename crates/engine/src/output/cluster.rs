//! A write as many tasks. The cluster only carries tasks out and their outcomes back.

mod description;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;

use arrow_schema::Schema;
use serde::{Deserialize, Serialize};
use shardmill_store::Location;

pub(super) use description::Address;
pub use description::{describe, from_description};

use super::file::{Destination, FileJob, FileOptions};
use super::mds::{MdsJob, MdsOptions, Target};
use crate::exec::lock;
use crate::{Dataset, Error, ErrorKind, Message, Monitor, Progress, Report, Result};

const MOST_WARNINGS: usize = 10;
/// Tasks grow from the least size to the most once there are this many.
const AMPLE_TASKS: u64 = 1024;
const MOST_TASK_BYTES: u64 = 1 << 30;
/// The user's code may be slow on few bytes, so it gets a task for each file, up to this many.
const TASKS_FOR_CODE: usize = 64;

/// What a finished attempt hands to the driver.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    /// The name of the attempt, which is all that the commit needs.
    pub name: String,
    pub(crate) rows: u64,
    /// Those that no receipt counts.
    pub(crate) skipped_rows: u64,
}

pub(super) fn no_open_job(folder: &Location) -> Error {
    let message = format!(
        "{folder} holds no open job; either it has ended, or this worker sees another folder than \
         the driver: write to a URL, or to a file system that all machines share"
    );
    Error::new(ErrorKind::Exists, message)
}

pub(super) enum Opened<J> {
    /// With the tasks that an earlier run finished.
    Open(J, Vec<(usize, Token)>),
    Finished(Report),
}

pub enum Sink {
    Mds(Location, MdsOptions),
    File(Destination, FileOptions),
}

#[derive(Serialize, Deserialize)]
enum Job {
    Mds(Box<MdsJob>),
    File(FileJob),
}

/// All that a task needs beside the dataset and its own number.
#[derive(Serialize, Deserialize)]
pub struct Order {
    job: Job,
    tasks: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    task: usize,
    token: Result<Token, Refusal>,
    warnings: Vec<Message>,
}

/// An error that another attempt would meet again. Only bad data ends the hope of resuming.
#[derive(Serialize, Deserialize)]
enum Refusal {
    Data(Message),
    Usage(Message),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Data(message) => Self::data(message),
            Refusal::Usage(message) => Self::usage(message),
        }
    }
}

pub trait Executor: Sync {
    /// The least input that is worth a task.
    fn task_bytes(&self) -> u64;

    /// Has [`Order::run`] called for each of `tasks`, in any order and as often as it takes. Gives
    /// `None` now and then while it waits. Dropping the iterator stops the tasks.
    fn start(&self, dataset: &Dataset, order: &Order, tasks: Vec<usize>) -> Result<Outcomes>;
}

pub type Outcomes = Box<dyn Iterator<Item = Result<Option<Outcome>>>>;

impl Dataset {
    /// Blocks from files are not brought to a job's schema, so they must have it.
    pub(super) fn check_columns(&self, planned: &Schema, monitor: &dyn Monitor) -> Result<()> {
        if self.is_repeatable() && self.schema(monitor)?.fields() != planned.fields() {
            return Err(Error::data("a worker finds other columns than the driver; pass --schema"));
        }
        Ok(())
    }

    /// Follows from the input alone, so that a job can be resumed on a cluster of another size.
    fn task_count(&self, least_bytes: u64) -> usize {
        let Some(scan) = self.scan().filter(|_| self.is_divisible()) else { return 1 };
        let bytes = scan.span.end - scan.span.start;
        let each = (bytes / AMPLE_TASKS).min(MOST_TASK_BYTES).max(least_bytes).max(1);
        let for_code =
            if self.is_repeatable() { 1 } else { scan.shares().take(TASKS_FOR_CODE).count() };
        (bytes.div_ceil(each) as usize).max(for_code).max(1)
    }

    /// Without an executor, this process does all the work.
    pub fn write(
        &self,
        sink: &Sink,
        executor: Option<&dyn Executor>,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let Some(executor) = executor else {
            return match sink {
                Sink::Mds(out, options) => self.write_mds(out, options, monitor),
                Sink::File(out, options) => self.write_file(out, options, monitor),
            };
        };
        let (start, tasks) = (Instant::now(), self.task_count(executor.task_bytes()));
        let opened = match sink {
            Sink::Mds(out, options) => {
                MdsJob::plan_dataset(self, &Target::new(out.clone(), options), tasks, monitor)?
                    .map(|job| Job::Mds(job.into()))
            }
            Sink::File(out, options) => FileJob::plan(self, out, options, monitor)?.map(Job::File),
        };
        let report = match opened {
            Opened::Finished(report) => report,
            Opened::Open(job, finished) => {
                Order { job, tasks }.carry_out(self, executor, finished, monitor)?
            }
        };
        Ok(Report { seconds: start.elapsed().as_secs_f64(), ..report })
    }
}

impl<J> Opened<J> {
    fn map(self, wrap: impl FnOnce(J) -> Job) -> Opened<Job> {
        match self {
            Self::Open(job, finished) => Opened::Open(wrap(job), finished),
            Self::Finished(report) => Opened::Finished(report),
        }
    }
}

impl Order {
    /// One attempt at one task, on a worker. After an error, another attempt may succeed.
    pub fn run(&self, task: usize, dataset: &Dataset, monitor: &dyn Monitor) -> Result<Outcome> {
        let monitor = Listener { monitor, warnings: Mutex::default() };
        let token = dataset.part(task, self.tasks, &monitor).and_then(|part| match &self.job {
            Job::Mds(job) => job.run(task, &part, &monitor),
            Job::File(job) => job.run(task, &part, &monitor),
        });
        let token = match token {
            Ok(token) => Ok(token),
            Err(error) => Err(match error.kind() {
                ErrorKind::Data => Refusal::Data(error.message().clone()),
                ErrorKind::Usage => Refusal::Usage(error.message().clone()),
                _ => return Err(error),
            }),
        };
        Ok(Outcome { task, token, warnings: std::mem::take(&mut lock(&monitor.warnings)) })
    }

    fn carry_out(
        &self,
        dataset: &Dataset,
        executor: &dyn Executor,
        finished: Vec<(usize, Token)>,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let resumed_rows = finished.iter().map(|(_, token)| token.rows).sum();
        let (mut rows, mut done) = (resumed_rows, finished.len());
        let mut tokens = vec![None; self.tasks];
        finished.into_iter().for_each(|(task, token)| tokens[task] = Some(token));
        let bytes = dataset.scan().map_or(0, |scan| scan.span.end - scan.span.start);

        let mut gather = || {
            let pending = Vec::from_iter((0..self.tasks).filter(|task| tokens[*task].is_none()));
            let mut warned = BTreeSet::new();
            for outcome in executor.start(dataset, self, pending)? {
                if let Some(Outcome { task, token, warnings }) = outcome? {
                    for warning in warnings {
                        if warned.len() < MOST_WARNINGS && warned.insert(warning.clone()) {
                            monitor.warn(warning);
                        }
                    }
                    let token = token?;
                    if let Some(slot @ None) = tokens.get_mut(task) {
                        (rows, done, *slot) = (rows + token.rows, done + 1, Some(token));
                    }
                }
                let done = (u128::from(bytes) * done as u128 / self.tasks as u128) as u64;
                monitor.progress(Progress::Reading { rows, done, total: Some(bytes) });
                monitor.check()?;
            }
            match tokens.iter().position(Option::is_none) {
                Some(task) => Err(Error::new(ErrorKind::Store, format!("task {task} was lost"))),
                None => Ok(()),
            }
        };
        let (gathered, tokens) = (gather(), tokens.into_iter().flatten());
        let report = match (gathered, &self.job) {
            (Ok(()), Job::Mds(job)) => job.commit(tokens.map(|token| token.name), monitor),
            (Ok(()), Job::File(job)) => job.commit(tokens.collect(), monitor),
            (Err(error), Job::File(job)) => Err(job.abort(error)),
            (Err(error), Job::Mds(job)) => Err(job.abort(error, done > 0)),
        };
        Ok(Report { resumed_rows, ..report? })
    }
}

/// Keeps a task's warnings for the driver, where the user is.
struct Listener<'a> {
    monitor: &'a dyn Monitor,
    warnings: Mutex<Vec<Message>>,
}

impl Monitor for Listener<'_> {
    fn check(&self) -> Result<()> {
        self.monitor.check()
    }

    fn warn(&self, message: Message) {
        lock(&self.warnings).push(message);
    }
}
