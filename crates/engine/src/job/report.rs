//! The outcome of a write.

use serde::Serialize;

use crate::plan::{StepReport, TokenReport};
use crate::source::{StepCounts, Totals};

/// Rows, bytes and files are those of the whole output or, while parts are missing, of this part.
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
    /// The parts that must still finish before the output is published.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_parts: Vec<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepReport>,
    #[serde(flatten)]
    pub tokens: Option<TokenReport>,
    /// What `steps` and `tokens` are made of.
    #[serde(skip)]
    pub(crate) counts: StepCounts,
}

impl Report {
    pub(crate) fn with_totals(self, Totals { skipped_rows, steps }: Totals) -> Self {
        Self { skipped_rows, counts: steps, ..self }
    }

    pub(crate) fn add_file(&mut self, rows: u64, bytes: u64) {
        self.rows += rows;
        self.bytes += bytes;
        self.files += 1;
    }
}
