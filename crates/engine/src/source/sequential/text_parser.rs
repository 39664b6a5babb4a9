//! Chunks of text to blocks, with each fault on its line of the file.

use std::sync::{Arc, OnceLock};

use shardmill_store::File;
use shardmill_text::{self as text, Chunk, Columns, Fault};

use crate::exec::{BLOCK_BYTES, Step};
use crate::source::Block;
use crate::source::conform::absent_column;
use crate::source::steps::{self, Boxed};
use crate::{Error, Message, Result, Setting, message};

/// Every piece of a file may have a warning, which is not worth reading all that lies before it.
const MOST_COUNTED_BYTES: u64 = 64 << 20;

/// Where reading began, if it began in the middle of a file.
pub(super) struct StartOffset {
    file: File,
    at: u64,
    newline: u8,
    /// The lines before, which are counted only if a message needs them.
    lines: OnceLock<Result<u64>>,
}

impl StartOffset {
    pub fn new(file: File, at: u64, newline: u8) -> Self {
        Self { file, at, newline, lines: OnceLock::new() }
    }

    fn lines(&self) -> Result<u64> {
        let count = || {
            let (mut reader, mut lines) = (self.file.reader(0..self.at, 8 * BLOCK_BYTES), 0);
            while reader.position() < self.at {
                let bytes = reader.next_bytes(BLOCK_BYTES)?;
                lines += memchr::memchr_iter(self.newline, &bytes).count() as u64;
            }
            Ok(lines)
        };
        // Not `get_or_init`: a thread that waited in it would hold a slot that the counter needs.
        let lines = self.lines.get().cloned().unwrap_or_else(count);
        self.lines.get_or_init(|| lines).clone()
    }
}

struct PendingChunk {
    chunk: Option<Chunk>,
    notes: Vec<Message>,
    bytes: u64,
}

pub(super) struct Parser {
    pub columns: Columns,
    pub start: Option<StartOffset>,
}

impl Parser {
    /// Leaves the parsing to another thread. `bytes` is how much of the input the chunk stands for.
    pub fn step(self: &Arc<Self>, chunk: Chunk, notes: Vec<Message>, bytes: u64) -> Step<Block> {
        if !chunk.fits_one_batch(&self.columns) {
            return Step::Expand(self.blocks(chunk, notes, bytes));
        }
        let (parser, mut pending) =
            (self.clone(), PendingChunk { chunk: Some(chunk), notes, bytes });
        Step::work(move || Ok(parser.next(&mut pending)?.expect("the chunk is not parsed yet")))
    }

    /// Parses a block with each step.
    pub fn blocks(self: &Arc<Self>, chunk: Chunk, notes: Vec<Message>, bytes: u64) -> Boxed<Block> {
        let (parser, mut pending) =
            (self.clone(), PendingChunk { chunk: Some(chunk), notes, bytes });
        steps::from_fn(BLOCK_BYTES, move |_| {
            Ok(parser.next(&mut pending)?.map_or(Step::Done, Step::ready))
        })
    }

    pub fn cutting_error(&self, error: text::Error) -> Error {
        match error {
            text::Error::Fault(fault) => self.error(fault),
            other => other.into(),
        }
    }

    fn placed(&self, fault: Fault) -> Result<Fault> {
        let before = self.start.as_ref().map_or(Ok(0), StartOffset::lines)?;
        Ok(Fault { line: before + fault.line, ..fault })
    }

    fn error(&self, fault: Fault) -> Error {
        self.placed(fault).map_or_else(|error| error, |fault| Error::data(fault.message()))
    }

    fn next(&self, pending: &mut PendingChunk) -> Result<Option<Block>> {
        let Some(chunk) = pending.chunk.take() else { return Ok(None) };
        let parsed = chunk.parse(&self.columns).map_err(|fault| self.error(fault))?;
        pending.chunk = parsed.rest;
        let mut block = Block::new(parsed.batch, std::mem::take(&mut pending.bytes));
        block.tally.skipped = parsed.skipped_rows;
        let warnings = &mut block.tally.warnings;
        warnings.append(&mut pending.notes);
        warnings.extend(parsed.notes);
        if parsed.blank_rows > 0 {
            let remedy = message!["pass ", Setting::KeepBlankRows, " to read them as nulls"];
            warnings.push(message!["rows without any value were left out; ", remedy]);
        }
        if 2 * parsed.absent.len() >= self.columns.schema.fields().len().max(4) {
            let cause = "its header lacks half of the columns or more";
            warnings.push(message![
                "{cause}; pass ",
                Setting::NoHeader,
                " if it is a row of values"
            ]);
        }
        warnings.extend(parsed.absent.iter().map(|name| absent_column(name)));
        for cause in parsed.causes {
            warnings.push(match self.start.as_ref().map(|start| start.at) {
                Some(at @ MOST_COUNTED_BYTES..) => {
                    message!["skipped, counting lines from byte {at}, ", cause.without_remedy()]
                }
                _ => message!["skipped ", self.placed(cause)?.without_remedy()],
            });
        }
        Ok(Some(block))
    }
}
