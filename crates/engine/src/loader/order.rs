//! The order of an epoch, as a pure function of the position. It can never change.
//!
//! The chunks are permuted, laid end to end and cut into lanes. Within a lane, the rows of a few
//! chunks at a time form a window, and are permuted. Position `p` is row `p / lanes` of lane
//! `p % lanes`. A rank takes a slice of each global batch sorted by lane, so it keeps to its own
//! lanes, and a machine fetches little beyond its share.

use std::ops::Range;

use super::parts::Part;
use super::permutation::Key;

const WINDOW_CHUNKS: u64 = 4;
const WINDOW_BYTES: u64 = 96 << 20;

/// The size of a chunk, which is a shard or some row groups.
#[derive(Debug, Clone, Copy)]
pub(super) struct ChunkSize {
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RowId {
    pub chunk: usize,
    pub row: u64,
}

/// The rows of a chunk that fall into one lane.
struct Segment {
    chunk: usize,
    rows: Range<u64>,
    chunk_rows: u64,
}

pub(super) struct Window {
    /// Counted within the lane.
    pub offsets: Range<u64>,
    segments: Range<usize>,
}

pub(super) struct Order {
    key: Option<Key>,
    segments: Vec<Segment>,
    windows: Vec<Vec<Window>>,
    sorted: Vec<usize>,
    /// If there are any, they stand in the place of the chunks.
    parts: Vec<Part>,
}

impl Order {
    /// Without a key, rows keep their own order.
    pub fn new(chunks: &[ChunkSize], key: Option<Key>, lanes: usize) -> Self {
        let lanes = if key.is_some() { lanes } else { 1 };
        let sorted = sorted_lanes(lanes);
        let (count, total) = (chunks.len() as u64, chunks.iter().map(|chunk| chunk.rows).sum());
        let mut coming =
            (0..count).map(|at| key.map_or(at, |key| key.with(0).permute(at, count)) as usize);
        let (mut chunk, mut left) = (0, 0..0);
        let mut segments = Vec::with_capacity(chunks.len() + lanes);
        let mut windows: Vec<_> = (0..lanes).map(|_| Vec::new()).collect();
        for &lane in &sorted {
            let (length, mut offset) = (offset_at(total, lane, lanes), 0);
            while offset < length {
                let (start, first, mut bytes) = (offset, segments.len(), 0);
                let has_room = |segments: usize, bytes| {
                    ((segments - first) as u64) < WINDOW_CHUNKS && bytes < WINDOW_BYTES
                };
                while offset < length && has_room(segments.len(), bytes) {
                    while left.is_empty() {
                        chunk = coming.next().expect("the lanes hold as many rows as the chunks");
                        left = 0..chunks[chunk].rows;
                    }
                    let rows = left.start..left.end.min(left.start + length - offset);
                    offset += rows.end - rows.start;
                    bytes += chunks[chunk].bytes;
                    left.start = rows.end;
                    segments.push(Segment { chunk, rows, chunk_rows: left.end });
                }
                windows[lane]
                    .push(Window { offsets: start..offset, segments: first..segments.len() });
            }
        }
        Self { key, segments, windows, sorted, parts: Vec::new() }
    }

    /// The order of some parts of `chunks`, with at most `window` of them in a window.
    pub fn of_parts(
        parts: Vec<Part>,
        chunks: &[ChunkSize],
        key: Option<Key>,
        (lanes, window): (usize, u64),
    ) -> Self {
        let least = WINDOW_BYTES.div_ceil(window);
        let size =
            |part: &Part| ChunkSize { rows: part.rows, bytes: chunks[part.chunk].bytes.max(least) };
        let sizes = Vec::from_iter(parts.iter().map(size));
        Self { parts, ..Self::new(&sizes, key, lanes) }
    }

    /// The most bytes in a window, where no chunk is larger than `largest`.
    pub fn largest_window(largest: u64) -> u64 {
        (WINDOW_BYTES + largest).min(WINDOW_CHUNKS * largest)
    }

    pub fn lanes(&self) -> usize {
        self.sorted.len()
    }

