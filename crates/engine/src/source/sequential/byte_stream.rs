//! The bytes of a file or a pipe, expanded if they are compressed.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use shardmill_store::{File, StoreError};

use crate::source::InputFile;
use crate::{Error, Result, Setting, message};

/// A file is divided into few parts, because each must read all the bytes before it.
const MOST_PARTS: u64 = 16;
const BUFFER_BYTES: usize = 64 << 10;
const MAGIC_BYTES: u64 = 10;

pub(in crate::source) struct ByteStream {
    pub bytes: Box<dyn BufRead + Send>,
    /// The records to give are those that lie here. Parts that tile a file give each once.
    pub part: Range<u64>,
    pub meter: Meter,
    /// The file, if it is not compressed, for a decoder that can start anywhere.
    pub seekable: Option<SeekableFile>,
}

pub(in crate::source) struct SeekableFile {
    pub file: File,
    pub share: Range<u64>,
    pub ahead: usize,
}

/// Tells how far the stored bytes have been read.
pub(in crate::source) struct Meter {
    position: Arc<AtomicU64>,
    untold: Range<u64>,
}

impl Meter {
    fn wrap<R: Read + Send + 'static>(stored: R, range: Range<u64>) -> (Counted<R>, Self) {
        let position = Arc::new(AtomicU64::new(0));
        (Counted { stored, position: position.clone() }, Self { position, untold: range })
    }

    /// The bytes read since the last call.
    pub fn advance(&mut self) -> u64 {
        let position = self.position.load(Relaxed).clamp(self.untold.start, self.untold.end);
        position - std::mem::replace(&mut self.untold.start, position)
    }
}

struct Counted<R> {
    stored: R,
    position: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.stored.read(out).inspect(|&count| _ = self.position.fetch_add(count as u64, Relaxed))
    }
}

/// Whether this is the engine's or the store's own error, which a decoder only passed on.
pub(super) fn is_ours(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<StoreError>() || cause.is::<Error>())
}

pub(super) fn not_this_format(cause: &str) -> Error {
    Error::data(message!["{cause}; check ", Setting::InputFormat(None), ", or write it again"])
}

/// A decompressor whose errors name its codec.
struct Decompressor(&'static str, Box<dyn Read + Send>);

impl Read for Decompressor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.1.read(out).map_err(|error| {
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
fn expand(mut stored: impl Read + Send + 'static) -> Result<(Box<dyn BufRead + Send>, bool)> {
    let mut magic = Vec::new();
    stored.by_ref().take(MAGIC_BYTES).read_to_end(&mut magic)?;
    let stored = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(magic.clone()).chain(stored));
    let refused = |cause: &str| Err(Error::data(cause));
    let decompressor = match magic[..] {
        [0x1f, 0x8b, ..] => {
            Decompressor("gzip", Box::new(flate2::bufread::MultiGzDecoder::new(stored)))
        }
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
        [0x04, 0x22, 0x4d, 0x18, ..] => {
            return refused("it is compressed with lz4; use gzip, zstd, bzip2 or xz");
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => {
            let cause = "it is Parquet; name it as an uncompressed file, with ";
            return Err(Error::data(message![cause, Setting::InputFormat(Some("parquet".into()))]));
        }
        _ => return Ok((Box::new(stored), false)),
    };
    Ok((Box::new(BufReader::with_capacity(BUFFER_BYTES, decompressor)), true))
}

impl ByteStream {
    pub fn of_stream(stored: impl Read + Send + 'static) -> Result<Self> {
        let (stored, meter) = Meter::wrap(stored, 0..u64::MAX);
        Ok(Self { bytes: expand(stored)?.0, part: 0..u64::MAX, meter, seekable: None })
    }

    /// `None` if the share has nothing to give: a compressed file belongs to its first byte.
    pub fn of_file(input: &InputFile, ahead: usize) -> Result<Option<Self>> {
        let (file, size, share) = (input.open()?, input.stat.size, input.share.clone());
        // A later share may need only the file's first bytes, so the rest is fetched on demand.
        let first = if share.start > 0 { size.min(4 * BUFFER_BYTES as u64) } else { size };
        let (opened, mut rest) = (file.clone(), None);
        let rest = FromFn(move |out: &mut [u8]| {
            rest.get_or_insert_with(|| opened.reader(first..size, ahead)).read(out)
        });
        let (stored, mut meter) = Meter::wrap(file.reader(0..first, ahead).chain(rest), 0..size);
        let (bytes, compressed) = expand(stored)?;
        if compressed {
            let whole = Self { bytes, part: 0..u64::MAX, meter, seekable: None };
            return Ok((share.start == 0).then_some(whole));
        }
        let step = size.div_ceil(MOST_PARTS).max(1);
        let edge = |byte: u64| if byte < size { byte.next_multiple_of(step) } else { u64::MAX };
        let part = edge(share.start)..edge(share.end);
        meter.untold = part.start.min(size)..part.end.min(size);
        Ok(Some(Self { bytes, part, meter, seekable: Some(SeekableFile { file, share, ahead }) }))
    }
}

impl SeekableFile {
    pub fn bytes(&self, range: Range<u64>) -> (Box<dyn BufRead + Send>, Meter) {
        let length = range.end - range.start;
        let (stored, meter) = Meter::wrap(self.file.reader(range, self.ahead), 0..length);
        (Box::new(BufReader::new(stored)), meter)
    }
}

pub(super) struct FromFn<F>(pub F);

impl<F: FnMut(&mut [u8]) -> io::Result<usize>> Read for FromFn<F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0(out)
    }
}
