//! Shards that do not fit the memory budget.
//!
//! A shard starts with the offsets of all its samples, so none can be put in its place before the
//! last is known. Until then they wait in files of their own, in the destination.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use shardmill_mds::index::ShardEntry;
use shardmill_mds::{Codec, FileHasher, Layout};
use shardmill_store::{Condition, Location, Stat};

use super::shard::OpenShard;
use crate::exec::{BLOCK_BYTES, InFlight, Pool, wait};
use crate::sink::file::Outlet;
use crate::{Monitor, Result};

/// Such a shard is held in segments as large as the budget allows, and no smaller than this.
pub(super) const LEAST_SEGMENT_BYTES: usize = 16 << 20;

/// A file with the sizes of some samples, as 32-bit numbers, and then the samples. Dropping it deletes
/// the file.
pub(super) struct Segment {
    place: Location,
    stat: Stat,
    samples: usize,
}

impl Segment {
    pub fn write(shard: OpenShard, place: Location) -> Result<Self> {
        let sizes = Vec::from_iter(shard.sizes().flat_map(|size| (size as u32).to_le_bytes()));
        let samples = sizes.len() / 4;
        let parts = [Bytes::from(sizes)].into_iter().chain(shard.into_bytes()).collect();
        // A write to a local disk cannot be called off.
        let stat = wait(&(), place.put(parts, Condition::Any))??;
        Ok(Self { place, stat, samples })
    }

    fn sample_bytes(&self) -> Range<u64> {
        4 * self.samples as u64..self.stat.size
    }

    fn sizes(&self) -> Result<impl Iterator<Item = usize>> {
        let mut sizes = self.place.open(self.stat)?.read_at(0..self.sample_bytes().start)?;
        Ok((0..self.samples).map(move |_| sizes.get_u32_le() as usize))
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // The job's sweep deletes what is left.
        wait(&(), self.place.delete()).ok();
    }
}

/// Writes the shard that the segments make, with the bytes that [`OpenShard::pack`] would give.
pub(super) fn store(
    segments: Vec<Segment>,
    (name, mut outlet): (String, Outlet),
    (layout, pool): (&Arc<Layout>, &Pool),
    monitor: &dyn Monitor,
) -> Result<ShardEntry> {
    let count = segments.iter().map(|segment| segment.samples).sum();
    let mut offset = layout.header_size(count);
    let samples = segments.iter().map(Segment::sample_bytes);
    let size = offset + samples.map(|bytes| (bytes.end - bytes.start) as usize).sum::<usize>();
    let write = || {
        let mut file = ShardFile::new(&mut outlet, size, layout, pool, monitor)?;
        file.write([count, offset].map(|it| (it as u32).to_le_bytes()).concat().into())?;
        for segment in &segments {
            let mut offsets = Vec::new();
            Layout::write_offsets(segment.sizes()?, &mut offset, &mut offsets);
            file.write(offsets.into())?;
        }
        file.write(layout.config().to_vec().into())?;
        for segment in segments {
            let mut reader = segment.place.open(segment.stat)?.reader(segment.sample_bytes(), 0);
            while reader.position() < segment.stat.size {
                file.write(reader.next_bytes(BLOCK_BYTES)?)?;
            }
        }
        file.finish(name, count, layout)
    };
    write().inspect_err(|_| outlet.abort())
}

/// Hashes, compresses and stores a shard's bytes as they come.
struct ShardFile<'a> {
    outlet: &'a mut Outlet,
    monitor: &'a dyn Monitor,
    raw: FileHasher,
    compression: Option<Compression<'a>>,
}

struct Compression<'a> {
    codec: Codec,
    pool: &'a Pool,
    /// The lengths of the pieces that are not full yet, the next one last.
    coming: Vec<usize>,
    filling: Vec<u8>,
    compressing: InFlight<Bytes>,
    stored_lengths: Vec<usize>,
    zip: FileHasher,
}

impl<'a> ShardFile<'a> {
    fn new(
        outlet: &'a mut Outlet,
        size: usize,
        layout: &Layout,
        pool: &'a Pool,
        monitor: &'a dyn Monitor,
    ) -> Result<Self> {
        let compression = layout.codec().map(|codec| Compression {
            codec,
            pool,
            coming: codec.pieces(size).iter().rev().map(Range::len).collect(),
            filling: Vec::new(),
            compressing: InFlight::default(),
            stored_lengths: Vec::new(),
            zip: layout.hasher(),
        });
        let mut file = Self { outlet, monitor, raw: layout.hasher(), compression };
        if let Some(compression) = &mut file.compression {
            compression.append(compression.codec.opening(size), file.outlet, monitor)?;
        }
        Ok(file)
    }

    fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        self.raw.update(&bytes);
        let Some(compression) = &mut self.compression else {
            return self.outlet.write(bytes, self.monitor);
        };
        while let Some(&length) = compression.coming.last().filter(|_| !bytes.is_empty()) {
            let room = length - compression.filling.len();
            compression.filling.reserve_exact(room);
            compression.filling.extend_from_slice(&bytes.split_to(room.min(bytes.len())));
            if compression.filling.len() == length {
                compression.start_piece();
                compression.collect(compression.pool.threads(), self.outlet, self.monitor)?;
            }
        }
        Ok(())
    }

    fn finish(self, name: String, samples: usize, layout: &Layout) -> Result<ShardEntry> {
        let mut zip = None;
        if let Some(mut compression) = self.compression {
            compression.collect(0, self.outlet, self.monitor)?;
            let closing = compression.codec.closing(&compression.stored_lengths);
            compression.append(closing, self.outlet, self.monitor)?;
            zip = Some(compression.zip.finish(layout.stored_name(&name)));
        }
        self.outlet.finish(self.monitor)?;
        Ok(layout.entry(samples as u64, self.raw.finish(name), zip))
    }
}

impl Compression<'_> {
    fn start_piece(&mut self) {
        let (codec, piece) = (self.codec, std::mem::take(&mut self.filling));
        self.compressing.push(self.pool.run(move || Ok(codec.compress_piece(&piece)?)).boxed());
        self.coming.pop();
    }

    /// Appends the pieces that are ready, and waits for more until `most` are left.
    fn collect(&mut self, most: usize, outlet: &mut Outlet, monitor: &dyn Monitor) -> Result<()> {
        while let Some(piece) = self.compressing.pop(most, usize::MAX, monitor)? {
            self.stored_lengths.push(piece.len());
            self.append(piece, outlet, monitor)?;
        }
        Ok(())
    }

    fn append(&mut self, bytes: Bytes, outlet: &mut Outlet, monitor: &dyn Monitor) -> Result<()> {
        self.zip.update(&bytes);
        outlet.write(bytes, monitor)
    }
}
