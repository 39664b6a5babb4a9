//! What a format implements, and the queue that keeps parallel encoding in order.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::runs::Run;
use super::writer::Writer;
use crate::flow::{Pool, wait};
use crate::{Monitor, Result};

/// Encoded rows that can stand anywhere in a file.
pub(super) struct Piece<Entry> {
    pub rows: u64,
    pub size: u64,
    /// What the file's footer must know of it.
    pub entry: Entry,
    /// Bytes that `size` counts beyond these follow through [`Writer::extend`].
    pub body: Vec<Bytes>,
}

impl<Entry> Piece<Entry> {
    pub fn new(rows: usize, entry: Entry, body: Vec<Bytes>) -> Self {
        let size = body.iter().map(|bytes| bytes.len() as u64).sum();
        Self { rows: rows as u64, size, entry, body }
    }
}

/// What stands around the pieces of a file.
pub(super) trait Frame {
    type Entry: Send + 'static;

    fn header(&self) -> Result<Bytes>;

    /// `entries` come with their pieces' offsets, and the footer starts at `end`.
    fn footer(&self, entries: Vec<(u64, Self::Entry)>, end: u64) -> Result<Bytes>;

    /// The most that an entry adds to the footer.
    fn entry_size(&self, entry: &Self::Entry) -> Result<u64>;

    /// The size of a file without rows.
    fn empty_size(&self) -> Result<u64> {
        let header = self.header()?.len() as u64;
        Ok(header + self.footer(Vec::new(), header)?.len() as u64)
    }
}

pub(super) type Encoding<Entry> = BoxFuture<'static, Result<Piece<Entry>>>;

pub(super) trait Encoder: Frame {
    /// Whether strings and bytes may come as views, whatever the schema says.
    const TAKES_VIEWS: bool;

    /// The most decoded bytes in a run.
    fn run_bytes(&self) -> usize;

    /// Starts the work at once.
    fn encode(self: Arc<Self>, run: Run, pool: &Pool) -> Encoding<Self::Entry>;
}

struct Flight<Entry> {
    piece: Encoding<Entry>,
    weight: usize,
    /// Kept if the piece could turn out too large for a part.
    run: Option<Run>,
}

pub(super) struct Flights<'a, E: Encoder> {
    encoder: Arc<E>,
    pool: Pool,
    writer: &'a mut Writer<E>,
    queue: VecDeque<Flight<E::Entry>>,
}

impl<'a, E: Encoder> Flights<'a, E> {
    pub fn new(encoder: Arc<E>, pool: Pool, writer: &'a mut Writer<E>) -> Self {
        Self { encoder, pool, writer, queue: VecDeque::new() }
    }

    pub fn is_abandoned(&self) -> bool {
        self.writer.is_abandoned()
    }

    fn start(&self, run: Run) -> Flight<E::Entry> {
        let (weight, kept) = (run.weight, self.writer.makes_parts().then(|| run.clone()));
        Flight { piece: self.encoder.clone().encode(run, &self.pool), weight, run: kept }
    }

    pub fn launch(&mut self, run: Run) {
        self.queue.push_back(self.start(run));
    }

    /// Writes the pieces that are ready, and waits for more until the rest weigh at most `weight`.
    pub fn land(&mut self, weight: usize, monitor: &dyn Monitor) -> Result<()> {
        loop {
            let flying: usize = self.queue.iter().map(|flight| flight.weight.max(1)).sum();
            let crowded = flying > weight || self.queue.len() > 4 * self.pool.threads();
            let Some(oldest) = self.queue.front_mut() else { return Ok(()) };
            let piece = match (&mut oldest.piece).now_or_never() {
                Some(piece) => piece?,
                None if crowded => wait(monitor, &mut oldest.piece)??,
                None => return Ok(()),
            };
            match self.queue.pop_front().and_then(|flight| flight.run) {
                Some(run) if run.rows > 1 && !self.writer.fits_a_part(&piece)? => {
                    for half in run.halves().into_iter().rev() {
                        self.queue.push_front(self.start(half));
                    }
                }
                _ => self.writer.append(piece, monitor)?,
            }
        }
    }
}
