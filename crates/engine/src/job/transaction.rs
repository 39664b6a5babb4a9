//! An open job: its tasks may run anywhere, and then it is committed or aborted.

use std::cell::OnceCell;

use serde::{Deserialize, Serialize};
use shardmill_store::Condition;
use xxhash_rust::xxh3::xxh3_128;

use super::claim::{Attempt, Claim};
use super::inventory::{Inventory, Names};
use super::options::JobOptions;
use super::output::Output;
use super::receipt::{Receipt, Receipts};
use super::record;
use super::report::Report;
use super::sink::{Sink, TaskWriter};
use super::stages::Stages;
use super::takeover::{ClaimRequest, Claimed};
use super::task::Task;
use crate::exec::wait;
use crate::plan::Dataset;
use crate::source::{Position, Totals};
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Job<S: Sink> {
    pub(crate) sink: S,
    pub(super) claim: Claim,
    pub(super) columns: Option<S::Columns>,
    /// Whether the first task with rows decides the columns for all.
    tasks_agree: bool,
    /// How many tasks a cluster divides the dataset into, if one does.
    pub(super) cluster_tasks: Option<usize>,
    /// Whether an earlier run, or another part, made the claim.
    pub(super) resumed: bool,
    pub(super) stages: Stages,
}

/// A job over a dataset, before it has claimed anything.
pub(super) struct Proposal<'a, S: Sink> {
    pub sink: &'a S,
    pub dataset: Dataset,
    pub options: JobOptions,
    pub cluster_tasks: Option<usize>,
    /// Planning reads rows and calls the user's code, so it is done only if it is needed.
    pub columns: OnceCell<S::Columns>,
}

impl<S: Sink> Proposal<'_, S> {
    pub fn columns(&self, monitor: &dyn Monitor) -> Result<&S::Columns> {
        if let Some(columns) = self.columns.get() {
            return Ok(columns);
        }
        let columns = self.sink.plan(&self.dataset, self.options.append, monitor)?;
        Ok(self.columns.get_or_init(|| columns))
    }

    /// Equal for jobs that write the same files. That of an append starts with a hash of its rows
    /// alone, and a hyphen. A later release must arrive at the same.
    pub fn identity(&self) -> Result<Option<String>> {
        let (plan, JobOptions { append, part, .. }) = (self.dataset.plan(), self.options);
        let facts = plan.fingerprint().zip(self.sink.fingerprint(&self.dataset)?);
        if facts.is_none() && self.options.resumes() {
            let asked = if part.is_some() { Setting::Part } else { Setting::Resume };
            return Err(Error::usage(match plan.scan() {
                Some(_) => message![
                    "a job can be resumed or divided only if your functions give the same rows \
                     each time; vouch for each with ",
                    Setting::Version,
                    ", or leave out ",
                    asked
                ],
                None => message![
                    "a job that can be resumed or divided needs input files; leave out ",
                    asked
                ],
            }));
        }
        let tasks = (self.cluster_tasks, part.map(|part| part.count));
        let Some(facts) = facts else { return Ok(None) };
        let hash = |text: &[u8]| format!("{:032x}", xxh3_128(text));
        let job = hash(&serde_json::to_vec(&(&facts, tasks, append))?);
        Ok(Some(if append { format!("{}-{job}", hash(facts.0.as_bytes())) } else { job }))
    }

    /// Looks at the destination, and lets `decide` check or claim it.
    pub fn apply<T>(
        &self,
        monitor: &dyn Monitor,
        decide: impl FnOnce(&ClaimRequest, &Inventory) -> Result<T>,
    ) -> Result<T> {
        let Self { sink, options, .. } = *self;
        let earlier_identity = || {
            let rows = self.dataset.plan().first_release_fingerprint();
            let Some(rows) = rows.filter(|_| !options.append && options.part.is_none()) else {
                return Ok(None);
            };
            let tasks = self.cluster_tasks.unwrap_or(0);
            sink.first_release_identity(&|| self.columns(monitor).cloned(), &rows, tasks)
        };
        let request = ClaimRequest {
            folder: sink.folder(),
            format: S::FORMAT,
            options,
            identity: self.identity()?,
            table_versions: self
                .dataset
                .scan()
                .map(|it| it.files.table_versions())
                .unwrap_or_default(),
            is_alone: self.cluster_tasks.is_none() && options.part.is_none(),
            earlier_identity: &earlier_identity,
            plan: &|| Ok(serde_json::to_value(self.columns(monitor)?)?),
        };
        decide(&request, &S::FORMAT.inspect(sink.folder(), monitor)?)
    }

    /// The open job, or the report of one that has finished already.
    pub fn open(&self, claimed: Claimed) -> Result<Result<Job<S>, Report>> {
        let (Output { mut claim, .. }, resumed) = match claimed {
            Claimed::New(output) => (output, false),
            Claimed::Resumed(output) => (output, true),
            Claimed::Finished(report) => return Ok(Err(report)),
        };
        let columns = match claim.columns.take().filter(|_| resumed) {
            Some(stored) => Some(serde_json::from_value(stored)?),
            None => self.columns.get().cloned(),
        };
        let (sink, cluster_tasks) = (self.sink.clone(), self.cluster_tasks);
        let job = Job {
            sink,
            claim,
            columns,
            tasks_agree: false,
            cluster_tasks,
            resumed,
            stages: Stages::default(),
        };
        Ok(Ok(Job { stages: Stages::new(&self.dataset, &job.output())?, ..job }))
    }
}

