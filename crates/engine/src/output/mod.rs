//! Where rows go.

pub mod cluster;
mod delete;
pub mod file;
pub mod mds;

use serde::{Deserialize, Serialize};

/// What to do about a destination that is not empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Existing {
    #[default]
    Refuse,
    Overwrite,
    /// Goes on with the same job, and does nothing if that has finished.
    Resume,
}

/// The outcome of a write. Rows, bytes and files are those of the whole output.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub rows: u64,
    pub bytes: u64,
    pub files: u64,
    pub retries: u64,
    /// Bad rows, and rows dropped for their nulls.
    pub skipped_rows: u64,
    /// The rows that an earlier run had written.
    pub resumed_rows: u64,
    pub seconds: f64,
}
