//! Lays the sources' rows out in a global batch. Checkpoints depend on it, so it can never change.
//!
//! The rows are sorted by lane and then by source, and each rank takes a slice. So a rank keeps to its
//! own lanes of every source, but for a few rows at the edges. Rows of a source's next epoch come last.

use std::ops::Range;

use super::order::lane_offsets;

/// Consecutive rows of one lane, in one of a source's epochs.
#[derive(Debug, PartialEq)]
pub(super) struct Draw {
    pub source: usize,
    pub epoch: u64,
    pub lane: usize,
    pub offsets: Range<u64>,
}

/// What makes up `slice` of the global batch that takes the sources' counts from `before` to `after`.
/// `rows` has their sizes, and `lanes` is sorted.
pub(super) fn draws(
    rows: &[u64],
    (before, after): (&[u64], &[u64]),
    lanes: &[usize],
    slice: Range<u64>,
) -> Vec<Draw> {
    let mut left =
        Vec::from_iter((0..rows.len()).map(|source| (source, before[source]..after[source])));
    let (mut draws, mut placed) = (Vec::new(), 0);
    while placed < slice.end {
        left.retain(|(_, counts)| !counts.is_empty());
        let within_epoch = |(source, counts): &mut (usize, Range<u64>)| {
            let (epoch, start) = (counts.start / rows[*source], counts.start % rows[*source]);
            let taken = (counts.end - counts.start).min(rows[*source] - start);
            counts.start += taken;
            (*source, epoch, start..start + taken)
        };
        let runs = Vec::from_iter(left.iter_mut().map(within_epoch));
        if runs.is_empty() {
            break;
        }
        for &lane in lanes {
            for (source, epoch, positions) in &runs {
                let offsets = lane_offsets(positions, (lane, lanes.len()), &slice, &mut placed);
                draws.extend((!offsets.is_empty()).then_some(Draw {
                    source: *source,
                    epoch: *epoch,
                    lane,
                    offsets,
                }));
            }
        }
    }
    draws
}

/// The lanes in which the slices of some ranks lie, if each lane has as many rows.
pub(super) fn own_lanes(lanes: &[usize], ranks: Range<u64>, world_size: u64) -> Vec<usize> {
    let count = lanes.len() as u64;
    lanes[(ranks.start * count / world_size) as usize
        ..(ranks.end * count).div_ceil(world_size) as usize]
        .into()
}
