//! Makes a chunk's rows ready for random access: in place, by ranged reads, or through the cache.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use bytes::Bytes;
use shardmill_mds::Shard;
use shardmill_mds::index::FileEntry;
use shardmill_store::Location;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::cache::{Append, Cache};
use super::chunk_index::ChunkIndex;
use super::chunking::{Chunk, Storage};
use super::gather::decode_dictionaries;
use super::mapping::{Mapping, now};
use crate::exec::{Allowance, Pipeline};
use crate::source::mds::{RangedShard, Shards, damaged};
use crate::{Error, Monitor, Result, message};

/// How often a damaged chunk is fetched before it is reported.
const ATTEMPTS: usize = 3;

/// How much of a chunk is needed. All but an uncompressed shard are loaded whole in any case.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Extent {
    Whole,
    /// These samples of the shard, in order.
    Samples(Arc<[u64]>),
    /// Each sample is read when it is needed.
    Nothing,
}

pub(super) enum Loaded {
    Shard(Shard),
    Mapped(Shard, Arc<Mapping>),
    /// The samples that have been fetched, if any have, and the way to the others.
    Ranged(Option<Shard>, RangedShard),
    /// Each block with the number of its first row among the chunk's `rows`.
    Blocks(Vec<(u64, RecordBatch)>),
}

/// Whether it has a hash of at least 64 bits. A shorter one could be another shard's too.
fn is_named_by_hash(file: &FileEntry) -> bool {
    file.known_hashes().iter().any(|(_, hex)| hex.len() >= 16)
}

impl ChunkIndex {
    /// The part of a chunk's name in the cache that needs no request.
    pub(super) fn name(&self, chunk: &Chunk) -> Result<u128> {
        let files = &self.scan.files;
        let url = || Ok::<_, Error>(files.manifest.location(chunk.file)?.url());
        let content = match &self.storage {
            Storage::Shards(shards, _) => match shards.files(chunk.file)?.0 {
                raw if is_named_by_hash(&raw) => format!("{:?}", (raw.bytes, raw.hashes)),
                raw => url()? + &String::from_iter(raw.hashes.into_values()),
            },
            Storage::Parquet => {
                let (file, schema) = (files.identity(chunk.file)?, self.schema.to_string());
                format!("{:?}", (file, &files.options.file_column, &chunk.rows, schema))
            }
            Storage::Images(_) => url()?,
            Storage::Computed(computed) => computed.identity(chunk.file),
        };
        Ok(xxh3_128(content.as_bytes()))
    }

    pub(super) fn load(
        &self,
        (chunk, extent): (&Chunk, &Extent),
        cache: &Cache,
        allowance: &Allowance,
        monitor: &dyn Monitor,
    ) -> Result<Loaded> {
        let blocks = |first, fill: &dyn Fn(Take) -> Result<()>| {
            let name = format!("{:032x}", self.name(chunk)?);
            let stream = cache.get(&name, monitor, |append| self.write(append, fill))?;
            read_blocks(stream, first)
        };
        let attempt = || match &self.storage {
            Storage::Shards(shards, _) => {
                let location = self.scan.files.manifest.location(chunk.file)?;
                let loaded = self.load_shard(shards, (chunk, extent), &location, cache, monitor);
                loaded.map_err(|error| error.at(&location))
            }
            Storage::Parquet => {
                blocks(chunk.rows.start, &|take| self.decode(chunk, allowance, monitor, take))
            }
            Storage::Images(_) => Ok(Loaded::Blocks(Vec::new())),
            Storage::Computed(computed) => {
                blocks(0, &|take| computed.compute(chunk.file, allowance, monitor, take))
            }
        };
        // A function that gives other rows each time must not get through by chance.
        let attempts = if self.dataset.plan().is_native() { ATTEMPTS } else { 1 };
        let mut outcome = attempt();
        for _ in 1..attempts {
            if outcome.as_ref().is_err_and(|error| error.kind().may_be_bad_data()) {
                outcome = attempt();
            }
        }
        outcome
    }

