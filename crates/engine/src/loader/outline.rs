//! Cuts a dataset whose row counts are known into pieces: what is fetched and cached as one.

use std::ops::Range;

use arrow_schema::SchemaRef;
use xxhash_rust::xxh3::Xxh3Default;

use super::order::{Extent, Order};
use super::samples::Decoders;
use crate::dataset::{Operation, Origin};
use crate::exec::{self, Pipeline, Pool, Weigh, guard};
use crate::source::mds::Shards;
use crate::source::parquet::outline::{RowGroup, row_groups};
use crate::source::{InputFile, Scan};
use crate::{Dataset, Error, Format, Monitor, Resources, Result};

/// Row groups are joined up to the first size and cut above the second. The order rests on both.
const JOINED_BYTES: u64 = 16 << 20;
const CUT_BYTES: u64 = 256 << 20;
const MOST_ROWS: u64 = 1 << 56;
/// What the cache's own framing adds to a piece, at most.
const FRAME_BYTES: u64 = 16;

#[derive(Clone)]
pub(super) struct Piece {
    pub file: usize,
    pub rows: Range<u64>,
    pub file_rows: u64,
    bytes: u64,
    /// The room that it takes in the cache: none if it is read in place.
    pub cached: u64,
}

pub(super) struct Outline {
    pub scan: Scan,
    pub resources: Resources,
    pub schema: SchemaRef,
    /// For MDS.
    pub decoders: Option<Decoders>,
    pub pieces: Vec<Piece>,
    pub rows: u64,
    /// Of the content, so that a copy in another place has the same.
    pub digest: u128,
}

impl Outline {
    /// `None` if metadata does not tell where each row is.
    pub fn of(dataset: &Dataset, monitor: &dyn Monitor) -> Result<Option<Self>> {
        let Some((ref scan, wanted)) = scanned_rows(dataset) else { return Ok(None) };
        let mut cutter = Cutter { pieces: Vec::new(), seen: 0, wanted, digest: Xxh3Default::new() };
        let (schema, decoders) = match &scan.files.shards {
            Some(shards) => {
                cutter.add_shards(scan, shards, monitor)?;
                let files = cutter.pieces.iter().map(|piece| piece.file);
                let decoders = Decoders::new(dataset, scan, shards, files, monitor)?;
                (decoders.schema(), Some(decoders))
            }
            None if scan.files.format == Format::Parquet => {
                let schema = dataset.schema(monitor)?;
                cutter.add_parquet(scan, &schema, dataset.resources(), monitor)?;
                (schema, None)
            }
            None => return Ok(None),
        };
        let Cutter { pieces, digest, .. } = cutter;
        let rows = pieces.iter().map(|piece| piece.rows.end - piece.rows.start).sum();
        let (scan, resources, digest) = (scan.clone(), *dataset.resources(), digest.digest128());
        Ok(Some(Self { scan, resources, schema, decoders, pieces, rows, digest }))
    }

    pub fn extents(&self) -> Vec<Extent> {
        let extent =
            |piece: &Piece| Extent { rows: piece.rows.end - piece.rows.start, bytes: piece.bytes };
        self.pieces.iter().map(extent).collect()
    }

    pub fn mean_row_bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.bytes).fold(0, u64::saturating_add) / self.rows.max(1)
    }

    /// The most room that the pieces of one window take in the cache.
    pub fn window_room(&self) -> u64 {
        let most = |size: fn(&Piece) -> u64| self.pieces.iter().map(size).max().unwrap_or(0);
        let (bytes, cached) = (most(|piece| piece.bytes), most(|piece| piece.cached));
        (cached as f64 * Order::largest_window(bytes) as f64 / bytes.max(1) as f64) as u64
    }
}

/// The dataset as a range of a scan's rows, if that is all it is.
fn scanned_rows(dataset: &Dataset) -> Option<(Scan, Range<u64>)> {
    let (parent, operation) = match dataset.origin() {
        Origin::Scan(scan) => return Some((scan.clone(), 0..u64::MAX)),
        Origin::Stage(parent, operation) => (parent, operation),
        _ => return None,
    };
    let (scan, Range { start, end }) = scanned_rows(parent)?;
    let after = |rows: &u64| start.saturating_add(*rows).min(end);
    let has = |name| scan.columns.as_ref().is_none_or(|all| all.contains(name));
    match operation {
        Operation::Limit(rows) => Some((scan, start..after(rows))),
        Operation::Skip(rows) => Some((scan, after(rows)..end)),
        Operation::Select(names) if names.iter().all(has) => {
            Some((Scan { columns: Some(names.clone()), ..scan }, start..end))
        }
        _ => None,
    }
}

struct Described(InputFile, Vec<RowGroup>);

impl Weigh for Described {
    fn weight(&self) -> usize {
        size_of_val(&self.1[..])
    }
}

struct Cutter {
    pieces: Vec<Piece>,
    /// The rows of the scan so far, and those that the dataset keeps.
    seen: u64,
    wanted: Range<u64>,
    digest: Xxh3Default,
}

impl Cutter {
    /// Adds the rows of `piece` that are in the file's share and within the limit.
    fn add(&mut self, piece: Piece, share: &Range<u64>, content: &[u8]) -> Result<()> {
        let start = piece.rows.start.max(share.start);
        let before = self.seen;
        self.seen += piece.rows.end.min(share.end).saturating_sub(start);
        if self.seen > MOST_ROWS {
            return Err(Error::data("it claims more rows than any dataset has; write it again"));
        }
        let kept = before.max(self.wanted.start)..self.seen.min(self.wanted.end);
        if kept.is_empty() {
            return Ok(());
        }
        let (start, rows) = (start + (kept.start - before), kept.end - kept.start);
        for number in [start, rows, piece.bytes] {
            self.digest.update(&number.to_le_bytes());
        }
        self.digest.update(content);
        self.pieces.push(Piece { rows: start..start + rows, ..piece });
        Ok(())
    }

    fn add_shards(&mut self, scan: &Scan, shards: &Shards, monitor: &dyn Monitor) -> Result<()> {
        for (index, share) in scan.shares() {
            monitor.check()?;
            let (file, samples) = (scan.files.file(index, share)?, shards.samples(index));
            let (raw, zip) = shards.files(index)?;
            let in_place = zip.is_none() && file.location.local_path().is_some();
            let cached = if in_place { 0 } else { raw.bytes + FRAME_BYTES };
            let piece = Piece {
                file: index,
                rows: 0..samples,
                file_rows: samples,
                bytes: raw.bytes,
                cached,
            };
            let content: String = raw.hashes.into_values().collect();
            self.add(piece, &file.share_of(samples), content.as_bytes())?;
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
            let groups =
                guard(|| row_groups(&file, &schema)).map_err(|error| error.at(&file.location))?;
            Ok(Described(file, groups))
        });
        let allowance = scan.files.allowance(Pool::new(resources), resources.reading());
        let mut footers = Pipeline::new(footers, allowance);
        while self.seen < self.wanted.end
            && let Some(Described(file, groups)) = footers.next(monitor)?
        {
            self.add_groups(&file, &groups).map_err(|error| error.at(&file.location))?;
        }
        Ok(())
    }

    fn add_groups(&mut self, file: &InputFile, groups: &[RowGroup]) -> Result<()> {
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
                self.add(
                    Piece { file: file.index, rows, file_rows, bytes, cached },
                    &share,
                    &content,
                )?;
            }
            start += rows;
        }
        Ok(())
    }
}
