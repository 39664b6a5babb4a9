//! Floats as Python's `repr` spells them: the shortest digits that read back as the same value.

use crate::{Result, ValueError, excerpt, integer};

/// The words for NaN and positive infinity.
#[derive(Clone, Copy)]
pub(crate) struct Specials(&'static str, &'static str);

pub(crate) const JSON: Specials = Specials("NaN", "Infinity");
pub(crate) const TEXT: Specials = Specials("nan", "inf");

#[inline(always)]
pub(crate) fn write<F>(value: F, specials: Specials, out: &mut Vec<u8>)
where
    F: zmij::Float + Into<f64> + Copy,
{
    let wide: f64 = value.into();
    if size_of::<F>() == size_of::<f64>()
        && let Some(number) = as_fixed_point(wide.abs())
    {
        // Signs may come in any order, so a branch on them would often be mispredicted.
        let start = out.len() + usize::from(wide.is_sign_negative());
        out.push(b'-');
        out.truncate(start);
        return integer::write_fixed_point(number, out);
    }
    if wide.is_nan() {
        return out.extend_from_slice(specials.0.as_bytes());
    }
    if wide.is_infinite() {
        if wide < 0.0 {
            out.push(b'-');
        }
        return out.extend_from_slice(specials.1.as_bytes());
    }
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format_finite(value).as_bytes();
    if (1e-3..1e7).contains(&wide.abs()) || wide == 0.0 {
        append_short(text, out);
    } else {
        respell(text, out);
    }
}

/// Copies three words that overlap, where `memcpy` would branch on the length.
#[inline(always)]
fn append_short(text: &[u8], out: &mut Vec<u8>) {
    if !(8..=24).contains(&text.len()) {
        return out.extend_from_slice(text);
    }
    let (start, last) = (out.len(), text.len() - 8);
    out.extend_from_slice(&[0; 24]);
    for at in [0, last / 2, last] {
        out[start + at..][..8].copy_from_slice(&text[at..][..8]);
    }
    out.truncate(start + text.len());
}

/// The value in hundred millionths, if that reads back as the same, as prices and readings do. No two
/// numbers of up to 15 digits read as one `f64`, so these digits are the shortest.
#[inline(always)]
fn as_fixed_point(magnitude: f64) -> Option<u64> {
    const SCALE: f64 = integer::EIGHT_DIGITS as f64;
    let number = (magnitude * SCALE + 0.5) as i64;
    let has_no_exponent = (1e-4..1e7).contains(&magnitude) || magnitude == 0.0;
    (has_no_exponent && number as f64 / SCALE == magnitude).then_some(number as u64)
}

/// Python switches to an exponent below 1e-4 and from 1e16, and gives it two digits or more.
fn respell(text: &[u8], out: &mut Vec<u8>) {
    let Some(number) = crate::decimal::Digits::parse(text) else {
        return out.extend_from_slice(text);
    };
    let mut buffer = [0; 32];
    let mut count = 0;
    for digit in number.significant() {
        buffer[count] = digit;
        count += 1;
    }
    let point = count as i64 + number.exponent;
    while count > 1 && buffer[count - 1] == b'0' {
        count -= 1;
    }
    let digits = &buffer[..count];
    if number.negative {
        out.push(b'-');
    }
    if (-3..=16).contains(&point) {
        crate::decimal::write_plain(digits, count as i64 - point, out);
        if point >= count as i64 {
            out.extend_from_slice(b".0");
        }
    } else {
        crate::decimal::write_plain(digits, count as i64 - 1, out);
        out.extend_from_slice(if point > 0 { b"e+" } else { b"e-" });
        if (point - 1).abs() < 10 {
            out.push(b'0');
        }
        out.extend_from_slice(itoa::Buffer::new().format((point - 1).abs()).as_bytes());
    }
}

/// The nearest `f64`. An integer that would be rounded, and a number out of range, are errors.
#[inline]
pub fn parse(text: &[u8]) -> Result<f64> {
    let Ok(value) = fast_float2::parse::<f64, _>(text) else {
        return Err(ValueError::misfit(format!("{:?} is not a number", excerpt(text))));
    };
    if (value.abs() >= 9_007_199_254_740_992.0 || value == 0.0) && !survives(text, value) {
        return Err(ValueError::misfit(format!("{} would change as a float", excerpt(text))));
    }
    Ok(value)
}

fn survives(text: &[u8], value: f64) -> bool {
    let Some(number) = crate::decimal::Digits::parse(text) else { return true };
    if value == 0.0 {
        return number.significant().next().is_none();
    }
    let integer = !text.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E'));
    value.is_finite()
        && (!integer || format!("{:.0}", value.abs()).bytes().eq(number.significant()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(value: f64) -> String {
        let mut out = Vec::new();
        write(value, TEXT, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn floats_are_spelled_as_python_spells_them() {
        for text in ["0.0", "-0.0", "1e+16", "1e-05", "0.0001", "1234567890123456.0", "1.5e+300"] {
            assert_eq!(spelled(text.parse().unwrap()), text);
        }
    }

    #[test]
    fn short_decimals_and_their_neighbours_get_the_shortest_digits() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..50_000 {
            let digits = random.i64(-10i64.pow(16)..10i64.pow(16)) / 10i64.pow(random.u32(..16));
            let short: f64 = format!("{digits}e-{}", random.u32(..11)).parse().unwrap();
            for value in [short, short.next_up(), short.next_down()] {
                if (1e-4..1e15).contains(&value.abs()) {
                    assert_eq!(spelled(value), zmij::Buffer::new().format(value));
                }
            }
        }
    }

    #[test]
    fn any_float_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for value in (0..20_000).map(|_| f64::from_bits(random.u64(..))).filter(|v| !v.is_nan()) {
            assert_eq!(parse(spelled(value).as_bytes()).unwrap().to_bits(), value.to_bits());
        }
    }

    #[test]
    fn rounding_an_integer_or_leaving_the_range_is_refused() {
        assert!(parse(b"9007199254740992").is_ok());
        for text in ["9007199254740993", "1e999", "1e-999"] {
            assert!(parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
