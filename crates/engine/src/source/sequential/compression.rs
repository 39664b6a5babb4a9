//! Tells by its first bytes how a stream is compressed, and expands it.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::GzDecoder;
use shardmill_store::StoreError;

use crate::source::format::{unread_compression, unread_compression_message};
use crate::source::lfs;
use crate::{Error, Result, Setting, message};

pub(super) const BUFFER_BYTES: usize = 64 << 10;
const MAGIC_BYTES: u64 = lfs::START.len() as u64;

/// Whether this is the engine's or the store's own error, which a decoder only passed on.
pub(super) fn is_ours(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<StoreError>() || cause.is::<Error>())
}

/// Any number of gzip members. Tapes and some uploaders pad them with zeros.
struct Gzip(GzDecoder<Box<dyn BufRead + Send>>);

impl Read for Gzip {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.0.read(out)?;
            if count > 0 || out.is_empty() {
                return Ok(count);
            }
            let stored = self.0.get_mut();
            while let zeros @ 1.. = stored.fill_buf()?.iter().take_while(|&&it| it == 0).count() {
                stored.consume(zeros);
            }
            if stored.fill_buf()?.is_empty() {
                return Ok(0);
            }
            let stored = std::mem::replace(stored, Box::new(io::empty()));
            self.0.reset(stored);
        }
    }
}

/// A compression that is not read. Some have no magic bytes, and are known by the file's name.
fn other_codec(magic: &[u8], name: &str) -> Option<&'static str> {
    let is_binary = |it: &str| it.contains(|c: char| c.is_control() && !c.is_whitespace());
    let is_text =
        str::from_utf8(magic).map_or_else(|it| it.error_len().is_none(), |it| !is_binary(it));
    match magic {
        [0x04, 0x22, 0x4d, 0x18, ..] => Some("lz4"),
        [0xff, 6, 0, 0, b's', b'N', ..] | [0x82, b'S', b'N', b'A', b'P', ..] => Some("snappy"),
        [0x89, b'L', b'Z', b'O', ..] => Some("lzo"),
        _ if !is_text && let Some(codec) = unread_compression(name) => Some(codec),
        // A block's two lengths, and the start of its data.
        [0, 0..=0x40, _, _, 0, 0..=8, _, _, 1..=255, ..] => Some("Hadoop's snappy or lz4"),
        _ => None,
    }
}

/// A decompressor whose errors name its codec.
struct Decompressor(&'static str, Box<dyn Read + Send>);

impl Read for Decompressor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        // A format is known by its first bytes, so those must come in one piece.
        let (least, mut count) = (out.len().min(MAGIC_BYTES as usize), 0);
        let mut fill = || {
            while count < least
                && let more @ 1.. = self.1.read(&mut out[count..])?
            {
                count += more;
            }
            Ok(count)
        };
        fill().map_err(|error| {
            if is_ours(&error) {
                return error;
            }
            io::Error::other(Error::data(format!(
                "the {} data is damaged or cut short ({error}); copy or write the file again",
                self.0
            )))
        })
    }
}

/// Decompresses by the magic bytes, as a name may be wrong. The flag says if it was compressed.
pub(super) fn expand(
    mut stored: impl Read + Send + 'static,
    name: &str,
) -> Result<(Box<dyn BufRead + Send>, bool)> {
    let mut magic = Vec::new();
    stored.by_ref().take(MAGIC_BYTES).read_to_end(&mut magic)?;
    let stored = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(magic.clone()).chain(stored));
    let refused = |cause: &str| Err(Error::data(cause));
    let decompressor = match magic[..] {
        [0x1f, 0x8b, ..] => Decompressor("gzip", Box::new(Gzip(GzDecoder::new(Box::new(stored))))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(stored)?;
            // Large public dumps are written with `--long=31`.
            decoder.window_log_max(31)?;
            Decompressor("zstd", Box::new(decoder))
        }
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [b'B', b'Z', b'h', _, 0x17, b'r', ..] => {
            Decompressor("bzip2", Box::new(bzip2::bufread::MultiBzDecoder::new(stored)))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Decompressor("xz", Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(stored)))
        }
        [b'P', b'K', 3, 4, ..] => {
            return refused("it is a zip archive or a spreadsheet; unpack it, or save it as CSV");
        }
        _ if lfs::is_pointer(&magic) => return refused(lfs::MESSAGE),
        _ if let Some(codec) = other_codec(&magic, name) => {
            return refused(&unread_compression_message(codec));
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => {
            let cause = "it is Parquet; name it as an uncompressed file, with ";
            return Err(Error::data(message![cause, Setting::InputFormat(Some("parquet".into()))]));
        }
        _ => return Ok((Box::new(stored), false)),
    };
    Ok((Box::new(BufReader::with_capacity(BUFFER_BYTES, decompressor)), true))
}
