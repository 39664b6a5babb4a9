//! One pass of `distinct` over its input.

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, Hasher};

use arrow_array::BooleanArray;

use super::duplicates::{Duplicates, hashed_places, places_by_hash, sorted_duplicates};
use crate::exec::{Allowance, Split, Step};
use crate::ops::exchange::{
    Exchange, Run, RunWriter, Scratch, Sorter, keys_of, with_keys, without_keys,
};
use crate::ops::filter::kept;
use crate::ops::operator::{Input, MapBatch};
use crate::ops::ordered::PlacedBlocks;
use crate::source::{Block, Position, Tally, from_fn};
use crate::{Monitor, Result};

/// A slot of the set takes 17 bytes, seven in eight are used, and it doubles while the old one is held.
const BYTES_PER_SLOT: usize = 26;
const HASHES_AT_A_TIME: usize = 1 << 15;

/// The keys are hashes already.
#[derive(Default)]
struct Unchanged(u64);

impl Hasher for Unchanged {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().map_or(0, |half| u64::from_le_bytes(*half));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

type Blocks = Box<dyn FnMut(&dyn Monitor) -> Result<Option<(Block, u128)>> + Send>;

fn passing(block: Block, firsts: BooleanArray) -> Step<Block> {
    Step::work(move || {
        let rows = if block.data.num_rows() == 0 {
            block.data.clone()
        } else {
            kept(&block.data, &firsts)?
        };
        Ok(block.with_rows(rows))
    })
}

pub(super) fn start(
    exchange: &Exchange,
    hasher: MapBatch,
    mut input: Input,
    monitor: &dyn Monitor,
) -> Result<Box<dyn Split<Block>>> {
    let (scratch, bytes) = (exchange.scratch_for(&input)?, input.allowance.bytes);
    if let Some(staged) = &exchange.staged {
        let mut blocks = PlacedBlocks::new((input.open)(&input.from.0, None, monitor)?);
        let mut duplicates = Duplicates {
            last_chunk: input.last_chunk,
            runs: staged.runs.clone(),
            bytes,
            scratch,
            merge: None,
        };
        return Ok(from_fn(0, move |monitor| {
            let Some((block, first)) = blocks.next(monitor)? else { return Ok(Step::Done) };
            let rows = block.data.num_rows();
            let firsts = duplicates.firsts(first, rows, monitor)?;
            Ok(passing(block, firsts))
        }));
    }
    // Which rows come first depends on all before them, so a resumed pass reads those again.
    let blocks = (input.open)(&Position::default(), Some(hasher), monitor)?;
    let (start, first_wanted) = (blocks.position(0), input.from.0.offset(input.from.1).state);
    let most_seen = (1 << (bytes / BYTES_PER_SLOT).max(64).ilog2()) / 8 * 7;
    let (blocks, seen) = (Some(PlacedBlocks::new(blocks)), HashSet::default());
    Ok(Box::new(Pass {
        input,
        scratch,
        blocks,
        seen,
        most_seen,
        rest: None,
        start,
        rows: 0,
        first_wanted,
    }))
}

struct Pass {
    input: Input,
    scratch: Scratch,
    /// The hashed input, until the set is full.
    blocks: Option<PlacedBlocks>,
    seen: HashSet<i128, BuildHasherDefault<Unchanged>>,
    most_seen: usize,
    /// The input from there on, and its duplicates.
    rest: Option<(Blocks, Duplicates)>,
    /// The start of the input. With a state, it is the position of that row of it.
    start: Position,
    rows: u64,
    first_wanted: u64,
}

impl Pass {
    /// Sorts the hashes of the set and of all rows from `block` on, and prepares to read those again.
    fn overflow(
        &mut self,
        mut blocks: PlacedBlocks,
        block: (Block, u128),
        monitor: &dyn Monitor,
    ) -> Result<(Blocks, Duplicates)> {
        let (scratch, allowance, mut runs) = (&self.scratch, &self.input.allowance, Vec::new());
        let mut sorter = Sorter::new(Allowance { bytes: allowance.bytes / 4, ..allowance.clone() });
        // These come before any row of the same hash, so their places are never asked for.
        let mut seen = std::mem::take(&mut self.seen).into_iter().map(|hash| hash as u128);
        while let some @ 1.. = seen.len().min(HASHES_AT_A_TIME) {
            let known = hashed_places(seen.by_ref().take(some), std::iter::repeat_n(0, some))?;
            sorter.add(known, &mut runs, scratch, monitor)?;
        }
        drop(seen);
        let from = block.0.tally.position.clone().unwrap_or_default();
        // Rows that cannot be had again wait in a scratch file, each with its place.
        let mut copy = (!self.input.is_repeatable).then(|| RunWriter::new(scratch)).transpose()?;
        let (mut next, mut counts, mut own) =
            (Some(block), Tally::default(), Sorter::new(allowance.clone()));
        if !sorter.is_empty() {
            runs.push(Run::temporary(sorter.write(scratch, monitor)?, scratch));
        }
        while let Some((Block { data, mut tally }, first)) = next {
            counts.absorb(&mut tally);
            if data.num_rows() > 0 {
                own.add(places_by_hash(&data, first)?, &mut runs, scratch, monitor)?;
                if let Some(copy) = &mut copy {
                    let places = (first..).take(data.num_rows());
                    let rows = shardmill_values::compacted(&without_keys(data))?;
                    copy.push(RunWriter::frame(&with_keys(rows, places)?)?, monitor)?;
                }
            }
            next = blocks.next(monitor)?;
        }
        own.finish(&mut runs, scratch, monitor)?;
        let mut found = Vec::new();
        let spill = |sorter: &mut Sorter| {
            sorter.write(scratch, monitor).map(|run| found.push(Run::temporary(run, scratch)))
        };
        sorted_duplicates(runs, (0, u64::MAX), (allowance, scratch), monitor, spill)?
            .finish(&mut found, scratch, monitor)?;
        let duplicates = Duplicates {
            last_chunk: u64::MAX,
            runs: found,
            bytes: allowance.bytes,
            scratch: scratch.clone(),
            merge: None,
        };
        let Some(copy) = copy else {
            let mut again = PlacedBlocks::new((self.input.open)(&from, None, monitor)?);
            // Rows before the position have been counted, and are made again only to be dropped.
            let mut totals = Some(counts);
            let next = move |monitor: &dyn Monitor| {
                let mut next = again.next(monitor)?;
                if let Some((Block { tally, .. }, _)) = &mut next {
                    let Tally { skipped, steps, .. } = totals.take().unwrap_or_default();
                    (tally.skipped, tally.steps) = (skipped, steps);
                }
                Ok(next)
            };
            return Ok((Box::new(next), duplicates));
        };
        let mut frames =
            Run::temporary(copy.finish()?, scratch).frames((0, u64::MAX), allowance.bytes / 4)?;
        let next = move |_: &dyn Monitor| {
            Ok(frames.next().transpose()?.map(|frame| {
                let first = keys_of(&frame)[0] as u128;
                let tally =
                    Tally { file: usize::MAX, chunk: (first >> 64) as u64, ..counts.take() };
                (Block::of_counts(tally).with_rows(without_keys(frame)), first)
            }))
        };
        Ok((Box::new(next), duplicates))
    }

