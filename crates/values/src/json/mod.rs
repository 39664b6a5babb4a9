//! JSON as Python reads and writes it: the standard, plus `NaN` and `Infinity`.

mod scan;
mod write;

use wide::u8x16;

pub use scan::{Kind, MAX_DEPTH, Scanner, validate};
pub use write::{Dialect, json_renderer, write_string};

/// A bit for each quote, backslash or control character, and with `stop_at_wide` also for each byte
/// past printable ASCII.
#[inline(always)]
fn special_bits(lane: [u8; 16], stop_at_wide: bool) -> u32 {
    let lane = u8x16::from_array(lane);
    let is = |byte| lane.simd_eq(u8x16::splat(byte));
    let mut hits = is(b'"') | is(b'\\') | lane.simd_eq(lane.min(u8x16::splat(0x1f)));
    if stop_at_wide {
        hits |= lane | is(0x7f);
    }
    hits.to_bitmask()
}

/// The number of bytes before the first special one. They are appended to `out`, if it is given.
#[inline(always)]
fn plain_run(bytes: &[u8], stop_at_wide: bool, mut out: Option<&mut Vec<u8>>) -> usize {
    let (lanes, tail) = bytes.as_chunks::<16>();
    for (index, lane) in lanes.iter().enumerate() {
        // Copying too much and taking it back is faster than a copy of a varying length.
        if let Some(out) = &mut out {
            out.extend_from_slice(lane);
        }
        if let bits @ 1.. = special_bits(*lane, stop_at_wide) {
            let plain = bits.trailing_zeros() as usize;
            if let Some(out) = out {
                out.truncate(out.len() - 16 + plain);
            }
            return 16 * index + plain;
        }
    }
    let special = |b: u8| b < 0x20 || b == b'"' || b == b'\\' || (stop_at_wide && b >= 0x7f);
    let plain = tail.iter().position(|&byte| special(byte)).unwrap_or(tail.len());
    if let Some(out) = out {
        out.extend_from_slice(&tail[..plain]);
    }
    16 * lanes.len() + plain
}

/// Each character that has an escape of one letter, and that letter.
const SHORT_ESCAPES: [[u8; 2]; 8] =
    [*b"\nn", *b"\"\"", *b"\\\\", *b"\tt", *b"\rr", *b"\x08b", *b"\x0cf", *b"//"];

/// Maps one side of [`SHORT_ESCAPES`] to the other, and any other byte to 0.
const fn escape_table(from: usize, to: usize) -> [u8; 256] {
    let (mut table, mut at) = ([0; 256], 0);
    while at < SHORT_ESCAPES.len() {
        table[SHORT_ESCAPES[at][from] as usize] = SHORT_ESCAPES[at][to];
        at += 1;
    }
    table
}

static LETTER_OF_CHARACTER: [u8; 256] = escape_table(0, 1);
static CHARACTER_OF_LETTER: [u8; 256] = escape_table(1, 0);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_survive_wherever_their_escapes_fall() {
        let mut rng = fastrand::Rng::with_seed(0);
        let rare: Vec<char> = "\n\"\\\t\r\x08\x0c/\0\x1f\x7fé€😀".chars().collect();
        for _ in 0..5000 {
            let one_in = rng.u32(1..40);
            let text: String = (0..rng.usize(..100))
                .map(|_| if rng.u32(..one_in) == 0 { rare[rng.usize(..rare.len())] } else { 'a' })
                .collect();
            for dialect in [Dialect::Python, Dialect::Compact] {
                let mut json = Vec::new();
                write_string(text.as_bytes(), dialect, &mut json);
                assert!(dialect == Dialect::Compact || json.is_ascii());
                let length = json.len();
                json.resize(length + rng.usize(..20), b'7');
                assert_eq!(Scanner::new(&json).raw().unwrap().len(), length);
                let mut read = b"kept".to_vec();
                Scanner::new(&json).string(&mut read).unwrap();
                assert_eq!(read, format!("kept{text}").as_bytes());
            }
        }
    }
}
