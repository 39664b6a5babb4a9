//! Decimal numbers, digit for digit.

use arrow_buffer::i256;

/// A number as written: its digits times ten to the `exponent`.
pub(crate) struct Digits<'a> {
    pub negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    pub exponent: i64,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let negative = text.first() == Some(&b'-');
        let text = text.strip_prefix(b"-").or_else(|| text.strip_prefix(b"+")).unwrap_or(text);
        let (mantissa, power) = match text.iter().position(|byte| byte | 0x20 == b'e') {
            Some(at) => (&text[..at], str::from_utf8(&text[at + 1..]).ok()?.parse::<i32>().ok()?),
            None => (text, 0),
        };
        let (whole, fraction) = match mantissa.iter().position(|&byte| byte == b'.') {
            Some(at) => (&mantissa[..at], &mantissa[at + 1..]),
            None => (mantissa, &[][..]),
        };
        let valid = whole.len() + fraction.len() > 0
            && whole.iter().chain(fraction).all(u8::is_ascii_digit);
        let exponent = i64::from(power) - fraction.len() as i64;
        valid.then_some(Self { negative, whole, fraction, exponent })
    }

    /// The digits without leading zeros.
    pub fn significant(&self) -> impl Iterator<Item = u8> {
        self.whole.iter().chain(self.fraction).copied().skip_while(|&digit| digit == b'0')
    }

    /// The number times ten to the `scale`, if that is whole and has at most `precision` digits.
    pub fn scaled(&self, precision: u8, scale: i8) -> Option<i256> {
        let count = self.significant().count() as i64;
        if count == 0 {
            return Some(i256::ZERO);
        }
        let kept = count + self.exponent + i64::from(scale);
        if !(1..=i64::from(precision)).contains(&kept) {
            return None;
        }
        let mut digits = self.significant();
        let mut value = i256::ZERO;
        for _ in 0..kept {
            let digit = i256::from(digits.next().map_or(0, |digit| i32::from(digit - b'0')));
            value = value.checked_mul(i256::from(10))?.checked_add(digit)?;
        }
        let exact = digits.all(|digit| digit == b'0');
        exact.then(|| if self.negative { value.wrapping_neg() } else { value })
    }
}

/// Writes `digits` divided by ten to the `scale`, without an exponent.
pub(crate) fn write_plain(digits: &[u8], scale: i64, out: &mut Vec<u8>) {
    let point = digits.len() as i64 - scale;
    if scale <= 0 {
        out.extend_from_slice(digits);
        out.resize(out.len() + if digits == b"0" { 0 } else { -scale as usize }, b'0');
    } else if point > 0 {
        out.extend_from_slice(&digits[..point as usize]);
        out.push(b'.');
        out.extend_from_slice(&digits[point as usize..]);
    } else {
        out.extend_from_slice(b"0.");
        out.resize(out.len() + -point as usize, b'0');
        out.extend_from_slice(digits);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Notation {
    Plain,
    /// As `str(decimal.Decimal)`, which uses an exponent for tiny numbers and negative scales.
    Python,
}

pub(crate) fn write(unscaled: i256, scale: i8, notation: Notation, out: &mut Vec<u8>) {
    let (mut narrow, wide);
    let text = match unscaled.to_i128() {
        Some(value) => {
            narrow = itoa::Buffer::new();
            narrow.format(value)
        }
        None => {
            wide = unscaled.to_string();
            &wide
        }
    };
    let digits = text.trim_start_matches('-').as_bytes();
    if unscaled.is_negative() {
        out.push(b'-');
    }
    let magnitude = digits.len() as i64 - 1 - i64::from(scale);
    if notation == Notation::Plain || (scale >= 0 && magnitude >= -6) {
        return write_plain(digits, scale.into(), out);
    }
    write_plain(digits, digits.len() as i64 - 1, out);
    out.extend_from_slice(if magnitude < 0 { b"E" } else { b"E+" });
    out.extend_from_slice(itoa::Buffer::new().format(magnitude).as_bytes());
}
