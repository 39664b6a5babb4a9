//! Rows by their numbers, for a dataset whose row counts are known.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::assemble::{LoadedRow, mappings};
use super::cache::Cache;
use super::chunk::{Extent, Loaded};
use super::chunk_index::ChunkIndex;
use super::fetch::{PendingFetch, Prefetcher};
use super::mapping::now;
use super::order::RowId;
use super::samples::Arrays;
use crate::exec::{Pool, Warnings};
use crate::source::{Block, Consumer, Wanted, conform, typed_view};
use crate::{Dataset, Error, Monitor, Result, counted};

/// How much of the cache stays mapped. A shard that is read by ranges counts as the least.
const MOST_KEPT_BYTES: u64 = 2 << 30;
const LEAST_KEPT_BYTES: u64 = 64 << 10;

/// The chunks that were loaded last.
#[derive(Default)]
struct Kept {
    chunks: HashMap<usize, Arc<PendingFetch>>,
    by_age: VecDeque<(usize, u64)>,
    bytes: u64,
}

/// Holds no thread, and waits for no lock, so it can be inherited over `fork`.
pub struct RandomAccess {
    index: Arc<ChunkIndex>,
    /// Whether nested JSON is to be given in its type.
    is_typed: bool,
    kept: Mutex<Kept>,
}

impl RandomAccess {
    /// `None` if the dataset's row counts are unknown.
    pub fn of(
        dataset: &Dataset,
        consumer: Consumer,
        monitor: &dyn Monitor,
    ) -> Result<Option<Self>> {
        let index = ChunkIndex::of(dataset, (consumer, Arrays::Typed), monitor)?;
        Ok(index.map(|index| Self {
            index: index.into(),
            is_typed: consumer == Consumer::Arrow,
            kept: Mutex::default(),
        }))
    }

    pub fn rows(&self) -> u64 {
        self.index.rows
    }

    pub fn schema(&self) -> SchemaRef {
        self.index.output.clone()
    }

    pub fn take(&self, numbers: &[u64], monitor: &dyn Monitor) -> Result<RecordBatch> {
        let index = &*self.index;
        if let Some(number) = numbers.iter().find(|&&number| number >= index.rows) {
            return Err(Error::usage(format!(
                "there is no row {number} in {}",
                counted(index.rows, "row")
            )));
        }
        let ids = Vec::from_iter(numbers.iter().map(|&number| index.locate(number)));
        let fetches = self.fetch(&ids, monitor)?;
        let rows = ids
            .iter()
            .zip(&fetches)
            .map(|(&id, fetch)| Ok(LoadedRow { index, id, loaded: fetch.loaded()? }));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let batch = index.assemble(&rows, monitor);
        mappings(&rows).iter().try_for_each(|mapping| mapping.check(now()))?;
        let mut batch = batch?;
        if batch.schema_ref().fields() != index.output.fields() {
            batch = conform(Block::new(batch, 0), &Wanted::exactly(self.schema()))?.data;
        }
        if self.is_typed { typed_view(&batch, |_| true) } else { Ok(batch) }
    }

    /// The chunk of each row.
    fn fetch(&self, ids: &[RowId], monitor: &dyn Monitor) -> Result<Vec<Arc<PendingFetch>>> {
        let kept = self.kept.try_lock().ok();
        let known =
            Vec::from_iter(ids.iter().map(|id| kept.as_ref()?.chunks.get(&id.chunk).cloned()));
        drop(kept);
        if known.iter().all(Option::is_some) {
            return Ok(known.into_iter().flatten().collect());
        }
        let cache = Cache::new(None, None, Box::new(|names| vec![None; names.len()]));
        let (pool, warnings) =
            (Pool::new(self.index.dataset.resources()), Arc::<Warnings>::default());
        let mut fetcher = Prefetcher::new(
            vec![self.index.clone()],
            cache,
            (pool, *self.index.dataset.resources()),
            warnings.clone(),
        );
        let fetch = |(id, known): (&RowId, Option<_>)| {
            known.unwrap_or_else(|| fetcher.request(0, id.chunk, Extent::Nothing))
        };
        let fetches = Vec::from_iter(ids.iter().zip(known).map(fetch));
        fetcher.wait(fetches.iter(), monitor)?;
        warnings.tell(monitor);
        if let Ok(mut kept) = self.kept.try_lock() {
            for (id, fetch) in ids.iter().zip(&fetches) {
                let is_ranged = matches!(fetch.loaded()?, Loaded::Ranged(..));
                kept.add(
                    id.chunk,
                    fetch,
                    if is_ranged { 0 } else { self.index.chunks[id.chunk].bytes },
                );
            }
        }
        Ok(fetches)
    }
}

impl Kept {
    fn add(&mut self, chunk: usize, fetch: &Arc<PendingFetch>, bytes: u64) {
        if self.chunks.insert(chunk, fetch.clone()).is_some() {
            return;
        }
        let bytes = bytes.max(LEAST_KEPT_BYTES);
        while self.bytes + bytes > MOST_KEPT_BYTES
            && let Some((oldest, size)) = self.by_age.pop_front()
        {
            self.chunks.remove(&oldest);
            self.bytes -= size;
        }
        self.by_age.push_back((chunk, bytes));
        self.bytes += bytes;
    }
}
