//! How many rows each source of a mix has given by any position. Checkpoints depend on it, so it can
//! never change.
//!
//! This is the quota method of Balinski and Young. With weight `a` of a total `D`, a source's row `c`
//! may come from position `floor(c D / a)` on, and is due once `ceil((c + 1) D / a)` rows have come.
//! Each position goes to the row that may come and is due first. So after `n` rows, every source has
//! given `n a / D`, rounded down or up.

use serde::Deserialize;

use crate::{Monitor, Result};

#[derive(Clone, Deserialize)]
pub struct Phase {
    /// The position at which it starts.
    pub start: u64,
    /// One for each source. Their sum is from 1 to 2^63.
    pub weights: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Cursor {
    pub position: u64,
    /// Where the weights came into force. The quotas start anew there, and with each later phase.
    pub origin: u64,
    /// The rows of each source so far, and those of them since the quotas last started.
    pub counts: Vec<u64>,
    pub drawn: Vec<u64>,
}

/// In order, and the first starts at 0.
pub(super) struct Quota(pub Vec<Phase>);

impl Cursor {
    pub fn new(origin: u64, counts: Vec<u64>) -> Self {
        Self { position: origin, origin, drawn: vec![0; counts.len()], counts }
    }
}

impl Quota {
    /// The phase of the row at `position`, and where the next starts.
    fn phase(&self, position: u64) -> (&Phase, u64) {
        let next = self.0.partition_point(|phase| phase.start <= position);
        (&self.0[next - 1], self.0.get(next).map_or(u64::MAX, |phase| phase.start))
    }

    pub fn advance(&self, cursor: &mut Cursor, to: u64, monitor: &dyn Monitor) -> Result<()> {
        while cursor.position < to {
            let (Phase { start, weights }, next) = self.phase(cursor.position);
            let (start, end) = (cursor.origin.max(*start), next.min(to));
            let drawn =
                drawn(weights, (cursor.position - start, &cursor.drawn), end - start, monitor)?;
            for ((count, before), now) in cursor.counts.iter_mut().zip(&mut cursor.drawn).zip(drawn)
            {
                *count += now.saturating_sub(*before);
                *before = if end == next { 0 } else { now };
            }
            cursor.position = end;
        }
        Ok(())
    }

    /// The cursor at any position from the origin on.
    pub fn seek(&self, from: &Cursor, to: u64, monitor: &dyn Monitor) -> Result<Cursor> {
        let mut cursor = from.clone();
        if to < from.position {
            let mut since = Cursor::new(from.origin, vec![0; from.counts.len()]);
            self.advance(&mut since, from.position, monitor)?;
            let counts =
                from.counts.iter().zip(since.counts).map(|(all, since)| all.saturating_sub(since));
            cursor = Cursor::new(from.origin, counts.collect());
        }
        self.advance(&mut cursor, to, monitor).map(|()| cursor)
    }

    /// Whether the cursor could be one of these weights.
    pub fn admits(&self, Cursor { position, origin, drawn, .. }: &Cursor) -> bool {
        let (Phase { start, weights }, _) = self.phase(*position);
        let Some(rows) = position.checked_sub(*start.max(origin)).map(u128::from) else {
            return false;
        };
        let total = weights.iter().copied().map(u128::from).sum::<u128>();
        let is_near = |(&weight, &drawn): (&u64, &u64)| {
            (u128::from(drawn) * total).abs_diff(rows * u128::from(weight)) < total
        };
        weights.iter().zip(drawn).all(is_near)
            && drawn.iter().copied().map(u128::from).sum::<u128>() == rows
    }

