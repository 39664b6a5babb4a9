//! Reads several runs as one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, DataType};
use arrow_select::interleave::interleave_record_batch;
use shardmill_values::compacted;

use super::run::{Frames, Run, RunWriter, keys_of};
use super::scratch::Scratch;
use crate::exec::BLOCK_BYTES;
use crate::ops::batcher::in_one_schema;
use crate::{Monitor, Result};

/// Each open run holds a frame and a file descriptor.
pub(super) const MOST_OPEN_RUNS: usize = 128;

/// Rows of some batches, in an order of their own.
#[derive(Default)]
pub(in crate::ops) struct Selection {
    pub batches: Vec<RecordBatch>,
    /// The index of a batch, and of a row in it.
    pub rows: Vec<(usize, usize)>,
}

pub(super) fn gathered(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    let gather = |batches: &[RecordBatch]| interleave_record_batch(&Vec::from_iter(batches), rows);
    let is_uniform =
        batches.windows(2).all(|two| two[0].schema_ref().fields() == two[1].schema_ref().fields());
    let batch = match is_uniform.then(|| gather(batches)) {
        None | Some(Err(ArrowError::DictionaryKeyOverflowError)) => {
            gather(&in_one_schema(batches.to_vec())?)?
        }
        Some(batch) => batch?,
    };
    // Views would keep, and store, all the buffers that they point into.
    let is_view = |it: &DataType| matches!(it, DataType::Utf8View | DataType::BinaryView);
    let has_views =
        batch.schema_ref().flattened_fields().iter().any(|field| is_view(field.data_type()));
    Ok(if has_views { compacted(&batch)? } else { batch })
}

impl Selection {
    pub fn gather(&self) -> Result<RecordBatch> {
        gathered(&self.batches, &self.rows)
    }
}

struct Cursor {
    frames: Frames,
    frame: RecordBatch,
    row: usize,
    /// The frame's index in the selection under way, if it is in it.
    selected_as: Option<usize>,
}

impl Cursor {
    /// The key of the row that it is at, which may take the next frame.
    fn key(&mut self) -> Result<Option<u128>> {
        while self.row >= self.frame.num_rows() {
            let Some(frame) = self.frames.next().transpose()? else { return Ok(None) };
            (self.frame, self.row, self.selected_as) = (frame, 0, None);
        }
        Ok(Some(keys_of(&self.frame)[self.row] as u128))
    }
}

pub(in crate::ops) struct Merge {
    cursors: Vec<Cursor>,
    /// Each run's next key, and its index.
    heads: BinaryHeap<Reverse<(u128, usize)>>,
    last: u64,
    /// About a mebibyte of rows. It is a power of two, so that it hardly depends on how they were stored.
    pub block_rows: usize,
}

impl Merge {
    /// The rows whose keys' upper halves lie from `keys.0` to `keys.1`. Too many runs are first merged
    /// into fewer, in `scratch`. It holds about `bytes`.
    pub fn new(
        mut runs: Vec<Run>,
        keys: (u64, u64),
        bytes: usize,
        scratch: &Scratch,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let sizes = runs.iter().map(Run::rows_and_weight);
        let (rows, weight) = sizes.fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
        let block_rows = 1 << (BLOCK_BYTES as u64 / (weight / rows.max(1)).max(16)).max(1).ilog2();
        while runs.len() > MOST_OPEN_RUNS {
            let (mut earlier, size) = (runs.into_iter(), MOST_OPEN_RUNS);
            runs = Vec::new();
            // Only as many are merged as it takes.
            while earlier.len() > 1
                && let excess @ 1.. = (runs.len() + earlier.len()).saturating_sub(size)
            {
                let group = Vec::from_iter(earlier.by_ref().take(size.min(excess + 1)));
                let (mut merge, mut writer) =
                    (Self::open(&group, keys, bytes, block_rows)?, RunWriter::new(scratch)?);
                while let Some(rows) = merge.take(|_, taken| taken < block_rows.div_ceil(16))? {
                    writer.push(RunWriter::frame(&rows.gather()?)?, monitor)?;
                }
                runs.push(Run::temporary(writer.finish()?, scratch));
            }
            runs.extend(earlier);
        }
        Self::open(&runs, keys, bytes, block_rows)
    }

    fn open(
        runs: &[Run],
        (first, last): (u64, u64),
        bytes: usize,
        block_rows: usize,
    ) -> Result<Self> {
        let ahead = (bytes / 4 / runs.len().max(1)).min(8 * BLOCK_BYTES);
        let mut merge = Self { cursors: Vec::new(), heads: BinaryHeap::new(), last, block_rows };
        for (index, run) in runs.iter().enumerate() {
            let (frames, frame) = (
                run.frames((first, last), ahead)?,
                RecordBatch::new_empty(arrow_schema::Schema::empty().into()),
            );
            let mut cursor = Cursor { frames, frame, row: 0, selected_as: None };
            while cursor.key()?.is_some_and(|key| key >> 64 < first.into()) {
                cursor.row +=
                    keys_of(&cursor.frame).partition_point(|&key| key as u128 >> 64 < first.into());
            }
            merge.heads.extend(cursor.key()?.map(|key| Reverse((key, index))));
            merge.cursors.push(cursor);
        }
        Ok(merge)
    }

    pub fn next_key(&self) -> Option<u128> {
        self.heads.peek().map(|head| head.0.0).filter(|key| key >> 64 <= self.last.into())
    }

    /// The next rows, for as long as `wants` a key after so many rows. `None` if that is none.
    pub fn take(
        &mut self,
        mut wants: impl FnMut(u128, usize) -> bool,
    ) -> Result<Option<Selection>> {
        let mut selection = Selection::default();
        while self.next_key().is_some_and(|key| wants(key, selection.rows.len()))
            && let Some(mut head) = self.heads.peek_mut()
        {
            let cursor = &mut self.cursors[head.0.1];
            let batch = *cursor.selected_as.get_or_insert_with(|| {
                selection.batches.push(cursor.frame.clone());
                selection.batches.len() - 1
            });
            selection.rows.push((batch, cursor.row));
            cursor.row += 1;
            match cursor.key()? {
                Some(key) => head.0.0 = key,
                None => _ = PeekMut::pop(head),
            }
        }
        self.cursors.iter_mut().for_each(|cursor| cursor.selected_as = None);
        Ok(Some(selection).filter(|selection| !selection.rows.is_empty()))
    }
}
