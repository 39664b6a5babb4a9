//! Parquet's mix of runs and packed groups of eight, for dictionary keys and definition levels.

use arrow_buffer::NullBuffer;

/// A shorter run saves less than it costs to interrupt the packed groups around it.
const LEAST_RUN: usize = 32;

fn varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn run(value: u16, count: usize, width: usize, out: &mut Vec<u8>) {
    varint(count << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

/// Zeros fill the last group, so only the end of a page may be other than a multiple of eight.
fn packed(keys: &[u16], width: usize, out: &mut Vec<u8>) {
    if keys.is_empty() {
        return;
    }
    varint(keys.len().div_ceil(8) << 1 | 1, out);
    let half = |keys: &[u16]| keys.iter().rfold(0, |bits, &key| bits << width | u64::from(key));
    let mut append = |group: &[u16; 8]| {
        let bits = u128::from(half(&group[..4])) | u128::from(half(&group[4..])) << (4 * width);
        let end = out.len() + width;
        out.extend_from_slice(&bits.to_le_bytes());
        out.truncate(end);
    };
    let (groups, rest) = keys.as_chunks();
    groups.iter().for_each(&mut append);
    if !rest.is_empty() {
        append(&std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)));
    }
}

/// The width of the keys in bits, and then the keys.
pub(super) fn write_keys(keys: &[u16], out: &mut Vec<u8>) {
    let width = keys.iter().fold(1, |bits, key| bits | key).ilog2() as usize + 1;
    out.push(width as u8);
    let (mut written, mut at) = (0, 0);
    while let Some(ahead) = keys.get(at..).and_then(<[u16]>::first_chunk::<LEAST_RUN>) {
        if ahead.iter().fold(0, |differing, key| differing | (key ^ ahead[0])) != 0 {
            at += LEAST_RUN;
            continue;
        }
        let count = keys[at..].iter().take_while(|key| **key == ahead[0]).count();
        packed(&keys[written..at], width, out);
        run(ahead[0], count, width, out);
        (written, at) = (at + count, at + count);
    }
    packed(&keys[written..], width, out);
}

/// The definition levels of a page, after their length in bytes. Packed, they are Arrow's own bits.
pub(super) fn write_levels(rows: usize, nulls: Option<&NullBuffer>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    match nulls.filter(|nulls| nulls.null_count() > 0) {
        None => run(1, rows, 1, out),
        Some(nulls) if nulls.null_count() == rows => run(0, rows, 1, out),
        Some(nulls) => {
            varint(rows.div_ceil(8) << 1 | 1, out);
            let end = out.len() + rows.div_ceil(8);
            out.extend(nulls.inner().bit_chunks().iter_padded().flat_map(u64::to_le_bytes));
            out.truncate(end);
        }
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}
