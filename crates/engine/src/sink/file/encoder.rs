//! What a format implements.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::runs::Run;
use crate::exec::Pool;
use crate::{Error, ErrorKind, Result};

/// Encoded rows that can stand anywhere in a file.
pub(super) struct Piece<Entry> {
    pub rows: u64,
    pub size: u64,
    /// What the file's footer must know of it.
    pub entry: Entry,
    /// Bytes that `size` counts beyond these follow through `Writer::extend`.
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

pub(super) type PendingPiece<Entry> = BoxFuture<'static, Result<Piece<Entry>>>;

pub(super) trait Encoder: Frame + Send + Sync + 'static {
    /// Whether strings and bytes may come as views, whatever the schema says.
    const TAKES_VIEWS: bool;

    /// The most decoded bytes in a run.
    fn run_bytes(&self) -> usize;

    /// Starts the work at once.
    fn encode(self: Arc<Self>, run: Run, pool: &Pool) -> PendingPiece<Self::Entry>;
}

/// An encoder whose entries can leave the process. `size` is that of the entry's piece.
pub(super) trait Portable: Encoder {
    fn save(&self, entry: Self::Entry, size: u64) -> Result<Bytes>;

    fn load(&self, saved: Bytes, size: u64) -> Result<Self::Entry>;
}

pub(super) fn damaged() -> Error {
    Error::new(ErrorKind::Store, "a task's staged rows are lost or damaged; run the job again")
}