    /// The lanes and offsets that make up `slice` of the global batch at `positions`.
    pub fn lane_ranges(
        &self,
        positions: Range<u64>,
        slice: Range<u64>,
    ) -> impl Iterator<Item = (usize, Range<u64>)> {
        let mut before = 0;
        self.sorted.iter().filter_map(move |&lane| {
            let offsets = lane_offsets(&positions, (lane, self.lanes()), &slice, &mut before);
            (!offsets.is_empty()).then_some((lane, offsets))
        })
    }

    pub fn position(&self, lane: usize, offset: u64) -> u64 {
        offset * self.lanes() as u64 + lane as u64
    }

    pub fn windows(&self, lane: usize) -> &[Window] {
        &self.windows[lane]
    }

    pub fn window_at(&self, lane: usize, offset: u64) -> usize {
        self.windows[lane].partition_point(|window| window.offsets.end <= offset)
    }

    pub fn chunks(&self, window: &Window) -> impl Iterator<Item = usize> {
        self.segments[window.segments.clone()]
            .iter()
            .map(|segment| self.parts.get(segment.chunk).map_or(segment.chunk, |part| part.chunk))
    }

    pub fn rows(&self, lane: usize, offsets: Range<u64>) -> impl Iterator<Item = RowId> {
        offsets.map(move |at| self.row(&self.windows[lane][self.window_at(lane, at)], at))
    }

