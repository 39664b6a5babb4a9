//! JSON as Python reads and writes it: the standard, plus `NaN` and `Infinity`.

mod scan;
mod write;

use wide::u8x16;

pub use scan::{Kind, MAX_DEPTH, Scanner, validate};
pub use write::{Dialect, json_renderer, write_string};

/// The index of the first quote, backslash or control character, and with `stop_at_wide` also of
/// the first byte past printable ASCII.
#[inline(always)]
fn first_special(bytes: &[u8], stop_at_wide: bool) -> Option<usize> {
    let (lanes, tail) = bytes.as_chunks::<16>();
    for (index, &lane) in lanes.iter().enumerate() {
        let lane = u8x16::from_array(lane);
        let is = |byte| lane.simd_eq(u8x16::splat(byte));
        let mut hits = is(b'"') | is(b'\\') | lane.simd_eq(lane.min(u8x16::splat(0x1f)));
        if stop_at_wide {
            hits |= lane | is(0x7f);
        }
        if let mask @ 1.. = hits.to_bitmask() {
            return Some(16 * index + mask.trailing_zeros() as usize);
        }
    }
    let special = |b: u8| b < 0x20 || b == b'"' || b == b'\\' || (stop_at_wide && b >= 0x7f);
    tail.iter().position(|&byte| special(byte)).map(|at| 16 * lanes.len() + at)
}
