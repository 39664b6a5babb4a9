//! Divides a dataset into parts that, in order, hold each of its rows once.

use std::ops::Range;

use arrow_array::RecordBatch;

use super::dataset::Dataset;
use super::definition::Source;
use crate::ops::{Limit, Op, Skip};
use crate::source::{CHUNK_BYTES, Manifest, Scan};
use crate::{Error, Monitor, Result, Setting, message};

/// A cut moves to the edge of a file that is within this fraction of a part, so that parts of many
/// files share none.
const SLACK: u64 = 16;
const MOST_PARTS: usize = 1 << 20;
/// At how many places the files of a split dataset are sampled.
const SAMPLED_PLACES: usize = 8;

/// An input of up to this many chunks is cheap to read past, so even parts of it come first.
const FEW_CHUNKS: u64 = 4;

/// Where cuts may fall.
#[derive(Clone, Copy, PartialEq)]
enum Cuts {
    /// Anywhere, as evenly as a small input allows.
    Even,
    /// Anywhere, but without reading past rows for the sake of evenness.
    Cheap,
    BetweenChunks,
}

impl Dataset {
    /// Files are divided by their bytes. After a limit, and without files, the rows are counted
    /// first, and each part reads past those before it.
    pub fn split(&self, parts: usize, monitor: &dyn Monitor) -> Result<Vec<Self>> {
        self.parts(0..parts, parts, Cuts::Even, monitor)
    }

    /// One of the parts of [`Self::split`].
    pub(crate) fn even_part(
        &self,
        index: usize,
        parts: usize,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        self.one_part(index, parts, Cuts::Even, monitor)
    }

    /// One of so many tasks' parts. Where an operator needs whole chunks, some may be empty.
    pub fn part(&self, index: usize, parts: usize, monitor: &dyn Monitor) -> Result<Self> {
        self.one_part(index, parts, Cuts::Cheap, monitor)
    }

    /// A part of whole chunks, of a plan that is divisible.
    pub(crate) fn part_of_chunks(
        &self,
        index: usize,
        parts: usize,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        self.one_part(index, parts, Cuts::BetweenChunks, monitor)
    }

    fn one_part(
        &self,
        index: usize,
        parts: usize,
        how: Cuts,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let part = self.parts(index..parts.min(index + 1), parts, how, monitor)?.pop();
        part.ok_or_else(|| Error::usage(format!("there is no part {index} of {parts}")))
    }

    /// Whether its parts can be made of whole chunks, and are better for it.
    fn is_cut_by_chunks(&self, parts: usize, how: Cuts) -> bool {
        let chunks = self.scan().map_or(0, |scan| scan.bytes().div_ceil(CHUNK_BYTES));
        let is_uneven = how == Cuts::Even
            && self.plan().is_native()
            && chunks <= FEW_CHUNKS
            && chunks != parts as u64;
        let after_shuffle =
            self.plan().ops.iter().rev().take_while(|op| !matches!(op, Op::Shuffle(_)));
        self.scan().is_some()
            && !is_uneven
            && after_shuffle.into_iter().all(|op| op.properties().is_divisible)
    }

    fn parts(
        &self,
        wanted: Range<usize>,
        parts: usize,
        how: Cuts,
        monitor: &dyn Monitor,
    ) -> Result<Vec<Self>> {
        if !(1..=MOST_PARTS).contains(&parts) {
            return Err(Error::usage(format!(
                "the number of parts must be from 1 to {MOST_PARTS}"
            )));
        }
        let is_aligned = how == Cuts::BetweenChunks;
        Ok(match (self.last(), self.scan()) {
            _ if parts == 1 => wanted.map(|_| self.clone()).collect(),
            (Some((parent, Op::Shuffle(shuffle))), Some(scan)) => {
                if shuffle.exchange.staged.is_none() && !parent.plan().is_repeatable() {
                    monitor.warn(message![
                        "each part of a shuffle runs your functions on all rows, and rows are lost or \
                         repeated unless they give the same each time; vouch for each with ",
                        Setting::Version
                    ]);
                }
                let part = |index| shuffle.part(index, parts, is_aligned.then(|| scan.bytes()));
                wanted.map(|index| parent.push(Op::Shuffle(part(index)))).collect()
            }
            (Some((parent, op)), _)
                if op.properties().is_divisible
                    && (!op.properties().needs_chunks || parent.is_cut_by_chunks(parts, how)) =>
            {
                let how = if op.properties().needs_chunks { Cuts::BetweenChunks } else { how };
                let parts = parent.parts(wanted, parts, how, monitor)?;
                parts.iter().map(|part| part.push(op.clone())).collect()
            }
            (None, Some(scan)) if is_aligned => {
                let Range { start, end } = scan.chunk_numbers();
                let cut = |part: usize| {
                    start + (u128::from(end - start) * part as u128).div_ceil(parts as u128) as u64
                };
                wanted
                    .map(|part| {
                        self.with_scan(Scan {
                            chunks: Some(cut(part)..cut(part + 1)),
                            ..scan.clone()
                        })
                    })
                    .collect()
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

    /// A number that the other parts of the same rows do not have. `None` if it is no part.
    pub(crate) fn part_id(&self) -> Option<u64> {
        let is_cut = |op: &&Op| match op {
            Op::Shuffle(shuffle) => shuffle.is_part(),
            _ => matches!(op, Op::PartSkip(_) | Op::PartLimit(_)),
        };
        let cuts = Vec::from_iter(self.plan().ops.iter().filter(is_cut).map(Op::identity));
        let scan = self.scan().filter(|scan| !scan.is_whole());
        (scan.is_some() || !cuts.is_empty()).then_some(())?;
        let bounds = (scan.map(|scan| (&scan.span, scan.some_chunks())), cuts);
        Some(xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&bounds).ok()?))
    }

    /// The rows that this is a part of, for planning. `None` if it is no part, or if it runs code without a
    /// version, which may have effects and so must not be given the rows of other parts.
    pub(crate) fn whole(&self) -> Option<Self> {
        let all = self.scan().map(|scan| Scan::new(scan.files.clone()).span);
        let plan = self.plan().clone().with_span(all.unwrap_or_default());
        let mut plan =
            plan.with_scan(|scan| scan.chunks.iter_mut().for_each(|own| *own = 0..u64::MAX));
        plan.ops.retain(|op| !matches!(op, Op::PartSkip(_) | Op::PartLimit(_)));
        let is_part = self.part_id().is_some();
        let has_versions =
            plan.steps().iter().all(|op| serde_json::to_value(op.identity()).is_ok());
        // An exchange changes no value, and would have to read everything.
        plan.ops.retain(|op| op.exchange().is_none());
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
            let mut parts =
                self.parts(0..SAMPLED_PLACES, SAMPLED_PLACES, Cuts::Cheap, monitor)?.into_iter();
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
