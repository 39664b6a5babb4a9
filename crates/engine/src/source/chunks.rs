//! Chunks: runs of input whose bounds depend on the files' sizes alone. An operator that starts
//! afresh with each gives the same rows however the chunks are shared out.
//!
//! The files, laid end to end, are cut into cells of [`CHUNK_BYTES`]. A large file is read in pieces
//! of about that size, and a chunk is the files and pieces that start in one cell.

use std::ops::Range;

use super::{Format, Scan};

/// The rows that `pack`, `sample` and `shuffle` give depend on it.
pub(crate) const CHUNK_BYTES: u64 = 32 << 20;

/// One of the equal parts of a file's share. A reader moves its bounds to where rows start.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub index: u64,
    pub count: u64,
}

impl Piece {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    pub fn of(self, whole: &Range<u64>) -> Range<u64> {
        let length = u128::from(whole.end - whole.start);
        let edge =
            |index| whole.start + (length * u128::from(index) / u128::from(self.count)) as u64;
        edge(self.index)..edge(self.index + 1)
    }
}

/// What one reader reads.
#[derive(Clone)]
pub(crate) struct Portion {
    pub file: usize,
    pub share: Range<u64>,
    pub piece: Piece,
    pub chunk: u64,
}

impl Portion {
    pub fn bytes(&self) -> u64 {
        let own = self.piece.of(&self.share);
        own.end - own.start
    }
}

impl Scan {
    /// In order. A scan without [`Scan::chunks`] has each share as one portion, of chunk 0.
    pub(crate) fn portions(&self) -> impl Iterator<Item = Portion> + Send + use<> {
        let (files, chunks) = (self.files.clone(), self.chunks.clone());
        let is_chunked = chunks.is_some();
        let has_pieces = is_chunked
            && matches!(
                files.format,
                Format::Parquet | Format::Delta | Format::Jsonl | Format::Text
            );
        let all = self.placed_shares().flat_map(move |(start, (file, share))| {
            let is_compressed = || {
                let name = files.manifest.location(file).map(|it| it.name().to_lowercase());
                name.is_ok_and(|name| {
                    [".gz", ".zst", ".zstd", ".bz2", ".xz"].iter().any(|it| name.ends_with(it))
                })
            };
            let count = ((share.end - share.start) / CHUNK_BYTES).max(1);
            let count = if count > 1 && has_pieces && !is_compressed() { count } else { 1 };
            (0..count).map(move |index| {
                let piece = Piece { index, count };
                let chunk =
                    if is_chunked { (start + piece.of(&share).start) / CHUNK_BYTES } else { 0 };
                Portion { file, share: share.clone(), piece, chunk }
            })
        });
        let wanted = chunks.unwrap_or(0..u64::MAX);
        all.skip_while(move |it| it.chunk < wanted.start)
            .take_while(move |it| it.chunk < wanted.end)
    }

    /// The numbers that its chunks may have.
    pub(crate) fn chunk_numbers(&self) -> Range<u64> {
        let own = self.chunks.clone().unwrap_or(0..u64::MAX);
        let start = (self.span.start / CHUNK_BYTES).max(own.start);
        start..self.span.end.div_ceil(CHUNK_BYTES).min(own.end).max(start)
    }

    /// About how many stored bytes it reads.
    pub fn bytes(&self) -> u64 {
        let (all, chunks) = (self.span.end - self.span.start, self.chunk_numbers());
        all.min((chunks.end - chunks.start).saturating_mul(CHUNK_BYTES))
    }
}
