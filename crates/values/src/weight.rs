//! How many bytes the rows of an array stand for, whatever buffers they share.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;

use crate::ListRows;

pub fn batch_weight(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_weight(column)).sum()
}

/// The size of the values when written out one after another: a slice counts only its own rows,
/// and a repeated value counts each time.
pub fn array_weight(array: &dyn Array) -> usize {
    let rows = array.len();
    let small = |ends: &[i32]| (ends[rows] - ends[0]) as usize + 4 * rows;
    let large = |ends: &[i64]| (ends[rows] - ends[0]) as usize + 8 * rows;
    let views = |views: &[u128]| views.iter().map(|view| *view as u32 as usize + 4).sum();
    match array.data_type() {
        DataType::Utf8 => small(array.as_string::<i32>().offsets()),
        DataType::Binary => small(array.as_binary::<i32>().offsets()),
        DataType::LargeUtf8 => large(array.as_string::<i64>().offsets()),
        DataType::LargeBinary => large(array.as_binary::<i64>().offsets()),
        DataType::Utf8View => views(array.as_string_view().views()),
        DataType::BinaryView => views(array.as_binary_view().views()),
        DataType::FixedSizeBinary(size) => rows * *size as usize,
        DataType::Struct(_) => array.as_struct().columns().iter().map(|c| array_weight(c)).sum(),
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            rows * (4 + array_weight(values) / values.len().max(1))
        }
        other => match (other.primitive_width(), ListRows::of(array)) {
            (Some(width), _) => rows * width,
            (_, Some(lists)) => {
                let span = lists.span(0..rows);
                4 * rows + array_weight(&lists.values.slice(span.start, span.len()))
            }
            _ => rows,
        },
    }
}
