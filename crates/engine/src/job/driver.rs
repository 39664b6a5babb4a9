//! The one driver: it claims the destination, has an executor run the tasks, and commits.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::Instant;

use super::claim::Attempt;
use super::cluster::{self, Cluster};
use super::input;
use super::options::{JobOptions, Part};
use super::report::Report;
use super::sink::{Sink, TaskWriter};
use super::stages::{Runner, Stages, after_stages};
use super::status::without_receipt;
use super::task::{self, Task};
use super::transaction::{Job, Proposal};
use crate::plan::{Dataset, Plan};
use crate::source::Position;
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

/// How often a job looks at a destination that its other runs are changing before it gives up.
const CLAIM_TRIES: usize = 4;

/// Where a job's tasks run.
#[derive(Clone, Copy)]
pub enum Executor<'a> {
    /// In this process: the only task or, for a part, that part's.
    Local,
    Cluster(&'a dyn Cluster),
}

fn propose<'a, S: Sink>(
    sink: &'a S,
    dataset: &Dataset,
    options: JobOptions,
    executor: Executor,
    monitor: &dyn Monitor,
) -> Result<Proposal<'a, S>> {
    options.check()?;
    if matches!(executor, Executor::Cluster(_)) && options.part.is_some() {
        let both = message!["pass ", Setting::Part, " or ", Setting::Executor, ", not both"];
        return Err(Error::usage(both));
    }
    let over = |dataset: &Dataset| {
        let cluster_tasks = match executor {
            Executor::Local => None,
            Executor::Cluster(cluster) => {
                Some(cluster::task_count(dataset.plan(), cluster.task_bytes()))
            }
        };
        Proposal {
            sink,
            dataset: dataset.clone(),
            options,
            cluster_tasks,
            columns: OnceCell::new(),
        }
    };
    let dataset = input::for_job(sink, dataset, options, |it| over(it).identity(), monitor)?;
    sink.check(&dataset, &options, monitor).map(|()| over(&dataset))
}

/// Plans as [`write`] would, and writes nothing.
pub fn dry_run<S: Sink>(
    sink: &S,
    dataset: &Dataset,
    options: JobOptions,
    monitor: &dyn Monitor,
) -> Result<S::Columns> {
    let proposal = propose(sink, dataset, options, Executor::Local, monitor)?;
    proposal.apply(monitor, |applicant, found| applicant.check_vacancy(found, monitor))?;
    proposal.columns(monitor).cloned()
}

pub fn write<S: Sink>(
    sink: &S,
    dataset: &Dataset,
    options: JobOptions,
    executor: Executor,
    monitor: &dyn Monitor,
) -> Result<Report> {
    let input_retries = || dataset.scan().map_or(0, |scan| scan.files.manifest.retries());
    let retries = || sink.folder().retries() + input_retries();
    let (start, earlier_retries) = (Instant::now(), retries());
    let proposal = propose(sink, dataset, options, executor, monitor)?;
    let has_cluster = proposal.cluster_tasks.is_some();
    let report = match sink.write_at_once(
        &proposal.dataset,
        &|| proposal.columns(monitor).cloned(),
        has_cluster,
        monitor,
    )? {
        Some(report) => report,
        None => drive(&proposal, executor, monitor)?,
    };
    // A local task's receipt counts the same requests as this process does.
    let elsewhere = if has_cluster { report.retries } else { 0 };
    let (retries, seconds) =
        (retries() - earlier_retries + elsewhere, start.elapsed().as_secs_f64());
    let (steps, tokens) = proposal.dataset.plan().report(&report.counts);
    // Where each part reads past the rows of others, their counts do not add up.
    let is_sound = options.part.is_none_or(|part| part.count == 1)
        || after_stages(proposal.dataset.plan()).is_divisible();
    let (steps, tokens) = if is_sound { (steps, tokens) } else { Default::default() };
    Ok(Report { retries, seconds, steps, tokens, ..report })
}

