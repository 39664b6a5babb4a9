//! An index: how many rows a repeatable plan gives for each of its `units`. With it, any row can be
//! made without those before it.
//!
//! `count` runs the plan, here or on a cluster, while `lease` keeps other processes from doing the
//! same. `stored` is the file that they all read.

mod count;
mod lease;
mod stored;
mod units;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_schema::SchemaRef;
use shardmill_mds::index::decode_schema;
use shardmill_store::Location;
use shardmill_values::unify;

pub use count::run_task;
pub(crate) use units::{Counting, is_number};

use crate::exec::TICK;
use crate::job::Executor;
use crate::ops::{Indexed, Op};
use crate::source::{Consumer, cache_home};
use crate::{Dataset, Error, ErrorKind, Monitor, Progress, Result, Setting, message};
use lease::Lease;
use stored::{Count, IndexRecord};

/// How much counting a killed process loses at most.
const SAVE_EVERY: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// How many files, pieces or chunks have a count each, and how many of them were counted now.
#[derive(Default)]
pub struct IndexReport {
    pub chunks: usize,
    pub counted_chunks: usize,
}

pub(crate) struct RowIndex {
    pub counting: Counting,
    /// Of the first units, as far as the dataset's limit needs them.
    pub counts: Vec<Count<usize>>,
    /// What the user's code gives, if no schema follows from the plan.
    pub schema: Option<SchemaRef>,
    /// The columns of numbers in which the count met a null.
    pub with_nulls: BTreeSet<String>,
    pub file: Location,
    counted_now: usize,
}

/// The same rows, with an index in the folder `path` or else in this machine's cache.
pub fn indexed(
    dataset: &Dataset,
    path: Option<&str>,
    executor: Executor,
    monitor: &dyn Monitor,
) -> Result<(Dataset, IndexReport)> {
    let marked =
        dataset.then(Op::Indexed(Indexed::new(path, &dataset.plan().storage_options())?))?;
    if Counting::is_needless(marked.plan()) {
        return Ok((marked, IndexReport::default()));
    }
    let index = RowIndex::open(&marked, Consumer::Values, executor, monitor)?;
    Ok((marked, IndexReport { chunks: index.counts.len(), counted_chunks: index.counted_now }))
}

pub fn is_indexed(dataset: &Dataset) -> bool {
    Counting::is_asked_for(dataset.plan())
}

impl RowIndex {
    /// Reads the index of a plan that has `indexed`, and counts what it lacks.
    pub fn open(
        dataset: &Dataset,
        consumer: Consumer,
        executor: Executor,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let counting = Counting::of(dataset, consumer, monitor)?;
        let folder = match dataset.plan().marker().and_then(|(_, marker)| marker.path.as_ref()) {
            Some(path) => Location::parse(path, &dataset.plan().storage_options())?,
            None => Location::parse(&local_folder().to_string_lossy(), &Default::default())?,
        };
        let file = folder.join(&counting.file_name()?);
        let (record, counted_now) = completed(&counting, &file, executor, monitor)?;
        let counts = Vec::from_iter(counting.needed(&record).filter_map(|(_, count)| count));
        let (mut schema, mut with_nulls, mut seen) = (None, BTreeSet::new(), HashSet::new());
        for (unit, Count { columns, .. }) in counts.iter().enumerate() {
            if seen.insert(columns) {
                let columns = &record.columns[*columns];
                with_nulls.extend(columns.with_nulls.iter().cloned());
                let Some(own) = columns.schema.as_deref().map(decode_schema).transpose()? else {
                    continue;
                };
                let wider = schema.map_or(Ok(own.clone()), |schema| unify(&schema, &own));
                schema = Some(
                    wider.map_err(|error| Error::from(error).at(counting.place(unit..unit + 1)))?,
                );
            }
        }
        Ok(Self { counting, counts, schema: schema.map(Arc::new), with_nulls, file, counted_now })
    }
}

fn local_folder() -> std::path::PathBuf {
    cache_home().join("indexes")
}

/// The record with all the counts that are needed, and how many of them this process has made.
fn completed(
    counting: &Counting,
    file: &Location,
    executor: Executor,
    monitor: &dyn Monitor,
) -> Result<(IndexRecord, usize)> {
    let unwritable = |error: Error| match error.kind() {
        ErrorKind::Interrupted => error,
        _ => error.noting(message![
            "The index is kept in a folder; name one that can be written to with ",
            Setting::IndexPath
        ]),
    };
    let missing = |record: &IndexRecord| {
        Vec::from_iter(counting.needed(record).filter(|it| it.1.is_none()).map(|it| it.0))
    };
    let mut record = IndexRecord::read(file, monitor)?;
    if missing(&record).is_empty() {
        return Ok((record, 0));
    }
    let mut lease = Lease::new(file, &local_folder());
    loop {
        let is_held = lease.attempt(monitor).map_err(unwritable)?;
        record.refresh(file, monitor)?;
        if is_held || missing(&record).is_empty() {
            break;
        }
        let since = Instant::now();
        while since.elapsed() < LOOK_EVERY && !lease.may_be_free() {
            monitor.check()?;
            std::thread::sleep(TICK);
        }
    }
    let (missing, mut counted, mut saved) = (missing(&record), 0, Instant::now());
    let total = missing.iter().map(|&unit| counting.bytes(unit..unit + 1)).sum();
    // `before` is the rows of the units before `next`.
    let (mut done, mut next, mut before) = (0, 0, 0u64);
    let outcome = count::count(counting, &missing, executor, monitor, &mut |run| {
        lease.renew(monitor).map_err(unwritable)?;
        if let Some((units, run)) = run {
            (counted, done) = (counted + units.len(), done + counting.bytes(units.clone()));
            units
                .zip(run)
                .for_each(|(unit, count)| record.add(counting.keys[unit], counting.code, count));
            while let Some(count) = counting.count(&record, next) {
                (next, before) = (next + 1, before + count.rows);
            }
        }
        monitor.progress(Progress::Reading { rows: before, done, total: Some(total) });
        if saved.elapsed() > SAVE_EVERY {
            record.save(file).map_err(unwritable)?;
            saved = Instant::now();
        }
        Ok(before < counting.window.end)
    });
    let stored = if counted > 0 { record.save(file).map_err(unwritable) } else { Ok(()) };
    outcome.and(stored).map(|()| (record, counted))
}
