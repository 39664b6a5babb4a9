//! An MDS job whose tasks run in other processes: plan, run, and then commit or abort.

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use shardmill_store::{Condition, Location};

use super::MdsOptions;
use super::blueprint::{Blueprint, Sketch};
use super::commit::{Empty, Indexes, no_rows};
use super::convert::{MOST_UPLOADS, divide, feed};
use super::destination::{Inventory, inspect};
use super::job::{Intent, Job, Planned};
use super::records::{self, Attempt, Claim, Receipt};
use super::task::{Limits, Task};
use crate::exec::{Pool, wait};
use crate::output::cluster::{Address, Opened, Token};
use crate::source::Cursor;
use crate::{Dataset, Error, ErrorKind, Existing, Monitor, Report, Result};

/// Where and how a job writes.
pub struct Target {
    pub out: Location,
    pub options: MdsOptions,
    pub indexes: Indexes,
    /// A local folder in which each machine keeps a copy of what it writes.
    pub mirror: Option<Location>,
    /// How often a request is tried in all.
    pub attempts: Option<u32>,
}

impl Target {
    pub(crate) fn new(out: Location, options: &MdsOptions) -> Self {
        Self { out, options: options.clone(), indexes: Indexes::Root, mirror: None, attempts: None }
    }
}

/// What the driver knows of rows that the cluster makes.
pub enum Rows {
    Batches(SchemaRef),
    /// The first task with rows decides the encodings for all.
    Unknown,
    /// Tasks encode them, in the options' encodings.
    Samples,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct MdsJob {
    out: Address,
    mirror: Option<String>,
    attempts: Option<u32>,
    options: MdsOptions,
    indexes: Indexes,
    claim: Claim,
    sketch: Option<Sketch>,
    /// Whether the sketch is in the store, if anywhere.
    sketched_by_tasks: bool,
}

impl MdsJob {
    /// Claims the destination.
    pub fn plan(target: &Target, rows: Rows, monitor: &dyn Monitor) -> Result<Self> {
        target.options.check()?;
        let sketch = match &rows {
            Rows::Batches(schema) => {
                Some(Blueprint::new(schema.clone(), Default::default(), &target.options)?.sketch())
            }
            Rows::Samples => target.options.sample_layout().map(|_| None)?,
            Rows::Unknown => None,
        };
        let found = inspect(&target.out, monitor)?;
        match Self::claim(target, &found, sketch, None, monitor)? {
            Opened::Open(job, _) => {
                Ok(Self { sketched_by_tasks: matches!(rows, Rows::Unknown), ..job })
            }
            Opened::Finished(_) => Err(cannot_resume()),
        }
    }

    pub(in crate::output) fn plan_dataset(
        dataset: &Dataset,
        target: &Target,
        tasks: usize,
        monitor: &dyn Monitor,
    ) -> Result<Opened<Self>> {
        let (found, blueprint) = dataset.prepare(&target.out, &target.options, monitor)?;
        let identity = blueprint.identity(dataset, &target.options, tasks)?;
        Self::claim(target, &found, Some(blueprint.sketch()), identity, monitor)
    }

    fn claim(
        target: &Target,
        found: &Inventory,
        sketch: Option<Sketch>,
        identity: Option<String>,
        monitor: &dyn Monitor,
    ) -> Result<Opened<Self>> {
        let Target { out, options, indexes, mirror, attempts } = target;
        if options.existing == Existing::Resume && identity.is_none() {
            return Err(cannot_resume());
        }
        let intent = Intent { existing: options.existing, identity, local: false, schema: None };
        let job = match Job::plan(out, found, intent, monitor)? {
            Planned::Open(job) => job,
            Planned::Finished(report) => return Ok(Opened::Finished(report)),
        };
        let finished = if job.resumed { job.finished_tasks(monitor) } else { Ok(Vec::new()) };
        let finished = finished.map_err(|error| job.abort(error, true))?;
        let job = Self {
            out: Address::of(out, &options.storage_options),
            mirror: mirror.as_ref().map(Location::url),
            attempts: *attempts,
            options: options.clone(),
            indexes: *indexes,
            claim: job.claim,
            sketch,
            sketched_by_tasks: false,
        };
        Ok(Opened::Open(job, finished))
    }

    fn open(&self) -> Result<Job> {
        let mut out = self.out.open()?;
        if let Some(attempts) = self.attempts {
            out = out.with_attempts(attempts);
        }
        if let Some(local) = &self.mirror {
            out = Location::mirrored(&Location::parse(local, &Default::default())?, &out);
        }
        Ok(Job { indexes: self.indexes, ..Job::holding(out, self.claim.clone()) })
    }

