//! Pixels to a file. Of the metadata, only the orientation is kept.
//!
//! libjpeg-turbo-rs encodes 2.8 times as fast as jpeg-encoder. It is given only our own pixels:
//! files are read by zune-jpeg, which is faster at that.

use libjpeg_turbo_rs::{Encoder, PixelFormat, Subsampling};

use crate::pixels::Pixels;
use crate::{ImageError, Result};

fn refused(cause: impl std::fmt::Display) -> ImageError {
    ImageError(format!("the smaller image cannot be encoded ({cause})"))
}

/// A TIFF directory of one entry.
fn exif(orientation: u8) -> Vec<u8> {
    [b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", &[orientation][..], &[0; 7]].concat()
}

pub(crate) fn jpeg(pixels: &Pixels, quality: u8) -> Result<Vec<u8>> {
    let (width, height) = (pixels.width as usize, pixels.height() as usize);
    let exif = pixels.orientation.map(exif);
    let encoder = Encoder::new(&pixels.bytes, width, height, PixelFormat::Rgba);
    let encoder = encoder.quality(quality).subsampling(Subsampling::S420).force_baseline(true);
    exif.iter().fold(encoder, |encoder, exif| encoder.exif_data(exif)).encode().map_err(refused)
}

pub(crate) fn png(pixels: &Pixels) -> Result<Vec<u8>> {
    let (mut file, mut info) = (Vec::new(), png::Info::with_size(pixels.width, pixels.height()));
    info.color_type = png::ColorType::Rgba;
    info.exif_metadata = pixels.orientation.map(|it| exif(it).into());
    let written = png::Encoder::with_info(&mut file, info).and_then(|encoder| {
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&pixels.bytes).and_then(|()| writer.finish())
    });
    written.map(|()| file).map_err(refused)
}
