//! Cuts a scan into the portions of its [chunks](super::chunks).

use std::ops::Range;

use super::{CHUNK_BYTES, Format, Piece, Portion, Scan};

impl Scan {
    /// In order. A scan without [`Scan::chunks`] has each share as one portion, of chunk 0.
    pub(crate) fn portions(&self) -> Box<dyn Iterator<Item = Portion> + Send> {
        if let Some(only) = self.only.clone() {
            return Box::new((0..only.len()).map(move |at| only[at].clone()));
        }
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
        let rest = all.skip_while(move |it| it.chunk < wanted.start);
        Box::new(rest.take_while(move |it| it.chunk < wanted.end))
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
