//! A range of a file that is read from front to back, as a stream or in windows that overlap.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use shardmill_store::{File, Reader};

use crate::Result;
use crate::exec::lock;

/// Clones share what has been fetched of a remote file.
#[derive(Clone)]
pub(in crate::source) struct ReadAhead {
    pub file: File,
    pub range: Range<u64>,
    /// `None` for a local file, which the system reads ahead.
    fetched: Option<Arc<Mutex<Fetched>>>,
}

/// The pieces from `start` to the reader's position.
struct Fetched {
    reader: Reader,
    start: u64,
    pieces: VecDeque<Bytes>,
}

/// Bytes of a file, which the thread that wants them reads or copies together.
pub(super) enum Window {
    Local(File, u64),
    Fetched(Vec<Bytes>),
}

impl ReadAhead {
    /// Starts to fetch a remote file, up to `ahead` bytes ahead.
    pub fn new(file: File, range: Range<u64>, ahead: usize) -> Self {
        let fetched = (!file.is_local()).then(|| {
            let reader = file.reader(range.clone(), ahead);
            Arc::new(Mutex::new(Fetched { reader, start: range.start, pieces: VecDeque::new() }))
        });
        Self { file, range, fetched }
    }

    /// The bytes from `from` on. Those before it are let go, and fetched again if they are wanted.
    pub fn stream(&self, from: u64) -> Box<dyn Read + Send> {
        match self.fetched {
            None => Box::new(self.file.reader(from..self.range.end, 0)),
            Some(_) => Box::new(Stream { source: self.clone(), position: from }),
        }
    }

    /// Likewise lets go of the bytes before `range`.
    pub(super) fn window(&self, range: Range<u64>) -> Result<Window> {
        match self.fetched {
            None => Ok(Window::Local(self.file.clone(), range.end)),
            Some(_) => self.slices(range).map(Window::Fetched),
        }
    }

    fn slices(&self, range: Range<u64>) -> Result<Vec<Bytes>> {
        let Some(fetched) = &self.fetched else { return Ok(vec![self.file.read_at(range)?]) };
        let Fetched { reader, start, pieces } = &mut *lock(fetched);
        if range.start < *start {
            pieces.push_front(self.file.read_at(range.start..*start)?);
            *start = range.start;
        }
        while let Some(old) = pieces.pop_front_if(|it| *start + it.len() as u64 <= range.start) {
            *start += old.len() as u64;
        }
        while reader.position() < range.end
            && let length @ 1.. = reader.fill_buf()?.len()
        {
            pieces.push_back(reader.next_bytes(length)?);
        }
        let mut end = *start;
        let slices = pieces.iter().map(|piece| {
            let first = end;
            end += piece.len() as u64;
            let within = |offset: u64| (offset.clamp(first, end) - first) as usize;
            piece.slice(within(range.start)..within(range.end))
        });
        Ok(slices.filter(|slice| !slice.is_empty()).collect())
    }
}

impl Window {
    /// Its last `length` bytes.
    pub fn tail(&self, length: usize) -> Result<Bytes> {
        let slices = match self {
            Self::Local(file, end) => return Ok(file.read_at(end - length as u64..*end)?),
            Self::Fetched(slices) => slices,
        };
        if let Some(last) = slices.last().filter(|last| last.len() >= length) {
            return Ok(last.slice(last.len() - length..));
        }
        let joined = Bytes::from(slices.concat());
        Ok(joined.slice(joined.len() - length..))
    }
}

struct Stream {
    source: ReadAhead,
    position: u64,
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let end = self.source.range.end.min(self.position + out.len() as u64);
        let slices = self.source.slices(self.position..end).map_err(io::Error::other)?;
        let mut count = 0;
        for slice in slices {
            out[count..][..slice.len()].copy_from_slice(&slice);
            count += slice.len();
        }
        self.position += count as u64;
        Ok(count)
    }
}
