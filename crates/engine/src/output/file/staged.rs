//! Pieces that one process encodes and another appends to a file.
//!
//! A staged file is a line with its format's version, and then records: a piece's rows, its size
//! and the size of its entry as little-endian `u64`, then the entry and the body. Only the job that
//! wrote it reads it.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use shardmill_store::{Location, Stat};

use super::encoder::{Encoder, Encoding, Frame, Piece};
use super::runs::Run;
use super::writer::Writer;
use crate::exec::{Pool, wait};
use crate::{Error, ErrorKind, Monitor, Result};

pub(super) const VERSION_LINE: &[u8] = b"shardmill staged 1\n";
const HEAD_BYTES: usize = 24;
const FETCH_BYTES: u64 = 4 << 20;
const CONCURRENT_FETCHES: usize = 8;

/// An encoder whose entries can leave the process. `size` is that of the entry's piece.
pub(super) trait Portable: Encoder + Send + Sync + 'static {
    fn save(&self, entry: Self::Entry, size: u64) -> Result<Bytes>;

    fn load(&self, saved: Bytes, size: u64) -> Result<Self::Entry>;
}

/// Makes records of another encoder's pieces.
pub(super) struct Staging<E> {
    encoder: Arc<E>,
    /// What a part has room for beside its frame, and the run that fills it well.
    part: Option<(u64, usize)>,
}

impl<E: Portable> Staging<E> {
    pub fn new(encoder: E, max_file_size: Option<u64>) -> Result<Self> {
        let frame = encoder.empty_size()?;
        let part = max_file_size.map(|size| (size.saturating_sub(frame), (size / 4) as usize));
        Ok(Self { encoder: Arc::new(encoder), part })
    }
}

impl<E> Frame for Staging<E> {
    type Entry = ();

    fn header(&self) -> Result<Bytes> {
        Ok(VERSION_LINE.into())
    }

    fn footer(&self, _: Vec<(u64, ())>, _: u64) -> Result<Bytes> {
        Ok(Bytes::new())
    }

    fn entry_size(&self, (): &()) -> Result<u64> {
        Ok(0)
    }
}

impl<E: Portable> Encoder for Staging<E> {
    const TAKES_VIEWS: bool = E::TAKES_VIEWS;

    fn run_bytes(&self) -> usize {
        self.encoder.run_bytes().min(self.part.map_or(usize::MAX, |(_, run)| run))
    }

    fn encode(self: Arc<Self>, run: Run, pool: &Pool) -> Encoding<()> {
        let divisible = self.part.filter(|_| run.rows > 1).map(|(room, _)| (room, run.clone()));
        let (rows, pool) = (run.rows, pool.clone());
        let piece = self.encoder.clone().encode(run, &pool);
        async move {
            let Piece { size, entry, body, .. } = piece.await?;
            let mut records = Vec::new();
            match divisible {
                // The commit cannot cut a piece that is too large for a part.
                Some((room, run)) if size + self.encoder.entry_size(&entry)? > room => {
                    for half in run.halves() {
                        records.extend(self.clone().encode(half, &pool).await?.body);
                    }
                }
                _ => {
                    let entry = self.encoder.save(entry, size)?;
                    let head = [rows as u64, size, entry.len() as u64].map(u64::to_le_bytes);
                    records.extend([head.concat().into(), entry].into_iter().chain(body));
                }
            }
            Ok(Piece::new(rows, (), records))
        }
        .boxed()
    }
}

/// Appends the pieces of staged files, in order, and returns their rows.
pub(super) fn join<E: Portable>(
    encoder: &E,
    files: Vec<(Location, Stat)>,
    writer: &mut Writer<E>,
    monitor: &dyn Monitor,
) -> Result<u64> {
    let sizes = Vec::from_iter(files.iter().map(|(_, stat)| stat.size));
    let fetches = files.into_iter().flat_map(|(file, stat)| {
        (0..stat.size).step_by(FETCH_BYTES as usize).map(move |start| {
            let (file, range) = (file.clone(), start..stat.size.min(start + FETCH_BYTES));
            // Spawned, so that it goes on while the writer waits for the store.
            shardmill_store::runtime().spawn(async move { file.read_range(stat, range).await })
        })
    });
    let fetched = stream::iter(fetches).buffered(CONCURRENT_FETCHES);
    let chunks = fetched.map(|chunk| Ok(chunk.map_err(|_| Error::interrupted())??)).boxed();
    let (mut tape, mut all_rows) = (Tape { chunks, chunk: Bytes::new(), left: 0 }, 0);
    for file_size in sizes {
        tape.left = file_size;
        if tape.take(VERSION_LINE.len() as u64, monitor)?.concat() != VERSION_LINE {
            return Err(damaged());
        }
        while tape.left > 0 {
            let mut head = Bytes::from(tape.take(HEAD_BYTES as u64, monitor)?.concat());
            let [rows, size, entry_size] = [(); 3].map(|()| head.get_u64_le());
            let entry = encoder.load(tape.take(entry_size, monitor)?.concat().into(), size)?;
            writer.append(Piece { rows, size, entry, body: tape.take(size, monitor)? }, monitor)?;
            all_rows += rows;
        }
    }
    Ok(all_rows)
}

pub(super) fn damaged() -> Error {
    Error::new(ErrorKind::Store, "a task's staged rows are lost or damaged; run the job again")
}

struct Tape {
    chunks: BoxStream<'static, Result<Bytes>>,
    chunk: Bytes,
    /// Of the file that is being read.
    left: u64,
}

impl Tape {
    fn take(&mut self, mut size: u64, monitor: &dyn Monitor) -> Result<Vec<Bytes>> {
        self.left = self.left.checked_sub(size).ok_or_else(damaged)?;
        let mut taken = Vec::new();
        while size > 0 {
            if self.chunk.is_empty() {
                self.chunk = wait(monitor, self.chunks.next())?.ok_or_else(damaged)??;
            }
            let length = size.min(self.chunk.len() as u64);
            taken.push(self.chunk.split_to(length as usize));
            size -= length;
        }
        Ok(taken)
    }
}
