//! How many samples each stream has given by any position of an epoch.

use super::epoch::{Batching, StreamEpoch};
use crate::loader::permutation::Key;
use crate::loader::quota::{Cursor, Phase, Quota};
use crate::{Error, Monitor, Result};

const TURNS_BETWEEN_CHECKS: u64 = 1 << 20;

pub(super) struct Schedule {
    rule: Rule,
    pub cursor: Cursor,
    /// The position at which the epoch ends.
    pub end: u64,
}

enum Rule {
    Quota(Quota),
    /// Turns of so many samples, whose streams are listed.
    Listed(u64, Vec<u32>),
    /// The same, where the streams' turns are laid end to end, up to these ends, and permuted.
    Permuted(u64, Vec<u64>, Key),
}

fn running_sums(counts: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut sum = 0;
    Vec::from_iter(counts.map(|count| {
        sum += count;
        sum
    }))
}

impl Schedule {
    pub fn new(epoch: &StreamEpoch, turns: Vec<u32>) -> Result<Self> {
        let StreamEpoch { choose, before, shuffle, .. } = epoch;
        let left = choose.iter().zip(before).map(|(all, given)| all.checked_sub(*given));
        let left = left.collect::<Option<Vec<_>>>().filter(|left| left.len() == choose.len());
        let left = left.ok_or_else(|| {
            Error::usage("the checkpoint's counts do not add up; pass what state_dict() returned")
        })?;
        let (total, global) = (left.iter().sum::<u64>(), epoch.batch_size * epoch.ranks);
        let steady = |weights| Rule::Quota(Quota(vec![Phase { start: 0, weights }]));
        let (rule, end) = match &epoch.batching {
            Batching::Random if *shuffle => (steady(left), total),
            Batching::Random => {
                let ends = running_sums(left.iter().copied());
                let phases = (0..left.len()).filter(|&stream| left[stream] > 0).map(|stream| {
                    let weights = (0..left.len()).map(|other| u64::from(other == stream)).collect();
                    Phase { start: ends[stream] - left[stream], weights }
                });
                (Rule::Quota(Quota(phases.collect())), total)
            }
            Batching::Stratified(portions) => {
                let steps =
                    left.iter().zip(portions).filter_map(|(all, each)| all.checked_div(*each));
                (steady(portions.clone()), steps.min().unwrap_or(0) * global)
            }
            &Batching::Turns(size) => {
                let ends = running_sums(left.iter().map(|samples| samples / size));
                let end = ends.last().map_or(0, |turns| turns * size / global * global);
                match shuffle {
                    true => {
                        (Rule::Permuted(size, ends, epoch.key(epoch.epoch).with(u64::MAX)), end)
                    }
                    false => (Rule::Listed(size, turns), end),
                }
            }
        };
        Ok(Self { rule, cursor: Cursor::new(0, before.clone()), end })
    }

    /// Moves on to a position, or to the end. Within a turn it stays at that turn's start.
    pub fn advance(&mut self, to: u64, monitor: &dyn Monitor) -> Result<()> {
        let (to, Self { rule, cursor, .. }) = (to.min(self.end), self);
        let mut take_turns = |size: u64, stream_of: &dyn Fn(u64) -> usize| {
            for turn in cursor.position / size..to / size {
                if turn % TURNS_BETWEEN_CHECKS == 0 {
                    monitor.check()?;
                }
                cursor.counts[stream_of(turn)] += size;
                cursor.position += size;
            }
            Ok(())
        };
        match rule {
            Rule::Listed(size, turns) => take_turns(*size, &|turn| turns[turn as usize] as usize),
            Rule::Permuted(size, ends, key) => take_turns(*size, &|turn| {
                let place = key.permute(turn, ends[ends.len() - 1]);
                ends.partition_point(|&end| end <= place)
            }),
            Rule::Quota(quota) => quota.advance(cursor, to, monitor),
        }
    }
}
