//! The sizes of a block's rows, on which the order of a streamed dataset depends. Nested JSON
//! counts as its struct does, so that the order is the same with the text in its place.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use shardmill_values::array_weight;

use crate::Result;
use crate::source::as_written;

#[derive(Default)]
pub(super) struct RowWeights {
    columns: Vec<ArrayRef>,
    /// The rows with a value that its struct does not hold, in order, and the length of that value.
    unfit: Vec<(usize, usize)>,
}

impl RowWeights {
    pub fn of(block: &RecordBatch) -> Result<Self> {
        let mut weights = Self { columns: block.columns().to_vec(), unfit: Vec::new() };
        for (field, column) in block.schema_ref().fields().iter().zip(&mut weights.columns) {
            if let Some(typed) = as_written::typed_field(field) {
                let (values, unfit) = as_written::parse(&typed, column)?;
                let text = column.as_string::<i32>();
                weights.unfit.extend(unfit.into_iter().map(|row| (row, text.value(row).len())));
                *column = values;
            }
        }
        weights.unfit.sort_unstable();
        Ok(weights)
    }

    pub fn sum(&self, rows: Range<usize>) -> usize {
        let typed = self.columns.iter().map(|it| array_weight(&it.slice(rows.start, rows.len())));
        let from = |row| self.unfit.partition_point(|(other, _)| *other < row);
        typed.chain(self.unfit[from(rows.start)..from(rows.end)].iter().map(|it| it.1)).sum()
    }
}