    /// Each source's exact share of the rows from one position to another.
    pub fn shares(&self, mut from: u64, to: u64) -> Vec<f64> {
        let mut shares = vec![0.0; self.0[0].weights.len()];
        while from < to {
            let (Phase { weights, .. }, next) = self.phase(from);
            let (rows, total) = ((next.min(to) - from) as f64, weights.iter().sum::<u64>() as f64);
            shares
                .iter_mut()
                .zip(weights)
                .for_each(|(share, &weight)| *share += rows * weight as f64 / total);
            from = next;
        }
        shares
    }
}

/// Each source's rows among the first `n`, given those among the first `known.0`.
///
/// The rows that are due by `n` have all come, and always went before the others. So the others, at
/// most one for each source, have taken just the positions at which no due row was waiting.
fn drawn(weights: &[u64], known: (u64, &[u64]), n: u64, monitor: &dyn Monitor) -> Result<Vec<u64>> {
    let total = u128::from(weights.iter().sum::<u64>());
    let scaled = |rows: u64, source: usize| u128::from(rows) * u128::from(weights[source]);
    let due = Vec::from_iter((0..weights.len()).map(|source| (scaled(n, source) / total) as u64));
    let mut rows = Vec::from_iter(due.iter().zip(known.1).map(|(due, known)| *due.max(known)));
    // Each row that may have come early: when it is due, its source, and from when it may come.
    let may_be_early =
        |&source: &usize| rows[source] == due[source] && scaled(n, source) % total > 0;
    let mut early = Vec::from_iter((0..weights.len()).filter(may_be_early).map(|source| {
        let (row, weight) = (u128::from(due[source]), u128::from(weights[source]));
        (((row + 1) * total).div_ceil(weight), source, (row * total / weight) as u64)
    }));
    early.sort_unstable();
    let (mut given, all_due) = (rows.iter().sum::<u64>(), due.iter().sum::<u64>());
    let (mut position, mut turns) = (known.0, 0u32);
    while given < n
        && let Some(first) = early.iter().map(|row| row.2).min()
    {
        position = position.max(first);
        let released =
            |source: usize| due[source].min(scaled(position + 1, source).div_ceil(total) as u64);
        let busy_until = (0..weights.len()).map(released).sum::<u64>() + (given - all_due);
        if busy_until > position && position < n {
            position = busy_until;
        } else if let Some(at) = early.iter().position(|row| row.2 <= position) {
            rows[early.remove(at).1] += 1;
            (given, position) = (given + 1, position + 1);
        }
        turns = turns.wrapping_add(1);
        if turns % 4096 == 0 {
            monitor.check()?;
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rule as it is stated, one position at a time.
    fn one_by_one(weights: &[u64], rows: u64) -> Vec<Vec<u64>> {
        let total = u128::from(weights.iter().sum::<u64>());
        let mut all = vec![vec![0u64; weights.len()]];
        for position in 0..u128::from(rows) {
            let mut counts = all[all.len() - 1].clone();
            let of = |source: usize| (u128::from(counts[source]), u128::from(weights[source]));
            let may_come = |&source: &usize| of(source).0 * total < (position + 1) * of(source).1;
            let due = |&source: &usize| ((of(source).0 + 1) * total).div_ceil(of(source).1);
            let source = (0..weights.len()).filter(may_come).min_by_key(due).unwrap();
            counts[source] += 1;
            all.push(counts);
        }
        all
    }

    fn random_weights(random: &mut fastrand::Rng) -> Vec<u64> {
        let (sources, most) =
            ([1, 2, 3, 7, 200][random.usize(..5)], [2, 10, 1000, 1 << 50][random.usize(..4)]);
        let mut weights =
            Vec::from_iter((0..sources).map(|_| random.u64(..most) >> random.u32(..3)));
        weights[0] += 1;
        weights
    }

    #[test]
    fn any_jump_gives_the_rule_s_counts_and_those_are_within_a_row_of_the_shares() {
        for seed in 0..120 {
            let mut random = fastrand::Rng::with_seed(seed);
            let awkward = [vec![1, 1, 1], vec![999, 1], vec![1, 333, 666], vec![1, 0, 1 << 62]];
            let weights =
                awkward.get(seed as usize).cloned().unwrap_or_else(|| random_weights(&mut random));
            let expected = one_by_one(&weights, 1200);
            let mut cursor = Cursor::new(0, vec![0; weights.len()]);
            let quota = Quota(vec![Phase { start: 0, weights }]);
            for _ in 0..40 {
                let near = (cursor.position + random.u64(..9)).min(1200);
                let to = if random.bool() { near } else { random.u64(..=1200) };
                cursor = quota.seek(&cursor, to, &()).unwrap();
                assert_eq!(cursor.counts, expected[to as usize], "seed {seed}, position {to}");
                assert!(quota.admits(&cursor), "seed {seed}, position {to}");
            }
        }
    }

    #[test]
    fn each_phase_keeps_its_own_shares_however_it_is_reached() {
        let phase = |start, weights: [u64; 3]| Phase { start, weights: weights.into() };
        let quota = Quota(vec![phase(0, [1, 2, 0]), phase(30, [0, 1, 1]), phase(40, [5, 0, 1])]);
        let (start, mut cursor) = (Cursor::new(0, vec![0; 3]), Cursor::new(0, vec![0; 3]));
        for position in 1..=100 {
            quota.advance(&mut cursor, position, &()).unwrap();
            assert!(quota.admits(&cursor));
            assert_eq!(quota.seek(&start, position, &()).unwrap(), cursor);
        }
        assert_eq!(cursor.counts, [60, 25, 15]);
        assert_eq!(quota.seek(&cursor, 30, &()).unwrap().counts, [10, 20, 0]);
    }

    #[test]
    fn a_trillion_rows_take_one_jump() {
        let quota = Quota(vec![Phase { start: 0, weights: Vec::from_iter(1..=200) }]);
        let cursor = quota.seek(&Cursor::new(0, vec![0; 200]), 1_000_000_000_007, &()).unwrap();
        assert!(quota.admits(&cursor));
    }
}
