//! `shuffle`: all rows in the order of a hash of the seed and each row's place.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use serde::{Deserialize, Serialize};

use super::exchange::{
    Exchange, Merge, Run, Scratch, Sorter, Staged, keys_of, with_keys, without_keys,
};
use super::key_hash::Draw;
use super::operator::{Context, Input, Kernel, Needed, Operator, Properties};
use super::ordered::PlacedBlocks;
use crate::exec::{Split, Step};
use crate::source::{Block, CHUNK_BYTES, Offset, Position, Tally, from_fn};
use crate::{Monitor, Result};

const ALL_KEYS: u128 = 1 << 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct Shuffle {
    pub seed: u64,
    #[serde(flatten)]
    pub exchange: Exchange,
    /// For a part of the output: the upper halves of its first and last keys. It is empty if the
    /// first is the greater.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    keys: Option<(u64, u64)>,
}

/// The output has as many chunks as its stored input, each an equal range of keys.
fn chunk_count(stored_bytes: u64) -> u128 {
    stored_bytes.div_ceil(CHUNK_BYTES).max(1).into()
}

impl Shuffle {
    pub fn new(seed: u64, scratch_dir: Option<String>) -> Self {
        Self { seed, exchange: Exchange::in_folder(scratch_dir), keys: None }
    }

    pub(crate) fn is_part(&self) -> bool {
        self.keys.is_some()
    }

    fn keys(&self) -> (u64, u64) {
        self.keys.unwrap_or((0, u64::MAX))
    }

    /// One of `count` equal parts. With the `stored_bytes` of its input, it has whole chunks.
    pub(crate) fn part(&self, index: usize, count: usize, stored_bytes: Option<u64>) -> Self {
        let (first, end) = (u128::from(self.keys().0), u128::from(self.keys().1) + 1);
        let cut = |part: usize| {
            let even = first + end.saturating_sub(first) * part as u128 / count as u128;
            let next_chunk =
                |chunks: u128| ((even * chunks).div_ceil(ALL_KEYS) * ALL_KEYS).div_ceil(chunks);
            let own_chunk = |chunks: u128| ((even * chunks / ALL_KEYS) * ALL_KEYS).div_ceil(chunks);
            match stored_bytes.map(chunk_count).filter(|_| part > 0) {
                Some(chunks) if own_chunk(chunks) != even => next_chunk(chunks).min(end),
                _ => even,
            }
        };
        let keys = if cut(index) < cut(index + 1) {
            (cut(index) as u64, (cut(index + 1) - 1) as u64)
        } else {
            (1, 0)
        };
        Self { keys: Some(keys), ..self.clone() }
    }

    /// The batch with its rows' keys, given the place of the first.
    pub(crate) fn keyed(&self, batch: RecordBatch, first: u128) -> Result<RecordBatch> {
        let places = (first..).take(batch.num_rows());
        with_keys(batch, places.map(|place| Draw::Shuffle.of(place, self.seed)))
    }
}

impl Operator for Shuffle {
    fn properties(&self) -> Properties {
        let is_divisible = self.exchange.staged.is_some();
        Properties { keeps_values: true, is_divisible, needs_chunks: true, ..Properties::native() }
    }

    fn describe(&self) -> (&'static str, String) {
        ("shuffle", format!("seed={}", self.seed))
    }

    fn needs(&self, wanted: Needed, _: &Schema) -> Needed {
        wanted
    }

    fn kernel(&self, _: &Context) -> Kernel {
        let shuffle = self.clone();
        Kernel::Exchange(Box::new(move |input| {
            let mut stage = Stage::Unstarted(shuffle, input);
            from_fn(0, move |monitor| stage.step(monitor))
        }))
    }
}

enum Stage {
    Unstarted(Shuffle, Input),
    Sorting(Box<Sorting>),
    Reading(Reading),
    Done,
}

/// Sorts the input within the pass, where no job has done it before.
struct Sorting {
    shuffle: Shuffle,
    input: Input,
    blocks: PlacedBlocks,
    sorter: Sorter,
    scratch: Scratch,
    runs: Vec<Run>,
}

struct Reading {
    merge: Merge,
    chunks: u128,
    depth: usize,
    /// The stored bytes that all keys stand for, if reading them has not been shown as progress.
    untold_bytes: u128,
    /// What the input counted, which leaves with the first block.
    tally: Option<Tally>,
}

