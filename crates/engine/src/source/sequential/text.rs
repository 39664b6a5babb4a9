//! JSON, CSV and lines: one thread at a time cuts a chunk, and all of them parse.

use std::collections::HashSet;
use std::io::BufRead;
use std::sync::{Arc, OnceLock};

use shardmill_store::File;
use shardmill_text::{self as text, Chunk, Chunks, Columns, Fault};

use super::SequentialFormat;
use super::byte_stream::{ByteStream, Meter};
use crate::exec::{BLOCK_BYTES, Step};
use crate::source::conform::absent_column;
use crate::source::format::stem_and_extension;
use crate::source::schema::{self, Evidence};
use crate::source::steps::{self, Boxed};
use crate::source::{BadRows, Block, ReadOptions, Wanted};
use crate::{Error, Message, Monitor, Result, Setting, message};

/// Short lines cost the most to infer, and a sample needs only so many.
const SAMPLED_LINES: u64 = 10_000;
/// Every piece of a file may have a warning, which is not worth reading all that lies before it.
const MOST_COUNTED_BYTES: u64 = 64 << 20;

impl From<text::Error> for Error {
    fn from(error: text::Error) -> Self {
        match error {
            text::Error::Io(error) => error.into(),
            text::Error::Fault(fault) => Self::data(fault.message()),
        }
    }
}

pub(super) struct Text {
    options: text::Options,
    declared: HashSet<String>,
    bad_rows: text::BadRows,
}

impl Text {
    pub fn new(options: text::Options, read: &ReadOptions) -> Result<Self> {
        let declared = schema::declared(read)?.map(|schema| schema.fields).unwrap_or_default();
        let declared = declared.iter().map(|field| field.name().clone()).collect();
        let bad_rows = match read.bad_rows {
            BadRows::Error => text::BadRows::Error,
            BadRows::Skip => text::BadRows::Skip,
        };
        Ok(Self { options, declared, bad_rows })
    }
}

impl SequentialFormat for Text {
    fn sample(&self, stream: ByteStream, bytes: u64) -> Result<Boxed<Evidence>> {
        let chunk_bytes = bytes.min(BLOCK_BYTES as u64) as usize;
        let options = text::Options { chunk_bytes, ..self.options.clone() };
        let is_lines =
            !matches!(stem_and_extension(&stream.name).1.to_lowercase().as_str(), "json" | "");
        let mut chunks = Chunks::open(stream.bytes, &options)?;
        let (skipping, mut left) = (self.bad_rows == text::BadRows::Skip, bytes);
        let mut lines = if bytes == u64::MAX { bytes } else { SAMPLED_LINES };
        Ok(steps::from_fn(0, move |_| {
            let Some(chunk) =
                (left > 0 && lines > 0).then(|| chunks.next()).flatten().transpose()?
            else {
                return Ok(Step::Done);
            };
            lines = lines.saturating_sub(chunk.lines());
            left = left.saturating_sub(chunk.bytes().max(chunk_bytes) as u64);
            let (name, field) = (stream.name.clone(), options.field.clone());
            Ok(Step::work(move || match chunk.infer() {
                Err(fault) if !skipping => Err(Error::data(fault.message())),
                inference => {
                    let inference = inference.unwrap_or_default();
                    Ok(Evidence::Values(inference.of_file(&name, is_lines, field.as_deref())))
                }
            }))
        }))
    }

    fn split(
        &self,
        stream: ByteStream,
        wanted: &Wanted,
        monitor: &dyn Monitor,
    ) -> Result<Boxed<Block>> {
        let ByteStream { bytes, part, mut meter, seekable, .. } = stream;
        let mut chunks = Chunks::open(bytes, &self.options)?;
        let mut start = None;
        let divided = seekable.filter(|seekable| seekable.share != (0..seekable.file.size()));
        match divided.zip(chunks.line_end()) {
            Some((seekable, newline)) => {
                let from = next_line(&seekable.file, seekable.share.start, newline)?;
                let to = next_line(&seekable.file, seekable.share.end, newline)?;
                if from == to {
                    return Ok(steps::none());
                }
                let bytes;
                (bytes, meter) = seekable.bytes(from..to);
                chunks.restart(bytes);
                let (file, lines) = (seekable.file, OnceLock::new());
                start = Some(StartOffset { file, at: from, newline, lines });
            }
            None if part.is_empty() => return Ok(steps::none()),
            None => {
                chunks.stop_at(part.start);
                while chunks.next().transpose()?.is_some() {
                    monitor.check()?;
                }
                chunks.stop_at(part.end);
            }
        }
        let columns = Columns {
            schema: wanted.schema.clone(),
            selected: wanted.chosen,
            declared: self.declared.clone(),
            bad_rows: self.bad_rows,
        };
        Ok(cutting(chunks, meter, Arc::new(Parser { columns, start })))
    }
}

fn cutting(
    mut chunks: Chunks<Box<dyn BufRead + Send>>,
    mut meter: Meter,
    parser: Arc<Parser>,
) -> Boxed<Block> {
    steps::from_fn(0, move |_| {
        let chunk = chunks.next().transpose().map_err(|error| match error {
            text::Error::Fault(fault) => parser.error(fault),
            other => other.into(),
        });
        let Some(chunk) = chunk? else { return Ok(Step::Done) };
        let (parser, one_block) = (parser.clone(), chunk.fits_one_batch(&parser.columns));
        let mut pending =
            PendingChunk { chunk: Some(chunk), notes: chunks.take_notes(), bytes: meter.advance() };
        if one_block {
            return Ok(Step::work(move || {
                Ok(parser.next(&mut pending)?.expect("the chunk is not parsed yet"))
            }));
        }
        Ok(Step::Fork(steps::from_fn(BLOCK_BYTES, move |_| {
            Ok(parser.next(&mut pending)?.map_or(Step::Done, Step::ready))
        })))
    })
}

/// The first line that starts at or after `at`. A byte order mark is no part of it.
fn next_line(file: &File, at: u64, newline: u8) -> Result<u64> {
    if at == 0 {
        let marked = file.read_at(0..file.size().min(3))? == "\u{feff}".as_bytes();
        return Ok(if marked { 3 } else { 0 });
    }
    Ok(at - 1 + file.reader(at - 1..file.size(), 0).skip_until(newline)? as u64)
}

/// Where reading began, if it began in the middle of a file.
struct StartOffset {
    file: File,
    at: u64,
    newline: u8,
    /// The lines before, which are counted only if a message needs them.
    lines: OnceLock<Result<u64>>,
}

impl StartOffset {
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

struct Parser {
    columns: Columns,
    start: Option<StartOffset>,
}

impl Parser {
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
