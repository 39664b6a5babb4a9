//! Runs a plan to count its units' rows: several passes side by side, or tasks on a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use shardmill_mds::index::encode_schema;

use super::stored::{Columns, Count, Cut};
use super::units::{Counting, is_number};
use crate::exec::{Pool, Relay, TICK, WarningFilter, Warnings, Weigh, guard};
use crate::job::{Cluster, Executor, Outcome};
use crate::ops::Units;
use crate::plan::{Request, widened};
use crate::source::{CHUNK_BYTES, Consumer};
use crate::{Dataset, Error, ErrorKind, Monitor, Result};

/// A unit is cut once it has twice this many stored bytes. Orders depend on both numbers.
const CUT_BYTES: u64 = 64 << 20;
const MOST_CUTS: u64 = 32;
/// Each pass has a share of the memory, and expands its own compressed file.
const LEAST_PASS_BYTES: usize = 64 << 20;
const MOST_UNITS_IN_A_RUN: usize = 4096;

/// Is given each run's units and counts in order, and `None` now and then. Says whether to go on.
pub(super) type Take<'a> = &'a mut dyn FnMut(Option<(Range<usize>, Vec<Count>)>) -> Result<bool>;

/// What a cluster's tasks are told.
#[derive(Serialize, Deserialize)]
struct Description {
    index_runs: Vec<Range<usize>>,
    consumer: Consumer,
}

pub(super) fn count(
    counting: &Counting,
    missing: &[usize],
    executor: Executor,
    monitor: &dyn Monitor,
    take: Take,
) -> Result<()> {
    let (mut early, mut next) = (BTreeMap::new(), 0);
    let runs = match executor {
        Executor::Cluster(cluster) => runs(counting, missing, cluster.task_bytes()),
        Executor::Local => runs(counting, missing, CHUNK_BYTES),
    };
    // In order, so that the end after a limit does not depend on timing.
    let mut in_order = |done: Option<(usize, Vec<Count>)>| {
        early.extend(done);
        let mut goes_on = take(None)?;
        while goes_on && let Some(counts) = early.remove(&next) {
            goes_on = take(Some((runs[next].clone(), counts)))?;
            next += 1;
        }
        Ok(goes_on && next < runs.len())
    };
    match executor {
        _ if runs.is_empty() => Ok(()),
        Executor::Cluster(cluster) => on_cluster(counting, &runs, cluster, monitor, &mut in_order),
        Executor::Local => locally(counting, &runs, monitor, &mut in_order),
    }
}

type Done<'a> = &'a mut dyn FnMut(Option<(usize, Vec<Count>)>) -> Result<bool>;

/// Neighbouring units share a pass, up to `bytes`. One that is to be cut has its own.
fn runs(counting: &Counting, missing: &[usize], bytes: u64) -> Vec<Range<usize>> {
    let (mut runs, mut size) = (Vec::<Range<usize>>::new(), 0);
    for &unit in missing {
        let own = counting.bytes(unit..unit + 1);
        size += own;
        match runs.last_mut().filter(|run| run.end == unit && run.len() < MOST_UNITS_IN_A_RUN) {
            Some(run) if size <= bytes.min(CUT_BYTES) => run.end += 1,
            _ => {
                runs.push(unit..unit + 1);
                size = own;
            }
        }
    }
    runs
}

struct Stop(AtomicBool);

impl Monitor for Stop {
    fn check(&self) -> Result<()> {
        if self.0.load(Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }
}

fn locally(
    counting: &Counting,
    runs: &[Range<usize>],
    monitor: &dyn Monitor,
    done: Done,
) -> Result<()> {
    let resources = counting.counted.resources();
    let most = (resources.reading() / LEAST_PASS_BYTES).clamp(1, resources.threads());
    // After a limit, a pass that runs ahead may be for nothing.
    let passes = if counting.window.end < u64::MAX { 1 } else { most.min(runs.len()) };
    let (pool, bytes) = (Pool::new(resources), resources.reading() / passes);
    let request = Request { pool, bytes, ..Request::reading(resources) };
    let (stop, warnings, next) = (Stop(false.into()), Warnings::default(), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        let (sender, results) = channel();
        for sender in std::iter::repeat_n(sender, passes) {
            let (request, next, watch) = (&request, &next, Relay(&stop, &warnings));
            let work = move || {
                while let at = next.fetch_add(1, Relaxed)
                    && let Some(run) = runs.get(at).filter(|_| watch.check().is_ok())
                {
                    let counts =
                        guard(|| count_run(counting, run.clone(), request.clone(), &watch));
                    sender.send(counts.map(|counts| (at, counts))).ok();
                }
            };
            std::thread::Builder::new()
                .name("shardmill-index".into())
                .spawn_scoped(scope, work)
                .ok();
        }
        let mut follow = || loop {
            let result = results.recv_timeout(TICK);
            warnings.tell(monitor);
            if matches!(result, Err(RecvTimeoutError::Disconnected)) {
                return Err(Error::new(ErrorKind::Store, "the system refused a thread"));
            } else if !done(result.ok().transpose()?)? {
                return Ok(());
            }
        };
        let outcome = follow();
        stop.0.store(true, Relaxed);
        outcome
    })
}