    /// The next block, and which of its rows are the first of their keys.
    fn next(&mut self, monitor: &dyn Monitor) -> Result<Option<(Block, BooleanArray)>> {
        if let Some(mut blocks) = self.blocks.take() {
            let Some((block, first)) = blocks.next(monitor)? else { return Ok(None) };
            if self.seen.len() + block.data.num_rows() <= self.most_seen {
                self.blocks = Some(blocks);
                let firsts =
                    Vec::from_iter(keys_of(&block.data).iter().map(|&hash| self.seen.insert(hash)));
                return Ok(Some((
                    Block { data: without_keys(block.data), ..block },
                    firsts.into(),
                )));
            }
            self.rest = Some(self.overflow(blocks, (block, first), monitor)?);
        }
        let Some((blocks, duplicates)) = &mut self.rest else { return Ok(None) };
        let Some((block, first)) = blocks(monitor)? else { return Ok(None) };
        let rows = block.data.num_rows();
        Ok(Some((block, duplicates.firsts(first, rows, monitor)?)))
    }
}

impl Split<Block> for Pass {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        let Some((block, firsts)) = self.next(monitor)? else { return Ok(Step::Done) };
        let (first, rows) = (self.rows, firsts.len());
        self.rows += rows as u64;
        let done = self.first_wanted.saturating_sub(first).min(rows as u64) as usize;
        let mut block = block.without_first(done);
        block.tally.position =
            (done < rows).then(|| self.start.clone().with_state(first + done as u64).into());
        Ok(passing(block, firsts.slice(done, rows - done)))
    }
}
