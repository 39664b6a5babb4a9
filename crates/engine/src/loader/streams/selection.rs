//! The samples that a stream gives in an epoch, and their order.
//!
//! Whole repeats use every sample. The fraction that is left is spread evenly over the shards.

use super::epoch::StreamEpoch;
use crate::loader::order::{ChunkSize, Order};
use crate::loader::parts::{Choice, Part};
use crate::loader::permutation::Key;

/// Beyond this many parts, each has several repeats of its shard.
const MOST_PARTS: u64 = 1 << 18;

/// `listed` is the stream's fraction, for an epoch that is not shuffled.
pub(super) fn order(
    chunks: &[ChunkSize],
    (how, epoch): (&StreamEpoch, u64),
    stream: usize,
    mut listed: &[u64],
) -> Order {
    let (total, choose) = (chunks.iter().map(|chunk| chunk.rows).sum::<u64>(), how.choose[stream]);
    let (repeats, fraction) = (choose / total.max(1), choose % total.max(1));
    let drawing = how.key(if how.is_fixed { 0 } else { epoch }).with(stream as u64).with(3);
    let shares =
        if how.shuffle { shares(chunks, fraction, how.granularity, drawing) } else { vec![] };
    let each = (repeats * chunks.len() as u64).div_ceil(MOST_PARTS).max(1);
    let (mut parts, mut start) = (Vec::new(), 0);
    for (chunk, &ChunkSize { rows, .. }) in chunks.iter().enumerate() {
        parts.extend((0..repeats).step_by(each as usize).map(|done| Part {
            chunk,
            rows: rows * each.min(repeats - done),
            choice: Choice::Cycle(rows),
        }));
        let part = if how.shuffle {
            let choice = Choice::Sample(rows, drawing.with(chunk as u64));
            Part { chunk, rows: shares[chunk], choice }
        } else {
            let own;
            (own, listed) = listed.split_at(listed.partition_point(|&it| it < start + rows));
            let choice = Choice::Listed(own.iter().map(|number| number - start).collect());
            Part { chunk, rows: own.len() as u64, choice }
        };
        parts.extend(Some(part).filter(|part| part.rows > 0));
        start += rows;
    }
    let key = how.shuffle.then(|| how.key(epoch).with(stream as u64));
    Order::of_parts(parts, chunks, key, how.spread)
}

/// How many of `fraction` samples each chunk gives: its share, rounded up or down at random. A
/// `granularity` above that takes more from some chunks, and so none from others.
fn shares(chunks: &[ChunkSize], fraction: u64, granularity: u64, key: Key) -> Vec<u64> {
    let (mut shares, mut left) = (vec![0; chunks.len()], fraction);
    if fraction == 0 {
        return shares;
    }
    let (count, total) = (chunks.len() as u64, chunks.iter().map(|chunk| chunk.rows).sum::<u64>());
    let (mut sum, least) =
        (u128::from(key.permute(0, total)), if granularity > 1 { granularity } else { 0 });
    for chunk in (0..count).map(|at| key.with(u64::MAX).permute(at, count) as usize) {
        sum += u128::from(chunks[chunk].rows) * u128::from(fraction);
        let share = (sum / u128::from(total)) as u64;
        sum %= u128::from(total);
        shares[chunk] = share.max(least).min(chunks[chunk].rows).min(left);
        left -= shares[chunk];
    }
    shares
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::loader::order::{RowId, offset_at};
    use crate::loader::streams::epoch::Batching;

    fn counts(chunks: &[ChunkSize], how: &StreamEpoch, epoch: u64) -> HashMap<RowId, u64> {
        let (order, mut counts) = (order(chunks, (how, epoch), 0, &[]), HashMap::new());
        for lane in 0..order.lanes() {
            let rows = order.rows(lane, 0..offset_at(how.choose[0], lane, order.lanes()));
            rows.for_each(|row| *counts.entry(row).or_default() += 1);
        }
        counts
    }

    #[test]
    fn whole_repeats_use_every_sample_and_a_fraction_none_twice() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = |_| ChunkSize { rows: random.u64(1..60), bytes: 1 };
            let chunks = Vec::from_iter((0..1 + seed % 9).map(size));
            let total = chunks.iter().map(|chunk| chunk.rows).sum::<u64>();
            let choose = random.u64(..4 * total);
            let how = StreamEpoch {
                epoch: 0,
                seed,
                shuffle: true,
                spread: (random.usize(1..20), random.u64(1..5)),
                choose: vec![choose],
                is_fixed: true,
                granularity: [1, 1, 25][random.usize(..3)],
                batching: Batching::Random,
                batch_size: 1,
                ranks: 1,
                before: vec![0],
            };
            let seen = counts(&chunks, &how, 0);
            assert!(seen.keys().all(|id| id.row < chunks[id.chunk].rows), "seed {seed}");
            let more = seen.values().filter(|&&count| count == choose / total + 1).count();
            assert_eq!((seen.len() as u64, more as u64), (choose.min(total), choose % total));
            assert!(seen == counts(&chunks, &how, 5), "seed {seed}");
        }
    }
}
