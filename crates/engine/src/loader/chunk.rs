//! Makes a chunk's rows ready for random access: in place, or through the cache.

use std::fs::File;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use shardmill_mds::Shard;
use shardmill_store::Location;
use xxhash_rust::xxh3::xxh3_128;

use super::cache::{self, Append, Cache};
use super::chunk_index::{Chunk, ChunkIndex};
use super::gather::{decode_dictionaries, gather};
use crate::exec::{Allowance, Pipeline};
use crate::source::mds::{Shards, damaged};
use crate::{Error, Monitor, Result, message};

/// How often a damaged chunk is fetched before it is reported.
const ATTEMPTS: usize = 3;

pub(super) enum Loaded {
    Shard(Shard),
    /// Each block with the number of its first row in the chunk.
    Blocks(Vec<(u64, RecordBatch)>),
}

impl ChunkIndex {
    /// The part of a chunk's name in the cache that needs no request.
    pub(super) fn name(&self, chunk: &Chunk) -> Result<String> {
        let files = &self.scan.files;
        let url = || Ok::<_, Error>(files.manifest.location(chunk.file)?.url());
        let content = match files.shards.as_ref().map(|all| all.files(chunk.file)).transpose()? {
            Some((raw, _)) if !raw.known_hashes().is_empty() => {
                format!("{:?}", (raw.bytes, raw.hashes))
            }
            Some(_) => url()?,
            None => {
                let (manifest, schema) = (&files.manifest, self.schema.to_string());
                let added = (manifest.listed_name(chunk.file), &files.options.file_column);
                let version = manifest.stat(chunk.file).version;
                format!("{:?}", (url()?, added, version, &chunk.rows, schema))
            }
        };
        Ok(format!("{:032x}", xxh3_128(content.as_bytes())))
    }

    pub(super) fn load(
        &self,
        chunk: &Chunk,
        cache: &Cache,
        allowance: &Allowance,
        monitor: &dyn Monitor,
    ) -> Result<Loaded> {
        let location = self.scan.files.manifest.location(chunk.file)?;
        let attempt = || match &self.scan.files.shards {
            Some(shards) => self
                .load_shard(shards, chunk, &location, cache, monitor)
                .map_err(|error| error.at(&location)),
            None => self.load_blocks(chunk, cache, allowance, monitor),
        };
        let mut outcome = attempt();
        for _ in 1..ATTEMPTS {
            if outcome.as_ref().is_err_and(|error| error.kind().may_be_bad_data()) {
                outcome = attempt();
            }
        }
        outcome
    }

    fn load_shard(
        &self,
        shards: &Shards,
        chunk: &Chunk,
        location: &Location,
        cache: &Cache,
        monitor: &dyn Monitor,
    ) -> Result<Loaded> {
        let fetch = || shards.load(chunk.file, location, 1, &self.resources);
        if let Some(path) = location.local_path().filter(|_| chunk.cached == 0) {
            return Ok(Loaded::Shard(match File::open(path).and_then(|file| cache::map(&file)) {
                Ok(bytes) => shards.mapped(chunk.file, location, bytes)?,
                // Some mounts cannot map files. For any other cause, this gives the proper error.
                Err(_) => fetch()?,
            }));
        }
        let mut name = self.name(chunk)?;
        if shards.files(chunk.file)?.0.known_hashes().is_empty() {
            // Only the store can tell this shard from an earlier one at its URL.
            let stat = shards.find(chunk.file, location, monitor)?.stat;
            name += &format!("-{:x}-{:x}", stat.size, stat.version);
        }
        let bytes = cache.get(&name, monitor, |append| append(fetch()?.bytes()))?;
        Ok(Loaded::Shard(Shard::new(bytes, chunk.file_rows as usize).map_err(damaged)?))
    }

    fn load_blocks(
        &self,
        chunk: &Chunk,
        cache: &Cache,
        allowance: &Allowance,
        monitor: &dyn Monitor,
    ) -> Result<Loaded> {
        let fill = |append: Append| self.decode(chunk, allowance, monitor, append);
        let mut stream = Buffer::from(cache.get(&self.name(chunk)?, monitor, fill)?);
        let (mut decoder, mut blocks, mut rows) = (StreamDecoder::new(), Vec::new(), 0);
        while let Some(block) = decoder.decode(&mut stream)? {
            let first = rows;
            rows += block.num_rows() as u64;
            blocks.push((first, block));
        }
        Ok(Loaded::Blocks(blocks))
    }

    /// Writes the chunk as an Arrow stream, a block at a time.
    fn decode(
        &self,
        chunk: &Chunk,
        allowance: &Allowance,
        monitor: &dyn Monitor,
        append: Append,
    ) -> Result<()> {
        let Chunk { file, rows, file_rows, .. } = chunk.clone();
        let (mut left, location) =
            (rows.end - rows.start, self.scan.files.manifest.location(file)?);
        let split =
            self.scan.split_rows(file, rows, file_rows, self.schema.clone(), self.resources);
        let mut blocks = Pipeline::new(split, allowance.clone());
        let schema = decode_dictionaries(RecordBatch::new_empty(self.schema.clone()))?.schema();
        let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
        while left > 0 {
            let short = || Error::data("it holds fewer rows than its footer says").at(&location);
            let block = blocks.next(monitor)?.ok_or_else(short)?;
            for warning in block.tally.warnings {
                monitor.warn(message!["{location}: ", warning]);
            }
            let rows = left.min(block.data.num_rows() as u64);
            left -= rows;
            if rows > 0 {
                writer.write(&decode_dictionaries(block.data.slice(0, rows as usize))?)?;
                append(writer.get_ref())?;
                writer.get_mut().clear();
            }
        }
        Ok(())
    }

    /// Copies rows out of loaded chunks. Each is counted within its chunk.
    pub(super) fn assemble(&self, rows: &[(&Chunk, &Loaded, u64)]) -> Result<RecordBatch> {
        let (mut samples, mut picks) = (Vec::new(), Vec::new());
        for &(chunk, loaded, row) in rows {
            match loaded {
                Loaded::Shard(shard) => {
                    samples.push((chunk.file, shard.sample((chunk.rows.start + row) as usize)));
                }
                Loaded::Blocks(blocks) => {
                    let (first, block) =
                        &blocks[blocks.partition_point(|block| block.0 <= row) - 1];
                    picks.push((block, (row - first) as usize));
                }
            }
        }
        let Some(decoders) = &self.decoders else { return gather(&self.schema, picks) };
        let manifest = &self.scan.files.manifest;
        let stored = decoders.decode(&samples).or_else(|error| {
            let (chunk, _, row) = rows[error.row.unwrap_or(0)];
            let location = manifest.location(chunk.file)?;
            Err(Error::from(error).at(format!("{location} sample {}", chunk.rows.start + row)))
        })?;
        decoders.with_file_column(stored, samples.iter().map(|sample| manifest.location(sample.0)))
    }
}