impl<S: Sink> Job<S> {
    /// Claims the destination for rows that the caller brings, and that cannot be had again.
    pub(crate) fn for_callers_rows(
        sink: S,
        options: JobOptions,
        (columns, tasks_agree): (Option<S::Columns>, bool),
        is_alone: bool,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let request = ClaimRequest {
            folder: sink.folder(),
            format: S::FORMAT,
            options,
            identity: None,
            table_versions: Vec::new(),
            is_alone,
            earlier_identity: &|| Ok(None),
            plan: &|| Ok(().into()),
        };
        let found = S::FORMAT.inspect(sink.folder(), monitor)?;
        let Claimed::New(Output { claim, .. }) = request.claim(&found, monitor)? else {
            return Err(Error::usage("only rows from files can be resumed"));
        };
        let cluster_tasks = (!is_alone).then_some(0);
        Ok(Self {
            sink,
            claim,
            columns,
            tasks_agree,
            cluster_tasks,
            resumed: false,
            stages: Stages::default(),
        })
    }

    /// The text in which the job travels. Only the same release reads it.
    pub fn describe(&self) -> Result<String> {
        let format = S::FORMAT.name().unwrap_or_default();
        Ok(format!("{RELEASE} {format} {}", serde_json::to_string(self)?))
    }

    pub fn from_description(text: &str) -> Result<Self> {
        Ok(serde_json::from_str(described(text)?.1)?)
    }

    pub(crate) fn output(&self) -> Output {
        Output { folder: self.sink.folder().clone(), format: S::FORMAT, claim: self.claim.clone() }
    }

    /// Whether other processes write to the destination under this claim.
    fn is_distributed(&self) -> bool {
        self.cluster_tasks.is_some() || self.claim.parts.is_some()
    }

    /// Starts an attempt. On a cluster, a task may be attempted any number of times, even at once.
    pub(crate) fn attempt(&self, task: usize, monitor: &dyn Monitor) -> Result<Task<S::Entry>> {
        let (output, is_repeatable) = (self.output(), self.claim.identity.is_some());
        if self.cluster_tasks.is_none() {
            return Ok(Task::new(output, self.claim.shared_attempt(task), is_repeatable));
        }
        output.check_open(monitor)?;
        let attempt = match S::SHARES_ATTEMPTS && is_repeatable {
            true => self.claim.shared_attempt(task),
            false => self.claim.new_attempt(task)?,
        };
        Ok(Task::new(output, attempt, false))
    }

    /// Stores the receipt of an attempt whose files are all verified.
    pub(crate) fn finish(
        &self,
        task: &mut Task<S::Entry>,
        totals: Totals,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let report = task.finish(totals)?;
        if self.is_distributed() {
            task.output.check_open(monitor)?;
        }
        Ok(report)
    }

    /// One attempt at a cluster's task, whose rows are those of `dataset`. Returns its name.
    pub fn run(
        &self,
        task: usize,
        dataset: &Dataset,
        monitor: &dyn Monitor,
    ) -> Result<(String, u64)> {
        let mut task = self.attempt(task, monitor)?;
        let written = self.writer(dataset, Position::default(), monitor).and_then(|write| {
            let totals = write(&mut task, monitor)?;
            self.finish(&mut task, totals, monitor)
        });
        let name = task.attempt.name();
        written.map(|report| (name, report.rows)).inspect_err(|_| task.withdraw())
    }

