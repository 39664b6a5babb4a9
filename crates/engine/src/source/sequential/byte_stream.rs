//! The expanded bytes of a file or a pipe, with the part of them to read.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::compression::{BUFFER_BYTES, expand};
use super::read_ahead::ReadAhead;
use crate::source::InputFile;
use crate::{Error, Result, Setting, message};

/// A file is divided into few parts, because each must read all the bytes before it.
const MOST_PARTS: u64 = 16;

pub(in crate::source) struct ByteStream {
    pub bytes: Box<dyn BufRead + Send>,
    /// The records to give are those that lie here. Parts that tile a file give each once.
    pub part: Range<u64>,
    pub meter: Meter,
    /// The file, if it is not compressed, for a decoder that can start anywhere.
    pub seekable: Option<SeekableFile>,
    /// Empty for a pipe.
    pub name: String,
}

pub(in crate::source) struct SeekableFile {
    /// What [`ByteStream::bytes`] reads first: all of the file, or only its opening.
    pub opened: ReadAhead,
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

pub(super) fn not_this_format(cause: &str) -> Error {
    Error::data(message!["{cause}; check ", Setting::InputFormat(None), ", or write it again"])
}

impl ByteStream {
    pub fn of_stream(stored: impl Read + Send + 'static) -> Result<Self> {
        let (stored, meter) = Meter::wrap(stored, 0..u64::MAX);
        let (bytes, name) = (expand(stored, "")?.0, String::new());
        Ok(Self { bytes, part: 0..u64::MAX, meter, seekable: None, name })
    }

    /// `None` if the share has nothing to give: a compressed file belongs to its first byte.
    pub fn of_file(input: &InputFile, ahead: usize) -> Result<Option<Self>> {
        let (file, size, share) = (input.open()?, input.stat.size, input.share.clone());
        // A later share may need only the file's first bytes, so the rest is fetched on demand.
        let (piece, is_first) = (input.piece, share.start == 0 && input.piece.index == 0);
        let first = if share.start > 0 || piece.count > 1 {
            size.min(4 * BUFFER_BYTES as u64)
        } else {
            size
        };
        let (opened, mut rest) = (ReadAhead::new(file.clone(), 0..first, ahead), None);
        let rest = FromFn(move |out: &mut [u8]| {
            rest.get_or_insert_with(|| file.reader(first..size, ahead)).read(out)
        });
        let (stored, mut meter) = Meter::wrap(opened.stream(0).chain(rest), 0..size);
        let name = input.location.name().to_owned();
        let (bytes, compressed) = expand(stored, &name)?;
        if compressed {
            let whole = Self { bytes, part: 0..u64::MAX, meter, seekable: None, name };
            return Ok(is_first.then_some(whole));
        }
        let step = size.div_ceil(MOST_PARTS).max(1);
        let edge = |byte: u64| if byte < size { byte.next_multiple_of(step) } else { u64::MAX };
        // Where a decoder cannot start in the middle, the first piece has the whole share.
        let part = edge(share.start)..edge(if piece.index == 0 { share.end } else { share.start });
        meter.untold = part.start.min(size)..part.end.min(size);
        Ok(Some(Self {
            bytes,
            part,
            meter,
            seekable: Some(SeekableFile { opened, share: piece.of(&share), ahead }),
            name,
        }))
    }
}

pub(super) struct FromFn<F>(pub F);

impl<F: FnMut(&mut [u8]) -> io::Result<usize>> Read for FromFn<F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0(out)
    }
}