impl Stage {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        loop {
            *self = match std::mem::replace(self, Self::Done) {
                Self::Done => return Ok(Step::Done),
                Self::Unstarted(shuffle, _) if shuffle.keys().0 > shuffle.keys().1 => Self::Done,
                Self::Unstarted(shuffle, mut input) => {
                    let scratch = shuffle.exchange.scratch_for(&input)?;
                    if let Some(staged) = &shuffle.exchange.staged {
                        Self::Reading(Reading::new(
                            &shuffle,
                            staged.clone(),
                            &input,
                            &scratch,
                            monitor,
                        )?)
                    } else {
                        let blocks =
                            PlacedBlocks::new((input.open)(&Position::default(), None, monitor)?);
                        let (sorter, runs) = (Sorter::new(input.allowance.clone()), Vec::new());
                        Self::Sorting(
                            Sorting { shuffle, input, blocks, sorter, scratch, runs }.into(),
                        )
                    }
                }
                Self::Sorting(mut sorting) => match sorting.next(monitor)? {
                    Some(progress) => {
                        *self = Self::Sorting(sorting);
                        return Ok(Step::ready(progress));
                    }
                    None => {
                        let Sorting { shuffle, input, blocks, sorter, scratch, mut runs } =
                            *sorting;
                        sorter.finish(&mut runs, &scratch, monitor)?;
                        let staged = Staged { runs, totals: blocks.blocks.totals() };
                        Self::Reading(Reading::new(
                            &shuffle,
                            staged.into(),
                            &input,
                            &scratch,
                            monitor,
                        )?)
                    }
                },
                Self::Reading(mut reading) => {
                    let step = reading.step(monitor);
                    *self = Self::Reading(reading);
                    return step;
                }
            };
        }
    }
}

impl Sorting {
    /// Takes one block in, and gives its progress and warnings.
    fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<Block>> {
        let Some((Block { data, tally }, place)) = self.blocks.next(monitor)? else {
            return Ok(None);
        };
        if data.num_rows() > 0 {
            let (mut keyed, keys) = (self.shuffle.keyed(data, place)?, self.shuffle.keys);
            if let Some((first, last)) = keys {
                let is_own = |&key: &i128| (first..=last).contains(&((key as u128 >> 64) as u64));
                let own = Vec::from_iter(keys_of(&keyed).iter().map(is_own));
                keyed = super::filter::kept(&keyed, &own.into())?;
            }
            self.sorter.add(keyed, &mut self.runs, &self.scratch, monitor)?;
        }
        let Tally { file, input_bytes, warnings, .. } = tally;
        Ok(Some(Block::of_counts(Tally { file, input_bytes, warnings, ..Tally::default() })))
    }
}

impl Reading {
    fn new(
        shuffle: &Shuffle,
        staged: Arc<Staged>,
        input: &Input,
        scratch: &Scratch,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let ((from, depth), (first, last)) = (&input.from, shuffle.keys());
        let (resumed_at, mut tally) = (from.offset(*depth).state, Tally::default());
        // Of all parts, the first reports the input's counts. A later position holds those of the steps.
        if first == 0 {
            tally.skipped = staged.totals.skipped_rows;
            tally.steps = if resumed_at == 0 { staged.totals.steps.clone() } else { tally.steps };
        }
        let merge = Merge::new(
            staged.runs.clone(),
            (first.max(resumed_at), last),
            input.allowance.bytes,
            scratch,
            monitor,
        )?;
        let untold_bytes =
            shuffle.exchange.staged.as_ref().map_or(0, |_| input.stored_bytes.into());
        Ok(Self {
            merge,
            chunks: chunk_count(input.stored_bytes),
            depth: *depth,
            untold_bytes,
            tally: Some(tally),
        })
    }
}

impl Split<Block> for Reading {
    fn step(&mut self, _: &dyn Monitor) -> Result<Step<Block>> {
        if let Some(tally) = self.tally.take() {
            return Ok(Step::ready(Block::of_counts(tally)));
        }
        let Some(first) = self.merge.next_key().map(|key| key >> 64) else { return Ok(Step::Done) };
        let (chunks, most, mut previous) = (self.chunks, self.merge.block_rows, first);
        let chunk = (first * chunks) >> 64;
        // A position holds the upper half of a key, so no block ends among rows that share one.
        let wants = |key: u128, taken| {
            let is_tied = std::mem::replace(&mut previous, key >> 64) == key >> 64;
            is_tied || taken < most && ((key >> 64) * chunks) >> 64 == chunk
        };
        let Some(rows) = self.merge.take(wants)? else { return Ok(Step::Done) };
        let position =
            Position { offsets: vec![Offset::default(); self.depth + 1], ..Position::default() };
        let position = Some(position.with_state(first as u64).into());
        let end = self.merge.next_key().map_or(previous, |key| key >> 64);
        let input_bytes =
            ((end * self.untold_bytes) >> 64) as u64 - ((first * self.untold_bytes) >> 64) as u64;
        // The rows are of no one file.
        let tally = Tally {
            file: usize::MAX,
            input_bytes,
            chunk: chunk as u64,
            position,
            ..Tally::default()
        };
        Ok(Step::work(move || Ok(Block::of_counts(tally).with_rows(without_keys(rows.gather()?)))))
    }
}
