//! Cuts a dataset whose row counts are known into chunks, the units of fetching and caching.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use xxhash_rust::xxh3::Xxh3Default;

use super::computed::{Computed, GROWTH, Part};
use super::samples::{Arrays, Decoders};
use crate::exec::{self, Pipeline, Pool, Weigh, guard};
use crate::plan::Source;
use crate::source::images::Images;
use crate::source::mds::Shards;
use crate::source::{GroupStats, InputFile, Scan};
use crate::{Dataset, Error, Monitor, Resources, Result};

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
    pub bytes: u64,
    /// Its bytes in the cache: 0 if it is read in place.
    pub cached: u64,
    /// Whether it is an uncompressed shard, whose samples can be read one by one.
    pub has_ranges: bool,
}

pub(super) enum Storage {
    Shards(Shards, Decoders),
    Parquet,
    /// One chunk, so that the shuffle is a full one. Its rows are the indices of the files.
    Images(Arc<Images>),
    /// A chunk's `file` is the index of a part, and its `rows` count within that.
    Computed(Box<Computed>),
}

struct FileGroups(InputFile, Vec<GroupStats>);

impl Weigh for FileGroups {
    fn weight(&self) -> usize {
        size_of_val(&self.1[..])
    }
}

pub(super) struct Chunking {
    pub chunks: Vec<Chunk>,
    /// The rows of the scan so far, and those that the dataset keeps.
    seen: u64,
    wanted: Range<u64>,
    pub digest: Xxh3Default,
}

impl Chunking {
    pub fn new(wanted: Range<u64>) -> Self {
        Self { chunks: Vec::new(), seen: 0, wanted, digest: Xxh3Default::new() }
    }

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

    pub fn add_computed(&mut self, computed: &Computed) -> Result<()> {
        self.digest.update(computed.index.counting.recipe.as_bytes());
        for (file, &Part { rows, stored_bytes: cached, .. }) in computed.parts.iter().enumerate() {
            let (bytes, cached) = (cached.saturating_mul(GROWTH), cached + FRAME_BYTES);
            let chunk =
                Chunk { file, rows: 0..rows, file_rows: rows, bytes, cached, has_ranges: false };
            self.add(chunk, &(0..rows), &[])?;
        }
        Ok(())
    }

    pub fn add_stored(
        &mut self,
        scan: &Scan,
        arrays: Arrays,
        resources: &Resources,
        monitor: &dyn Monitor,
    ) -> Result<(SchemaRef, Storage)> {
        let stored = Dataset::of_source(Source::Files(scan.clone()), *resources);
        if let Some(images) = &scan.files.images {
            self.add_images(scan)?;
            return Ok((stored.schema(monitor)?, Storage::Images(images.clone())));
        }
        let Some(shards) = &scan.files.shards else {
            let schema = stored.schema(monitor)?;
            return self
                .add_parquet(scan, &schema, resources, monitor)
                .map(|()| (schema, Storage::Parquet));
        };
        self.add_shards(scan, shards, monitor)?;
        let files = self.chunks.iter().map(|chunk| chunk.file);
        let decoders = Decoders::new(&stored, scan, shards, files, arrays, monitor)?;
        Ok((decoders.schema(), Storage::Shards(shards.clone(), decoders)))
    }

    fn add_images(&mut self, scan: &Scan) -> Result<()> {
        let (manifest, mut content) = (&scan.files.manifest, Xxh3Default::new());
        let (mut rows, mut bytes) = (None::<Range<u64>>, 0);
        for (file, _) in scan.shares().filter(|(_, share)| share.start == 0) {
            rows.get_or_insert(file as u64..0).end = file as u64 + 1;
            bytes += manifest.stat(file).size;
            content.update(manifest.listed_name(file).unwrap_or_default().as_bytes());
            content.update(&manifest.stat(file).size.to_le_bytes());
        }
        let (rows, file_rows) = (rows.unwrap_or_default(), manifest.count() as u64);
        let all = rows.end - rows.start;
        let chunk = Chunk { file: 0, rows, file_rows, bytes, cached: 0, has_ranges: false };
        self.add(chunk, &(0..file_rows), &content.digest128().to_le_bytes())?;
        // After a limit, it would seem that each row is large.
        self.chunks
            .iter_mut()
            .for_each(|it| it.bytes = bytes / all * (it.rows.end - it.rows.start));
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
            let chunk = Chunk {
                file: index,
                rows,
                file_rows: samples,
                bytes,
                cached,
                has_ranges: zip.is_none(),
            };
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
                let chunk =
                    Chunk { file: file.index, rows, file_rows, bytes, cached, has_ranges: false };
                self.add(chunk, &share, &content)?;
            }
            start += rows;
        }
        Ok(())
    }
}
