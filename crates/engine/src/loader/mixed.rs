//! An epoch over rows that can only be read in turn. Each reader takes its own share of the files,
//! reads several parts of it at once, and shuffles a buffer of rows at a time.
//!
//! Rows are taken by count, never by block, so the order does not depend on how readers cut blocks.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use shardmill_values::batch_weight;
use xxhash_rust::xxh3::Xxh3Default;

use super::batch::{Batch, gather, undictionaried};
use super::permutation::Key;
use super::{Epoch, Warnings};
use crate::dataset::{Operation, Origin, Request, Stream};
use crate::flow::{Split, Step};
use crate::{Dataset, Error, Monitor, Result, counted};

// Checkpoints rest on all of these.
const OPEN_PARTS: usize = 8;
const PART_BYTES: u64 = 16 << 20;
const MOST_PARTS: u64 = 1024;
const BUFFER_ROWS: usize = 1 << 17;
const BUFFER_BYTES: usize = 64 << 20;
const TURN_ROWS: usize = 256;
const TURN_BYTES: usize = 64 << 10;

type Row = (Arc<RecordBatch>, usize);

/// Of the files' names and sizes, so that a copy in another place has the same.
pub(super) fn digest(dataset: &Dataset) -> Result<u128> {
    let mut digest = Xxh3Default::new();
    if let Some(scan) = dataset.scan() {
        for (file, share) in scan.shares() {
            digest.update(scan.files.manifest.location(file)?.name().as_bytes());
            digest.update([share.start, share.end].map(u64::to_le_bytes).as_flattened());
        }
    }
    Ok(digest.digest128())
}

/// Whether parts of the dataset can be read without reading what comes before them.
fn is_divisible(dataset: &Dataset) -> bool {
    match dataset.origin() {
        Origin::Scan(_) => true,
        Origin::Stage(parent, Operation::Select(_) | Operation::Apply(_)) => is_divisible(parent),
        _ => false,
    }
}

struct Part {
    stream: Stream<RecordBatch>,
    block: Arc<RecordBatch>,
    next: usize,
}

impl Part {
    /// Takes up to `rows` rows, and returns their size.
    fn take(&mut self, rows: usize, out: &mut Vec<Row>, monitor: &dyn Monitor) -> Result<usize> {
        let (goal, mut bytes) = (out.len() + rows, 0);
        while out.len() < goal {
            let rows = (goal - out.len()).min(self.block.num_rows() - self.next);
            out.extend((self.next..self.next + rows).map(|row| (self.block.clone(), row)));
            bytes += if rows > 0 { batch_weight(&self.block.slice(self.next, rows)) } else { 0 };
            self.next += rows;
            if out.len() < goal {
                let Some(block) = self.stream.next(monitor)? else { break };
                (self.block, self.next) = (Arc::new(block), 0);
            }
        }
        Ok(bytes)
    }
}

/// One pass over a reader's share.
struct Pass {
    key: Option<Key>,
    request: Request,
    coming: VecDeque<Dataset>,
    open: VecDeque<Part>,
    turn_rows: usize,
    /// This reader keeps the rows whose number leaves the first as remainder of the second.
    stride: (u64, u64),
    read: u64,
    buffers: u64,
}

impl Pass {
    fn new(dataset: &Dataset, schema: &SchemaRef, epoch: &Epoch, number: u64) -> Result<Self> {
        let (reader, readers) = epoch.place.reader();
        let key = epoch.state.key(epoch.state.epoch).map(|key| key.with(reader).with(number));
        let (mut parts, mut stride) = (vec![dataset.clone()], (reader, readers));
        if is_divisible(dataset) {
            (parts, stride) =
                (vec![dataset.split(readers as usize, &())?.swap_remove(reader as usize)], (0, 1));
            if let (Some(key), Some(scan)) = (key, parts[0].scan()) {
                let count = ((scan.span.end - scan.span.start) / PART_BYTES)
                    .clamp(OPEN_PARTS as u64, MOST_PARTS);
                let all = parts[0].split(count as usize, &())?;
                parts = (0..count).map(|at| all[key.permute(at, count) as usize].clone()).collect();
            }
        }
        let request = Request {
            pool: epoch.pool.clone(),
            bytes: dataset.resources().reading() / parts.len().min(OPEN_PARTS),
            schema: Some(schema.clone()),
            ..Request::reading(dataset.resources())
        };
        let (coming, open) = (parts.into(), VecDeque::new());
        Ok(Self { key, request, coming, open, turn_rows: 1, stride, read: 0, buffers: 0 })
    }

    fn is_over(&self) -> bool {
        self.open.is_empty() && self.coming.is_empty()
    }

