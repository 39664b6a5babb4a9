//! Reads single samples of an uncompressed shard. Only a whole shard can be checked against its
//! hash, so these reads are held to the version of the file that the index describes.

use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use shardmill_store::{File, Location, Stat};

use super::load::ShardFile;
use super::pins::Pin;
use super::{REWRITE, Shards};
use crate::exec::{KeptOpen, OpenFiles, wait};
use crate::{Error, Monitor, Result};

const CONCURRENT_READS: usize = 32;

/// Opening a local shard takes as long as reading a sample of it.
static OPEN: OpenFiles = OpenFiles::new();

pub(crate) struct RangedShard {
    open: Option<(File, KeptOpen)>,
    location: Location,
    stat: Stat,
    samples: u64,
}

impl Shards {
    /// `None` if the index has been replaced, since only a hash then tells whether the shard has too,
    /// and if the server would send the whole shard for each range.
    pub fn ranged(
        &self,
        index: usize,
        location: &Location,
        monitor: &dyn Monitor,
    ) -> Result<Option<RangedShard>> {
        let ShardFile { location, stat, .. } = self.find(index, location, monitor)?;
        let (shard, file) = (&self.0[index], &self.0[index].layout.index);
        let is_known = shard.pin != Pin::Hashed
            || wait(monitor, file.location().stat())?? == Some(file.stat());
        let is_ranged = is_known && wait(monitor, location.has_ranges())??;
        let place = location.local_path().filter(|_| is_ranged).and_then(|_| OPEN.one_more());
        let open = place.map(|place| location.open(stat).map(|file| (file, place))).transpose()?;
        Ok(is_ranged.then_some(RangedShard { open, location, stat, samples: shard.samples }))
    }
}

/// The bytes that hold the offsets of these samples, and the end of the last.
fn table(samples: Range<u64>) -> Range<u64> {
    4 * (samples.start + 1)..4 * (samples.end + 2)
}

impl RangedShard {
    pub fn is_local(&self) -> bool {
        self.location.local_path().is_some()
    }

    fn offsets(&self, table: &[u8], first: u64) -> Result<Vec<u64>> {
        let offsets =
            Vec::from_iter(table.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it).into()));
        let room = 4 * (self.samples + 2)..=self.stat.size;
        if offsets.is_sorted() && offsets.iter().all(|offset| room.contains(offset)) {
            return Ok(offsets);
        }
        let cause = format!("an offset from sample {first} on is out of place; {REWRITE}");
        Err(Error::data(cause).at(&self.location))
    }

    /// Blocks until it has the sample.
    pub fn read(&self, sample: u64) -> Result<Bytes> {
        let kept = self.open.as_ref().map(|open| Ok(open.0.clone()));
        let file = kept.unwrap_or_else(|| self.location.open(self.stat))?;
        let offsets = self.offsets(&file.read_at(table(sample..sample + 1))?, sample)?;
        Ok(file.read_at(offsets[0]..offsets[1])?)
    }

    pub async fn fetch(&self, sample: u64) -> Result<Bytes> {
        let table = self.location.read_range(self.stat, table(sample..sample + 1)).await?;
        let offsets = self.offsets(&table, sample)?;
        Ok(self.location.read_range(self.stat, offsets[0]..offsets[1]).await?)
    }

    /// The parts of a shard in which all samples but the `wanted`, which are in order, are empty.
    pub fn sparse_copy(&self, wanted: &[u64], monitor: &dyn Monitor) -> Result<Vec<Bytes>> {
        let read = |range| self.location.read_range(self.stat, range);
        let offsets = self.offsets(&wait(monitor, read(table(0..self.samples)))??, 0)?;
        let bytes = |first: u64, last: u64| offsets[first as usize]..offsets[last as usize + 1];
        let mut end = 4 * (self.samples + 2);
        let mut head = Vec::from_iter([self.samples, end].map(|it| (it as u32).to_le_bytes()));
        for sample in 0..self.samples {
            let Range { start, end: stop } = bytes(sample, sample);
            end += wanted.binary_search(&sample).map_or(0, |_| stop - start);
            head.push((end as u32).to_le_bytes());
        }
        let runs = wanted.chunk_by(|a, b| a + 1 == *b).map(|run| bytes(run[0], run[run.len() - 1]));
        let reads = stream::iter(runs.map(read)).buffered(CONCURRENT_READS);
        let mut parts: Vec<Bytes> = wait(monitor, reads.try_collect())??;
        parts.insert(0, head.into_flattened().into());
        Ok(parts)
    }
}