fn on_cluster(
    counting: &Counting,
    runs: &[Range<usize>],
    cluster: &dyn Cluster,
    monitor: &dyn Monitor,
    done: Done,
) -> Result<()> {
    let ((dataset, consumer), mut filter) = (&counting.origin, WarningFilter::default());
    let job = serde_json::to_string(&Description { index_runs: runs.into(), consumer: *consumer })?;
    for outcome in cluster.start(dataset, job, Vec::from_iter(0..runs.len()))? {
        let result = outcome?.map(|outcome| outcome.open(&mut filter, monitor)).transpose()?;
        let parse =
            |(json, task): (String, u64)| serde_json::from_str(&json).map(|it| (task as usize, it));
        if !done(result.map(parse).transpose()?)? {
            return Ok(());
        }
    }
    Err(Error::new(ErrorKind::Store, "a task of the index was lost; run again"))
}

/// One attempt at a cluster's task. `None` if `job` does not describe an index.
pub fn run_task(
    job: &str,
    task: usize,
    dataset: &Dataset,
    monitor: &dyn Monitor,
) -> Option<Result<Outcome>> {
    let Description { index_runs, consumer } = serde_json::from_str(job).ok()?;
    Some(Outcome::of(monitor, |monitor| {
        let counting = Counting::without_keys(dataset, consumer, monitor)?;
        let request = Request::reading(dataset.resources());
        let counts = count_run(&counting, index_runs[task].clone(), request, monitor)?;
        Ok((serde_json::to_string(&counts)?, task as u64))
    }))
}

/// What is kept of a block.
struct Seen {
    rows: u64,
    /// The first row, for its schema.
    first: Option<RecordBatch>,
    with_nulls: Vec<String>,
}

impl Weigh for Seen {
    fn weight(&self) -> usize {
        self.first.as_ref().map_or(0, RecordBatch::get_array_memory_size)
    }
}

fn count_run(
    counting: &Counting,
    units: Range<usize>,
    request: Request,
    monitor: &dyn Monitor,
) -> Result<Vec<Count>> {
    let (pass, has_schema) =
        (counting.pass(units.clone(), counting.watched.clone()), counting.watched.is_some());
    let look = move |batch: RecordBatch| {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let is_watched = |field: &arrow_schema::Field| !has_schema || is_number(field);
        let gaps = columns.filter(|(field, it)| is_watched(field) && it.logical_null_count() > 0);
        let with_nulls = gaps.map(|(field, _)| field.name().clone()).collect();
        let first = (!has_schema && batch.num_rows() > 0).then(|| batch.slice(0, 1));
        Ok(Seen { rows: batch.num_rows() as u64, first, with_nulls })
    };
    let mut stream = pass.stream(Request { views: true, ..request }, monitor, look)?;
    let mut counts = vec![Count::default(); units.len()];
    let (mut seen, mut unit) =
        (vec![(None::<SchemaRef>, BTreeSet::new()); units.len()], units.start);
    let parts = (counting.bytes(units.clone()) / CUT_BYTES).min(MOST_CUTS);
    let mut cuts = Cutter { parts, stride: 1, cuts: Vec::new() };
    let is_cut = parts > 1 && units.len() == 1 && !pass.plan().has_exchange();
    while let Some(Seen { rows, first, with_nulls }) = stream.next(monitor)? {
        if rows == 0 {
            continue;
        }
        let (file, chunk) = stream.origin();
        let is_later = |unit: usize| {
            let first = &counting.portions(unit..unit + 1)[0];
            first.chunk > chunk || counting.kind == Units::Portions && first.file > file
        };
        while unit + 1 < units.end && !is_later(unit + 1) {
            unit += 1;
        }
        let (count, (schema, gaps)) =
            (&mut counts[unit - units.start], &mut seen[unit - units.start]);
        let before = count.rows;
        count.rows += rows;
        gaps.extend(with_nulls);
        if let Some(first) = first {
            let wider = widened(schema.take().unwrap_or(first.schema()), &first);
            *schema = Some(wider.map_err(|error| stream.with_place(error, None))?);
        }
        while let Some(row) = cuts.next().filter(|row| is_cut && *row < before + rows) {
            let mut position = stream.position((row - before) as usize);
            let first_file = counting.portions(units.clone())[0].file;
            position.source.file = position.source.file.saturating_sub(first_file);
            cuts.push((row, position));
        }
    }
    counts[0].cuts = cuts.cuts;
    for (count, (schema, with_nulls)) in counts.iter_mut().zip(seen) {
        let watched = counting.watched.iter().flatten().cloned().collect();
        count.columns =
            Columns { schema: schema.as_deref().map(encode_schema), watched, with_nulls };
    }
    Ok(counts)
}

/// Keeps the multiples of the least power of two that gives at most twice `parts` parts, without
/// knowing how many rows will come.
struct Cutter {
    parts: u64,
    stride: u64,
    cuts: Vec<Cut>,
}

impl Cutter {
    fn next(&self) -> Option<u64> {
        self.stride.checked_mul(self.cuts.len() as u64 + 1)
    }

    fn push(&mut self, cut: Cut) {
        self.cuts.push(cut);
        if self.cuts.len() as u64 >= 2 * self.parts {
            self.stride *= 2;
            self.cuts.retain(|(row, _)| row % self.stride == 0);
        }
    }
}
