//! Fixed-width values parsed from text.

use arrow_buffer::MutableBuffer;
use arrow_schema::DataType;
use half::f16;

use crate::decimal::Digits;
use crate::temporal::Temporal;
use crate::{Result, ValueError, excerpt, float, type_name};

#[derive(Clone, Copy)]
pub(super) enum Scalar {
    Integer { least: i128, most: i128 },
    Float,
    Decimal { precision: u8, scale: i8 },
    Temporal(Temporal),
}

pub(super) struct Scalars {
    scalar: Scalar,
    pub width: usize,
    pub values: MutableBuffer,
}

impl Scalars {
    pub fn new(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let width = data_type.primitive_width()?;
        let bits = 8 * width.min(8);
        let scalar = match *data_type {
            Int8 | Int16 | Int32 | Int64 => {
                Scalar::Integer { least: -1 << (bits - 1), most: (1 << (bits - 1)) - 1 }
            }
            UInt8 | UInt16 | UInt32 | UInt64 => Scalar::Integer { least: 0, most: (1 << bits) - 1 },
            Float16 | Float32 | Float64 => Scalar::Float,
            Decimal32(precision, scale)
            | Decimal64(precision, scale)
            | Decimal128(precision, scale)
            | Decimal256(precision, scale) => Scalar::Decimal { precision, scale },
            _ => Scalar::Temporal(Temporal::of(data_type)?),
        };
        Some(Self { scalar, width, values: MutableBuffer::new(0) })
    }

    #[inline]
    pub fn is_float(&self) -> bool {
        matches!(self.scalar, Scalar::Float)
    }

    /// Whether JSON holds such values as strings.
    pub fn is_quoted(&self) -> bool {
        matches!(self.scalar, Scalar::Decimal { .. } | Scalar::Temporal(_))
    }

    #[inline]
    pub fn push(&mut self, text: &[u8], data_type: &DataType) -> Result<()> {
        let misfit = || misfit(text, data_type);
        match self.scalar {
            Scalar::Integer { least, most } => {
                let value = integer(text).filter(|value| (least..=most).contains(value));
                self.push_low_bytes(value.ok_or_else(misfit)? as i64);
            }
            Scalar::Float => {
                let value = float::parse(text)?;
                match self.width {
                    8 => self.values.push(value),
                    4 => self.values.push(single(text, value).ok_or_else(misfit)?),
                    _ => self.values.push(half(text, value).ok_or_else(misfit)?),
                }
            }
            Scalar::Decimal { precision, scale } => {
                let value = Digits::parse(text).and_then(|digits| digits.scaled(precision, scale));
                self.values
                    .extend_from_slice(&value.ok_or_else(misfit)?.to_le_bytes()[..self.width]);
            }
            Scalar::Temporal(kind) => {
                let fits = |value: &i64| self.width == 8 || i32::try_from(*value).is_ok();
                let value = kind.parse(text).filter(fits).ok_or_else(misfit)?;
                self.push_low_bytes(value);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn push_low_bytes(&mut self, value: i64) {
        match self.width {
            8 => self.values.push(value),
            4 => self.values.push(value as i32),
            2 => self.values.push(value as i16),
            _ => self.values.push(value as i8),
        }
    }
}

/// The error for text that is no value of `data_type`.
#[cold]
pub fn misfit(text: &[u8], data_type: &DataType) -> ValueError {
    let name = type_name(data_type);
    ValueError::misfit(match Digits::parse(text) {
        Some(_) => format!("{} does not fit {name}", excerpt(text)),
        None => format!("{:?} does not fit {name}", excerpt(text)),
    })
}

/// The value of one to eight digits, which are checked and summed side by side in one word.
#[inline(always)]
fn few_digits(text: &[u8]) -> Option<u64> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let count = text.len();
    let word = match (text.first_chunk(), text.last_chunk()) {
        (Some(&first), Some(&last)) => {
            let [first, last] = [first, last].map(|half| u64::from(u32::from_le_bytes(half)));
            first | last << (8 * (count - 4))
        }
        _ => [0, count / 2, count - 1].iter().fold(0, |w, &at| w | u64::from(text[at]) << (8 * at)),
    };
    let digits = (word ^ (0x30 * EACH)) << (8 * (8 - count));
    let pairs = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    let valid = (digits | digits.wrapping_add(0x76 * EACH)) & (0x80 * EACH) == 0;
    valid.then_some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

#[inline(always)]
fn integer(text: &[u8]) -> Option<i128> {
    let negative = text.first() == Some(&b'-');
    let digits = &text[usize::from(negative)..];
    let size = match digits.len() {
        1..=8 => few_digits(digits),
        9..=19 => {
            let (head, rest) = digits.split_at((digits.len() - 1) % 8 + 1);
            let append = |size, next: &[u8; 8]| Some(size * 100_000_000 + few_digits(next)?);
            few_digits(head).and_then(|head| rest.as_chunks().0.iter().try_fold(head, append))
        }
        _ => None,
    };
    match size.map(i128::from) {
        Some(size) => Some(if negative { -size } else { size }),
        None => unusual_integer(text),
    }
}

/// Forms such as `3.0` and `1e3` are integers too.
#[cold]
fn unusual_integer(text: &[u8]) -> Option<i128> {
    Digits::parse(text)?.scaled(38, 0)?.to_i128()
}

/// A narrow float takes the nearest value, but never in place of a whole number or a range.
fn is_faithful(text: &[u8], wide: f64, narrow: f64) -> bool {
    let whole = !text.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E'));
    wide.is_nan() || wide == narrow || (!whole && narrow.is_finite() && narrow != 0.0)
}

fn single(text: &[u8], wide: f64) -> Option<f32> {
    fast_float2::parse::<f32, _>(text).ok().filter(|&value| is_faithful(text, wide, value.into()))
}

fn half(text: &[u8], wide: f64) -> Option<f16> {
    Some(f16::from_f64(wide)).filter(|value| is_faithful(text, wide, value.to_f64()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn integers_parse_as_the_standard_library_parses_them() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..50_000 {
            let mut text = (random.i128(..) >> random.u32(60..128)).to_string().into_bytes();
            if random.bool() {
                let at = random.usize(..text.len());
                text[at] = *random.choice(b"0/:- \0\xb0\xff").unwrap();
            }
            let expected = str::from_utf8(&text).ok().and_then(|text| text.parse().ok());
            assert_eq!(super::integer(&text), expected, "{}", text.escape_ascii());
        }
    }
}
