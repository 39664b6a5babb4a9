//! JSON, CSV and lines: their schema, and which bytes of a file a share reads.

use std::collections::HashSet;
use std::io::BufRead;

use shardmill_store::File;
use shardmill_text::{self as text, Chunks, Columns};

use super::SequentialFormat;
use super::byte_stream::{ByteStream, SeekableFile};
use super::read_ahead::ReadAhead;
use super::text_cutting::{TextChunks, parallel, serial};
use super::text_parser::{Parser, StartOffset};
use crate::exec::{BLOCK_BYTES, Step};
use crate::source::format::stem_and_extension;
use crate::source::schema::{self, Evidence};
use crate::source::steps::{self, Boxed};
use crate::source::{BadRows, Block, ReadOptions, Wanted};
use crate::{Error, Monitor, Result};

/// Short lines cost the most to infer, and a sample needs only so many.
const SAMPLED_LINES: u64 = 10_000;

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
        let ByteStream { bytes, part, meter, seekable, .. } = stream;
        let mut chunks: TextChunks = Chunks::open(Box::new(bytes) as _, &self.options)?;
        let columns = Columns {
            schema: wanted.schema.clone(),
            selected: wanted.chosen,
            declared: self.declared.clone(),
            bad_rows: self.bad_rows,
        };
        let parser = Parser { columns, start: None };
        match (seekable, chunks.line_end()) {
            (Some(SeekableFile { opened, share, .. }), _)
                if share == (0..opened.file.size()) && !share.is_empty() =>
            {
                Ok(parallel(chunks, opened, parser))
            }
            (
                Some(SeekableFile { opened: ReadAhead { file, .. }, share, ahead }),
                Some(newline),
            ) => {
                let from = next_line(&file, share.start, newline)?;
                let to = next_line(&file, share.end, newline)?;
                if from == to {
                    return Ok(steps::none());
                }
                let source = ReadAhead::new(file.clone(), from..to, ahead);
                chunks.restart(source.stream(from), 1);
                let start = Some(StartOffset::new(file, from, newline));
                Ok(parallel(chunks, source, Parser { start, ..parser }))
            }
            _ if part.is_empty() => Ok(steps::none()),
            _ => {
                chunks.stop_at(part.start);
                while chunks.next().transpose()?.is_some() {
                    monitor.check()?;
                }
                chunks.stop_at(part.end);
                Ok(serial(chunks, meter, parser))
            }
        }
    }
}

/// The first line that starts at or after `at`. A byte order mark is no part of it.
fn next_line(file: &File, at: u64, newline: u8) -> Result<u64> {
    if at == 0 {
        let marked = file.read_at(0..file.size().min(3))? == "\u{feff}".as_bytes();
        return Ok(if marked { 3 } else { 0 });
    }
    Ok(at - 1 + file.reader(at - 1..file.size(), 0).skip_until(newline)? as u64)
}
