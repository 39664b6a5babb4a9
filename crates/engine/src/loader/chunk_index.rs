//! A dataset whose every row can be found: its chunks, and what is done to rows taken from them.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;

use arrow_schema::SchemaRef;

use super::chunking::{Chunk, Chunking, Storage};
use super::computed::Computed;
use super::order::{ChunkSize, Order, RowId};
use super::row_steps::{RowSteps, output_schema, row_ops};
use super::samples::Arrays;
use crate::index::{Counting, RowIndex, is_number};
use crate::job::Executor;
use crate::ops::{Op, Select};
use crate::plan::{Source, needed_columns};
use crate::source::{Consumer, Scan};
use crate::{Dataset, Monitor, Result};

pub(super) struct ChunkIndex {
    /// The dataset as its consumer takes it.
    pub dataset: Dataset,
    pub scan: Scan,
    pub storage: Storage,
    /// That of the chunks, and that of the rows after `steps`.
    pub schema: SchemaRef,
    pub output: SchemaRef,
    pub steps: RowSteps,
    pub chunks: Vec<Chunk>,
    /// The number of each chunk's first row.
    starts: Vec<u64>,
    pub rows: u64,
    /// The most bytes that one chunk takes in the cache.
    pub most_cached: u64,
    /// Identifies the content, so a copy in another place has the same digest.
    pub digest: u128,
    /// How many times this process has begun to read an order of these chunks.
    pub passes: AtomicU64,
    /// How many of a shard's hashes are compared when it is loaded.
    pub hashes: usize,
}

impl ChunkIndex {
    /// `None` if neither metadata nor an index tells where each row is.
    pub fn of(
        given: &Dataset,
        (consumer, arrays): (Consumer, Arrays),
        monitor: &dyn Monitor,
    ) -> Result<Option<Self>> {
        let skips = given.scan().is_some_and(|scan| scan.files.skips_json());
        // Which rows are bad depends on the types, and a row has one number for all consumers.
        let consumer = if skips { Consumer::Loader } else { consumer };
        let dataset = given.as_written(consumer);
        let (plan, resources) = (dataset.plan(), dataset.resources());
        let (Some(mut scan), mut ops) = (plan.scan().cloned(), row_ops(plan)) else {
            return Ok(None);
        };
        let mut builder = Chunking::new(plan.window());
        let (schema, input, storage) = if Counting::is_needless(plan) {
            while let Some(Op::Select(Select(names))) = ops.first()
                && let Some(selected) = scan.selecting(names)
            {
                scan = selected;
                ops.remove(0);
            }
            let arrays = if ops.is_empty() { arrays } else { Arrays::Typed };
            if !ops.is_empty() {
                let stored = scan.schema(resources, monitor)?;
                output_schema(&ops, stored.clone())?;
                scan.columns = needed_columns(&ops, &stored).or(scan.columns);
            }
            let (schema, storage) = builder.add_stored(&scan, arrays, resources, monitor)?;
            (schema.clone(), schema, storage)
        } else if Counting::is_asked_for(plan) {
            let index = RowIndex::open(given, consumer, Executor::Local, monitor)?;
            if plan.ops[..plan.counted_ops()].iter().any(Op::is_random) {
                monitor.warn(
                    "the index holds the rows after decode_images, so each epoch has the same crops \
                     and flips; make decode_images the last step, and use the loader's transform"
                        .into(),
                );
            }
            let computed = Computed::new(index, &ops, monitor)?;
            builder.add_computed(&computed)?;
            // The user's code has given no batch.
            ops.retain(|_| !computed.output.fields().is_empty());
            (computed.schema.clone(), computed.output.clone(), Storage::Computed(computed.into()))
        } else {
            return Ok(None);
        };
        let (output, steps) = (output_schema(&ops, input)?, RowSteps::new(&ops));
        let (chunks, digest, mut rows) = (builder.chunks, builder.digest.digest128(), 0);
        let start = |chunk: &Chunk| {
            rows += chunk.rows.end - chunk.rows.start;
            rows - (chunk.rows.end - chunk.rows.start)
        };
        let (starts, passes) = (chunks.iter().map(start).collect(), AtomicU64::new(0));
        let most_cached = chunks.iter().map(|chunk| chunk.cached).max().unwrap_or(0);
        Ok(Some(Self {
            most_cached,
            dataset,
            scan,
            storage,
            schema,
            output,
            steps,
            chunks,
            starts,
            rows,
            digest,
            passes,
            hashes: 1,
        }))
    }

    pub fn number(&self, id: RowId) -> u64 {
        self.starts[id.chunk] + id.row
    }

    /// `number` must be below [`Self::rows`].
    pub fn locate(&self, number: u64) -> RowId {
        let chunk = self.starts.partition_point(|&start| start <= number) - 1;
        RowId { chunk, row: number - self.starts[chunk] }
    }

    /// The columns of numbers that are known to hold a null.
    pub fn numbers_with_nulls(&self, monitor: &dyn Monitor) -> Result<BTreeSet<String>> {
        let (plan, mut columns) = (self.dataset.plan(), BTreeSet::new());
        if !self.output.fields().iter().any(|field| is_number(field)) {
            return Ok(columns);
        }
        if let Some(shards) = &self.scan.files.shards {
            columns = shards.json_columns();
        } else if matches!(plan.source, Source::Files(_)) {
            let survey = self.scan.survey(usize::MAX, self.dataset.resources(), monitor)?;
            columns.extend(survey.into_iter().flat_map(|survey| survey.with_nulls));
        }
        let (counted, later) = plan.ops.split_at(plan.counted_ops());
        counted.iter().for_each(|op| op.note_nulls(&mut columns));
        if let Storage::Computed(computed) = &self.storage {
            // The count has seen these columns themselves.
            let has_seen_all =
                !computed.index.counting.has_schema() || !self.scan.files.format.has_row_counts();
            columns.retain(|_| !has_seen_all);
            columns.extend(computed.index.with_nulls.iter().cloned());
        }
        later.iter().for_each(|op| op.note_nulls(&mut columns));
        columns.retain(|name| self.output.fields().find(name).is_some_and(|it| is_number(it.1)));
        Ok(columns)
    }

    /// The room in the cache for reading so many lanes, in batches of so many rows.
    pub fn least_cache(&self, lanes: usize, batch_rows: u64) -> u64 {
        let all = self.chunks.iter().map(|chunk| chunk.cached).fold(0, u64::saturating_add);
        let batch = (all / self.rows.max(1)).saturating_mul(batch_rows);
        let windows = self.window_bytes().saturating_mul(2 * lanes as u64);
        windows.saturating_add(batch.saturating_mul(2)).min(all)
    }

    pub fn sizes(&self) -> Vec<ChunkSize> {
        let size = |c: &Chunk| ChunkSize { rows: c.rows.end - c.rows.start, bytes: c.bytes };
        self.chunks.iter().map(size).collect()
    }

    pub fn mean_row_bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.bytes).fold(0, u64::saturating_add) / self.rows.max(1)
    }

    /// The most bytes that the chunks of one window take in the cache.
    fn window_bytes(&self) -> u64 {
        let bytes = self.chunks.iter().map(|chunk| chunk.bytes).max().unwrap_or(0);
        (self.most_cached as f64 * Order::largest_window(bytes) as f64 / bytes.max(1) as f64) as u64
    }
}
