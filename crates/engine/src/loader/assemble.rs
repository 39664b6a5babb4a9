//! Copies rows out of loaded chunks into a batch of their own.

use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::chunk::Loaded;
use super::chunk_index::ChunkIndex;
use super::chunking::{Chunk, Storage};
use super::gather::gather;
use super::image_files::{self, CONCURRENT_READS};
use super::mapping::Mapping;
use super::order::RowId;
use super::order_reader::Pick;
use crate::exec::wait;
use crate::ops::Round;
use crate::source::mds::RangedShard;
use crate::{Error, Monitor, Result};

#[derive(Clone, Copy)]
pub(super) struct LoadedRow<'a> {
    pub index: &'a ChunkIndex,
    pub id: RowId,
    pub round: Round,
    pub loaded: &'a Loaded,
}

impl<'a> LoadedRow<'a> {
    pub fn of(pick: &'a Pick, sources: &'a [Arc<ChunkIndex>]) -> Result<Self> {
        let (index, loaded) = (&sources[pick.source], pick.fetch.loaded()?);
        Ok(Self { index, id: pick.id, round: pick.round, loaded })
    }

    pub fn chunk(&self) -> &'a Chunk {
        &self.index.chunks[self.id.chunk]
    }

    /// Its number within its file or part.
    fn place(&self) -> u64 {
        self.chunk().rows.start + self.id.row
    }

    /// Where it is stored, for a message.
    pub fn sample_name(&self) -> Result<String> {
        let (file, place) = (self.chunk().file, self.place());
        let location = |file| self.index.scan.files.manifest.location(file);
        Ok(match &self.index.storage {
            Storage::Shards(..) => format!("{} sample {place}", location(file)?),
            Storage::Parquet => format!("{} row {}", location(file)?, place + 1),
            Storage::Images(_) => location(place as usize)?.to_string(),
            Storage::Computed(computed) => computed.place(file),
        })
    }

    /// The sample, or else the shard from which it has to be read.
    fn sample(&self) -> Result<&'a [u8], &'a RangedShard> {
        let place = self.place() as usize;
        match self.loaded {
            Loaded::Shard(shard) | Loaded::Mapped(shard, _) => Ok(shard.sample(place)),
            Loaded::Ranged(some, rest) => some
                .as_ref()
                .map(|shard| shard.sample(place))
                .filter(|it| !it.is_empty())
                .ok_or(rest),
            Loaded::Blocks(_) => Ok(&[]),
        }
    }
}

/// The mapped files that these rows come from.
pub(super) fn mappings(rows: &[LoadedRow]) -> Vec<Arc<Mapping>> {
    let mut all = Vec::<Arc<Mapping>>::new();
    for row in rows {
        // Rows come by lanes, so a repeat is near. One that is missed costs nothing but its place.
        if let Loaded::Mapped(_, mapping) = row.loaded
            && !all.iter().rev().take(8).any(|known| Arc::ptr_eq(known, mapping))
        {
            all.push(mapping.clone());
        }
    }
    all
}

/// The samples that no chunk holds, in order.
fn read_missing(rows: &[LoadedRow], monitor: &dyn Monitor) -> Result<Vec<Bytes>> {
    let is_ranged = |row: &&LoadedRow| matches!(row.loaded, Loaded::Ranged(..));
    let missing =
        rows.iter().filter(is_ranged).filter_map(|row| Some((row.sample().err()?, row.place())));
    let missing = Vec::from_iter(missing);
    if missing.iter().all(|(shard, _)| shard.is_local()) {
        return missing.into_iter().map(|(shard, sample)| shard.read(sample)).collect();
    }
    let reads = stream::iter(missing).map(|(shard, sample)| shard.fetch(sample));
    wait(monitor, reads.buffered(CONCURRENT_READS).try_collect())?
}

/// Gives `consume` the bytes of each row's MDS sample.
pub(super) fn with_samples<T>(
    rows: &[LoadedRow],
    monitor: &dyn Monitor,
    consume: impl FnOnce(&[&[u8]]) -> Result<T>,
) -> Result<T> {
    let missing = read_missing(rows, monitor)?;
    let mut missing = missing.iter().map(|sample| &sample[..]);
    let samples = rows.iter().map(|row| row.sample().ok().or_else(|| missing.next()));
    consume(&Vec::from_iter(samples.map(Option::unwrap_or_default)))
}

impl ChunkIndex {
    /// Whether [`Self::assemble`] can be given the other's rows too.
    pub(super) fn assembles_like(&self, other: &Self) -> bool {
        let is_stored_alike = match (&self.storage, &other.storage) {
            (Storage::Shards(_, own), Storage::Shards(_, other)) => {
                own.only_columns.is_some() && own.only_columns == other.only_columns
            }
            (Storage::Shards(..) | Storage::Images(_), _)
            | (_, Storage::Shards(..) | Storage::Images(_)) => false,
            _ => true,
        };
        let has_no_steps = self.steps.is_empty() && other.steps.is_empty();
        is_stored_alike && has_no_steps && self.schema.fields() == other.schema.fields()
    }

    pub(super) fn assemble(
        &self,
        rows: &[LoadedRow],
        monitor: &dyn Monitor,
    ) -> Result<RecordBatch> {
        let key = |row: usize| rows[row].round.key(self.number(rows[row].id).into());
        let placed = |error: Error, row: usize| {
            let error = error.at(format!("the dataset's row {}", self.number(rows[row].id)));
            rows[row].sample_name().into_iter().fold(error, Error::at)
        };
        self.steps.apply(self.stored_rows(rows, monitor)?, key, placed, monitor)
    }

    fn stored_rows(&self, rows: &[LoadedRow], monitor: &dyn Monitor) -> Result<RecordBatch> {
        if let Storage::Images(images) = &self.storage {
            let files = rows.iter().map(|row| self.scan.files.file(row.place() as usize, 0..0));
            return image_files::read(
                images,
                &files.collect::<Result<Vec<_>>>()?,
                &self.schema,
                monitor,
            );
        }
        let Storage::Shards(_, decoders) = &self.storage else {
            let picks = rows.iter().filter_map(|row| {
                let (Loaded::Blocks(blocks), place) = (row.loaded, row.place()) else {
                    return None;
                };
                let (first, block) = &blocks[blocks.partition_point(|block| block.0 <= place) - 1];
                Some((block, (place - first) as usize))
            });
            return gather(&self.schema, picks);
        };
        let stored = with_samples(rows, monitor, |samples| {
            let files = rows.iter().map(|row| row.chunk().file);
            decoders.decode(&Vec::from_iter(files.zip(samples.iter().copied()))).or_else(|error| {
                let place = rows[error.row.unwrap_or(0)].sample_name()?;
                Err(Error::from(error).at(place))
            })
        })?;
        let file = |row: &LoadedRow| row.index.scan.files.manifest.location(row.chunk().file);
        decoders.with_file_column(stored, rows.iter().map(file))
    }
}
