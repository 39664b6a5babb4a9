//! Decoded pixels, and their resampling.

use std::cell::Cell;
use std::ops::Range;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x4;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use crate::Result;
use crate::buffer::{Buffer, LARGEST_SPARE};
use crate::error::damaged;
use crate::geometry::Region;

thread_local! {
    static RESIZER: Cell<Resizer> = Cell::default();
}

/// What a decoder may limit itself to.
pub(crate) struct Needed {
    pub rows: Range<u32>,
    /// By how much the pixels will be shrunk, along the axis that shrinks least.
    pub shrink: f64,
}

impl Needed {
    /// The filter reaches past a region by as much as it shrinks.
    pub fn of(region: Region, (width, height): (u32, u32), image_height: u32) -> Self {
        let (across, down) = (region.width / f64::from(width), region.height / f64::from(height));
        let reach = down.max(1.0) + 1.0;
        let end = ((region.top + region.height + reach) as u32).min(image_height);
        Self { rows: (region.top - reach) as u32..end, shrink: across.min(down) }
    }
}

/// Rows of RGBA.
#[derive(Default)]
pub(crate) struct Pixels {
    pub bytes: Buffer,
    pub width: u32,
    /// The image's row that comes first, and how many times the decoder has halved the image.
    pub top: u32,
    pub halvings: u32,
    /// Without this, the fourth byte means nothing.
    pub has_alpha: bool,
    /// EXIF's.
    pub orientation: Option<u8>,
}

impl Pixels {
    /// From grey, grey and alpha, RGB or RGBA.
    pub fn of_channels(bytes: impl Into<Buffer>, channels: usize, width: u32) -> Self {
        fn widened<const N: usize>(bytes: &[u8], pixel: impl Fn([u8; N]) -> [u8; 4]) -> Buffer {
            Vec::from_iter(bytes.as_chunks().0.iter().copied().map(pixel)).into_flattened().into()
        }
        let bytes = bytes.into();
        let bytes = match channels {
            1 => widened(&bytes, |[grey]| [grey, grey, grey, 255]),
            2 => widened(&bytes, |[grey, alpha]| [grey, grey, grey, alpha]),
            3 => widened(&bytes, |[red, green, blue]| [red, green, blue, 255]),
            _ => bytes,
        };
        Self { bytes, width, has_alpha: channels.is_multiple_of(2), ..Self::default() }
    }

    pub fn with_exif(self, exif: Option<&[u8]>) -> Self {
        let tiff = exif.map(|exif| exif.strip_prefix(b"Exif\0\0").unwrap_or(exif));
        let orientation = tiff.and_then(libjpeg_turbo_rs::common::exif::parse_orientation);
        Self { orientation: orientation.filter(|&it| it != 1), ..self }
    }

    pub fn height(&self) -> u32 {
        (self.bytes.len() / 4 / self.width as usize) as u32
    }

    /// A region of the image, through the antialiased bilinear filter of PIL and torchvision.
    pub fn resized(&self, region: Region, (width, height): (u32, u32)) -> Result<Self> {
        let source = TypedImageRef::<U8x4>::from_buffer(self.width, self.height(), &self.bytes);
        let mut bytes = Buffer::used(4 * width as usize * height as usize);
        let mut target = TypedImage::from_buffer(width, height, &mut bytes).map_err(damaged)?;
        let scale = f64::from(1 << self.halvings);
        let (left, top) = (region.left / scale, region.top / scale - f64::from(self.top));
        // Rounding must not take the region past an edge.
        let within = |length: f64, start: f64, end: u32| {
            let length = length.min(f64::from(end) - start);
            if start + length > f64::from(end) { length - 1e-6 } else { length }
        };
        let across = within(region.width / scale, left, self.width);
        let options = ResizeOptions::new()
            .resize_alg(ResizeAlg::Convolution(FilterType::Bilinear))
            .use_alpha(self.has_alpha)
            .crop(left, top, across, within(region.height / scale, top, self.height()));
        let mut resizer = RESIZER.take();
        resizer.resize_typed(&source.map_err(damaged)?, &mut target, &options).map_err(damaged)?;
        if resizer.size_of_internal_buffers() <= LARGEST_SPARE {
            RESIZER.set(resizer);
        }
        Ok(Self { bytes, width, top: 0, halvings: 0, ..*self })
    }
}
