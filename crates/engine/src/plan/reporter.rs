//! Tells a monitor of a pass's progress, and of its blocks' warnings.

use super::definition::Plan;
use crate::exec::WarningFilter;
use crate::source::{Position, Scan, Tally};
use crate::{Monitor, Progress, message};

pub(crate) struct Reporter {
    scan: Option<Scan>,
    bytes_done: u64,
    bytes_in_all: u64,
    warnings: WarningFilter,
}

impl Reporter {
    pub fn new(plan: &Plan, from: &Position) -> Self {
        let (mut bytes_done, mut bytes_in_all) = (0, 0);
        for portion in plan.scan().into_iter().flat_map(Scan::portions) {
            bytes_in_all += portion.bytes();
            if (portion.file, portion.piece.index) < (from.source.file, from.source.piece) {
                bytes_done = bytes_in_all;
            }
        }
        Self {
            scan: plan.scan().cloned(),
            bytes_done,
            bytes_in_all,
            warnings: WarningFilter::default(),
        }
    }

    /// `rows` counts those of this block too.
    pub fn tell(&mut self, tally: &mut Tally, rows: u64, monitor: &dyn Monitor) {
        for warning in tally.warnings.drain(..).filter(|warning| self.warnings.admits(warning)) {
            let file = self.scan.as_ref().and_then(|scan| scan.locate(tally.file));
            monitor
                .warn(message![file.map(|file| format!("{file}: ")).unwrap_or_default(), warning]);
        }
        self.bytes_done += tally.input_bytes;
        let total = self.scan.as_ref().map(|_| self.bytes_in_all);
        monitor.progress(Progress::Reading { rows, done: self.bytes_done, total });
    }
}