    pub fn options(&self) -> &MdsOptions {
        &self.options
    }

    /// Starts an attempt, unless the job is over.
    pub(super) fn begin(&self, task: usize, monitor: &dyn Monitor) -> Result<(Job, Attempt)> {
        let job = self.open()?;
        job.check_open(monitor)?;
        Ok((job, self.claim.new_attempt(task)?))
    }

    /// One attempt at one task, whose rows are those of `dataset`. A task may be attempted any
    /// number of times, even at once.
    pub fn run(&self, task: usize, dataset: &Dataset, monitor: &dyn Monitor) -> Result<Token> {
        let (reading, bytes) = divide(dataset.resources(), &self.options)?;
        let (job, attempt) = self.begin(task, monitor)?;
        let write = || {
            let Some(blueprint) = self.blueprint(&job, dataset, monitor)? else {
                let place = job.out.join(&attempt.receipt());
                wait(&(), records::write(&place, &Receipt::default(), Condition::Any))??;
                return Ok(0);
            };
            let pool = Pool::new(dataset.resources());
            let limits = Limits { pool: pool.clone(), bytes, uploads: MOST_UPLOADS };
            let mut task = Task::new(&job, &blueprint.layout, attempt.clone(), limits);
            let from = Cursor::default();
            let stream = dataset.encoded(&blueprint.into(), &pool, reading, from, monitor)?;
            match feed(&mut task, stream, from, monitor) {
                Ok(_) => Ok(task.rows()),
                Err(error) => {
                    task.stop(&error, monitor);
                    Err(error)
                }
            }
        };
        let rows = write().and_then(|rows| job.check_open(monitor).map(|()| rows));
        let rows = rows.inspect_err(|_| drop(job.withdraw(&attempt)))?;
        Ok(Token { name: attempt.name(), rows, skipped_rows: 0 })
    }

    /// `None` for a task that has no rows to decide by.
    fn blueprint(
        &self,
        job: &Job,
        dataset: &Dataset,
        monitor: &dyn Monitor,
    ) -> Result<Option<Blueprint>> {
        let mut sketch = self.sketch(job, monitor)?;
        if sketch.is_none() {
            if dataset.opening(monitor)?.iter().all(|batch| batch.num_rows() == 0) {
                return Ok(None);
            }
            let own = Blueprint::draw(dataset, &self.options, monitor)?.sketch();
            sketch = match wait(&(), records::write(&sketch_of(job), &own, Condition::Absent))? {
                Err(error) if error.kind() == ErrorKind::Exists => {
                    Some(self.sketch(job, monitor)?.ok_or(error.with_kind(ErrorKind::Store))?)
                }
                written => written.map(|()| Some(own))?,
            };
        }
        let blueprint = sketch.map(|sketch| sketch.blueprint(&self.options)).transpose()?;
        blueprint.iter().try_for_each(|it| dataset.check_columns(&it.schema, monitor))?;
        Ok(blueprint)
    }

    fn sketch(&self, job: &Job, monitor: &dyn Monitor) -> Result<Option<Sketch>> {
        match self.sketched_by_tasks {
            true => Ok(wait(monitor, records::read(sketch_of(job)))??.sound()),
            false => Ok(self.sketch.clone()),
        }
    }

    /// Takes the name in one token of each task, in any order. Aborts the job if it fails.
    pub fn commit(
        &self,
        names: impl IntoIterator<Item = String>,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let commit = || {
            let parse = |name: String| {
                Attempt::parse(&name).ok_or_else(|| Error::usage(format!("{name:?} is no token")))
            };
            let mut attempts = names.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
            attempts.sort_unstable();
            if attempts.is_empty() {
                return Err(no_rows());
            }
            let mut job = self.open()?;
            if let Some(sketch) = self.sketch(&job, monitor)? {
                job.schema = Some(sketch.blueprint(&self.options)?.stored_schema());
            }
            let report = job.commit(&attempts, Empty::Refuse, monitor)?;
            job.remove_latecomers(&attempts).ok();
            Ok(Report { retries: report.retries + job.out.retries(), ..report })
        };
        commit().map_err(|error| self.abort(error, true))
    }

    /// Tidies up after `error`, and adds to it what the user can do next.
    pub fn abort(&self, error: Error, has_progress: bool) -> Error {
        let Ok(job) = self.open() else { return error };
        let error = job.abort(error, has_progress);
        job.remove_latecomers(&[]).ok();
        error
    }
}

fn sketch_of(job: &Job) -> Location {
    job.out.join(&job.claim.sketch())
}

fn cannot_resume() -> Error {
    Error::usage("rows that the cluster makes cannot be resumed; pass --overwrite to start again")
}
