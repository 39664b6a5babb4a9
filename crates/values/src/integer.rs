//! Integers in decimal, eight digits at a time and straight into the output.
//!
//! `itoa` branches on the number's length, and its digits must then be copied.

pub(crate) const EIGHT_DIGITS: u64 = 100_000_000;
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

#[inline(always)]
pub(crate) fn write(value: i128, out: &mut Vec<u8>) {
    if value < 0 {
        out.push(b'-');
    }
    let magnitude = value.unsigned_abs() as u64;
    if magnitude < EIGHT_DIGITS {
        return write_leading(magnitude, out);
    }
    let (high, low) = (magnitude / EIGHT_DIGITS, magnitude % EIGHT_DIGITS);
    if high < EIGHT_DIGITS {
        write_leading(high, out);
    } else {
        write_leading(high / EIGHT_DIGITS, out);
        out.extend_from_slice(&(digits(high % EIGHT_DIGITS) | ZEROS).to_le_bytes());
    }
    out.extend_from_slice(&(digits(low) | ZEROS).to_le_bytes());
}

/// A number of hundred millionths, below 10^16, with at least one digit on each side of the point.
#[inline(always)]
pub(crate) fn write_fixed_point(number: u64, out: &mut Vec<u8>) {
    write_leading(number / EIGHT_DIGITS, out);
    out.push(b'.');
    let fraction = digits(number % EIGHT_DIGITS);
    let end = out.len() + 8 - (fraction | 1).leading_zeros() as usize / 8;
    out.extend_from_slice(&(fraction | ZEROS).to_le_bytes());
    out.truncate(end);
}

/// Without leading zeros.
#[inline(always)]
fn write_leading(number: u64, out: &mut Vec<u8>) {
    let digits = digits(number);
    let zeros = (digits | 1 << 56).trailing_zeros() as usize / 8;
    let end = out.len() + 8 - zeros;
    out.extend_from_slice(&(digits >> (8 * zeros) | ZEROS).to_le_bytes());
    out.truncate(end);
}

/// A byte for each of eight digits, the first in the lowest.
#[inline(always)]
fn digits(number: u64) -> u64 {
    static FOURS: [u32; 10_000] = {
        let (mut all, mut n) = ([0; 10_000], 0);
        while n < 10_000 {
            all[n as usize] =
                (n / 1000) | (n / 100 % 10) << 8 | (n / 10 % 10) << 16 | (n % 10) << 24;
            n += 1;
        }
        all
    };
    let four = |number: u32| u64::from(FOURS[number as usize]);
    four(number as u32 / 10_000) | four(number as u32 % 10_000) << 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_are_spelled_as_rust_spells_them() {
        let mut random = fastrand::Rng::with_seed(0);
        let drawn = (0..20_000).map(|_| i128::from(random.u64(..) >> random.u32(..64)));
        let powers = (0..20).flat_map(|power| [-1, 0, 1].map(|near| 10i128.pow(power) + near));
        let groups = (0..10_000).map(|group| group * 10_001);
        for number in drawn.chain(powers).chain(groups).chain([u64::MAX.into()]) {
            let mut out = b"x".to_vec();
            write(number, &mut out);
            write(-number, &mut out);
            assert_eq!(out, format!("x{number}{}", -number).as_bytes());
        }
    }
}
