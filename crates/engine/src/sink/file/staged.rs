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

use super::encoder::{Encoder, Frame, PendingPiece, Piece, Portable, damaged};
use super::runs::Run;
use super::writer::{Files, Writer};
use crate::exec::{Pool, wait};
use crate::{Error, Monitor, Result};

const VERSION_LINE: &[u8] = b"shardmill staged 1\n";
const HEAD_BYTES: usize = 24;
const FETCH_BYTES: u64 = 4 << 20;
const CONCURRENT_FETCHES: usize = 8;

/// Makes records of another encoder's pieces.
pub(super) struct Staging<E>(pub Arc<E>);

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
        self.0.run_bytes()
    }

    fn encode(self: Arc<Self>, run: Run, pool: &Pool) -> PendingPiece<()> {
        let piece = self.0.clone().encode(run, pool);
        async move {
            let Piece { rows, size, entry, body } = piece.await?;
            let entry = self.0.save(entry, size)?;
            let head = [rows, size, entry.len() as u64].map(u64::to_le_bytes).concat();
            Ok(Piece::new(
                rows as usize,
                (),
                [head.into(), entry].into_iter().chain(body).collect(),
            ))
        }
        .boxed()
    }
}

/// Writes the pieces of staged files, which must hold `rows` rows, as one file.
pub(super) fn join<E: Portable>(
    encoder: E,
    files: Vec<(Location, Stat)>,
    rows: u64,
    out: &mut dyn Files,
    monitor: &dyn Monitor,
) -> Result<()> {
    let encoder = Arc::new(encoder);
    Writer::write(encoder.clone(), out, None, monitor, |writer| {
        if append(&*encoder, files, writer, monitor)? == rows { Ok(()) } else { Err(damaged()) }
    })
}

/// Appends the pieces of staged files, in order, and returns their rows.
fn append<E: Portable>(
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
    let (mut bytes, mut all_rows) = (StagedBytes { chunks, chunk: Bytes::new(), left: 0 }, 0);
    for file_size in sizes {
        bytes.left = file_size;
        if bytes.take(VERSION_LINE.len() as u64, monitor)?.concat() != VERSION_LINE {
            return Err(damaged());
        }
        while bytes.left > 0 {
            let mut head = Bytes::from(bytes.take(HEAD_BYTES as u64, monitor)?.concat());
            let [rows, size, entry_size] = [(); 3].map(|()| head.get_u64_le());
            let entry = encoder.load(bytes.take(entry_size, monitor)?.concat().into(), size)?;
            let piece = Piece { rows, size, entry, body: bytes.take(size, monitor)? };
            writer.append(piece, Default::default(), monitor)?;
            all_rows += rows;
        }
    }
    Ok(all_rows)
}

struct StagedBytes {
    chunks: BoxStream<'static, Result<Bytes>>,
    chunk: Bytes,
    /// Of the file that is being read.
    left: u64,
}

impl StagedBytes {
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
