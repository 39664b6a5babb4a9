//! Arrow batches to MDS samples.
//!
//! Sizes are added up first, so that each value is then copied once, straight to its place.

mod arrays;
mod cells;
mod nulls;

use std::ops::Range;

use arrow_array::{BooleanArray, RecordBatch};
use bytes::Bytes;
use shardmill_message::{Setting, message};

use crate::{EncodingPlan, MdsError, Result};
use cells::Cells;

/// Samples are filled a column at a time, and so in tiles that stay in the first-level cache.
const TILE_BYTES: usize = 16 << 10;
const LEAST_TILE_ROWS: usize = 8;

/// Encoded samples, one after another.
#[derive(Debug, Clone, Default)]
pub struct Samples {
    data: Bytes,
    /// Where each sample starts, and where the last ends.
    bounds: Vec<usize>,
    /// The batch row of each sample, once rows have been dropped.
    kept: Option<Vec<usize>>,
}

impl Samples {
    /// `bounds` starts at zero and holds the end of each sample.
    pub fn new(data: Vec<u8>, bounds: Vec<usize>) -> Self {
        Self { data: data.into(), bounds, kept: None }
    }

    pub fn count(&self) -> usize {
        self.bounds.len().saturating_sub(1)
    }

    pub fn weight(&self) -> usize {
        self.data.len() + 8 * self.bounds.len()
    }

    pub fn sizes(&self, samples: Range<usize>) -> impl Iterator<Item = usize> {
        samples.map(|sample| self.bounds[sample + 1] - self.bounds[sample])
    }

    pub fn bytes(&self, samples: Range<usize>) -> Bytes {
        self.data.slice(self.bounds[samples.start]..self.bounds[samples.end])
    }

    /// The row of the batch that a sample came from.
    pub fn row(&self, sample: usize) -> usize {
        self.kept.as_ref().map_or(sample, |kept| kept[sample])
    }
}

pub fn encode(plan: &EncodingPlan, batch: &RecordBatch) -> Result<Samples> {
    let (mut arrays, usable) = nulls::settle(plan, batch)?;
    let kept: Option<Vec<usize>> = usable.as_ref().map(|valid| valid.valid_indices().collect());
    if let Some(usable) = usable {
        let mask = BooleanArray::new(usable.into_inner(), None);
        for array in &mut arrays {
            *array = arrow_select::filter::filter(array, &mask)?;
        }
    }
    let cells = plan.planned.iter().zip(&arrays).map(|(planned, array)| {
        Cells::new(&planned.feed.field, array, &planned.column.encoding).map_err(|error| MdsError {
            row: error.row.map(|row| kept.as_ref().map_or(row, |kept| kept[row])),
            column: Some(planned.column.name.clone()),
            cause: message![
                error.cause,
                "; choose another ",
                Setting::Encoding(None),
                " than ",
                &planned.column.spelling
            ],
        })
    });
    let cells = cells.collect::<Result<Vec<_>>>()?;
    let rows = kept.as_ref().map_or(batch.num_rows(), Vec::len);
    Ok(Samples { kept, ..interleave(plan, &cells, rows) })
}

fn interleave(plan: &EncodingPlan, cells: &[Cells], rows: usize) -> Samples {
    let sizes = || plan.planned.iter().map(|planned| planned.column.size);
    let head = 4 * sizes().filter(Option::is_none).count();
    let mut bounds = vec![head + sizes().flatten().sum::<usize>(); rows + 1];
    bounds[0] = 0;
    for (cells, _) in cells.iter().zip(sizes()).filter(|(_, size)| size.is_none()) {
        cells.each(0..rows, |row, prefix, body| bounds[row + 1] += prefix.len() + body.len());
    }
    (0..rows).for_each(|row| bounds[row + 1] += bounds[row]);

    let (mut data, mut cursors) = (Vec::with_capacity(bounds[rows]), Vec::new());
    let tile_rows = (TILE_BYTES * rows / bounds[rows].max(1)).max(LEAST_TILE_ROWS);
    for first in (0..rows).step_by(tile_rows) {
        let tile = first..rows.min(first + tile_rows);
        data.resize(bounds[tile.end], 0);
        cursors.clear();
        cursors.extend(bounds[tile.clone()].iter().map(|start| start + head));
        let (data, cursors, mut slot) = (&mut data[..], &mut cursors[..], 0);
        for (cells, size) in cells.iter().zip(sizes()) {
            match (cells.packed(), size) {
                (Some(values), Some(1)) => scatter::<1>(values, first, cursors, data),
                (Some(values), Some(2)) => scatter::<2>(values, first, cursors, data),
                (Some(values), Some(4)) => scatter::<4>(values, first, cursors, data),
                (Some(values), Some(8)) => scatter::<8>(values, first, cursors, data),
                _ => cells.each(
                    tile.clone(),
                    #[inline(always)]
                    |row, prefix, body| {
                        let (start, length) = (cursors[row - first], prefix.len() + body.len());
                        if size.is_none() {
                            // A value past 4 GiB is cut short here, and its sample refused by the cutter.
                            data[bounds[row] + slot..][..4]
                                .copy_from_slice(&(length as u32).to_le_bytes());
                        }
                        if !prefix.is_empty() {
                            data[start..][..prefix.len()].copy_from_slice(prefix);
                        }
                        data[start + prefix.len()..][..body.len()].copy_from_slice(body);
                        cursors[row - first] += length;
                    },
                ),
            }
            slot += if size.is_none() { 4 } else { 0 };
        }
    }
    Samples::new(data, bounds)
}

fn scatter<const WIDTH: usize>(
    values: &[u8],
    first: usize,
    cursors: &mut [usize],
    data: &mut [u8],
) {
    for (value, cursor) in values.as_chunks::<WIDTH>().0[first..].iter().zip(cursors) {
        data[*cursor..][..WIDTH].copy_from_slice(value);
        *cursor += WIDTH;
    }
}
