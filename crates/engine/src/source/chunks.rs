//! Chunks: runs of input whose bounds depend on the files' sizes alone. An operator that starts
//! afresh with each gives the same rows however the chunks are shared out.
//!
//! The files, laid end to end, are cut into cells of [`CHUNK_BYTES`]. A large file is read in pieces
//! of about that size, and a chunk is the files and pieces that start in one cell.

use std::ops::Range;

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