    fn load_shard(
        &self,
        shards: &Shards,
        (chunk, extent): (&Chunk, &Extent),
        location: &Location,
        cache: &Cache,
        monitor: &dyn Monitor,
    ) -> Result<Loaded> {
        let fetch = || shards.load(chunk.file, location, self.hashes, self.dataset.resources());
        let ranged = || match chunk.has_ranges && *extent != Extent::Whole {
            true => shards.ranged(chunk.file, location, monitor),
            false => Ok(None),
        };
        if let Some(path) = location.local_path().filter(|_| chunk.cached == 0) {
            if let Some(ranged) = ranged()? {
                return Ok(Loaded::Ranged(None, ranged));
            }
            // Some mounts cannot map files. For any other cause, a fetch gives the proper error.
            let Ok((mapping, bytes)) = Mapping::open(path) else {
                return fetch().map(Loaded::Shard);
            };
            let shard = shards.mapped(chunk.file, location, bytes, self.hashes);
            return mapping.check(now()).and(shard).map(|shard| Loaded::Mapped(shard, mapping));
        }
        let mut name = format!("{:032x}", self.name(chunk)?);
        if !is_named_by_hash(&shards.files(chunk.file)?.0) {
            // Only the store can tell this shard from an earlier one at its URL.
            let stat = shards.find(chunk.file, location, monitor)?.stat;
            name += &format!("-{:x}-{:x}", stat.size, stat.version);
        }
        let shard = |bytes| Shard::new(bytes, chunk.file_rows as usize).map_err(damaged);
        if let Some(whole) = cache.find(&name)? {
            return shard(whole).map(Loaded::Shard);
        }
        match (ranged()?, extent) {
            (Some(ranged), Extent::Samples(wanted)) => {
                // The copy has not been checked against the hash, so it serves only this file.
                let label = format!("{:?}", (self.scan.files.identity(chunk.file)?, wanted));
                let name = format!("{name}-{:016x}", xxh3_64(label.as_bytes()));
                let fill = |append: Append| append(&ranged.sparse_copy(wanted, monitor)?.concat());
                Ok(Loaded::Ranged(Some(shard(cache.get(&name, monitor, fill)?)?), ranged))
            }
            (Some(ranged), _) => Ok(Loaded::Ranged(None, ranged)),
            (None, _) => shard(cache.get(&name, monitor, |append| append(fetch()?.bytes()))?)
                .map(Loaded::Shard),
        }
    }

    /// Writes the blocks that `fill` gives as an Arrow stream.
    fn write(&self, append: Append, fill: &dyn Fn(Take) -> Result<()>) -> Result<()> {
        let schema = decode_dictionaries(RecordBatch::new_empty(self.schema.clone()))?.schema();
        let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
        fill(&mut |block| {
            if block.num_rows() > 0 {
                writer.write(&decode_dictionaries(block)?)?;
                append(writer.get_ref())?;
                writer.get_mut().clear();
            }
            Ok(())
        })
    }

    fn decode(
        &self,
        chunk: &Chunk,
        allowance: &Allowance,
        monitor: &dyn Monitor,
        take: Take,
    ) -> Result<()> {
        let Chunk { file, rows, file_rows, .. } = chunk.clone();
        let (mut left, location) =
            (rows.end - rows.start, self.scan.files.manifest.location(file)?);
        let resources = *self.dataset.resources();
        let split = self.scan.split_rows(file, rows, file_rows, self.schema.clone(), resources);
        let mut blocks = Pipeline::new(split, allowance.clone());
        while left > 0 {
            let short = || Error::data("it holds fewer rows than its footer says").at(&location);
            let block = blocks.next(monitor)?.ok_or_else(short)?;
            for warning in block.tally.warnings {
                monitor.warn(message!["{location}: ", warning]);
            }
            let rows = left.min(block.data.num_rows() as u64);
            left -= rows;
            take(block.data.slice(0, rows as usize))?;
        }
        Ok(())
    }
}

type Take<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

fn read_blocks(stream: Bytes, mut first: u64) -> Result<Loaded> {
    let (mut stream, mut decoder, mut blocks) =
        (Buffer::from(stream), StreamDecoder::new(), Vec::new());
    while let Some(block) = decoder.decode(&mut stream)? {
        let rows = block.num_rows() as u64;
        blocks.push((first, block));
        first += rows;
    }
    Ok(Loaded::Blocks(blocks))
}
