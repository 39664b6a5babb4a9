//! Blocking reads of one version of a file.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};

use crate::error::{Attempt, Fault};
use crate::location::check_range;
use crate::place::Place;
use crate::process::Task;
use crate::remote::Remote;
use crate::{ErrorKind, Location, Result, Stat, StoreError, local};

const LOCAL_BUFFER: usize = 64 << 10;
/// Below this, a request costs more than its bytes.
const LEAST_PIECE: usize = 64 << 10;
const GOOD_PIECE: usize = 2 << 20;
const MOST_PIECE: usize = 16 << 20;

static WAIT_HOOK: OnceLock<fn(&mut dyn FnMut())> = OnceLock::new();

/// Wraps every wait of a [`File`] or [`Reader`] for the network. Only the first hook counts.
pub fn on_wait(hook: fn(&mut dyn FnMut())) {
    let _ = WAIT_HOOK.set(hook);
}

fn wait(task: Task<Bytes>) -> Attempt<Bytes> {
    let hook = WAIT_HOOK.get().filter(|_| !task.is_finished());
    let (mut task, mut outcome) = (Some(task), None);
    let mut block = || {
        if let Some(task) = task.take() {
            outcome = Some(crate::block_on(task.join()));
        }
    };
    match hook {
        Some(hook) => hook(&mut block),
        None => block(),
    }
    outcome.unwrap_or_else(|| Err(Fault::new(ErrorKind::Failed, "the read was given up")))
}

/// Reads fail with `Changed` or `NotFound` rather than mix two versions.
#[derive(Clone)]
pub struct File {
    location: Location,
    stat: Stat,
    source: Arc<Source>,
}

enum Source {
    Local(local::Pinned),
    Remote(Remote),
}

impl File {
    pub(crate) fn open(location: Location, stat: Stat) -> Result<Self> {
        let source = match location.place() {
            Place::Local(path) => Source::Local(location.here(local::Pinned::open(path, stat))?),
            Place::Remote(remote) => Source::Remote(remote.clone()),
        };
        Ok(Self { location, stat, source: Arc::new(source) })
    }

    pub fn size(&self) -> u64 {
        self.stat.size
    }

    pub fn is_local(&self) -> bool {
        matches!(*self.source, Source::Local(_))
    }

    /// Asks the system to start reading a range of a local file into its cache.
    pub fn prefetch(&self, range: Range<u64>) {
        if let Source::Local(file) = &*self.source {
            file.prefetch(range);
        }
    }

    /// A range that passes the end of the file is an error.
    pub fn read_at(&self, range: Range<u64>) -> Result<Bytes> {
        self.location.here(check_range(&range, self.stat).and_then(|()| match &*self.source {
            Source::Local(file) => file.read(range),
            Source::Remote(remote) => wait(self.fetch(remote, range)),
        }))
    }

    /// Reads `range`, cut to the end of the file. A remote file is fetched `ahead` bytes ahead.
    pub fn reader(&self, range: Range<u64>, ahead: usize) -> Reader {
        let end = range.end.min(self.size());
        let position = range.start.min(end);
        let mut reader = Reader {
            file: self.clone(),
            position,
            requested: position,
            end,
            ahead: ahead.max(LEAST_PIECE),
            buffer: Bytes::new(),
            coming: VecDeque::new(),
            failure: None,
        };
        reader.request(0);
        reader
    }

    fn fetch(&self, remote: &Remote, range: Range<u64>) -> Task<Bytes> {
        let (remote, stat) = (remote.clone(), self.stat);
        Task::spawn(async move { remote.read_range(stat, range).await })
    }
}

/// Reads a range in order. Dropping it cancels what is being fetched.
pub struct Reader {
    file: File,
    position: u64,
    requested: u64,
    end: u64,
    ahead: usize,
    /// Starts at `position`.
    buffer: Bytes,
    /// The remote pieces between the buffer and `requested`.
    coming: VecDeque<Task<Bytes>>,
    /// Kept, so that a caller who reads on does not skip the piece that failed.
    failure: Option<StoreError>,
}

