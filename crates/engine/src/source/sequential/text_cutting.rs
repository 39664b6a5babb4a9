//! Cuts a text file into chunks: on all threads where it can be read from any place, else on one.
//!
//! The chunks are the same either way. The serial step only guesses where each ends, with
//! [`Cutter::guess`]. The thread that then reads a chunk hands its true end to the next one's, which
//! gives no rows unless it has started there. After a wrong guess, cutting is serial for a while.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shardmill_text::{Chunk, Chunks, Cutter};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::oneshot::{Receiver, channel};

use super::byte_stream::Meter;
use super::read_ahead::ReadAhead;
use super::text_parser::Parser;
use crate::exec::{Split, Step, wait};
use crate::source::Block;
use crate::source::steps::{self, Boxed};
use crate::{Error, Monitor, Result};

/// Guessing pays only for this many chunks in a row.
const LEAST_GUESSES: u64 = 8;
const MOST_SERIAL_CHUNKS: u64 = 1024;
/// How far ahead the system is asked to read a local file. It cannot tell from the reads, which
/// come from several threads.
const PREFETCH_BYTES: u64 = 16 << 20;

pub(super) type TextChunks = Chunks<Box<dyn Read + Send>>;

/// For a pipe, a compressed file, and a part of a file that had to be read from its start.
pub(super) fn serial(mut chunks: TextChunks, mut meter: Meter, parser: Parser) -> Boxed<Block> {
    let parser = Arc::new(parser);
    steps::from_fn(0, move |_| cut_next(&mut chunks, &parser, |_| meter.advance()))
}

/// `chunks` reads `source` from the start of its range.
pub(super) fn parallel(chunks: TextChunks, source: ReadAhead, parser: Parser) -> Boxed<Block> {
    let start = source.range.start;
    Box::new(FileCutting {
        chunks,
        source,
        parser: parser.into(),
        stream_start: start,
        cut_to: start,
        serial_chunks: 1,
        serial_left: 1,
        guesses: None,
    })
}

fn cut_next(
    chunks: &mut TextChunks,
    parser: &Arc<Parser>,
    input_bytes: impl FnOnce(&TextChunks) -> u64,
) -> Result<Step<Block>> {
    let chunk = chunks.next().transpose().map_err(|error| parser.cutting_error(error))?;
    Ok(chunk.map_or(Step::Done, |chunk| {
        let notes = chunks.take_notes();
        parser.step(chunk, notes, input_bytes(chunks))
    }))
}

/// Where a record is known to start.
#[derive(Clone, Copy)]
struct Boundary {
    offset: u64,
    line: u64,
}

struct FileCutting {
    chunks: TextChunks,
    source: ReadAhead,
    parser: Arc<Parser>,
    /// Offsets in the file: where `chunks` began to read, and where its latest chunk ends.
    stream_start: u64,
    cut_to: u64,
    /// How many chunks are cut serially after a wrong guess, and how many of those are left.
    serial_chunks: u64,
    serial_left: u64,
    guesses: Option<Guesses>,
}

/// A run of chunks, each of which starts at the guessed end of the one before.
struct Guesses {
    cutter: Cutter,
    next_start: u64,
    prefetched_to: u64,
    /// Gives the end of the last chunk that started at a true boundary.
    last: Receiver<Boundary>,
    has_missed: Arc<AtomicBool>,
}

impl Split<Block> for FileCutting {
    fn step(&mut self, monitor: &dyn Monitor) -> Result<Step<Block>> {
        if let Some(guesses) = &mut self.guesses {
            if let Some(chunk) = guesses.next(&self.source, &self.parser)? {
                return Ok(Step::Expand(chunk));
            }
            let Boundary { offset, line } = receive(&mut guesses.last, monitor)?;
            self.serial_chunks = match (offset - self.cut_to) / guesses.cutter.window_bytes() as u64
            {
                LEAST_GUESSES.. => 1,
                _ => (2 * self.serial_chunks).min(MOST_SERIAL_CHUNKS),
            };
            self.chunks.restart(self.source.stream(offset), line);
            (self.stream_start, self.cut_to) = (offset, offset);
            (self.serial_left, self.guesses) = (self.serial_chunks, None);
        }
        let step = cut_next(&mut self.chunks, &self.parser, |chunks| {
            let end = self.cut_to.max(self.stream_start + chunks.source_bytes());
            end - std::mem::replace(&mut self.cut_to, end)
        })?;
        self.serial_left = self.serial_left.saturating_sub(1);
        let rest = self.source.range.end - self.cut_to;
        if self.serial_left == 0
            && let Some((cutter, line)) = self.chunks.cutter()
            && rest > LEAST_GUESSES * cutter.window_bytes() as u64
        {
            self.guesses = Some(Guesses::new(cutter, Boundary { offset: self.cut_to, line }));
        }
        Ok(step)
    }
}

impl Guesses {
    fn new(cutter: Cutter, start: Boundary) -> Self {
        let (sender, last) = channel();
        sender.send(start).ok();
        let (next_start, has_missed) = (start.offset, Arc::default());
        Self { cutter, next_start, prefetched_to: next_start, last, has_missed }
    }

    /// The blocks of the next chunk. `None` after a wrong guess, and for the file's last chunk.
    fn next(&mut self, source: &ReadAhead, parser: &Arc<Parser>) -> Result<Option<Boxed<Block>>> {
        let (start, size) = (self.next_start, self.cutter.window_bytes());
        if self.has_missed.load(Relaxed) || start + size as u64 >= source.range.end {
            return Ok(None);
        }
        let wanted = source.range.end.min(start + PREFETCH_BYTES);
        source.file.prefetch(std::mem::replace(&mut self.prefetched_to, wanted)..wanted);
        let window = source.window(start..start + size as u64)?;
        let Some(guess) = self.cutter.guess(|length| window.tail(length))? else { return Ok(None) };
        self.next_start += guess as u64;

        let (sender, receiver) = channel();
        let mut earlier = std::mem::replace(&mut self.last, receiver);
        let (cutter, has_missed) = (self.cutter.clone(), self.has_missed.clone());
        let parser = parser.clone();
        Ok(Some(steps::lazy(size, move |monitor| {
            let chunk = cutter.cut(window.tail(size)?);
            let known = receive(&mut earlier, monitor)?;
            let chunk = chunk.filter(|_| known.offset == start);
            let (bytes, lines) = chunk.as_ref().map_or((0, 0), |it| (it.bytes(), it.lines()));
            has_missed.fetch_or(bytes != guess, Relaxed);
            let bytes = bytes as u64;
            sender.send(Boundary { offset: known.offset + bytes, line: known.line + lines }).ok();
            let blocks = |chunk: Chunk| parser.blocks(chunk.on_line(known.line), Vec::new(), bytes);
            Ok(chunk.map_or_else(steps::none, blocks))
        })))
    }
}

/// The sender is an earlier step, so it has started. If it fails, its error comes first.
fn receive(receiver: &mut Receiver<Boundary>, monitor: &dyn Monitor) -> Result<Boundary> {
    match receiver.try_recv() {
        Ok(boundary) => Ok(boundary),
        Err(TryRecvError::Closed) => Err(Error::interrupted()),
        Err(TryRecvError::Empty) => wait(monitor, receiver)?.map_err(|_| Error::interrupted()),
    }
}
