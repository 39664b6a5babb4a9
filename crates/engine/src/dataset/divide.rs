//! Divides a dataset into parts that, in order, hold each of its rows once.

use super::{Dataset, Operation, Origin, Role};
use crate::source::{Manifest, Scan};
use crate::{Error, Monitor, Result};

/// A cut moves to the edge of a file that is within this fraction of a part, so that parts of many
/// files share none.
const SLACK: u64 = 16;
const MOST_PARTS: usize = 1 << 20;

impl Dataset {
    /// Files are divided by their bytes. After a limit, and without files, the rows are counted
    /// first, and each part reads past those before it.
    pub fn split(&self, parts: usize, monitor: &dyn Monitor) -> Result<Vec<Self>> {
        if !(1..=MOST_PARTS).contains(&parts) {
            return Err(Error::usage(format!(
                "the number of parts must be from 1 to {MOST_PARTS}"
            )));
        }
        self.divide(parts, false, monitor)
    }

    /// Whether parts can be read without reading past the rows before them.
    pub fn is_divisible(&self) -> bool {
        match self.origin() {
            Origin::Scan(_) => true,
            Origin::Stage(parent, Operation::Select(_) | Operation::Apply(_)) => {
                parent.is_divisible()
            }
            _ => false,
        }
    }

    /// One of the parts of [`Self::split`].
    pub fn part(&self, index: usize, parts: usize, monitor: &dyn Monitor) -> Result<Self> {
        let part = self.split(parts, monitor)?.into_iter().nth(index);
        part.ok_or_else(|| Error::usage(format!("there is no part {index} of {parts}")))
    }

    fn divide(&self, parts: usize, whole_files: bool, monitor: &dyn Monitor) -> Result<Vec<Self>> {
        match self.origin() {
            _ if parts == 1 => Ok(vec![self.clone()]),
            Origin::Scan(scan) => {
                let cuts = cuts(&scan.files.manifest, &scan.span, parts, whole_files);
                let part =
                    |cut: &[u64]| Origin::Scan(Scan { span: cut[0]..cut[1], ..scan.clone() });
                Ok(cuts.windows(2).map(|cut| Self::new(part(cut), *self.resources())).collect())
            }
            Origin::Stage(parent, operation @ (Operation::Select(_) | Operation::Apply(_))) => {
                let reads = matches!(operation, Operation::Apply(function) if function.role() == Role::Reader);
                let parts = parent.divide(parts, reads, monitor)?;
                Ok(parts.iter().map(|part| part.then(operation.clone())).collect())
            }
            _ => {
                let rows = self.count(monitor)?;
                let cut = |part: usize| (u128::from(rows) * part as u128 / parts as u128) as u64;
                Ok((0..parts)
                    .map(|part| self.skip(cut(part)).limit(cut(part + 1) - cut(part)))
                    .collect())
            }
        }
    }
}

fn cuts(
    manifest: &Manifest,
    span: &std::ops::Range<u64>,
    parts: usize,
    whole_files: bool,
) -> Vec<u64> {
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
