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

#[inline(always)]
fn integer(text: &[u8]) -> Option<i128> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if (1..=19).contains(&digits.len()) {
        let (mut value, mut plain) = (0u64, true);
        for digit in digits.iter().map(|byte| byte.wrapping_sub(b'0')) {
            plain &= digit < 10;
            value = value.wrapping_mul(10).wrapping_add(digit.into());
        }
        if plain {
            return Some(if digits.len() < text.len() { -i128::from(value) } else { value.into() });
        }
    }
    // Forms such as `3.0` and `1e3` are integers too.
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