impl Reader {
    /// The next `n` bytes; fewer only at the end of the range.
    pub fn next_bytes(&mut self, n: usize) -> Result<Bytes> {
        let n = n.min(self.distance(self.end));
        if n > self.buffer.len() {
            self.refill(n)?;
        }
        if n <= self.buffer.len() {
            return Ok(self.split(n));
        }
        let mut joined = Vec::with_capacity(n);
        self.read_onto(n, &mut joined).map(|()| joined.into())
    }

    /// As [`Self::next_bytes`], into the room at the end of `bytes`.
    pub fn read_onto(&mut self, n: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let end = self.position + n.min(self.distance(self.end)) as u64;
        if let Source::Local(file) = &*self.file.source {
            self.file.location.here(file.read_onto(self.position..end, bytes))?;
            (self.position, self.buffer) = (end, Bytes::new());
        }
        while let wanted @ 1.. = self.distance(end) {
            self.refill(wanted)?;
            bytes.extend_from_slice(&self.split(wanted.min(self.buffer.len())));
        }
        Ok(())
    }

    /// The offset in the file of the next byte.
    pub fn position(&self) -> u64 {
        self.position
    }

    fn distance(&self, to: u64) -> usize {
        usize::try_from(to - self.position).unwrap_or(usize::MAX)
    }

    fn split(&mut self, n: usize) -> Bytes {
        self.position += n as u64;
        let rest = self.buffer.slice(n..);
        let mut taken = std::mem::replace(&mut self.buffer, rest);
        taken.truncate(n);
        taken
    }

    /// Leaves at least one byte in the buffer, and from a local file all that are wanted.
    fn refill(&mut self, wanted: usize) -> Result<()> {
        if let Source::Local(_) = *self.file.source {
            // Reading the buffer's tail again is cheaper than joining it to what follows.
            let length = wanted.max(LOCAL_BUFFER).min(self.distance(self.end));
            self.buffer = self.file.read_at(self.position..self.position + length as u64)?;
        } else if self.buffer.is_empty() && self.failure.is_none() {
            self.request(wanted);
            match self.coming.pop_front().map(wait) {
                Some(Err(fault)) => self.failure = Some(fault.at(&self.file.location)),
                Some(Ok(bytes)) => self.buffer = bytes,
                None => {}
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Fills the window, which widens for a caller who has asked for more than it holds.
    fn request(&mut self, wanted: usize) {
        let Source::Remote(remote) = &*self.file.source else { return };
        let window = self.ahead.max(wanted);
        let piece = (window / 4).max(GOOD_PIECE.min(window / 2)).clamp(LEAST_PIECE, MOST_PIECE);
        while self.requested < self.end {
            let to = self.end.min(self.requested + piece as u64);
            if self.distance(to) > window {
                break;
            }
            self.coming.push_back(self.file.fetch(remote, self.requested..to));
            self.requested = to;
        }
    }
}

impl io::Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.buffer.is_empty() && self.position < self.end {
            if let Source::Local(file) = &*self.file.source
                && out.len() >= LOCAL_BUFFER
            {
                let n = out.len().min(self.distance(self.end));
                self.file.location.here(file.read_exact(self.position, &mut out[..n]))?;
                self.position += n as u64;
                return Ok(n);
            }
            self.refill(out.len())?;
        }
        let n = out.len().min(self.buffer.len());
        out[..n].copy_from_slice(&self.buffer[..n]);
        io::BufRead::consume(self, n);
        Ok(n)
    }
}

impl io::BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.buffer.is_empty() && self.position < self.end {
            self.refill(1)?;
        }
        Ok(&self.buffer)
    }

    fn consume(&mut self, n: usize) {
        self.buffer.advance(n);
        self.position += n as u64;
    }
}
