//! How many rows and tokens each step of a plan has given.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub rows: u64,
    /// With the padding.
    pub tokens: u64,
    pub padded: u64,
    pub dropped: u64,
}

/// The source's counts, and then each operator's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StepCounts(pub Vec<Counts>);

impl StepCounts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn at(&mut self, step: usize) -> &mut Counts {
        self.0.resize(self.0.len().max(step + 1), Counts::default());
        &mut self.0[step]
    }

    pub fn add(&mut self, other: &Self) {
        for (step, more) in other.0.iter().enumerate() {
            let own = self.at(step);
            own.rows += more.rows;
            own.tokens += more.tokens;
            own.padded += more.padded;
            own.dropped += more.dropped;
        }
    }
}

/// What a pass has counted by its end.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub skipped_rows: u64,
    #[serde(default, skip_serializing_if = "StepCounts::is_empty")]
    pub steps: StepCounts,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.skipped_rows += other.skipped_rows;
        self.steps.add(&other.steps);
    }
}
