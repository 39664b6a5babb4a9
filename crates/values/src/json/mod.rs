//! JSON as Python reads and writes it: the standard, plus `NaN` and `Infinity`.

mod scan;
mod write;

pub use scan::{Kind, MAX_DEPTH, Scanner, validate};
pub use write::{Dialect, json_renderer, write_string};

/// The index of the first quote, backslash or control character, and with `stop_at_wide` also of
/// the first byte past printable ASCII.
#[inline(always)]
fn first_special(bytes: &[u8], stop_at_wide: bool) -> Option<usize> {
    let special = |b: u8| (b < 0x20) | (b == b'"') | (b == b'\\') | (stop_at_wide & (b >= 0x7f));
    // A chunk is tested without a branch, so that the compiler turns it into vector code.
    let (chunks, _) = bytes.as_chunks::<16>();
    let clean = chunks.iter().take_while(|c| !c.iter().fold(false, |any, &b| any | special(b)));
    let skipped = 16 * clean.count();
    bytes[skipped..].iter().position(|&byte| special(byte)).map(|at| skipped + at)
}
