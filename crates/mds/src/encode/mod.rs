//! Arrow batches to MDS samples.
//!
//! Sizes are added up first, so that each value is then copied once, straight to its place.

mod arrays;
mod cells;

use std::ops::Range;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, Scalar};
use arrow_buffer::NullBuffer;
use bytes::Bytes;
use shardmill_message::{Setting, message};
use shardmill_values::{is_binary, plain_type};

use crate::plan::{Planned, rows_without_nulls};
use crate::{Column, Encoding, EncodingPlan, MdsError, NullPolicy, Result};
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
    let (mut arrays, mut usable) = (Vec::new(), None);
    for planned in &plan.planned {
        let (array, valid) = settle_nulls(planned, batch, plan.nulls)
            .map_err(|error| error.in_column(&planned.column.name))?;
        usable = NullBuffer::union(usable.as_ref(), valid.as_ref());
        arrays.push(array);
    }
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

/// Fills nulls, refuses them, or returns the rows that are free of them.
fn settle_nulls(
    planned: &Planned,
    batch: &RecordBatch,
    policy: NullPolicy,
) -> Result<(ArrayRef, Option<NullBuffer>)> {
    let mut array = planned.feed.values(batch)?;
    let nulls = |array: &ArrayRef| array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    if let Some((fill, valid)) = planned.fill.as_ref().zip(nulls(&array)) {
        let valid = BooleanArray::new(valid.into_inner(), None);
        let fill = shardmill_values::cast_exact(fill, array.data_type())?;
        array = arrow_select::zip::zip(&valid, &array, &Scalar::new(fill))?;
    }
    let valid = match planned.column.encoding {
        _ if planned.holds_nulls => None,
        Encoding::Json | Encoding::Str => nulls(&array),
        _ => rows_without_nulls(&array),
    };
    let mut null_rows = valid.iter().flat_map(|valid| valid.iter().enumerate()).filter(|it| !it.1);
    if let Some((row, path)) = null_rows
        .find_map(|(row, _)| Some((row, planned.feed.lone_path(batch, row)?)))
        .filter(|_| policy != NullPolicy::Drop)
    {
        let json = Setting::Encoding(Some((planned.column.name.clone(), "json".into())));
        let cause = format!("it holds only the path {path:?}, and not the file's bytes");
        let embed = "save the dataset with its files embedded, as save_to_disk does";
        return Err(MdsError::new(message![
            "{cause}; {embed}, or pass ",
            json,
            " to store the paths"
        ])
        .at(row));
    }
    let first_null = valid.as_ref().and_then(|valid| valid.iter().position(|valid| !valid));
    let Some(row) = first_null.filter(|_| policy != NullPolicy::Drop) else {
        return Ok((array, valid));
    };
    let Column { name, spelling, .. } = &planned.column;
    let inside = array.is_valid(row) && array.data_type().is_nested();
    let subject = if inside { "the list holds a" } else { "the value is" };
    let reason = match policy {
        NullPolicy::Error => message![Setting::ForbidNulls, " forbids"],
        _ => message!["the {spelling} encoding cannot hold"],
    };
    let is_bytes = is_binary(plain_type(array.data_type()));
    let cost = if is_bytes { " and store the bytes as base64" } else { "" };
    let json = Setting::Encoding(Some((name.clone(), "json".into())));
    let keep = if planned.is_fixed { "".into() } else { message![json, " to keep it{cost}, "] };
    let cause = message!["{subject} null, which ", reason, "; pass ", keep];
    let others =
        message![Setting::DropNulls, " to leave such rows out, or ", Setting::Fill(name.clone())];
    Err(MdsError::new(cause.and(others)).at(row))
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
