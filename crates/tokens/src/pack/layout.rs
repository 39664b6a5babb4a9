//! Which tokens go into which row.

use std::collections::BTreeMap;
use std::ops::Range;

/// A document, or a part of one: a range of the tokens of one batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub batch: usize,
    pub tokens: Range<usize>,
}

#[derive(Default)]
pub struct Layout {
    pub(super) segments: Vec<Segment>,
    /// How many segments each finished row has.
    pub(super) counts: Vec<usize>,
    /// The segments and the tokens of the row after those.
    open: (usize, usize),
}

impl Layout {
    pub fn rows(&self) -> usize {
        self.counts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// Adds as much of the segment as the open row takes, and returns how much that is.
    pub fn append(&mut self, Segment { batch, tokens }: Segment, length: usize) -> usize {
        let taken = tokens.len().min(length - self.open.1);
        if taken > 0 {
            self.segments.push(Segment { batch, tokens: tokens.start..tokens.start + taken });
            self.open = (self.open.0 + 1, self.open.1 + taken);
        }
        if self.open.1 == length {
            self.pad_open_row();
        }
        taken
    }

    pub fn pad_open_row(&mut self) {
        let (segments, _) = std::mem::take(&mut self.open);
        self.counts.extend((segments > 0).then_some(segments));
    }

    /// Returns the number of tokens that it held.
    pub fn drop_open_row(&mut self) -> usize {
        let (segments, tokens) = std::mem::take(&mut self.open);
        self.segments.truncate(self.segments.len() - segments);
        tokens
    }
}

/// Best-fit decreasing: from the longest on, each part goes to the fullest row that takes it. Only a
/// document longer than a row is cut. The rows, and the parts in each, keep the documents' order.
pub fn best_fit(documents: Vec<Segment>, length: usize, rows_at_a_time: usize) -> Vec<Layout> {
    let cut = |Segment { batch, tokens }: Segment| {
        let part =
            move |start: usize| Segment { batch, tokens: start..tokens.end.min(start + length) };
        (tokens.start..tokens.end).step_by(length).map(part)
    };
    let parts = Vec::from_iter(documents.into_iter().flat_map(cut));
    let mut longest_first = Vec::from_iter(0..parts.len());
    longest_first.sort_by_key(|&part| std::cmp::Reverse(parts[part].tokens.len()));
    let (mut rows, mut by_room) = (Vec::<Vec<usize>>::new(), BTreeMap::<usize, Vec<usize>>::new());
    for part in longest_first {
        let size = parts[part].tokens.len();
        let found =
            by_room.range_mut(size..).next().and_then(|(&room, rows)| Some((room, rows.pop()?)));
        let (room, row) = found.unwrap_or((length, rows.len()));
        if by_room.get(&room).is_some_and(Vec::is_empty) {
            by_room.remove(&room);
        }
        rows.resize_with(rows.len().max(row + 1), Vec::new);
        rows[row].push(part);
        by_room.entry(room - size).or_default().push(row);
    }
    rows.iter_mut().for_each(|row| row.sort_unstable());
    rows.sort_unstable_by_key(|row| row[0]);
    let layout = |rows: &[Vec<usize>]| Layout {
        segments: rows.iter().flatten().map(|&part| parts[part].clone()).collect(),
        counts: rows.iter().map(Vec::len).collect(),
        open: (0, 0),
    };
    rows.chunks(rows_at_a_time).map(layout).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(layout: &Layout) -> Vec<Vec<Segment>> {
        let mut segments = layout.segments.iter().cloned();
        layout.counts.iter().map(|&count| segments.by_ref().take(count).collect()).collect()
    }

    fn documents(random: &mut fastrand::Rng) -> Vec<Segment> {
        let mut end = 0;
        let document = |_| {
            let start = end;
            end += if random.u8(..8) == 0 { random.usize(..200) } else { random.usize(..20) };
            Segment { batch: 0, tokens: start..end }
        };
        (0..60).map(document).collect()
    }

    #[test]
    fn best_fit_holds_each_token_once_and_cuts_only_long_documents() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (documents, length) = (documents(&mut random), random.usize(1..50));
            let rows = Vec::from_iter(best_fit(documents.clone(), length, 7).iter().flat_map(rows));
            let used = Vec::from_iter(
                rows.iter().map(|row| row.iter().map(|it| it.tokens.len()).sum::<usize>()),
            );
            assert!(used.iter().all(|used| (1..=length).contains(used)), "seed {seed}");
            assert!(used.iter().filter(|&&used| 2 * used <= length).count() <= 1, "seed {seed}");
            let mut tokens = Vec::from_iter(rows.iter().flatten().flat_map(|it| it.tokens.clone()));
            tokens.sort_unstable();
            assert_eq!(tokens, Vec::from_iter(0..documents[59].tokens.end), "seed {seed}");
            let mut short = documents.iter().filter(|it| (1..=length).contains(&it.tokens.len()));
            assert!(short.all(|it| rows.iter().flatten().any(|part| part == it)), "seed {seed}");
        }
    }

    #[test]
    fn appending_fills_rows_in_order_and_counts_what_is_left() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (documents, length) = (documents(&mut random), random.usize(1..50));
            let (mut layout, total) = (Layout::default(), documents[59].tokens.end);
            for mut document in documents {
                while !document.tokens.is_empty() {
                    document.tokens.start += layout.append(document.clone(), length);
                }
            }
            assert_eq!((layout.drop_open_row(), layout.rows()), (total % length, total / length));
            let tokens = rows(&layout).into_iter().flatten().flat_map(|it| it.tokens);
            assert!(tokens.eq(0..total - total % length), "seed {seed}");
        }
    }
}
