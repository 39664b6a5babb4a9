//! An encoded image, known by its first bytes and its header.

use std::cell::Cell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::damaged;
use crate::pixels::{Needed, Pixels};
use crate::{ImageError, Result, jpeg, raster};

/// A decoded pixel takes four bytes, so this is 512 MiB.
pub const MOST_PIXELS: u64 = 1 << 27;
/// JPEG's own limit. Resizing holds rows of the full width, however few the image has.
const LONGEST_SIDE: u32 = 65_535;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Jpeg,
    Png,
    WebP,
    /// The uncompressed pixels of MDS's `pil` encoding.
    Pil,
    /// One that is known by name, and is not decoded.
    Other(&'static str),
}

impl Format {
    pub fn of(file: &[u8]) -> Option<Self> {
        Some(match file {
            [0xff, 0xd8, 0xff, ..] => Self::Jpeg,
            [0x89, b'P', b'N', b'G', ..] => Self::Png,
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Self::WebP,
            [b'G', b'I', b'F', b'8', ..] => Self::Other("GIF"),
            [b'B', b'M', _, _, _, _, 0, 0, 0, 0, ..] => Self::Other("BMP"),
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Self::Other("TIFF"),
            [b'P', b'1'..=b'6', b'\n' | b'\r' | b' ', ..] => Self::Other("Netpbm"),
            _ if matches!(file.get(4..12), Some(b"ftypavif")) => Self::Other("AVIF"),
            _ if matches!(file.get(4..12), Some(b"ftypheic" | b"ftypmif1")) => Self::Other("HEIF"),
            _ => return None,
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Jpeg => "JPEG",
            Self::Png => "PNG",
            Self::WebP => "WebP",
            Self::Pil => "PIL",
            Self::Other(name) => name,
        })
    }
}

pub struct Image<'a> {
    bytes: &'a [u8],
    pub format: Format,
    pub width: u32,
    pub height: u32,
    /// Whether the file has the end that its format asks for.
    has_end: bool,
    /// The decoder that has read a JPEG's header, until it is used.
    jpeg: Cell<Option<Box<jpeg::Decoder<'a>>>>,
}

/// The decoders may panic on a file that is made for it.
fn guarded<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(damaged("its decoder gave up")))
}

impl<'a> Image<'a> {
    /// Reads the header of a file.
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let unknown = if bytes.is_empty() { "it is empty" } else { "it is no image file" };
        Self::of_format(bytes, Format::of(bytes).ok_or_else(|| ImageError(unknown.into()))?)
    }

    pub fn of_format(bytes: &'a [u8], format: Format) -> Result<Self> {
        let mut jpeg = None::<Box<_>>;
        let ((width, height), has_end) = guarded(|| match format {
            Format::Jpeg => Ok(jpeg::header(jpeg.insert(Box::new(jpeg::open(bytes)?)), bytes)),
            Format::Png => raster::png_header(bytes),
            Format::WebP => raster::webp_header(bytes),
            Format::Pil => raster::pil_parts(bytes).map(|(size, ..)| (size, true)),
            Format::Other(name) => {
                Err(ImageError(format!("it is {name}, and only JPEG, PNG and WebP are decoded")))
            }
        })?;
        if width == 0 || height == 0 {
            return Err(damaged("it has no pixels"));
        }
        Ok(Self { bytes, format, width, height, has_end, jpeg: jpeg.into() })
    }

    pub(crate) fn size(&self) -> (u32, u32) {
        (self.width, self.height)
    }

    /// Finds a file that is cut short and, if `thoroughly`, all that decoding would find.
    pub fn check(&self, thoroughly: bool) -> Result<()> {
        match self.has_end && !thoroughly {
            true => Ok(()),
            false => self.decode(Needed { rows: 0..self.height, shrink: 1.0 }).map(drop),
        }
    }

    pub(crate) fn decode(&self, mut needed: Needed) -> Result<Pixels> {
        let Self { bytes, width, height, .. } = *self;
        if u64::from(width) * u64::from(height) > MOST_PIXELS || width.max(height) > LONGEST_SIDE {
            return Err(ImageError(format!(
                "it has {width} by {height} pixels, and the limit is {MOST_PIXELS} in all, and \
                 {LONGEST_SIDE} a side"
            )));
        }
        // A file that is cut short must fail whichever part of it is wanted.
        if !self.has_end {
            needed.rows.end = height;
        }
        let pixels = guarded(|| match self.format {
            Format::Jpeg => match self.jpeg.take() {
                Some(mut decoder) => jpeg::decode(&mut decoder, needed),
                None => jpeg::decode(&mut jpeg::open(bytes)?, needed),
            },
            Format::Png => raster::png(bytes),
            Format::WebP => raster::webp(bytes),
            _ => raster::pil(bytes),
        });
        pixels.map_err(|error| if self.has_end { error } else { damaged("it is cut short") })
    }
}

impl fmt::Display for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}x{}", self.format, self.width, self.height)
    }
}
