//! Cuts a dataset whose row counts are known into chunks, the units of fetching and caching.

use std::ops::Range;

use arrow_schema::SchemaRef;
use xxhash_rust::xxh3::Xxh3Default;

use super::order::{ChunkSize, Order};
use super::samples::Decoders;
use crate::exec::{self, Pipeline, Pool, Weigh, guard};
use crate::source::mds::Shards;
use crate::source::{GroupStats, InputFile, Scan};
use crate::{Dataset, Error, Format, Monitor, Resources, Result};

/// Row groups are joined up to the first size and cut above the second. The order depends on both.
const JOINED_BYTES: u64 = 16 << 20;
const CUT_BYTES: u64 = 256 << 20;
const MOST_ROWS: u64 = 1 << 56;
/// What the cache's own framing adds to a chunk, at most.
const FRAME_BYTES: u64 = 16;

#[derive(Clone)]
pub(super) struct Chunk {
    pub file: usize,
    pub rows: Range<u64>,
    pub file_rows: u64,
    bytes: u64,
    /// Its bytes in the cache: 0 if it is read in place.
    pub cached: u64,
}

pub(super) struct ChunkIndex {
    pub scan: Scan,
    pub resources: Resources,
    pub schema: SchemaRef,
    /// For MDS.
    pub decoders: Option<Decoders>,
    pub chunks: Vec<Chunk>,
    pub rows: u64,
    /// Identifies the content, so a copy in another place has the same digest.
    pub digest: u128,
}

impl ChunkIndex {
    /// `None` if metadata does not tell where each row is.
    pub fn of(dataset: &Dataset, monitor: &dyn Monitor) -> Result<Option<Self>> {
        let Some((ref scan, wanted)) = dataset.plan().as_row_range() else { return Ok(None) };
        let mut builder =
            IndexBuilder { chunks: Vec::new(), seen: 0, wanted, digest: Xxh3Default::new() };
        let (schema, decoders) = match &scan.files.shards {
            Some(shards) => {
                builder.add_shards(scan, shards, monitor)?;
                let files = builder.chunks.iter().map(|chunk| chunk.file);
                let decoders = Decoders::new(dataset, scan, shards, files, monitor)?;
                (decoders.schema(), Some(decoders))
            }
            None if matches!(scan.files.format, Format::Parquet | Format::Delta) => {
                let schema = dataset.schema(monitor)?;
                builder.add_parquet(scan, &schema, dataset.resources(), monitor)?;
                (schema, None)
            }
            None => return Ok(None),
        };
        let IndexBuilder { chunks, digest, .. } = builder;
        let rows = chunks.iter().map(|chunk| chunk.rows.end - chunk.rows.start).sum();
        let (scan, resources, digest) = (scan.clone(), *dataset.resources(), digest.digest128());
        Ok(Some(Self { scan, resources, schema, decoders, chunks, rows, digest }))
    }

    pub fn sizes(&self) -> Vec<ChunkSize> {
        let size = |c: &Chunk| ChunkSize { rows: c.rows.end - c.rows.start, bytes: c.bytes };
        self.chunks.iter().map(size).collect()
    }

    pub fn mean_row_bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.bytes).fold(0, u64::saturating_add) / self.rows.max(1)
    }

    /// The most bytes that the chunks of one window take in the cache.
    pub fn window_bytes(&self) -> u64 {
        let most = |size: fn(&Chunk) -> u64| self.chunks.iter().map(size).max().unwrap_or(0);
        let (bytes, cached) = (most(|chunk| chunk.bytes), most(|chunk| chunk.cached));
        (cached as f64 * Order::largest_window(bytes) as f64 / bytes.max(1) as f64) as u64
    }
}

struct FileGroups(InputFile, Vec<GroupStats>);

impl Weigh for FileGroups {
    fn weight(&self) -> usize {
        size_of_val(&self.1[..])
    }
}

struct IndexBuilder {
    chunks: Vec<Chunk>,
    /// The rows of the scan so far, and those that the dataset keeps.
    seen: u64,
    wanted: Range<u64>,
    digest: Xxh3Default,
}

