//! The column encodings of mosaicml-streaming 0.13.

use std::fmt;
use std::str::FromStr;

use arrow_schema::DataType;

use crate::{MdsError, Result, u32_at};

/// A numeric type, as its index in [`NUMBERS`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Number(usize);

/// Name, Arrow type, and the code that an `ndarray` of no fixed type stores.
static NUMBERS: [(&str, DataType, u8); 11] = [
    ("uint8", DataType::UInt8, 8),
    ("int8", DataType::Int8, 9),
    ("uint16", DataType::UInt16, 16),
    ("int16", DataType::Int16, 17),
    ("float16", DataType::Float16, 18),
    ("uint32", DataType::UInt32, 32),
    ("int32", DataType::Int32, 33),
    ("float32", DataType::Float32, 34),
    ("uint64", DataType::UInt64, 64),
    ("int64", DataType::Int64, 65),
    ("float64", DataType::Float64, 66),
];

impl Number {
    pub const UINT8: Self = Self(0);

    pub fn of(data_type: &DataType) -> Option<Self> {
        NUMBERS.iter().position(|number| number.1 == *data_type).map(Self)
    }

    fn named(name: &str) -> Option<Self> {
        NUMBERS.iter().position(|number| number.0 == name).map(Self)
    }

    pub(crate) fn coded(code: u8) -> Option<Self> {
        NUMBERS.iter().position(|number| number.2 == code).map(Self)
    }

    pub fn name(self) -> &'static str {
        NUMBERS[self.0].0
    }

    pub fn data_type(self) -> &'static DataType {
        &NUMBERS[self.0].1
    }

    pub(crate) fn code(self) -> u8 {
        NUMBERS[self.0].2
    }

    pub fn width(self) -> usize {
        usize::from(self.code() / 8)
    }
}

/// An encoding whose values only Python can make sense of. Arrow carries them as bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opaque {
    Pil,
    Jpeg,
    Png,
    Pickle,
    JpegArray,
    /// Another spelling, kept because the shard's header repeats it.
    JpegArrayJoined,
    PilList,
    JpegList,
    PngList,
}

impl Opaque {
    /// For a list of images, the number of `u32` words before the sizes. The last is the count.
    pub(crate) fn list_header(self) -> Option<usize> {
        match self {
            Self::JpegArray | Self::JpegArrayJoined => Some(1),
            Self::PilList | Self::JpegList | Self::PngList => Some(2),
            _ => None,
        }
    }

    /// Whether the bytes have this encoding's framing.
    pub(crate) fn frames(self, cell: &[u8]) -> bool {
        if let Some(words) = self.list_header() {
            let total = u32_at(cell, words - 1).and_then(|count| {
                let sizes = (0..count).map(|image| u32_at(cell, words + image));
                Some(4 * (words + count) + sizes.sum::<Option<usize>>()?)
            });
            return total == Some(cell.len());
        }
        match self {
            Self::Pil => u32_at(cell, 2).is_some_and(|mode| (1..=8).contains(&mode)),
            Self::Pickle => cell.ends_with(b"."),
            Self::Jpeg | Self::Png => is_image_file(cell),
            _ => true,
        }
    }
}

/// Readers hand both encodings to Pillow, which goes by the first bytes. Collections of "JPEG" files
/// often hold a few of another format.
fn is_image_file(file: &[u8]) -> bool {
    const STARTS: [&[u8]; 9] = [
        b"\xff\xd8\xff",
        b"\x89PNG",
        b"GIF8",
        b"RIFF",
        b"BM",
        b"II",
        b"MM",
        b"\0\0\x01\0",
        b"\xff\x4f",
    ];
    STARTS.iter().any(|start| file.starts_with(start))
        || matches!(file, [b'P', b'1'..=b'6', ..])
        || matches!(file.get(4..8), Some(b"ftyp" | b"jP  "))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Encoding {
    Bytes,
    Str,
    Int,
    Number(Number),
    StrInt,
    StrFloat,
    StrDecimal,
    Json,
    /// What is not fixed here is stored with each value.
    NdArray {
        number: Option<Number>,
        shape: Option<Vec<usize>>,
    },
    Opaque(Opaque),
}

static NAMED: [(&str, Encoding); 17] = [
    ("bytes", Encoding::Bytes),
    ("str", Encoding::Str),
    ("int", Encoding::Int),
    ("str_int", Encoding::StrInt),
    ("str_float", Encoding::StrFloat),
    ("str_decimal", Encoding::StrDecimal),
    ("json", Encoding::Json),
    ("ndarray", Encoding::NdArray { number: None, shape: None }),
    ("pil", Encoding::Opaque(Opaque::Pil)),
    ("jpeg", Encoding::Opaque(Opaque::Jpeg)),
    ("png", Encoding::Opaque(Opaque::Png)),
    ("pkl", Encoding::Opaque(Opaque::Pickle)),
    ("jpeg_array", Encoding::Opaque(Opaque::JpegArray)),
    ("jpegarray", Encoding::Opaque(Opaque::JpegArrayJoined)),
    ("list[pil]", Encoding::Opaque(Opaque::PilList)),
    ("list[jpeg]", Encoding::Opaque(Opaque::JpegList)),
    ("list[png]", Encoding::Opaque(Opaque::PngList)),
];

impl Encoding {
    /// The size of every value, if they all have the same.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Int => Some(8),
            Self::Number(number) => Some(number.width()),
            Self::NdArray { number: Some(number), shape: Some(shape) } => {
                Some(number.width() * shape.iter().product::<usize>())
            }
            _ => None,
        }
    }

    fn ndarray(parameters: &str) -> Option<Self> {
        let Some((number, shape)) = parameters.split_once(':') else {
            return Some(Self::NdArray { number: Some(Number::named(parameters)?), shape: None });
        };
        let number = Number::named(number)?;
        let axis = |text: &str| text.trim().parse().ok().filter(|&length: &usize| length > 0);
        let shape: Vec<usize> = shape.split(',').map(axis).collect::<Option<_>>()?;
        let count = shape.iter().try_fold(1usize, |count, &axis| count.checked_mul(axis))?;
        let fits = i32::try_from(count).is_ok() && shape.len() < 64;
        fits.then_some(Self::NdArray { number: Some(number), shape: Some(shape) })
    }
}

impl FromStr for Encoding {
    type Err = MdsError;

    fn from_str(text: &str) -> Result<Self> {
        let named = NAMED.iter().find(|(name, _)| *name == text).map(|(_, found)| found.clone());
        named
            .or_else(|| Number::named(text).map(Self::Number))
            .or_else(|| Self::ndarray(text.strip_prefix("ndarray:")?))
            .ok_or_else(|| {
                let names = NAMED.iter().map(|named| named.0).chain(NUMBERS.iter().map(|n| n.0));
                let names = names.collect::<Vec<_>>().join(", ");
                MdsError::new(format!(
                    "{text:?} is not an MDS encoding; use {names}, ndarray:TYPE or ndarray:TYPE:SHAPE"
                ))
            })
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => f.write_str(number.name()),
            Self::NdArray { number: Some(number), shape } => {
                write!(f, "ndarray:{}", number.name())?;
                shape.iter().flatten().enumerate().try_for_each(|(axis, length)| {
                    write!(f, "{}{length}", if axis == 0 { ':' } else { ',' })
                })
            }
            _ => f.write_str(NAMED.iter().find(|named| named.1 == *self).map_or("", |n| n.0)),
        }
    }
}
