//! Smaller files of images.

use crate::geometry::{Region, with_shorter_side};
use crate::pixels::{Needed, Pixels};
use crate::{Image, Result, encode};

const THUMBNAIL_SIDE: u32 = 160;
const THUMBNAIL_QUALITY: u8 = 85;

fn resized(image: &Image, size: (u32, u32)) -> Result<Pixels> {
    let whole = Region::whole(image.size());
    image.decode(Needed::of(whole, size, image.height))?.resized(whole, size)
}

/// JPEG, unless that would lose transparency.
fn encoded(pixels: &Pixels, quality: u8) -> Result<Vec<u8>> {
    let is_transparent = |pixel: &[u8; 4]| pixel[3] < u8::MAX;
    match pixels.has_alpha && pixels.bytes.as_chunks().0.iter().any(is_transparent) {
        true => encode::png(pixels),
        false => encode::jpeg(pixels, quality),
    }
}

/// A file whose shorter side is `shorter`. `None` if the image is no larger than that.
pub fn shrunk(image: &Image, shorter: u32, quality: u8) -> Result<Option<Vec<u8>>> {
    if image.width.min(image.height) <= shorter {
        return Ok(None);
    }
    encoded(&resized(image, with_shorter_side(image.size(), shorter))?, quality).map(Some)
}

fn thumbnail_size((width, height): (u32, u32)) -> (u32, u32) {
    let scale = f64::from(THUMBNAIL_SIDE) / f64::from(width.max(height).max(THUMBNAIL_SIDE));
    let side = |side: u32| ((f64::from(side) * scale).round() as u32).max(1);
    (side(width), side(height))
}

/// Shows the pixels as a model gets them, so it has no orientation.
pub fn thumbnail(image: &Image) -> Result<Vec<u8>> {
    let pixels = resized(image, thumbnail_size(image.size()))?;
    encoded(&Pixels { orientation: None, ..pixels }, THUMBNAIL_QUALITY)
}

/// `planes` are red, green and blue, and are not empty.
pub fn tensor_thumbnail(planes: &[u8], size: (u32, u32)) -> Result<Vec<u8>> {
    let count = planes.len() / 3;
    let bytes = (0..count).flat_map(|at| [0, 1, 2].map(|plane| planes[plane * count + at]));
    let pixels = Pixels::of_channels(Vec::from_iter(bytes), 3, size.0);
    encoded(&pixels.resized(Region::whole(size), thumbnail_size(size))?, THUMBNAIL_QUALITY)
}
