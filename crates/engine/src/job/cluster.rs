//! Tasks on a cluster, which only carries their numbers out and their outcomes back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::claim::Attempt;
use super::input;
use super::sink::Sink;
use super::stages::{Sorted, after_stages};
use super::transaction::{Job, described};
use crate::exec::{WarningFilter, lock};
use crate::plan::{Dataset, Plan};
use crate::{Error, ErrorKind, Message, Monitor, Progress, Result};

/// Tasks grow from the least size to the most once there are this many.
const AMPLE_TASKS: u64 = 1024;
const MOST_TASK_BYTES: u64 = 1 << 30;
/// The user's code may be slow on few bytes, so it gets a task for each file, up to this many.
const TASKS_FOR_CODE: usize = 64;

pub trait Cluster: Sync {
    /// The least input that is worth a task.
    fn task_bytes(&self) -> u64;

    /// Has each of `tasks` of the described job run, in any order and as often as it takes. Gives
    /// `None` now and then while it waits. Dropping the iterator stops the tasks.
    fn start(&self, dataset: &Dataset, job: String, tasks: Vec<usize>) -> Result<Outcomes>;
}

pub type Outcomes = Box<dyn Iterator<Item = Result<Option<Outcome>>>>;

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    /// The attempt's name and rows or, for a stage or an index, the task's JSON and its number. An
    /// error is one that another attempt would meet again.
    result: Result<(String, u64), (ErrorKind, Message)>,
    warnings: Vec<Message>,
}

impl Outcome {
    /// Runs a task on a worker. After an error, another attempt may succeed.
    pub(crate) fn of(
        monitor: &dyn Monitor,
        run: impl FnOnce(&dyn Monitor) -> Result<(String, u64)>,
    ) -> Result<Self> {
        let monitor = WarningCollector { monitor, warnings: Mutex::default() };
        let result = match run(&monitor) {
            Ok(finished) => Ok(finished),
            Err(error) => match error.kind() {
                kind @ (ErrorKind::Data | ErrorKind::Usage | ErrorKind::Internal) => {
                    Err((kind, error.message().clone()))
                }
                _ => return Err(error),
            },
        };
        Ok(Self { result, warnings: std::mem::take(&mut lock(&monitor.warnings)) })
    }

    /// Tells the task's warnings, on the driver, and gives its result.
    pub(crate) fn open(
        self,
        filter: &mut WarningFilter,
        monitor: &dyn Monitor,
    ) -> Result<(String, u64)> {
        self.warnings.into_iter().filter(|it| filter.admits(it)).for_each(|it| monitor.warn(it));
        self.result.map_err(|(kind, message)| Error::new(kind, message))
    }
}

/// Follows from the input alone, so that a job can be resumed on a cluster of another size.
pub(super) fn task_count(plan: &Plan, least_bytes: u64) -> usize {
    let plan = &after_stages(plan);
    let Some(scan) = plan.scan().filter(|_| plan.is_divisible()) else { return 1 };
    let bytes = scan.bytes();
    let each = (bytes / AMPLE_TASKS).min(MOST_TASK_BYTES).max(least_bytes).max(1);
    let for_code = if plan.is_native() { 1 } else { scan.shares().take(TASKS_FOR_CODE).count() };
    (bytes.div_ceil(each) as usize).max(for_code).max(1)
}

/// The name of the described job's folder format.
pub fn format_of(job: &str) -> Result<Option<&str>> {
    Ok(Some(described(job)?.0).filter(|name| !name.is_empty()))
}

/// One attempt at one task of a job.
pub fn run_described<S: Sink>(
    job: &Job<S>,
    task: usize,
    dataset: &Dataset,
    monitor: &dyn Monitor,
) -> Result<Outcome> {
    let (dataset, output) = (input::for_sink(&job.sink, dataset), job.output());
    Outcome::of(monitor, |monitor| match &job.stages.current {
        Some(stage) => Ok((
            serde_json::to_string(&job.stages.run_task(stage, task, &dataset, &output, monitor)?)?,
            task as u64,
        )),
        None => {
            let whole = job.stages.apply(&dataset, &output);
            job.run(task, &whole.part(task, job.cluster_tasks.unwrap_or(1), monitor)?, monitor)
        }
    })
}

/// Runs the current stage, and gives what each of its tasks has written.
pub(super) fn run_stage<S: Sink>(
    cluster: &dyn Cluster,
    job: &Job<S>,
    dataset: &Dataset,
    monitor: &dyn Monitor,
) -> Result<Vec<Sorted>> {
    let (tasks, mut each) =
        (job.stages.current.as_ref().map_or(0, |stage| stage.tasks), BTreeMap::new());
    run_each(cluster, job, dataset, (tasks, Vec::from_iter(0..tasks)), monitor, |runs, task| {
        each.insert(task as usize, serde_json::from_str(&runs)?);
        Ok((Some(task as usize), 0))
    })?;
    Ok(each.into_values().collect())
}

/// Runs the tasks that `finished` lacks, and adds each one's attempt and rows to it.
pub(super) fn run_tasks<S: Sink>(
    cluster: &dyn Cluster,
    job: &Job<S>,
    dataset: &Dataset,
    finished: &mut BTreeMap<usize, (Attempt, u64)>,
    monitor: &dyn Monitor,
) -> Result<()> {
    let tasks = job.cluster_tasks.unwrap_or(1);
    let pending = Vec::from_iter((0..tasks).filter(|task| !finished.contains_key(task)));
    let mut rows = finished.values().map(|(_, rows)| rows).sum();
    run_each(cluster, job, dataset, (tasks, pending), monitor, |name, own_rows| {
        let attempt = Attempt::parse(&name).filter(|it| !finished.contains_key(&it.task));
        if let Some(attempt) = attempt {
            finished.insert(attempt.task, (attempt, own_rows));
            rows += own_rows;
        }
        Ok((attempt.map(|attempt| attempt.task), rows))
    })
}

/// Runs the `pending` ones of so many tasks. `take` is given each result, and tells which task it
/// has finished and the rows so far.
fn run_each<S: Sink>(
    cluster: &dyn Cluster,
    job: &Job<S>,
    dataset: &Dataset,
    (tasks, pending): (usize, Vec<usize>),
    monitor: &dyn Monitor,
    mut take: impl FnMut(String, u64) -> Result<(Option<usize>, u64)>,
) -> Result<()> {
    let bytes = dataset.scan().map_or(0, |scan| scan.bytes());
    let (mut missing, mut rows) = (BTreeSet::from_iter(pending.iter().copied()), 0);
    let mut filter = WarningFilter::default();
    for outcome in cluster.start(dataset, job.describe()?, pending)? {
        if let Some(outcome) = outcome? {
            let (text, number) = outcome.open(&mut filter, monitor)?;
            let task;
            (task, rows) = take(text, number)?;
            task.map(|task| missing.remove(&task));
        }
        let done = (u128::from(bytes) * (tasks - missing.len()) as u128 / tasks as u128) as u64;
        monitor.progress(Progress::Reading { rows, done, total: Some(bytes) });
        monitor.check()?;
    }
    missing
        .first()
        .map_or(Ok(()), |task| Err(Error::new(ErrorKind::Store, format!("task {task} was lost"))))
}

/// Keeps a task's warnings for the driver, where the user is.
struct WarningCollector<'a> {
    monitor: &'a dyn Monitor,
    warnings: Mutex<Vec<Message>>,
}

impl Monitor for WarningCollector<'_> {
    fn check(&self) -> Result<()> {
        self.monitor.check()
    }

    fn warn(&self, message: Message) {
        lock(&self.warnings).push(message);
    }
}
