//! A dataset to MDS on this machine: a job with one task.

use std::sync::Arc;
use std::time::Instant;

use shardmill_mds::{MdsError, Samples, encode};
use shardmill_store::Location;

use super::MdsOptions;
use super::blueprint::Blueprint;
use super::commit::Empty;
use super::destination::{Inventory, inspect};
use super::job::{Intent, Job, Planned, check_vacancy};
use super::records::Attempt;
use super::task::{Limits, Refusal, Task};
use crate::dataset::{Request, Stream};
use crate::exec::{Pool, Weigh};
use crate::source::{Cursor, Format, Scan};
use crate::{ColumnInfo, Dataset, Error, Existing, Monitor, Report, Resources, Result};

/// Small shards are worth sending many at a time; large ones meet the budget first.
pub(super) const MOST_UPLOADS: usize = 64;

/// An error stays with its block until the consumer, who knows the row's number, gets to it.
pub(super) struct Encoded(Result<Samples, MdsError>);

impl Weigh for Encoded {
    fn weight(&self) -> usize {
        self.0.as_ref().map_or(0, Samples::weight)
    }
}

/// The allowances for reading and for shards.
pub(super) fn divide(resources: &Resources, options: &MdsOptions) -> Result<(usize, usize)> {
    let shard = options.shard_size.map_or(0, |size| size.bytes());
    let packing =
        options.codec()?.map_or(0, |codec| codec.working_memory(shard) * resources.threads());
    let (reading, writing) =
        resources.divide(shard + packing, ", or a smaller --shard-size".into())?;
    Ok((reading, writing - packing))
}

impl Dataset {
    pub(super) fn prepare(
        &self,
        out: &Location,
        options: &MdsOptions,
        monitor: &dyn Monitor,
    ) -> Result<(Inventory, Blueprint)> {
        options.check()?;
        divide(self.resources(), options)?;
        if options.existing == Existing::Resume && !self.is_repeatable() {
            return Err(Error::usage(
                "only jobs over files, with no code of your own, can be resumed; pass --overwrite to start again",
            ));
        }
        let read_from_out = |scan: &Scan| {
            scan.files.format != Format::Mds && scan.files.manifest.folders().contains(&out.url())
        };
        if self.scan().is_some_and(read_from_out) {
            return Err(Error::usage(format!(
                "{out} is the input, and a dataset there would hide its files; choose another output"
            )));
        }
        let found = inspect(out, monitor)?;
        check_vacancy(out, &found, options.existing)?;
        Ok((found, Blueprint::draw(self, options, monitor)?))
    }

    /// Plans as [`Self::write_mds`] would, and writes nothing.
    pub fn plan_mds(
        &self,
        out: &Location,
        options: &MdsOptions,
        monitor: &dyn Monitor,
    ) -> Result<Vec<ColumnInfo>> {
        Ok(self.prepare(out, options, monitor)?.1.columns())
    }

    pub fn write_mds(
        &self,
        out: &Location,
        options: &MdsOptions,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let retries =
            || out.retries() + self.scan().map_or(0, |scan| scan.files.manifest.retries());
        let (start, earlier_retries) = (Instant::now(), retries());
        let (found, blueprint) = self.prepare(out, options, monitor)?;
        let intent = Intent {
            existing: options.existing,
            identity: blueprint.identity(self, options, 0)?,
            local: true,
            schema: Some(blueprint.stored_schema()),
        };
        let (reading, bytes) = divide(self.resources(), options)?;
        let (pool, blueprint) = (Pool::new(self.resources()), Arc::new(blueprint));
        let read = |from| self.encoded(&blueprint, &pool, reading, from, monitor);
        // Reading files takes nothing from anyone, so it need not wait for the claim.
        let early = self.is_repeatable() && options.existing != Existing::Resume;
        let early = early.then(|| read(Cursor::default()));
        let report = match Job::plan(out, &found, intent, monitor)? {
            Planned::Finished(report) => report,
            Planned::Open(mut job) => {
                let progress = if job.resumed {
                    job.progress(&blueprint.layout, monitor)
                } else {
                    Ok(Default::default())
                };
                let (entries, from) = progress.map_err(|error| job.abort(error, true))?;
                let limits = Limits { pool: pool.clone(), bytes, uploads: MOST_UPLOADS };
                let mut task =
                    Task::new(&job, &blueprint.layout, job.claim.local_attempt(), limits);
                task.adopt(entries);
                let resumed_rows = task.rows();
                let stream = early.unwrap_or_else(|| read(from));
                let attempt = stream.and_then(|stream| feed(&mut task, stream, from, monitor));
                match attempt.and_then(|attempt| job.commit(&[attempt], Empty::Refuse, monitor)) {
                    Ok(report) => Report { resumed_rows, ..report },
                    Err(error) => {
                        let has_progress = task.stop(&error, monitor);
                        return Err(job.abort(error, has_progress));
                    }
                }
            }
        };
        Ok(Report {
            retries: retries() - earlier_retries,
            seconds: start.elapsed().as_secs_f64(),
            ..report
        })
    }

    /// Starts reading and encoding, within `bytes`.
    pub(super) fn encoded(
        &self,
        blueprint: &Arc<Blueprint>,
        pool: &Pool,
        bytes: usize,
        from: Cursor,
        monitor: &dyn Monitor,
    ) -> Result<Stream<Encoded>> {
        let (schema, blueprint) = (Some(blueprint.schema.clone()), blueprint.clone());
        let request = Request { pool: pool.clone(), bytes, from, views: true, schema };
        self.stream(request, monitor, move |batch| Ok(Encoded(encode(&blueprint.plan, &batch))))
    }
}

/// Stores the samples from `from` on, and finishes the task.
pub(super) fn feed(
    task: &mut Task,
    mut stream: Stream<Encoded>,
    from: Cursor,
    monitor: &dyn Monitor,
) -> Result<Attempt> {
    while let Some(Encoded(samples)) = stream.next(monitor)? {
        let cursor = stream.cursor();
        let pushed = samples.map_err(Refusal::Sample).and_then(|samples| {
            let first = first_unwritten(&samples, cursor, from);
            task.push(samples, first, cursor, monitor)
        });
        pushed.map_err(|refusal| match refusal {
            Refusal::Sample(error) => stream.blame(error.clone().into(), error.row),
            Refusal::Other(error) => error,
        })?;
    }
    task.finish(stream.rows(), stream.skipped(), monitor)
}

fn first_unwritten(samples: &Samples, block: Cursor, from: Cursor) -> usize {
    let written = |sample: &usize| {
        block.file == from.file && block.row + (samples.row(*sample) as u64) < from.row
    };
    (0..samples.count()).take_while(written).count()
}