impl IndexBuilder {
    /// Adds the rows of `chunk` that are in the file's share and within the limit.
    fn add(&mut self, chunk: Chunk, share: &Range<u64>, content: &[u8]) -> Result<()> {
        let start = chunk.rows.start.max(share.start);
        let before = self.seen;
        self.seen += chunk.rows.end.min(share.end).saturating_sub(start);
        if self.seen > MOST_ROWS {
            return Err(Error::data("it claims more rows than any dataset has; write it again"));
        }
        let kept = before.max(self.wanted.start)..self.seen.min(self.wanted.end);
        if kept.is_empty() {
            return Ok(());
        }
        let (start, rows) = (start + (kept.start - before), kept.end - kept.start);
        for number in [start, rows, chunk.bytes] {
            self.digest.update(&number.to_le_bytes());
        }
        self.digest.update(content);
        self.chunks.push(Chunk { rows: start..start + rows, ..chunk });
        Ok(())
    }

    fn add_shards(&mut self, scan: &Scan, shards: &Shards, monitor: &dyn Monitor) -> Result<()> {
        for (index, share) in scan.shares() {
            monitor.check()?;
            let (file, samples) = (scan.files.file(index, share)?, shards.samples(index));
            let (raw, zip) = shards.files(index)?;
            let in_place = zip.is_none() && file.location.local_path().is_some();
            let cached = if in_place { 0 } else { raw.bytes + FRAME_BYTES };
            let (rows, bytes) = (0..samples, raw.bytes);
            let chunk = Chunk { file: index, rows, file_rows: samples, bytes, cached };
            let content: String = raw.hashes.into_values().collect();
            self.add(chunk, &file.share_of(samples), content.as_bytes())?;
        }
        Ok(())
    }

    fn add_parquet(
        &mut self,
        scan: &Scan,
        schema: &SchemaRef,
        resources: &Resources,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let (files, schema) = (scan.files.clone(), schema.clone());
        let footers = exec::tasks(scan.shares(), move |(index, share)| {
            let file = files.file(index, share)?;
            let groups = guard(|| files.reader.row_groups(&file, &schema))
                .map_err(|error| error.at(&file.location))?;
            Ok(FileGroups(file, groups))
        });
        let allowance = scan.files.allowance(Pool::new(resources), resources.reading());
        let mut footers = Pipeline::new(footers, allowance);
        while self.seen < self.wanted.end
            && let Some(FileGroups(file, groups)) = footers.next(monitor)?
        {
            self.add_groups(&file, &groups).map_err(|error| error.at(&file.location))?;
        }
        Ok(())
    }

    fn add_groups(&mut self, file: &InputFile, groups: &[GroupStats]) -> Result<()> {
        let file_rows = groups.iter().map(|group| group.rows).sum();
        let (share, mut start, mut groups) =
            (file.share_of(file_rows), 0, groups.iter().peekable());
        while groups.peek().is_some() {
            let (mut rows, mut bytes, mut decoded, mut content) = (0u64, 0u64, 0u64, Vec::new());
            while let Some(group) =
                groups.next_if(|next| rows == 0 || bytes + next.bytes <= JOINED_BYTES)
            {
                rows += group.rows;
                bytes = bytes.saturating_add(group.bytes).min(1 << 44);
                decoded = decoded.saturating_add(group.decoded).min(1 << 44);
                content.extend(group.digest.to_le_bytes());
            }
            let cuts = bytes.div_ceil(CUT_BYTES).max(1);
            let (bytes, cached) = (bytes / cuts, (decoded + decoded / 8) / cuts + (4 << 10));
            let bound =
                |cut: u64| start + (u128::from(rows) * u128::from(cut) / u128::from(cuts)) as u64;
            for cut in 0..cuts {
                let rows = bound(cut)..bound(cut + 1);
                let chunk = Chunk { file: file.index, rows, file_rows, bytes, cached };
                self.add(chunk, &share, &content)?;
            }
            start += rows;
        }
        Ok(())
    }
}