    pub fn row(&self, window: &Window, offset: u64) -> RowId {
        let permute = |stage, label: usize, index, count| {
            self.key.map_or(index, |key| key.with(stage).with(label as u64).permute(index, count))
        };
        let Range { start, end } = window.offsets;
        let mut index = permute(1, window.segments.start, offset - start, end - start);
        for Segment { chunk, rows, chunk_rows } in &self.segments[window.segments.clone()] {
            if rows.start + index < rows.end {
                // So lanes that share a chunk each get a random sample of it, even if it is sorted.
                let row = permute(2, *chunk, rows.start + index, *chunk_rows);
                return match self.parts.get(*chunk) {
                    Some(part) => RowId { chunk: part.chunk, row: part.row(row) },
                    None => RowId { chunk: *chunk, row },
                };
            }
            index -= rows.end - rows.start;
        }
        unreachable!("a window holds as many rows as its segments")
    }
}

/// The lanes by their reversed bits. Any run of positions then falls evenly on the halves, quarters
/// and so on of this list, whether or not the batch size is a multiple of the lanes.
pub(super) fn sorted_lanes(lanes: usize) -> Vec<usize> {
    let mut sorted: Vec<_> = (0..lanes).collect();
    sorted.sort_by_key(|lane| lane.reverse_bits());
    sorted
}

/// The offsets in one of some lanes that make up `slice` of a global batch, to which these
/// `positions` go lane by lane. `placed` counts the batch's rows so far, and gains this lane's.
pub(super) fn lane_offsets(
    positions: &Range<u64>,
    (lane, lanes): (usize, usize),
    slice: &Range<u64>,
    placed: &mut u64,
) -> Range<u64> {
    let [first, end] = [positions.start, positions.end].map(|at| offset_at(at, lane, lanes));
    let offset = |at: u64| (first + at.saturating_sub(*placed)).min(end);
    let offsets = offset(slice.start)..offset(slice.end);
    *placed += end - first;
    offsets
}

/// How many of the positions before `position` belong to `lane`.
pub(super) fn offset_at(position: u64, lane: usize, lanes: usize) -> u64 {
    position.saturating_sub(lane as u64).div_ceil(lanes as u64)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::loader::steps::Steps;

    fn chunks(rows: impl IntoIterator<Item = u64>) -> Vec<ChunkSize> {
        rows.into_iter().map(|rows| ChunkSize { rows, bytes: rows << 18 }).collect()
    }

    /// The rows of each rank at each step.
    fn run(order: &Order, steps: Steps) -> Vec<Vec<Vec<RowId>>> {
        let batch = |positions: &Range<u64>, rank| {
            let lane_ranges =
                order.lane_ranges(positions.clone(), steps.slice(positions, rank..rank + 1));
            lane_ranges.flat_map(|(lane, offsets)| order.rows(lane, offsets)).collect()
        };
        steps
            .map(|positions| (0..steps.ranks).map(|rank| batch(&positions, rank)).collect())
            .collect()
    }

    fn steps(chunks: &[ChunkSize], batch_size: u64, ranks: u64) -> Steps {
        let end = chunks.iter().map(|chunk| chunk.rows).sum();
        Steps { next: 0, end, batch_size, ranks, drop_last: false }
    }

    fn every_row(chunks: &[ChunkSize]) -> Vec<RowId> {
        let rows = |(chunk, size): (usize, &ChunkSize)| {
            (0..size.rows).map(move |row| RowId { chunk, row })
        };
        chunks.iter().enumerate().flat_map(rows).collect()
    }

    fn random_chunks(random: &mut fastrand::Rng) -> Vec<ChunkSize> {
        let most = [2, 14, 400][random.usize(..3)];
        chunks((0..random.usize(1..30)).map(|_| random.u64(..most)))
    }

    #[test]
    fn every_row_comes_once_whatever_the_sizes() {
        let awkward = [vec![1], vec![0, 2, 0], vec![7919], vec![1; 257], vec![(1 << 16) + 1]];
        for seed in 0..150 {
            let mut random = fastrand::Rng::with_seed(seed);
            let chunks = awkward.get(seed as usize).cloned().map(chunks);
            let chunks = chunks.unwrap_or_else(|| random_chunks(&mut random));
            let order = Order::new(&chunks, Some(Key::of_epoch(seed, 1)), random.usize(1..40));
            let mut rows =
                run(&order, steps(&chunks, random.u64(1..40), random.u64(1..9))).concat().concat();
            rows.sort_unstable();
            assert!(rows == every_row(&chunks), "seed {seed}");
        }
    }

    #[test]
    fn a_global_batch_is_the_same_on_any_number_of_ranks() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let chunks = random_chunks(&mut random);
            let order = Order::new(&chunks, Some(Key::of_epoch(seed, 0)), random.usize(1..40));
            let global = |ranks| -> Vec<_> {
                let steps = Steps { drop_last: true, ..steps(&chunks, 60 / ranks, ranks) };
                run(&order, steps).iter().map(|step| step.concat()).collect()
            };
            let alone = global(1);
            assert!([2, 3, 5, 60].into_iter().all(|ranks| global(ranks) == alone), "seed {seed}");
        }
    }

    /// The fixture of the Python tests is too small to close a window by its bytes.
    #[test]
    fn the_order_of_version_1_holds_for_large_chunks() {
        let chunks = chunks((0..60).map(|chunk| chunk * 7));
        let order = Order::new(&chunks, Some(Key::of_epoch(1, 2)), 6);
        let rows = run(&order, steps(&chunks, 5, 3)).concat().concat();
        let digest =
            |sum: u64, row: &RowId| sum.wrapping_mul(1009) ^ (row.row << 8 | row.chunk as u64);
        assert_eq!(rows.iter().fold(0, digest), 10012993561316825906);
    }

    #[test]
    fn without_a_key_rows_keep_their_order() {
        let chunks = chunks([5, 0, 300, 1, 1, 1, 1, 9]);
        let rows = run(&Order::new(&chunks, None, 16), steps(&chunks, 7, 3)).concat().concat();
        assert_eq!(rows, every_row(&chunks));
    }

    #[test]
    fn a_machine_needs_one_chunk_beyond_its_share_for_any_batch_size() {
        let chunks = chunks([50; 128]);
        let order = Order::new(&chunks, Some(Key::of_epoch(0, 0)), 16);
        for (ranks, batch_size) in [(2, 5), (4, 1), (4, 64), (8, 3), (16, 7)] {
            let steps = run(&order, Steps { drop_last: true, ..steps(&chunks, batch_size, ranks) });
            for rank in 0..ranks as usize {
                let needed: HashSet<_> =
                    steps.iter().flat_map(|step| &step[rank]).map(|row| row.chunk).collect();
                assert!(needed.len() as u64 <= 128 / ranks + 1, "{ranks} ranks of {batch_size}");
            }
        }
    }
}