fn drive<S: Sink>(
    proposal: &Proposal<S>,
    executor: Executor,
    monitor: &dyn Monitor,
) -> Result<Report> {
    let (dataset, part) = (&proposal.dataset, proposal.options.part);
    let mut tries = 1..if proposal.options.is_done_once() { CLAIM_TRIES } else { 0 };
    let (mut job, started) = loop {
        match claim(proposal, monitor) {
            Err(error) if error.kind() == ErrorKind::Exists && tries.next().is_some() => {}
            Err(error) => return Err(error),
            Ok(Err(finished)) => return Ok(finished),
            Ok(Ok(claimed)) => break claimed,
        }
    };
    if let Some(part) = part {
        return run_part(&mut job, dataset, part, monitor);
    }
    let (mut finished, mut has_files, mut resumed_rows) = (BTreeMap::new(), job.resumed, 0);
    let run = || {
        let mut handover = None;
        if job.resumed {
            for (task, (attempt, report)) in
                task::finished::<S::Entry>(&job.output(), |_| true, monitor)?
            {
                finished.insert(task, (attempt, report.rows));
                resumed_rows += report.rows;
            }
        }
        match executor {
            Executor::Cluster(cluster) => {
                dataset.stop_peeking();
                let (unstaged, output) = (job.clone(), job.output());
                let task_count = |plan: &Plan| cluster::task_count(plan, cluster.task_bytes());
                let run = |stages: &Stages| {
                    let mut job = unstaged.clone();
                    job.stages = stages.clone();
                    cluster::run_stage(cluster, &job, dataset, monitor)
                };
                job.stages.run(
                    dataset,
                    &output,
                    &Runner::Cluster(&task_count, &run),
                    &mut has_files,
                    monitor,
                )?;
                let outcome = cluster::run_tasks(cluster, &job, dataset, &mut finished, monitor);
                has_files = !finished.is_empty() || has_files && dataset.plan().has_exchange();
                outcome?;
            }
            Executor::Local if finished.is_empty() => {
                let (output, mut task) = (job.output(), job.attempt(0, monitor)?);
                task.is_last = !dataset.plan().has_exchange();
                let dataset =
                    &job.stages.run(dataset, &output, &Runner::Alone, &mut has_files, monitor)?;
                let outcome = run_here(&job, &mut task, dataset, started, monitor);
                handover = task.handover.take();
                let entries = handover.as_ref().map_or(&task.entries, |it| &it.0.entries);
                has_files |= !entries.is_empty();
                resumed_rows = outcome?.resumed_rows;
                finished.insert(0, (task.attempt, 0));
            }
            Executor::Local => {}
        }
        job.stages.remove_scratch(monitor)?;
        job.publish(finished.values().map(|(attempt, _)| *attempt).collect(), handover, monitor)
    };
    match run() {
        Ok(report) => Ok(Report { resumed_rows, ..report }),
        Err(error) => Err(job.abort(error, has_files)),
    }
}

type Started<S> = Option<Result<TaskWriter<<S as Sink>::Entry>>>;
type Opened<S> = (Job<S>, Started<S>);

/// The open job, with its writer if that has begun to read; or the report of a finished job.
fn claim<S: Sink>(
    proposal: &Proposal<S>,
    monitor: &dyn Monitor,
) -> Result<Result<Opened<S>, Report>> {
    let Proposal { sink, ref dataset, options, .. } = *proposal;
    let mut started = None;
    let claimed = proposal.apply(monitor, |applicant, found| {
        // Reading files takes nothing from anyone, so it need not wait for the claim.
        let plan = dataset.plan();
        if applicant.is_alone && plan.is_native() && !plan.has_exchange() && !options.resumes() {
            applicant.check_vacancy(found, monitor)?;
            let columns = proposal.columns(monitor)?;
            started = Some(sink.writer(columns, dataset, Position::default(), monitor));
        }
        applicant.claim(found, monitor)
    })?;
    let job = match proposal.open(claimed)? {
        Ok(job) => job,
        Err(finished) => return Ok(Err(finished)),
    };
    let begin = || {
        // Another run of the job may have finished it since the destination was looked at.
        if options.is_done_once() && !job.resumed && published_report(&job, monitor)?.is_some() {
            return Err(Error::new(
                ErrorKind::Exists,
                "the job has finished meanwhile; run it again",
            ));
        }
        sink.begin(&job.output(), !job.resumed)
    };
    match begin() {
        Ok(()) => Ok(Ok((job, started))),
        // Other parts may be at work under the same claim.
        Err(error)
            if options.part.is_some() && (job.resumed || error.kind() != ErrorKind::Exists) =>
        {
            Err(error)
        }
        Err(error) if error.kind() == ErrorKind::Exists && !job.resumed => {
            let error = job.abort(error, false);
            job.output().forbid_resuming().ok();
            Err(error)
        }
        Err(error) => Err(job.abort(error, job.resumed)),
    }
}

