//! Decodes a JPEG at a reduced scale, or only down to the last row that is needed.

use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale, ScanlineReadStatus};

use crate::Result;
use crate::buffer::Buffer;
use crate::error::damaged;
use crate::pixels::{Needed, Pixels};

/// What a reduced scale leaves to the filter, at least. With less, the result strays from PIL's.
const LEAST_SHRINK_LEFT: f64 = 2.0;
const SCALES: [JpegScale; 3] = [JpegScale::Half, JpegScale::Quarter, JpegScale::Eighth];

pub(crate) type Decoder<'a> = JpegDecoder<ZCursor<&'a [u8]>>;

/// Stray bytes between the headers are common and harmless, so only the pixels are read strictly.
pub(crate) fn open(file: &[u8]) -> Result<Decoder<'_>> {
    let options = DecoderOptions::default().set_strict_mode(false);
    let options = options.set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
    decoder.decode_headers().map_err(damaged)?;
    Ok(decoder)
}

/// The size, and whether the pixels are followed by the marker that ends them.
pub(crate) fn header(decoder: &mut Decoder, file: &[u8]) -> ((u32, u32), bool) {
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let pixels = file.get(decoder.inner_reader().position().unwrap_or(0) as usize..);
    let end = memchr::memmem::rfind(pixels.unwrap_or_default(), b"\xff\xd9");
    ((width as u32, height as u32), end.is_some())
}

pub(crate) fn decode(decoder: &mut Decoder, Needed { rows, shrink }: Needed) -> Result<Pixels> {
    let width = decoder.dimensions().unwrap_or_default().0 as u32;
    // zune-jpeg adds no fourth channel to a file that stores RGB.
    let is_rgb = decoder.input_colorspace() == Some(ColorSpace::RGB);
    let (colors, channels) = if is_rgb { (ColorSpace::RGB, 3) } else { (ColorSpace::RGBA, 4) };
    decoder.set_options(decoder.options().set_strict_mode(true).jpeg_set_out_colorspace(colors));

    let halvings = ((shrink / LEAST_SHRINK_LEFT).log2() as usize).min(SCALES.len());
    let scale = halvings.checked_sub(1).map(|at| SCALES[at]);
    let pixels = match scale.and_then(|it| Some((it, decoder.scaled_dimensions(it)?))) {
        Some((scale, (width, height))) => {
            let mut bytes = vec![0; channels * width * height];
            decoder.decode_scaled_into(scale, &mut bytes).map_err(damaged)?;
            let halvings = halvings as u32;
            Pixels { halvings, ..Pixels::of_channels(bytes, channels, width as u32) }
        }
        None => {
            let stride = channels * width as usize;
            let mut bytes = Buffer::used(stride * rows.len());
            read_rows(decoder, rows.start as usize, stride, &mut bytes)?;
            Pixels { top: rows.start, ..Pixels::of_channels(bytes, channels, width) }
        }
    };
    Ok(Pixels { has_alpha: false, ..pixels }.with_exif(decoder.exif().map(Vec::as_slice)))
}

/// Fills `out` with the rows from `first` on.
fn read_rows(decoder: &mut Decoder, first: usize, stride: usize, out: &mut [u8]) -> Result<()> {
    let mut lines = decoder.scanline_output();
    lines.start().map_err(damaged)?;
    while lines.output_scanline() < first + out.len() / stride {
        let status = match lines.output_scanline().checked_sub(first) {
            None => lines.skip_scanlines(first - lines.output_scanline()),
            Some(done) => lines.read_scanlines(&mut out[done * stride..], stride),
        };
        if !matches!(status.map_err(damaged)?, ScanlineReadStatus::RowsProcessed { rows: 1.. }) {
            return Err(damaged("its pixels end early"));
        }
    }
    Ok(())
}
