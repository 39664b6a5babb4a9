//! One pass over one reader's share of a streamed dataset. It interleaves several parts of the
//! share, and shuffles a buffer of rows at a time.
//!
//! Rows are taken by count, never by block, so the order does not depend on how readers cut blocks.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use shardmill_store::Location;

use super::Epoch;
use super::gather::decode_dictionaries;
use super::permutation::Key;
use super::row_weights::RowWeights;
use crate::exec::Weigh;
use crate::plan::{Request, Stream};
use crate::{Dataset, Monitor, Result};

// Checkpoints depend on all of these, and on what `RowWeights` gives.
const OPEN_PARTS: usize = 8;
const PART_BYTES: u64 = 16 << 20;
const MOST_PARTS: u64 = 1024;
const BUFFER_ROWS: usize = 1 << 17;
const BUFFER_BYTES: usize = 64 << 20;
const TURN_ROWS: usize = 256;
const TURN_BYTES: usize = 64 << 10;

pub(super) struct HeldBlock {
    pub rows: RecordBatch,
    pub file: Option<Location>,
}

pub(super) type RowRef = (Arc<HeldBlock>, usize);

/// What one rank, or one of its workers, reads.
pub(super) struct ReaderInput {
    dataset: Dataset,
    pub schema: SchemaRef,
    /// `(i, n)`: this reader keeps the rows where `row % n == i`.
    stride: (u64, u64),
    in_parts: bool,
}

impl ReaderInput {
    pub fn of(whole: &Dataset, epoch: &Epoch, monitor: &dyn Monitor) -> Result<Self> {
        let (reader, readers) = epoch.topology.reader();
        if !whole.plan().is_divisible() {
            let (dataset, schema) = (whole.clone(), whole.settled_schema(monitor)?);
            return Ok(Self { dataset, schema, stride: (reader, readers), in_parts: false });
        }
        let (dataset, shuffle) =
            (whole.even_part(reader as usize, readers as usize, monitor)?, epoch.state.shuffle);
        if whole.plan().properties().shares_state {
            if shuffle {
                epoch.warnings.add(
                    "map_batches calls a callable object in order, so rows are shuffled only with \
                     those near them; pass its class or a function to mix the files too"
                        .into(),
                );
            }
            // The pass takes over the run that finds the schema, so the object sees each row once.
            let schema = dataset.settled_schema(monitor)?;
            return Ok(Self { dataset, schema, stride: (0, 1), in_parts: false });
        }
        let schema = whole.settled_schema(monitor)?;
        if shuffle || readers > 1 {
            whole.stop_peeking();
        }
        Ok(Self { dataset, schema, stride: (0, 1), in_parts: true })
    }
}

struct Weighed(RecordBatch, RowWeights);

impl Weighed {
    fn of(block: RecordBatch) -> Result<Self> {
        let block = decode_dictionaries(block)?;
        RowWeights::of(&block).map(|weights| Self(block, weights))
    }
}

impl Weigh for Weighed {
    fn weight(&self) -> usize {
        self.0.weight()
    }
}

struct OpenPart {
    stream: Stream<Weighed>,
    block: Arc<HeldBlock>,
    weights: RowWeights,
    next: usize,
}

impl OpenPart {
    /// Takes up to `rows` rows, and returns their size.
    fn take(&mut self, rows: usize, out: &mut Vec<RowRef>, monitor: &dyn Monitor) -> Result<usize> {
        let (goal, mut bytes) = (out.len() + rows, 0);
        while out.len() < goal {
            let rows = (goal - out.len()).min(self.block.rows.num_rows() - self.next);
            out.extend((self.next..self.next + rows).map(|row| (self.block.clone(), row)));
            bytes += if rows > 0 { self.weights.sum(self.next..self.next + rows) } else { 0 };
            self.next += rows;
            if out.len() < goal {
                let Some(Weighed(rows, weights)) = self.stream.next(monitor)? else { break };
                let block = HeldBlock { rows, file: self.stream.location() };
                (self.block, self.weights, self.next) = (Arc::new(block), weights, 0);
            }
        }
        Ok(bytes)
    }
}

pub(super) struct Pass {
    key: Option<Key>,
    request: Request,
    coming: VecDeque<Dataset>,
    open: VecDeque<OpenPart>,
    turn_rows: usize,
    stride: (u64, u64),
    read: u64,
    buffers: u64,
}

impl Pass {
    /// `number` counts the passes of this epoch.
    pub fn new(share: &ReaderInput, epoch: &Epoch, number: u64) -> Result<Self> {
        let (ReaderInput { dataset, stride, .. }, (reader, _)) = (share, epoch.topology.reader());
        let key = epoch.state.key(epoch.state.epoch).map(|key| key.with(reader).with(number));
        let coming: VecDeque<_> = match (key, dataset.scan()) {
            (Some(key), Some(scan)) if share.in_parts => {
                let count = ((scan.span.end - scan.span.start) / PART_BYTES)
                    .clamp(OPEN_PARTS as u64, MOST_PARTS);
                let all = dataset.split(count as usize, &())?;
                (0..count).map(|at| all[key.permute(at, count) as usize].clone()).collect()
            }
            _ => [dataset.clone()].into(),
        };
        let request = Request {
            pool: epoch.pool.clone(),
            bytes: dataset.resources().reading() / coming.len().min(OPEN_PARTS),
            schema: Some(share.schema.clone()),
            ..Request::reading(dataset.resources())
        };
        let open = VecDeque::new();
        Ok(Self { key, request, coming, open, turn_rows: 1, stride: *stride, read: 0, buffers: 0 })
    }

    /// How many rows it has given.
    pub fn rows(&self) -> u64 {
        self.read.saturating_sub(self.stride.0).div_ceil(self.stride.1)
    }

    pub fn is_over(&self) -> bool {
        self.open.is_empty() && self.coming.is_empty()
    }

    /// The next rows, of which there may be none although the pass is not over.
    pub fn buffer(&mut self, wanted: usize, monitor: &dyn Monitor) -> Result<Vec<RowRef>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let most = if self.key.is_some() { BUFFER_ROWS } else { wanted };
        while rows.len() < most && bytes < BUFFER_BYTES {
            while self.open.len() < OPEN_PARTS
                && let Some(part) = self.coming.pop_front()
            {
                let stream = part.stream(self.request.clone(), monitor, Weighed::of)?;
                let rows = RecordBatch::new_empty(arrow_schema::Schema::empty().into());
                let block = Arc::new(HeldBlock { rows, file: None });
                self.open.push_back(OpenPart {
                    stream,
                    block,
                    weights: RowWeights::default(),
                    next: 0,
                });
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
