//! Gives the decoder the bytes of its column chunks, with bounded read-ahead for each.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use shardmill_store::{File, Reader, StoreError};

use crate::exec::lock;

/// Neighbouring chunks are fetched together, and whole, up to this size.
const SMALL_BYTES: u64 = 1 << 20;
const LARGEST_GAP: u64 = 16 << 10;
/// Divided among the large chunks of a split by their sizes.
const AHEAD_BYTES: u64 = 16 << 20;

/// Pages below this size are copied out of what was fetched, since views into an uncompressed
/// page would keep all of that alive.
const SMALL_PAGE: usize = 64 << 10;
/// Pages above this size get room to expand in, which is enough for data that hardly compresses.
const HUGE_PAGE: usize = 8 << 20;

/// The ranges to fetch, each with the most of it that is held at a time.
pub(super) fn extents(mut chunks: Vec<Range<u64>>) -> Vec<(Range<u64>, u64)> {
    chunks.sort_by_key(|chunk| chunk.start);
    chunks.dedup_by(|next, last| {
        let joins = next.start <= last.end + LARGEST_GAP && next.end - last.start <= SMALL_BYTES;
        if joins {
            last.end = last.end.max(next.end);
        }
        joins
    });
    let total: u64 = chunks.iter().map(|chunk| chunk.end - chunk.start).sum();
    let held = |chunk: Range<u64>| {
        let size = chunk.end - chunk.start;
        let share = (size as f64 / total as f64 * AHEAD_BYTES as f64) as u64;
        (chunk, share.max(SMALL_BYTES).min(size))
    };
    chunks.into_iter().map(held).collect()
}

enum Extent {
    Whole(Bytes),
    Streaming(Reader),
}

#[derive(Clone)]
pub(super) struct PageFetcher(Arc<FetchState>);

struct FetchState {
    file: File,
    extents: Vec<(Range<u64>, Mutex<Extent>)>,
    /// The decoder turns errors into text, so the store's own is kept here.
    failure: OnceLock<StoreError>,
}

impl PageFetcher {
    pub fn start(file: File, data: Option<Bytes>, extents: &[(Range<u64>, u64)]) -> Self {
        let start = |(range, ahead): &(Range<u64>, u64)| {
            let reader = file.reader(range.clone(), *ahead as usize);
            (range.clone(), Mutex::new(Extent::Streaming(reader)))
        };
        let extents = match data {
            Some(data) => vec![(0..file.size(), Mutex::new(Extent::Whole(data)))],
            None => extents.iter().map(start).collect(),
        };
        Self(Arc::new(FetchState { file, extents, failure: OnceLock::new() }))
    }

    pub fn failure(&self) -> Option<StoreError> {
        self.0.failure.get().cloned()
    }

    fn bytes_at(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let end = start.checked_add(length as u64).filter(|&end| end <= self.len());
        let end = end.ok_or_else(|| ParquetError::EOF("a page lies outside the file".into()))?;
        self.fetch(start..end).map_err(|error| {
            ParquetError::General(self.0.failure.get_or_init(|| error).to_string())
        })
    }

    fn fetch(&self, wanted: Range<u64>) -> Result<Bytes, StoreError> {
        let FetchState { file, extents, .. } = &*self.0;
        let last = extents.partition_point(|(range, _)| range.start <= wanted.start).checked_sub(1);
        let found = last.map(|index| &extents[index]).filter(|(range, _)| wanted.end <= range.end);
        let Some((range, extent)) = found else { return file.read_at(wanted) };
        let mut extent = lock(extent);
        if let Extent::Streaming(reader) = &mut *extent {
            let size = range.end - range.start;
            if size > SMALL_BYTES {
                // Pages that the decoder skips are not fetched.
                if reader.position() != wanted.start {
                    *reader = file.reader(wanted.start..range.end, SMALL_BYTES as usize);
                }
                return take(reader, (wanted.end - wanted.start) as usize);
            }
            *extent = Extent::Whole(reader.next_bytes(size as usize)?);
        }
        let Extent::Whole(bytes) = &*extent else { return file.read_at(wanted) };
        Ok(bytes.slice((wanted.start - range.start) as usize..(wanted.end - range.start) as usize))
    }
}

fn take(reader: &mut Reader, length: usize) -> Result<Bytes, StoreError> {
    if length <= HUGE_PAGE {
        return reader.next_bytes(length);
    }
    let mut page = Vec::with_capacity(length + length / 8);
    reader.read_onto(length, &mut page)?;
    Ok(page.into())
}

impl Length for PageFetcher {
    fn len(&self) -> u64 {
        self.0.file.size()
    }
}

impl ChunkReader for PageFetcher {
    type T = PageHeader;

    fn get_read(&self, start: u64) -> Result<PageHeader, ParquetError> {
        Ok(PageHeader { fetcher: self.clone(), position: start })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let page = self.bytes_at(start, length)?;
        Ok(if length < SMALL_PAGE { Bytes::copy_from_slice(&page) } else { page })
    }
}

/// Reads no further than it is asked to, so that the page follows at the reader's position.
pub(super) struct PageHeader {
    fetcher: PageFetcher,
    position: u64,
}

impl Read for PageHeader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = out.len().min(self.fetcher.len().saturating_sub(self.position) as usize);
        let bytes = self.fetcher.bytes_at(self.position, length)?;
        out[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}
