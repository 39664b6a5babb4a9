//! An epoch over a dataset that can only be streamed: cuts passes into batches, and resumes by
//! reading past the rows that were delivered.

use std::collections::VecDeque;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::Epoch;
use super::batch::Batch;
use super::gather::gather;
use super::pass::{Pass, ReaderInput, RowRef};
use super::row_steps::RowSteps;
use crate::exec::{Relay, Split, Step};
use crate::ops::{DecodeImages, Limit, Op, Round, Select, Skip};
use crate::source::Scan;
use crate::{Dataset, Error, Monitor, Result, counted};

const ROWS_DISCARDED_AT_A_TIME: u64 = 256;

/// Identifies the dataset in a checkpoint: the files' names and sizes, which a copy elsewhere
/// shares, and the rows and columns that are taken from them.
pub(super) fn digest(dataset: &Dataset) -> Result<u128> {
    let mut digest = Xxh3Default::new();
    let mut note = |word: &str, text: &str| digest.update(format!("{word} {text}\0").as_bytes());
    for op in dataset.plan().ops.iter().rev() {
        match op {
            Op::Select(Select(names)) => note("select", &names.join("\0")),
            Op::Limit(Limit(rows)) | Op::PartLimit(Limit(rows)) => note("limit", &rows.to_string()),
            Op::Skip(Skip(rows)) | Op::PartSkip(Skip(rows)) => note("skip", &rows.to_string()),
            Op::Apply(_) | Op::Indexed(_) => {}
            other => note("op", &serde_json::to_string(&other.identity())?),
        }
    }
    if let Some(scan @ Scan { files, columns, .. }) = dataset.scan() {
        columns.iter().for_each(|names| note("select", &names.join("\0")));
        scan.some_chunks().iter().for_each(|chunks| note("chunks", &format!("{chunks:?}")));
        // The order depends on the rows' sizes, and so on the whole path if it is a column.
        let has_paths = files.options.file_column.is_some();
        for (file, share) in scan.shares() {
            let location = files.manifest.location(file)?;
            let name = if has_paths { &location.to_string() } else { location.name() };
            digest.update(name.as_bytes());
            digest.update([share.start, share.end].map(u64::to_le_bytes).as_flattened());
            let deletions = files.file(file, share)?.deletions;
            deletions.iter().for_each(|deletions| digest.update(deletions.id().as_bytes()));
        }
    }
    Ok(digest.digest128())
}

/// Takes the decoding of images off the end of a plan, so that the buffer holds files and a resume
/// decodes nothing that it discards. A decoding that stays in the plan is told of the round.
fn before_decoding(dataset: &Dataset, round: Round) -> (Dataset, RowSteps) {
    let ops = &dataset.plan().ops;
    let tail = ops.iter().rposition(|op| !op.properties().is_row_for_row).map_or(0, |at| at + 1);
    let cut = (tail..ops.len()).find(|&at| matches!(ops[at], Op::DecodeImages(_)));
    let (kept, later) = ops.split_at(cut.unwrap_or(ops.len()));
    let mut dataset = dataset.ancestor(kept.len()).clone();
    for (at, op) in kept.iter().enumerate().filter(|(_, op)| op.is_random()) {
        if let Op::DecodeImages(decode) = op {
            dataset =
                dataset.with_op(at, Op::DecodeImages(DecodeImages { round, ..decode.clone() }));
        }
    }
    (dataset, RowSteps::new(later))
}

pub(super) struct BufferShuffle {
    share: ReaderInput,
    steps: Arc<RowSteps>,
    epoch: Epoch,
    pass: Pass,
    passes: u64,
    ready: VecDeque<RowRef>,
    /// This reader's rows so far, and how many of them came before the checkpoint.
    taken: u64,
    delivered: u64,
    steps_left: Option<u64>,
}

