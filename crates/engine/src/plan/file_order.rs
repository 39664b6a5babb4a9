//! Warns that `part.10` is read before `part.2`, but only where that can show.

use super::dataset::Dataset;
use crate::Monitor;
use crate::exec::lock;
use crate::ops::{Op, Sample};

/// What a consumer does with the order of a dataset's rows.
#[derive(Clone, Copy, PartialEq)]
pub enum RowOrder {
    Kept,
    Shuffled,
}

impl RowOrder {
    pub(crate) fn of_loader(shuffles: bool) -> Self {
        if shuffles { Self::Shuffled } else { Self::Kept }
    }
}

fn chooses_by_order(op: &Op) -> bool {
    matches!(
        op,
        Op::Limit(_)
            | Op::Skip(_)
            | Op::PartLimit(_)
            | Op::PartSkip(_)
            | Op::Distinct(_)
            | Op::Sample(Sample { key: None, .. })
    )
}

impl Dataset {
    /// Warns once for all datasets of the same listing. A shuffle hides the order of the files, unless
    /// rows have been chosen by that order before it.
    pub fn warn_of_file_order(&self, consumer: RowOrder, monitor: &dyn Monitor) {
        let Some(scan) = self.scan() else { return };
        let ops = &self.plan().ops;
        let shuffle = ops.iter().position(|op| matches!(op, Op::Shuffle(_)));
        let is_hidden = (shuffle.is_some() || consumer == RowOrder::Shuffled)
            && scan.is_whole()
            && !ops[..shuffle.unwrap_or(ops.len())].iter().any(chooses_by_order);
        if let Some(warning) = lock(&scan.files.order_warning).take_if(|_| !is_hidden) {
            monitor.warn(warning);
        }
    }
}
