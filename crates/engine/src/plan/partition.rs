//! Divides a dataset into parts that, in order, hold each of its rows once.

use std::ops::Range;

use arrow_array::RecordBatch;

use super::dataset::Dataset;
use super::definition::Source;
use crate::ops::{Limit, Op, Skip};
use crate::source::{Manifest, Scan};
use crate::{Error, Monitor, Result};

/// A cut moves to the edge of a file that is within this fraction of a part, so that parts of many
/// files share none.
const SLACK: u64 = 16;
const MOST_PARTS: usize = 1 << 20;
/// At how many places the files of a split dataset are sampled.
const SAMPLED_PLACES: usize = 8;

impl Dataset {
    /// Files are divided by their bytes. After a limit, and without files, the rows are counted
    /// first, and each part reads past those before it.
    pub fn split(&self, parts: usize, monitor: &dyn Monitor) -> Result<Vec<Self>> {
        self.parts(0..parts, parts, monitor)
    }

    /// One of the parts of [`Self::split`].
    pub fn part(&self, index: usize, parts: usize, monitor: &dyn Monitor) -> Result<Self> {
        let part = self.parts(index..parts.min(index + 1), parts, monitor)?.pop();
        part.ok_or_else(|| Error::usage(format!("there is no part {index} of {parts}")))
    }

    fn parts(
        &self,
        wanted: Range<usize>,
        parts: usize,
        monitor: &dyn Monitor,
    ) -> Result<Vec<Self>> {
        if !(1..=MOST_PARTS).contains(&parts) {
            return Err(Error::usage(format!(
                "the number of parts must be from 1 to {MOST_PARTS}"
            )));
        }
        Ok(match (self.last(), self.scan()) {
            _ if parts == 1 => wanted.map(|_| self.clone()).collect(),
            (Some((parent, op)), _) if op.properties().is_divisible => {
                let parts = parent.parts(wanted, parts, monitor)?;
                parts.iter().map(|part| part.push(op.clone())).collect()
            }
            (None, Some(scan)) => {
                let whole_files = matches!(self.plan().source, Source::ReadFiles(..));
                let cuts = cuts(&scan.files.manifest, &scan.span, parts, whole_files);
                let plan = |part: usize| self.plan().clone().with_span(cuts[part]..cuts[part + 1]);
                wanted.map(|part| Self::of_plan(plan(part), *self.resources())).collect()
            }
            _ => {
                let rows = u128::from(self.count(monitor)?);
                let cut = |part: usize| (rows * part as u128 / parts as u128) as u64;
                let after = |rows| match rows {
                    0 => self.clone(),
                    rows => self.push(Op::PartSkip(Skip(rows))),
                };
                let length = |part| Op::PartLimit(Limit(cut(part + 1) - cut(part)));
                wanted.map(|part| after(cut(part)).push(length(part))).collect()
            }
        })
    }

    /// The dataset that this is a part of. `None` if it is no part, or if it runs code without a
    /// version, which may have effects and so must not be given the rows of other parts.
    pub(crate) fn whole(&self) -> Option<Self> {
        let all = self.scan().map(|scan| Scan::new(scan.files.clone()).span);
        let is_narrower = self.scan().map(|scan| &scan.span) != all.as_ref();
        let mut plan = self.plan().clone().with_span(all.unwrap_or_default());
        plan.ops.retain(|op| !matches!(op, Op::PartSkip(_) | Op::PartLimit(_)));
        let is_part = is_narrower || plan.ops.len() < self.plan().ops.len();
        let has_versions = serde_json::to_value(plan.steps()).is_ok();
        (is_part && has_versions).then(|| Self::of_plan(plan, *self.resources()))
    }

    /// Visits rows from all over the dataset: the opening ones of a few parts or, where a part has
    /// to read past the rows before it anyway, all of them.
    pub(crate) fn sample_throughout(
        &self,
        monitor: &dyn Monitor,
        mut visit: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.stop_peeking();
        if self.plan().is_divisible() {
            let mut parts = self.split(SAMPLED_PLACES, monitor)?.into_iter();
            return parts
                .try_for_each(|part| part.opening(monitor)?.iter().try_for_each(&mut visit));
        }
        let mut batches = self.batches(monitor)?;
        while let Some(batch) = batches.next(monitor)? {
            visit(&batch)?;
        }
        Ok(())
    }
}

fn cuts(manifest: &Manifest, span: &Range<u64>, parts: usize, whole_files: bool) -> Vec<u64> {
    let length = span.end - span.start;
    let slack = if whole_files { u64::MAX } else { length / parts as u64 / SLACK };
    let mut sizes = (0..manifest.count()).map(|index| manifest.stat(index).size.saturating_add(1));
    let (mut file, mut cuts) = (0..0u64, vec![span.start]);
    for part in 1..parts {
        let even = span.start + (u128::from(length) * part as u128 / parts as u128) as u64;
        while file.end <= even
            && let Some(size) = sizes.next()
        {
            file = file.end..file.end.saturating_add(size);
        }
        let edge = if even.abs_diff(file.start) <= even.abs_diff(file.end) {
            file.start
        } else {
            file.end
        };
        let cut = if edge.abs_diff(even) <= slack { edge } else { even };
        cuts.push(cut.clamp(cuts[part - 1], span.end));
    }
    cuts.push(span.end);
    cuts
}