impl BufferShuffle {
    pub fn start(dataset: &Dataset, epoch: Epoch, monitor: &dyn Monitor) -> Result<Self> {
        let (state, (worker, workers)) = (&epoch.state, epoch.topology.worker_info());
        if state.rows > 0 && workers > 1 && state.worker.is_none() {
            return Err(Error::usage(
                "the checkpoint was saved without DataLoader workers, and this dataset's row counts \
                 are unknown; resume with num_workers=0. With indexed(), a run has no such limit",
            ));
        }
        let own = |steps: u64| steps.saturating_sub(worker).div_ceil(workers);
        let done = state.rows.div_ceil(state.global_batch_size);
        let (dataset, steps) = before_decoding(dataset, state.round());
        let share = ReaderInput::of(&dataset, &epoch, monitor)?;
        Ok(Self {
            steps: steps.into(),
            pass: Pass::new(&share, &epoch, 0)?,
            passes: 1,
            ready: VecDeque::new(),
            taken: 0,
            delivered: state.rows / epoch.topology.world_size,
            steps_left: epoch.options.steps.map(|steps| own(steps).saturating_sub(done)),
            share,
            epoch,
        })
    }

    /// Up to `count` rows. With `steps`, a share that runs out starts again, so no rank falls behind.
    fn take(&mut self, count: usize, monitor: &dyn Monitor) -> Result<Vec<RowRef>> {
        while self.ready.len() < count {
            if self.pass.is_over() {
                if self.steps_left.is_none() {
                    break;
                }
                self.start_again()?;
            }
            let watch = Relay(monitor, &self.epoch.warnings);
            self.ready.extend(self.pass.buffer(count - self.ready.len(), &watch)?);
        }
        let rows: Vec<_> = self.ready.drain(..count.min(self.ready.len())).collect();
        self.taken += rows.len() as u64;
        Ok(rows)
    }

    fn start_again(&mut self) -> Result<()> {
        let (rank, rows) = (self.epoch.topology.rank, self.pass.rows());
        if rows == 0 {
            return Err(Error::usage(format!(
                "rank {rank} has no rows for its steps; use fewer ranks, workers or steps, or more \
                 files, since a compressed file or a stream cannot be divided or read again. \
                 indexed() divides any file among the ranks"
            )));
        }
        self.epoch.warnings.add(format!(
            "rank {rank} has read all {} of its share before the epoch's last step, so it repeats \
             some; pass fewer steps, or use indexed(), which gives each row once",
            counted(rows, "row")
        ).into());
        self.pass = Pass::new(&self.share, &self.epoch, self.passes)?;
        self.passes += 1;
        Ok(())
    }
}

impl Split<Batch> for BufferShuffle {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Batch>> {
        if self.steps_left == Some(0) {
            return Ok(Step::Done);
        }
        while self.taken < self.delivered {
            let rows = (self.delivered - self.taken).min(ROWS_DISCARDED_AT_A_TIME);
            if self.take(rows as usize, monitor)?.is_empty() {
                return Err(Error::usage(
                    "the dataset has fewer rows than the checkpoint has delivered; read the data \
                     that it was saved with",
                ));
            }
        }
        let size = self.epoch.options.batch_size as usize;
        let rows = self.take(size, monitor)?;
        if rows.is_empty() || (rows.len() < size && self.epoch.options.drop_last) {
            if !rows.is_empty() && self.taken == rows.len() as u64 {
                self.epoch.warnings.add(format!(
                    "no batch comes of {}, which is less than batch_size; pass drop_last=False or \
                     a smaller batch_size",
                    counted(self.taken, "row")
                ).into());
            }
            return Ok(Step::Done);
        }
        self.steps_left = self.steps_left.map(|steps| steps - 1);
        let (schema, end) =
            (self.share.schema.clone(), self.taken * self.epoch.topology.world_size);
        let is_last = self.steps_left == Some(0);
        let (steps, warnings, round) =
            (self.steps.clone(), self.epoch.warnings.clone(), self.epoch.state.round());
        // Rows have no numbers here, so each has its place in this reader's epoch.
        let reader = u128::from(self.epoch.topology.reader().0) << 64;
        let first = reader + u128::from(self.taken) - rows.len() as u128;
        Ok(Step::work(move || {
            let stored = gather(&schema, rows.iter().map(|(block, row)| (&block.rows, *row)))?;
            let key = |row: usize| round.key(first + row as u128);
            let placed = |error, row: usize| rows[row].0.file.iter().fold(error, Error::at);
            let rows = steps.apply(stored, key, placed, &Relay(&(), &warnings))?;
            Ok(Batch { is_last, ..Batch::new(&rows, end, None)? })
        }))
    }
}
