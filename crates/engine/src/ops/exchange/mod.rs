//! Sorts more rows than fit in memory, for `shuffle` and `distinct`.
//!
//! Rows carry a 128-bit key. A [`Sorter`] gathers what fits the budget, sorts it, and writes it to
//! [`Scratch`] as a [`Run`]. A [`Merge`] reads any range of keys back from all runs, in order. Rows
//! of equal keys keep the order in which they came.

mod merge;
mod run;
mod scratch;
mod sorter;

use std::sync::Arc;

pub(super) use merge::Merge;
pub(crate) use run::{Run, StoredRun};
pub(super) use run::{RunWriter, keys_of, with_keys, without_keys};
pub(crate) use scratch::{Scratch, remove_scratch};
use serde::{Deserialize, Serialize};
pub(crate) use sorter::Sorter;

use super::operator::Input;
use crate::Result;
use crate::source::Totals;

/// Where an operator's runs go.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Exchange {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch_dir: Option<String>,
    /// The folder of the job that runs the operator, in the place of `scratch_dir`.
    #[serde(skip)]
    pub(crate) scratch: Option<Scratch>,
    /// Set once a job has sorted the input in tasks of their own.
    #[serde(skip)]
    pub(crate) staged: Option<Arc<Staged>>,
}

/// The runs of a sorted input, and what was counted on the way to them.
#[derive(Default)]
pub(crate) struct Staged {
    pub runs: Vec<Run>,
    pub totals: Totals,
}

impl Exchange {
    pub fn in_folder(scratch_dir: Option<String>) -> Self {
        Self { scratch_dir, ..Self::default() }
    }

    /// Where the runs of one pass go. They are deleted when it ends.
    pub(super) fn scratch_for(&self, input: &Input) -> Result<Scratch> {
        let own = || Scratch::temporary(self.scratch_dir.as_deref(), &input.storage_options);
        self.scratch.clone().map_or_else(own, Ok)
    }
}