/// The report of the output, if it is whole and this job is among those that wrote it.
fn published_report<S: Sink>(job: &Job<S>, monitor: &dyn Monitor) -> Result<Option<Report>> {
    let folder = job.sink.folder();
    let published =
        match S::FORMAT.published(folder, Some(&S::FORMAT.inspect(folder, monitor)?), monitor) {
            Err(error) if error.kind() == ErrorKind::Data => None,
            published => published?,
        };
    let ours = published.zip(job.claim.identity.as_ref());
    Ok(ours.filter(|(it, own)| it.lost.is_none() && it.is_work_of(own)).map(|(it, _)| it.report))
}

/// Runs a task in this process, from where earlier runs left it.
fn run_here<S: Sink>(
    job: &Job<S>,
    task: &mut Task<S::Entry>,
    dataset: &Dataset,
    started: Started<S>,
    monitor: &dyn Monitor,
) -> Result<Report> {
    let from = if job.resumed { task.resume(monitor)? } else { Position::default() };
    let resumed_rows = task.report().rows;
    if resumed_rows > 0 && dataset.plan().properties().replays {
        monitor.warn(
            "a class or an object in map_batches is given the earlier rows again, to restore its \
             state; pass a function if it needs none"
                .into(),
        );
    }
    let write = started.unwrap_or_else(|| job.writer(dataset, from, monitor))?;
    let totals = write(task, monitor)?;
    Ok(Report { resumed_rows, ..job.finish(task, totals, monitor)? })
}

/// Runs one part, and commits if it is the last to finish. A part that fails deletes nothing, since
/// the others go on.
fn run_part<S: Sink>(
    job: &mut Job<S>,
    whole: &Dataset,
    part: Part,
    monitor: &dyn Monitor,
) -> Result<Report> {
    let (output, mut task) = (job.output(), job.attempt(part.index, monitor)?);
    let mut is_committing = false;
    let mut run = || {
        let is_own = |task| task == part.index;
        let earlier = job.resumed.then(|| task::finished::<S::Entry>(&output, is_own, monitor));
        let own = match earlier.transpose()?.and_then(|mut finished| finished.pop_first()) {
            Some((_, (_, report))) => Report { resumed_rows: report.rows, ..report },
            None => {
                let runner = Runner::Part { index: part.index, count: part.count };
                let staged = job.stages.run(whole, &output, &runner, &mut false, monitor)?;
                let dataset = staged.part(part.index, part.count, monitor)?;
                if part.count > 1 {
                    whole.stop_peeking();
                }
                run_here(job, &mut task, &dataset, None, monitor)?
            }
        };
        let missing_parts = without_receipt(&output.folder, &job.claim, monitor)?;
        if !missing_parts.is_empty() {
            // The receipts are also gone once another part has committed.
            return output.check_open(monitor).map(|()| Report { missing_parts, ..own });
        }
        let attempts: Vec<Attempt> =
            (0..part.count).map(|it| job.claim.shared_attempt(it)).collect();
        is_committing = true;
        job.stages.remove_scratch(monitor)?;
        // Parts that finish together all commit, and one may get in another's way.
        let commit = || job.publish(attempts.clone(), None, monitor);
        let is_final =
            |error: &Error| matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Data);
        match commit().or_else(|error| if is_final(&error) { Err(error) } else { commit() }) {
            Err(error) if error.kind() == ErrorKind::Data => Err(job.abort(error, false)),
            report => Ok(Report { resumed_rows: own.resumed_rows, ..report? }),
        }
    };
    let error = match run() {
        Ok(report) => return Ok(report),
        Err(error) => error,
    };
    task.withdraw();
    if error.kind() != ErrorKind::Interrupted
        && let Ok(None) = output.holder(monitor)
        && let Ok(Some(report)) = published_report(job, monitor)
    {
        return Ok(report);
    }
    let out = &output.folder;
    Err(match (output.check_open(&()), error.kind()) {
        (Err(_), _) => error,
        _ if is_committing => {
            error.noting("The parts' work is kept, and each commits when it is run")
        }
        (_, ErrorKind::Data) => error.noting(format!(
            "Other parts' work is kept, but mended input makes another job: run shardmill clean \
             {out}, and then all parts again"
        )),
        _ => error.noting(format!(
            "Verified files are kept: run {part} again to go on, or run shardmill clean {out} to \
             remove the whole job"
        )),
    })
}
