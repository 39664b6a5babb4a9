//! The list of sinks, for front ends that choose one at run time.

use shardmill_store::{Location, Options};

use super::file::{Destination, FileOptions, FileSink};
use super::mds::{MdsOptions, MdsSink};
use super::megatron::{MegatronSink, job_folder};
use super::parts::PartsSink;
use crate::column_info::ColumnInfo;
use crate::exec::wait;
use crate::job::{
    self, Address, Executor, Existing, Inventory, Job, JobOptions, Outcome, Report, Sink,
};
use crate::plan::{Dataset, RowOrder};
use crate::source::UNFINISHED;
use crate::{Monitor, Result};

enum AnySink {
    Mds(MdsSink),
    File(FileSink),
    Parts(PartsSink),
    Megatron(MegatronSink),
}

macro_rules! with_sink {
    ($any:expr, |$sink:ident| $body:expr) => {
        match $any {
            AnySink::Mds($sink) => $body,
            AnySink::File($sink) => $body,
            AnySink::Parts($sink) => $body,
            AnySink::Megatron($sink) => $body,
        }
    };
}

/// Where and how to write. Making one finds the mistakes that need no look at any store.
pub struct Target {
    sink: AnySink,
    job: JobOptions,
}

impl Target {
    pub fn mds(out: Address, options: MdsOptions, job: JobOptions) -> Result<Self> {
        Self::new(AnySink::Mds(MdsSink::new(out, options)?), job)
    }

    /// One file or, with a size limit, a folder of parts.
    pub fn file(
        out: Destination,
        storage: &Options,
        options: &FileOptions,
        job: JobOptions,
    ) -> Result<Self> {
        let settings = options.settle(&out, &job)?;
        let sink = match out.location().filter(|_| settings.max_file_size.is_some()) {
            Some(folder) => {
                AnySink::Parts(PartsSink::new(Address::of(folder.clone(), storage), settings))
            }
            None => {
                let overwrite = job.existing == Existing::Overwrite;
                AnySink::File(FileSink::new(out, storage, settings, overwrite)?)
            }
        };
        Self::new(sink, job)
    }

    pub fn megatron(prefix: &str, storage: &Options, job: JobOptions) -> Result<Self> {
        Self::new(AnySink::Megatron(MegatronSink::new(prefix, storage, &job)?), job)
    }

    fn new(sink: AnySink, job: JobOptions) -> Result<Self> {
        job.check().map(|()| Self { sink, job })
    }

    pub fn write(
        &self,
        rows: &Dataset,
        executor: Executor,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        rows.warn_of_file_order(RowOrder::Kept, monitor);
        with_sink!(&self.sink, |sink| job::write(sink, rows, self.job, executor, monitor))
    }

    /// The columns as [`Self::write`] would store them. Writes nothing.
    pub fn dry_run(&self, rows: &Dataset, monitor: &dyn Monitor) -> Result<Vec<ColumnInfo>> {
        rows.warn_of_file_order(RowOrder::Kept, monitor);
        with_sink!(&self.sink, |sink| sink.describe(&job::dry_run(sink, rows, self.job, monitor)?))
    }
}

/// One attempt at one task of a job that a [`job::Cluster`] was given.
pub fn run_task(job: &str, task: usize, rows: &Dataset, monitor: &dyn Monitor) -> Result<Outcome> {
    fn run<S: Sink>(
        job: &str,
        task: usize,
        rows: &Dataset,
        monitor: &dyn Monitor,
    ) -> Result<Outcome> {
        job::run_described(&Job::<S>::from_description(job)?, task, rows, monitor)
    }
    match job::format_of(job)? {
        name if name == FileSink::FORMAT.name() => run::<FileSink>(job, task, rows, monitor),
        name if name == PartsSink::FORMAT.name() => run::<PartsSink>(job, task, rows, monitor),
        name if name == MegatronSink::FORMAT.name() => {
            run::<MegatronSink>(job, task, rows, monitor)
        }
        _ => run::<MdsSink>(job, task, rows, monitor),
    }
}

/// Removes an unfinished job, and leaves what is published whole. Returns the number of files
/// deleted, or `None` if there was no job.
pub fn clean(folder: &Location, monitor: &dyn Monitor) -> Result<Option<u64>> {
    let found = wait(monitor, Inventory::take(folder, UNFINISHED, |_, _| {}))??;
    let claim = found.is_claimed.then(|| job::held_claim(folder, monitor)).transpose()?.flatten();
    let formats = [MdsSink::FORMAT, FileSink::FORMAT, PartsSink::FORMAT, MegatronSink::FORMAT];
    let claimed =
        claim.and_then(|it| formats.into_iter().find(|f| f.name() == it.format.as_deref()));
    let format = match claimed {
        Some(format) => format,
        None if found.index.is_some() => PartsSink::FORMAT,
        None if found.has_records => MdsSink::FORMAT,
        // It may be the prefix of a Megatron pair.
        None if found.content.is_none() && !folder.name().starts_with('_') => {
            let own = job_folder(folder)
                .filter(|own| job::held_claim(own, monitor).is_ok_and(|it| it.is_some()));
            return own.map_or(Ok(None), |own| clean(&own, monitor));
        }
        None => return Ok(None),
    };
    job::clean(folder, format, &found, monitor).map(Some)
}
