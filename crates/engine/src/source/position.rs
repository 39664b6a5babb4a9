//! A place from which a pass can be started again, and give the same blocks as before.

use serde::{Deserialize, Serialize};

use super::counts::StepCounts;

/// A row of the source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub file: usize,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub piece: u64,
    /// Counted from zero within the file's piece.
    pub row: u64,
    /// The rows that earlier files gave.
    pub rows_before: u64,
    /// The bad rows in earlier files.
    pub skipped_before: u64,
}

/// Where one reader of ordered blocks goes on, in the numbers of the rows that it reads.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Offset {
    /// The first row that its input gives after the restart.
    pub start: u64,
    /// The first row that it wants. Those before are made again and dropped.
    pub next: u64,
    /// What else an operator needs to go on from there.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub state: u64,
    /// What the steps before the reader had given by the restart.
    #[serde(default, skip_serializing_if = "StepCounts::is_empty")]
    pub counts: StepCounts,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    #[serde(flatten)]
    pub source: Cursor,
    /// One for each ordered operator from the source on, and one for the consumer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offsets: Vec<Offset>,
}

impl Position {
    pub fn at(source: Cursor) -> Self {
        Self { source, offsets: Vec::new() }
    }

    /// Without offsets, as in the first release's records, each row is one of the source's.
    pub fn offset(&self, depth: usize) -> Offset {
        let row = self.source.rows_before + self.source.row;
        self.offsets.get(depth).cloned().unwrap_or(Offset {
            start: row,
            next: row,
            ..Offset::default()
        })
    }

    /// The same position, with a state for the operator whose offset is the last.
    pub fn with_state(mut self, state: u64) -> Self {
        self.offsets.last_mut().into_iter().for_each(|offset| offset.state = state);
        self
    }

    pub fn is_start(&self) -> bool {
        *self == Self::default()
    }
}
