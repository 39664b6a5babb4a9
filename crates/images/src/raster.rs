//! The formats that are always decoded whole: PNG, WebP and MDS's raw pixels.

use std::io::Cursor;

use image_webp::WebPDecoder;

use crate::error::damaged;
use crate::pixels::Pixels;
use crate::{ImageError, Result};

type Size = (u32, u32);

/// The size, and whether the file has its last chunk.
pub(crate) fn png_header(file: &[u8]) -> Result<(Size, bool)> {
    let size = png::Decoder::new(Cursor::new(file)).read_header_info().map_err(damaged)?.size();
    Ok((size, memchr::memmem::rfind(file, b"IEND\xae\x42\x60\x82").is_some()))
}

/// Of an animation, the first frame. Sixteen bits are cut to their upper eight.
pub(crate) fn png(file: &[u8]) -> Result<Pixels> {
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let mut reader = decoder.read_info().map_err(damaged)?;
    let mut bytes = vec![0; reader.output_buffer_size().unwrap_or(0)];
    let frame = reader.next_frame(&mut bytes).map_err(damaged)?;
    if (frame.width, frame.height) != reader.info().size() {
        return Err(damaged("its first frame does not fill it"));
    }
    let pixels = Pixels::of_channels(bytes, frame.color_type.samples(), frame.width);
    Ok(pixels.with_exif(reader.info().exif_metadata.as_deref()))
}

/// The size, and whether the file is as long as it says.
pub(crate) fn webp_header(file: &[u8]) -> Result<(Size, bool)> {
    let size = WebPDecoder::new(Cursor::new(file)).map_err(damaged)?.dimensions();
    Ok((size, word(file, 1).is_some_and(|length| length as usize <= file.len() - 8)))
}

/// Of an animation, the first frame.
pub(crate) fn webp(file: &[u8]) -> Result<Pixels> {
    // Lossy data that ends early would decode as grey.
    if !webp_header(file)?.1 {
        return Err(damaged("it is cut short"));
    }
    let mut decoder = WebPDecoder::new(Cursor::new(file)).map_err(damaged)?;
    decoder.set_memory_limit(file.len());
    let mut bytes = vec![0; decoder.output_buffer_size().unwrap_or(0)];
    decoder.read_image(&mut bytes).map_err(damaged)?;
    let channels = if decoder.has_alpha() { 4 } else { 3 };
    let pixels = Pixels::of_channels(bytes, channels, decoder.dimensions().0);
    Ok(pixels.with_exif(decoder.exif_metadata().ok().flatten().as_deref()))
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

/// The size, the channels and the pixels of a cell: width, height, and the mode after its length.
pub(crate) fn pil_parts(cell: &[u8]) -> Result<(Size, usize, &[u8])> {
    let parts = || {
        let (mode, pixels) = cell.get(12..)?.split_at_checked(word(cell, 2)? as usize)?;
        Some(((word(cell, 0)?, word(cell, 1)?), mode, pixels))
    };
    let (size, mode, pixels) = parts().ok_or_else(|| damaged("it is cut short"))?;
    if !matches!(mode, b"L" | b"LA" | b"RGB" | b"RGBA") {
        let mode = String::from_utf8_lossy(&mode[..mode.len().min(8)]);
        return Err(ImageError(format!("its mode is {mode:?}, and not grey or RGB")));
    }
    match u128::from(size.0) * u128::from(size.1) * mode.len() as u128 == pixels.len() as u128 {
        true => Ok((size, mode.len(), pixels)),
        false => Err(damaged("its pixels do not fit its size")),
    }
}

pub(crate) fn pil(cell: &[u8]) -> Result<Pixels> {
    let ((width, _), channels, pixels) = pil_parts(cell)?;
    Ok(Pixels::of_channels(pixels.to_vec(), channels, width))
}
