//! Reads files in runs: a large one alone, small ones several to a split.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::steps::{self, Boxed};
use super::{Block, Files, InputFile, Portion, Wanted, conform};
use crate::exec::{self, BLOCK_BYTES, Split, Step};
use crate::{Monitor, Result};

const MOST_FILES_IN_A_RUN: usize = 32;

pub(super) fn runs(
    files: Arc<Files>,
    shares: impl Iterator<Item = Portion> + Send + 'static,
    wanted: Arc<Wanted>,
) -> Box<dyn Split<Block>> {
    // Each remote file gets a split of its own, so that their requests overlap.
    let longest = if files.manifest.is_remote() { 1 } else { MOST_FILES_IN_A_RUN };
    let mut shares = shares.peekable();
    exec::forks(std::iter::from_fn(move || {
        let (mut run, mut bytes) = (Vec::new(), 0);
        while let Some(share) = shares.next_if(|portion| {
            bytes += portion.bytes();
            run.is_empty() || (run.len() < longest && bytes <= BLOCK_BYTES as u64)
        }) {
            run.push(share);
        }
        run.first()?;
        let (files, wanted) = (files.clone(), wanted.clone());
        let mut run = Run { files, wanted, shares: run.into_iter(), current: None };
        run.current = run.open_next().ok().flatten();
        Some(Box::new(run) as Box<dyn Split<Block>>)
    }))
}

/// One file, or several small ones in turn.
struct Run {
    files: Arc<Files>,
    wanted: Arc<Wanted>,
    shares: std::vec::IntoIter<Portion>,
    current: Option<Boxed<Block>>,
}

impl Run {
    fn open_next(&mut self) -> Result<Option<Boxed<Block>>> {
        let Some(portion) = self.shares.as_slice().first().cloned() else { return Ok(None) };
        let Portion { file: index, piece, chunk, .. } = portion;
        let file = InputFile { piece, ..self.files.file(index, portion.share.clone())? };
        self.shares.next();
        let (files, wanted) = (self.files.clone(), self.wanted.clone());
        let added = files.settled.get().map(|(added, _)| added);
        let mut own =
            added.map_or_else(|| Wanted::clone(&wanted), |added| added.left_to_reader(&wanted));
        let place = Arc::new(file.location.clone());
        if let Some((pruning, added)) = own.pruning.as_mut().zip(added)
            && let Ok(values) = added.values(&wanted, &place, files.manifest.listed_name(index))
        {
            *pruning = pruning.with_constants(values);
        }
        let split = match own.pruning.as_ref().is_none_or(|pruning| pruning.needs_file()) {
            true => files.reader.split(file, &own),
            false => steps::one(Block::new(RecordBatch::new_empty(own.schema), portion.bytes())),
        };
        let location = place.clone();
        let finish = move |mut block: Block| {
            if let Some((added, _)) = files.settled.get() {
                block =
                    added.append(block, &wanted, &location, files.manifest.listed_name(index))?;
            }
            (block.tally.file, block.tally.piece, block.tally.chunk) = (index, piece.index, chunk);
            conform(block, &wanted)
        };
        Ok(Some(steps::with_file_name(exec::mapped(split, finish), place)))
    }
}

impl Split<Block> for Run {
    fn footprint(&self) -> usize {
        self.current.as_ref().map_or(0, |file| file.footprint())
    }

    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        loop {
            match self.current.as_mut().map(|file| file.step(monitor)).transpose()? {
                None | Some(Step::Done) => self.current = self.open_next()?,
                Some(step) => return Ok(step),
            }
            if self.current.is_none() {
                return Ok(Step::Done);
            }
        }
    }
}
