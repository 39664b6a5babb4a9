//! Runs of a chunk's rows, from which an [order](super::order) can be made that repeats some rows or
//! leaves some out.

use super::permutation::Key;

pub(super) struct Part {
    pub chunk: usize,
    pub rows: u64,
    pub choice: Choice,
}

/// Which of its chunk's rows a part has. The numbers are the chunk's count of rows.
pub(super) enum Choice {
    /// All in turn, once or several times.
    Cycle(u64),
    /// The first of a permutation.
    Sample(u64, Key),
    Listed(Vec<u64>),
}

impl Part {
    pub fn row(&self, at: u64) -> u64 {
        match &self.choice {
            Choice::Cycle(rows) => at % rows,
            Choice::Sample(rows, key) => key.permute(at, *rows),
            Choice::Listed(rows) => rows[at as usize],
        }
    }
}
