//! Rows by their numbers, for a dataset whose row counts are known.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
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
use crate::plan::RowOrder;
use crate::source::{Consumer, conformed, typed_view};
use crate::{Dataset, Error, Monitor, Result, Size, counted};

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

/// The cache's folder and limit, where they are not the default.
pub(super) type CachePlace = (Option<PathBuf>, Option<Size>);

/// Holds no thread, and waits for no lock, so it can be inherited over `fork`.
pub struct RandomAccess {
    index: Arc<ChunkIndex>,
    /// Whether nested JSON is to be given in its type.
    is_typed: bool,
    cache: CachePlace,
    /// How much of a shard is loaded for a sample.
    extent: Extent,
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
            is_typed: consumer == Consumer::Arrow,
            ..Self::new(index.into(), (None, None), Extent::Nothing)
        }))
    }

    pub(super) fn new(index: Arc<ChunkIndex>, cache: CachePlace, extent: Extent) -> Self {
        Self { index, is_typed: false, cache, extent, kept: Mutex::default() }
    }

    pub fn rows(&self) -> u64 {
        self.index.rows
    }

    pub fn schema(&self) -> SchemaRef {
        self.index.output.clone()
    }

    pub fn take(&self, numbers: &[u64], monitor: &dyn Monitor) -> Result<RecordBatch> {
        self.index.dataset.warn_of_file_order(RowOrder::Kept, monitor);
        let mut batch = self.with_rows(numbers, monitor, |rows| {
            let batch = self.index.assemble(rows, monitor);
            mappings(rows).iter().try_for_each(|mapping| mapping.check(now())).and(batch)
        })?;
        if batch.schema_ref().fields() != self.index.output.fields() {
            batch = conformed(batch, &self.index.output)?;
        }
        if self.is_typed { typed_view(&batch, |_| true) } else { Ok(batch) }
    }

    pub(super) fn with_rows<T>(
        &self,
        numbers: &[u64],
        monitor: &dyn Monitor,
        consume: impl FnOnce(&[LoadedRow]) -> Result<T>,
    ) -> Result<T> {
        let index = &*self.index;
        if let Some(number) = numbers.iter().find(|&&number| number >= index.rows) {
            return Err(Error::usage(format!(
                "there is no row {number} in {}",
                counted(index.rows, "row")
            )));
        }
        let ids = Vec::from_iter(numbers.iter().map(|&number| index.locate(number)));
        let fetches = self.fetch(&ids, monitor)?;
        let rows = ids.iter().zip(&fetches).map(|(&id, fetch)| {
            Ok(LoadedRow { index, id, round: Default::default(), loaded: fetch.loaded()? })
        });
        consume(&rows.collect::<Result<Vec<_>>>()?)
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
        let (folder, limit) = (self.cache.0.as_deref(), self.cache.1);
        let cache = Cache::new(folder, limit, Box::new(|names| vec![None; names.len()]));
        let (pool, warnings) =
            (Pool::new(self.index.dataset.resources()), Arc::<Warnings>::default());
        let mut fetcher = Prefetcher::new(
            vec![self.index.clone()],
            cache,
            (pool, *self.index.dataset.resources()),
            warnings.clone(),
        );
        let fetch = |(id, known): (&RowId, Option<_>)| {
            known.unwrap_or_else(|| fetcher.request(0, id.chunk, self.extent.clone()))
        };
        let fetches = Vec::from_iter(ids.iter().zip(known).map(fetch));
        fetcher.wait(fetches.iter(), monitor)?;
        warnings.tell(monitor);
        if let Ok(mut kept) = self.kept.try_lock() {
            let most = limit.map_or(u64::MAX, |limit| limit.0 / 2).min(MOST_KEPT_BYTES);
            for (id, fetch) in ids.iter().zip(&fetches) {
                let is_ranged = matches!(fetch.loaded()?, Loaded::Ranged(..));
                kept.add(
                    id.chunk,
                    fetch,
                    if is_ranged { 0 } else { self.index.chunks[id.chunk].bytes },
                    most,
                );
            }
        }
        Ok(fetches)
    }
}

impl Kept {
    fn add(&mut self, chunk: usize, fetch: &Arc<PendingFetch>, bytes: u64, most: u64) {
        if self.chunks.insert(chunk, fetch.clone()).is_some() {
            return;
        }
        let bytes = bytes.max(LEAST_KEPT_BYTES);
        while self.bytes + bytes > most
            && let Some((oldest, size)) = self.by_age.pop_front()
        {
            self.chunks.remove(&oldest);
            self.bytes -= size;
        }
        self.by_age.push_back((chunk, bytes));
        self.bytes += bytes;
    }
}