    pub(super) fn writer(
        &self,
        dataset: &Dataset,
        from: Position,
        monitor: &dyn Monitor,
    ) -> Result<TaskWriter<S::Entry>> {
        let mut columns = self.agreed_columns(monitor)?;
        if columns.is_none() && dataset.opening(monitor)?.iter().any(|it| it.num_rows() > 0) {
            let own = self.sink.plan(dataset, false, monitor)?;
            let place = self.sink.folder().join(&self.claim.columns_record());
            columns = match wait(&(), record::write(&place, &own, Condition::Absent))? {
                Err(error) if error.kind() == ErrorKind::Exists => {
                    Some(self.agreed_columns(monitor)?.ok_or(error.with_kind(ErrorKind::Store))?)
                }
                written => written.map(|()| Some(own))?,
            };
        }
        match columns {
            Some(columns) => self.sink.writer(&columns, dataset, from, monitor),
            None => Ok(Box::new(|_, _| Ok(Totals::default()))),
        }
    }

    fn agreed_columns(&self, monitor: &dyn Monitor) -> Result<Option<S::Columns>> {
        if !self.tasks_agree {
            return Ok(self.columns.clone());
        }
        let place = self.sink.folder().join(&self.claim.columns_record());
        Ok(wait(monitor, record::read(place))??.sound())
    }

    /// Takes the name of one finished attempt for each task, in any order. Aborts if it fails.
    pub fn commit(
        &self,
        names: impl IntoIterator<Item = String>,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let parse = |name: String| {
            Attempt::parse(&name).ok_or_else(|| Error::usage(format!("{name:?} is no token")))
        };
        let attempts = names.into_iter().map(parse).collect::<Result<_>>();
        let report = attempts.and_then(|attempts| self.publish(attempts, None, monitor));
        let retries = self.sink.folder().retries();
        let report = report.map_err(|error| self.abort(error, true))?;
        Ok(Report { retries: report.retries + retries, ..report })
    }

    /// `handover` is that of the job's only task.
    pub(crate) fn publish(
        &self,
        mut attempts: Vec<Attempt>,
        handover: Option<(Receipt<S::Entry>, Inventory)>,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        attempts.sort_unstable();
        let is_stray =
            |(task, it): &(usize, &Attempt)| it.task != *task || !self.claim.has_made(it);
        if let Some((task, _)) = attempts.iter().enumerate().find(is_stray) {
            let cause = format!("the commit needs exactly one result of this job's task {task}");
            return Err(Error::usage(cause));
        }
        let (output, columns) = (self.output(), self.agreed_columns(monitor)?);
        let receipts = match handover {
            Some(handover) => Receipts::of_one(&output, &attempts, handover),
            None => Receipts::open(&output, &attempts, monitor)?,
        };
        let (report, names) = self.sink.publish(&output, columns.as_ref(), receipts, monitor)?;
        if self.is_distributed() {
            output.remove_latecomers(&names).ok();
        }
        Ok(report)
    }

    /// Tidies up after `error`, and adds to it what the user can do next. With `has_progress`, a
    /// job that may succeed another time keeps what it has written.
    pub fn abort(&self, error: Error, has_progress: bool) -> Error {
        // What is in a resumed run's way may be a late upload of the run before it.
        let is_hopeless =
            error.kind() == ErrorKind::Data || (error.kind() == ErrorKind::Exists && !self.resumed);
        let output = self.output();
        let error =
            output.abort(error, self.claim.identity.is_some() && has_progress && !is_hopeless);
        if self.is_distributed() {
            output.remove_latecomers(&Names::default()).ok();
        }
        error
    }
}

/// The name of the folder's format, and the job's JSON.
pub(super) fn described(text: &str) -> Result<(&str, &str)> {
    match text.split_once(' ').unwrap_or_default() {
        (RELEASE, rest) => Ok(rest.split_once(' ').unwrap_or_default()),
        (other, _) => Err(Error::usage(format!(
            "the driver runs shardmill {other} and this worker {RELEASE}; install one version on all"
        ))),
    }
}
