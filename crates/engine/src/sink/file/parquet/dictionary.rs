//! Tells from a sample which columns gain from a dictionary. Building one that is then given up
//! costs more than all the rest of a column's encoding.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use shardmill_values::{ByteRows, ListRows};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const SAMPLE: usize = 2048;
/// Long values are told apart by their length and this much of their end.
const TELLING_BYTES: usize = 64;

/// One answer for each Parquet column of the arrays, which are pieces of one Arrow column.
pub(super) fn pays(arrays: &[ArrayRef]) -> Vec<bool> {
    let leaves: Vec<_> = arrays.iter().map(leaves).collect();
    let column = |leaf: usize| Vec::from_iter(leaves.iter().map(|all| &all[leaf]));
    (0..leaves.first().map_or(0, Vec::len)).map(|leaf| repeats_enough(&column(leaf))).collect()
}

fn leaves(array: &ArrayRef) -> Vec<ArrayRef> {
    if let Some(members) = array.as_struct_opt() {
        return members.columns().iter().flat_map(leaves).collect();
    }
    let Some(lists) = ListRows::of(array) else { return vec![array.clone()] };
    let span = lists.span(0..array.len());
    leaves(&lists.values.slice(span.start, span.len()))
}

fn repeats_enough(arrays: &[&ArrayRef]) -> bool {
    let total: usize = arrays.iter().map(|array| array.len()).sum();
    let (step, mut at) = ((total / SAMPLE).max(1), 0);
    let mut hashes = Vec::with_capacity(total.min(2 * SAMPLE));
    for array in arrays {
        let (strings, data) = (ByteRows::of(array), array.to_data());
        let value = |row: usize| match (&strings, array.data_type().primitive_width()) {
            (Some(strings), _) => Some(strings.get(row)),
            (_, Some(width)) => Some(&data.buffers()[0][(data.offset() + row) * width..][..width]),
            _ => None,
        };
        while at < array.len() {
            let Some(value) = value(at) else { return true };
            if array.is_valid(at) {
                let end = &value[value.len().saturating_sub(TELLING_BYTES)..];
                hashes.push(xxh3_64_with_seed(end, value.len() as u64));
            }
            at += step;
        }
        at -= array.len();
    }
    hashes.sort_unstable();
    let counts = Vec::from_iter(hashes.chunk_by(u64::eq).map(<[u64]>::len));
    // Chao's estimate of how many distinct values the whole holds.
    let seen = |times: usize| counts.iter().filter(|count| **count == times).count();
    let distinct = counts.len() + seen(1).pow(2) / (2 * seen(2) + 2);
    distinct <= total / 8
}
