//! Hashes of rows that depend on the values alone, and not on how Arrow stores them. Which rows a
//! `sample` takes rests on these, so they never change.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::cast;
use arrow_schema::{DataType, Field};
use shardmill_values::{ByteRows, ListRows, plain_type, text_renderer};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::Result;
use crate::source::{column_indices, typed_view};

const NULL: u128 = 0;

/// Sets the hashes that one operator draws apart from another's of the same seed.
#[derive(Clone, Copy)]
pub(super) enum Draw {
    Sample = 1,
    Shuffle = 2,
}

impl Draw {
    pub fn of(self, value: u128, seed: u64) -> u128 {
        let mut bytes = [self as u8; 17];
        bytes[..16].copy_from_slice(&value.to_le_bytes());
        xxh3_128_with_seed(&bytes, seed)
    }
}

fn joined(hashes: impl IntoIterator<Item = u128>) -> u128 {
    xxh3_128_with_seed(&Vec::from_iter(hashes.into_iter().flat_map(u128::to_le_bytes)), 1)
}

fn of_integer(value: i128) -> u128 {
    xxh3_128_with_seed(&value.to_le_bytes(), 2)
}

/// A whole number is the same key in any type, since inferred types change as data is added.
fn of_float(value: f64) -> u128 {
    match value as i128 {
        whole if whole as f64 == value && whole.unsigned_abs() < 1 << 100 => of_integer(whole),
        _ => xxh3_128_with_seed(&if value.is_nan() { f64::NAN } else { value }.to_le_bytes(), 3),
    }
}

fn hashes(array: &ArrayRef) -> Result<Vec<u128>> {
    let (array, rows) = (&cast(array, plain_type(array.data_type()))?, 0..array.len());
    let mut own: Vec<u128> = match array.data_type() {
        DataType::Null => return Ok(vec![NULL; array.len()]),
        _ if let Some(bytes) = ByteRows::of(array) => {
            rows.map(|row| xxh3_128(bytes.get(row))).collect()
        }
        DataType::UInt64 => array
            .as_primitive::<UInt64Type>()
            .values()
            .iter()
            .map(|&it| of_integer(it.into()))
            .collect(),
        whole if whole.is_integer() => {
            let wide = cast(array, &DataType::Int64)?;
            wide.as_primitive::<Int64Type>()
                .values()
                .iter()
                .map(|&it| of_integer(it.into()))
                .collect()
        }
        float if float.is_floating() => {
            let wide = cast(array, &DataType::Float64)?;
            wide.as_primitive::<Float64Type>().values().iter().copied().map(of_float).collect()
        }
        // A field that is null counts as absent, and the fields' order does not count.
        DataType::Struct(fields) => {
            let mut sums = vec![1u128; array.len()];
            for (field, member) in fields.iter().zip(array.as_struct().columns()) {
                let name = xxh3_128(field.name().as_bytes());
                for (sum, value) in sums.iter_mut().zip(hashes(member)?).filter(|it| it.1 != NULL) {
                    *sum = sum.wrapping_add(joined([name, value]));
                }
            }
            sums.into_iter().map(|sum| joined([sum])).collect()
        }
        _ if let Some(lists) = ListRows::of(array) => {
            let span = lists.span(rows.clone());
            let items = hashes(&lists.values.slice(span.start, span.len()))?;
            rows.map(|row| joined(lists.range(row).map(|item| items[item - span.start]))).collect()
        }
        other => {
            let (mut render, mut text) =
                (text_renderer(&Field::new("", other.clone(), true), array)?, Vec::new());
            let hash = |row| {
                text.clear();
                array
                    .is_valid(row)
                    .then(|| render(row, &mut text))
                    .transpose()
                    .map(|_| xxh3_128(&text))
            };
            rows.map(hash).collect::<Result<_, _>>()?
        }
    };
    if let Some(nulls) = array.nulls() {
        own.iter_mut()
            .zip(nulls)
            .filter(|(_, is_valid)| !is_valid)
            .for_each(|(hash, _)| *hash = NULL);
    }
    Ok(own)
}

pub(super) fn key_hashes(batch: &RecordBatch, columns: &[String]) -> Result<Vec<u128>> {
    let keys =
        typed_view(&batch.project(&column_indices(batch.schema_ref(), columns)?)?, |_| true)?;
    let mut each = keys.columns().iter().map(hashes).collect::<Result<Vec<_>>>()?;
    if each.len() == 1 {
        return Ok(each.remove(0));
    }
    Ok((0..batch.num_rows()).map(|row| joined(each.iter().map(|column| column[row]))).collect())
}
