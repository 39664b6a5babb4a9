//! Cuts an epoch's positions into global batches, so that all ranks take the same number of steps.

use std::ops::Range;

/// Each step depends only on the position, which is why a count of rows is enough to resume.
#[derive(Debug, Clone, Copy)]
pub(super) struct Steps {
    pub next: u64,
    pub end: u64,
    /// For each rank.
    pub batch_size: u64,
    pub ranks: u64,
    pub drop_last: bool,
}

impl Steps {
    pub fn global(&self) -> u64 {
        self.batch_size * self.ranks
    }

    pub fn left(&self) -> u64 {
        let rows = self.end.saturating_sub(self.next);
        if self.drop_last { rows / self.global() } else { rows.div_ceil(self.global()) }
    }

    /// The part of the global batch at `positions` that some ranks take.
    pub fn slice(&self, positions: &Range<u64>, ranks: Range<u64>) -> Range<u64> {
        let rows = positions.end - positions.start;
        let start = |rank: u64| rank * (rows / self.ranks) + rank.min(rows % self.ranks);
        start(ranks.start)..start(ranks.end)
    }
}

impl Iterator for Steps {
    type Item = Range<u64>;

    fn next(&mut self) -> Option<Range<u64>> {
        let (steps, start) = (self.left(), self.next);
        let rows = self.end.checked_sub(start).filter(|_| steps > 0)?;
        // The last step but one gives up rows, if some rank would have none in the last.
        let lends = !self.drop_last && steps == 2 && rows >= 2 * self.ranks;
        self.next += self.global().min(if lends { rows - self.ranks } else { rows });
        Some(start..self.next)
    }

    /// Only the last two steps can be short, so the others are passed over at once.
    fn nth(&mut self, n: usize) -> Option<Range<u64>> {
        let whole = (n as u64).min(self.left().saturating_sub(2));
        self.next += whole * self.global();
        (whole..n as u64).try_for_each(|_| self.next().map(drop))?;
        self.next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_batch_is_empty_unless_it_must_be_and_none_is_too_long() {
        for (end, batch_size, ranks) in (0..4000).map(|n| (n % 110, n / 110 % 6 + 1, n / 660 + 1)) {
            let steps = Steps { next: 0, end, batch_size, ranks, drop_last: false };
            assert_eq!(steps.count() as u64, steps.left());
            let slices = |step| (0..ranks).map(move |rank| steps.slice(&step, rank..rank + 1));
            let sizes: Vec<_> = steps.flat_map(slices).map(|rows| rows.end - rows.start).collect();
            let least = u64::from(batch_size > 1 && end >= 2 * ranks);
            assert!(sizes.iter().all(|size| (least..=batch_size).contains(size)), "{steps:?}");
            assert_eq!(sizes.iter().sum::<u64>(), end);
        }
    }
}