    /// The next rows, of which there may be none although the pass is not over.
    fn buffer(&mut self, wanted: usize, monitor: &dyn Monitor) -> Result<Vec<Row>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let most = if self.key.is_some() { BUFFER_ROWS } else { wanted };
        while rows.len() < most && bytes < BUFFER_BYTES {
            while self.open.len() < OPEN_PARTS
                && let Some(part) = self.coming.pop_front()
            {
                let stream = part.stream(self.request.clone(), monitor, undictionaried)?;
                let block = Arc::new(RecordBatch::new_empty(arrow_schema::Schema::empty().into()));
                self.open.push_back(Part { stream, block, next: 0 });
            }
            let Some(mut part) = self.open.pop_front() else { break };
            // Unshuffled rows are not waited for until a batch needs them.
            let turn = if self.key.is_some() { self.turn_rows } else { wanted };
            let goal = rows.len() + turn;
            let size = part.take(turn, &mut rows, monitor)?;
            self.open.extend((rows.len() == goal).then_some(part));
            bytes += size;
            self.turn_rows = (turn * TURN_BYTES / size.max(1)).clamp(1, TURN_ROWS.min(2 * turn));
        }
        rows.retain(|_| {
            self.read += 1;
            (self.read - 1) % self.stride.1 == self.stride.0
        });
        let Some(key) = self.key.map(|key| key.with(self.buffers)) else { return Ok(rows) };
        self.buffers += 1;
        let count = rows.len() as u64;
        Ok((0..count).map(|at| rows[key.permute(at, count) as usize].clone()).collect())
    }
}

pub(super) struct Mixed {
    dataset: Dataset,
    schema: SchemaRef,
    epoch: Epoch,
    pass: Pass,
    passes: u64,
    ready: VecDeque<Row>,
    /// This reader's rows so far, and how many of them a checkpoint has had.
    taken: u64,
    delivered: u64,
    steps_left: Option<u64>,
}

impl Mixed {
    pub fn start(dataset: &Dataset, epoch: Epoch, monitor: &dyn Monitor) -> Result<Self> {
        let (state, schema) = (&epoch.state, dataset.settled_schema(monitor)?);
        let (worker, workers) = epoch.place.worker.unwrap_or((0, 1));
        if state.rows > 0 && workers > 1 && state.worker.is_none() {
            return Err(Error::usage(
                "the checkpoint was saved without DataLoader workers, and this dataset's row counts \
                 are unknown; resume with num_workers=0",
            ));
        }
        let own = |steps: u64| steps.saturating_sub(worker).div_ceil(workers);
        let done = state.rows.div_ceil(state.global_batch_size);
        Ok(Self {
            dataset: dataset.clone(),
            pass: Pass::new(dataset, &schema, &epoch, 0)?,
            passes: 1,
            ready: VecDeque::new(),
            taken: 0,
            delivered: state.rows / epoch.place.world_size,
            steps_left: epoch.options.steps.map(|steps| own(steps).saturating_sub(done)),
            schema,
            epoch,
        })
    }

    /// Up to `count` rows. With `steps`, a share that runs out starts again, so no rank falls behind.
    fn take(&mut self, count: usize, monitor: &dyn Monitor) -> Result<Vec<Row>> {
        while self.ready.len() < count {
            if self.pass.is_over() {
                if self.steps_left.is_none() {
                    break;
                }
                self.start_again()?;
            }
            let watch = Relay(monitor, &self.epoch.warnings);
            self.ready.extend(self.pass.buffer(count - self.ready.len(), &watch)?);
        }
        let rows: Vec<_> = self.ready.drain(..count.min(self.ready.len())).collect();
        self.taken += rows.len() as u64;
        Ok(rows)
    }

    fn start_again(&mut self) -> Result<()> {
        let (rank, (reader, readers)) = (self.epoch.place.rank, self.pass.stride);
        let rows = self.pass.read.saturating_sub(reader).div_ceil(readers);
        if rows == 0 {
            return Err(Error::usage(format!(
                "rank {rank} has no rows for its steps; use fewer ranks, workers or steps, or more \
                 files, since a compressed file or a stream cannot be divided or read again"
            )));
        }
        self.epoch.warnings.add(&format!(
            "rank {rank} has read all {} of its share before the epoch's last step, so it repeats \
             some; pass fewer steps",
            counted(rows, "row")
        ));
        self.pass = Pass::new(&self.dataset, &self.schema, &self.epoch, self.passes)?;
        self.passes += 1;
        Ok(())
    }
}

impl Split<Batch> for Mixed {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Batch>> {
        if self.steps_left == Some(0) {
            return Ok(Step::Done);
        }
        while self.taken < self.delivered {
            let rows = (self.delivered - self.taken).min(TURN_ROWS as u64);
            if self.take(rows as usize, monitor)?.is_empty() {
                return Err(Error::usage(
                    "the dataset has fewer rows than the checkpoint has delivered; read the data \
                     that it was saved with",
                ));
            }
        }
        let size = self.epoch.options.batch_size as usize;
        let rows = self.take(size, monitor)?;
        if rows.is_empty() || (rows.len() < size && self.epoch.options.drop_last) {
            return Ok(Step::Done);
        }
        self.steps_left = self.steps_left.map(|steps| steps - 1);
        let (schema, end) = (self.schema.clone(), self.taken * self.epoch.place.world_size);
        Ok(Step::work(move || {
            Batch::new(&gather(&schema, rows.iter().map(|(block, row)| (&**block, *row)))?, end)
        }))
    }
}

/// A split's monitor only stops it, so readers' warnings take another way to the user.
struct Relay<'a>(&'a dyn Monitor, &'a Warnings);

impl Monitor for Relay<'_> {
    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn warn(&self, message: &str) {
        self.1.add(message);
    }
}
