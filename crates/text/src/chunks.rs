//! Cuts a stream into runs of whole records.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use shardmill_message::{Message, Setting, message};

use crate::batch::Tally;
use crate::decode::Decoder;
use crate::{Columns, Error, Fault, Format, Inference, MAX_RECORD_BYTES, Options, Parsed, Result};
use crate::{Cutter, csv, json, lines};

/// How much of a file its dialect is judged by, if that holds a whole record.
const HEAD_BYTES: usize = 128 << 10;

/// What the top of a file says about the rest.
#[derive(Clone)]
pub(crate) enum Layout {
    Json(json::Framing),
    Csv(Arc<csv::Table>),
    Lines,
}

impl Layout {
    /// `started` says whether a chunk came before `text`.
    pub fn last_record_end(&self, text: &[u8], newline: u8, started: bool) -> Option<usize> {
        match self {
            Self::Csv(table) => table.dialect.last_record_end(text),
            Self::Json(json::Framing::Array) => json::last_end(text, started.into(), 1),
            Self::Json(json::Framing::Documents) => json::last_end(text, 0, 0),
            _ => memchr::memrchr(newline, text).map(|at| at + 1),
        }
    }
}

/// Yields at least one chunk, so that a header without rows still gives its columns.
pub struct Chunks<R> {
    decoder: Decoder<R>,
    field: Option<json::FieldFilter>,
    text: Vec<u8>,
    /// The line on which `text` starts.
    line: u64,
    /// How many bytes of UTF-8 came before `text`.
    position: u64,
    stop: u64,
    newline: u8,
    layout: Layout,
    chunk_bytes: usize,
    started: bool,
    finished: bool,
    notes: Vec<Message>,
}

impl<R: Read> Chunks<R> {
    pub fn open(source: R, options: &Options) -> Result<Self> {
        let mut chunks = Self {
            decoder: Decoder::new(source, options.encoding),
            field: None,
            text: Vec::new(),
            line: 1,
            position: 0,
            stop: u64::MAX,
            newline: b'\n',
            layout: Layout::Lines,
            chunk_bytes: options.chunk_bytes.max(1),
            started: false,
            finished: false,
            notes: Vec::new(),
        };
        chunks.fill(HEAD_BYTES)?;
        chunks.newline = match options.format {
            Format::Csv(_) => lines::first_newline(&chunks.text),
            _ => lines::only_newline(&chunks.text),
        };
        chunks.skip_lines(options.skip_lines.unwrap_or(0))?;
        chunks.layout = match &options.format {
            Format::Json if let Some(key) = &options.field => {
                chunks.field = Some(json::FieldFilter::new(key));
                chunks.keep_field(0).map_err(|fault| chunks.at_end(fault))?;
                Layout::Json(json::Framing::Documents)
            }
            Format::Json => Layout::Json(json::Framing::of(&chunks.text, chunks.newline)),
            Format::Csv(csv) => chunks.read_header(csv, options.skip_lines.is_none())?,
            Format::Lines => Layout::Lines,
        };
        Ok(chunks)
    }

    /// The guesses made since the last call, of which the user should hear.
    pub fn take_notes(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.notes)
    }

    /// Makes the iterator end with the last record that is whole at about this byte of the file.
    /// A later position lets it go on.
    pub fn stop_at(&mut self, position: u64) {
        // UTF-16 mostly takes twice the room of the UTF-8 that is counted.
        self.stop = if self.decoder.keeps_line_ends() { position } else { position / 2 };
    }

    /// The byte that ends a record wherever it stands in the file, if there is one.
    pub fn line_end(&self) -> Option<u8> {
        let by_lines = matches!(self.layout, Layout::Lines | Layout::Json(json::Framing::Lines));
        (by_lines && self.line == 1 && self.decoder.keeps_line_ends()).then_some(self.newline)
    }

    /// Goes on at another record of the same file, which is on line `line`.
    pub fn restart(&mut self, source: R, line: u64) {
        self.text.clear();
        self.line = line;
        self.decoder.restart(source);
    }

    /// How far into its source the chunks so far reach. It is exact while there is a [`Self::cutter`].
    pub fn source_bytes(&self) -> u64 {
        self.decoder.source_bytes().saturating_sub(self.text.len() as u64)
    }

    /// What cuts the chunks after those so far, and the line of the next. `None` if the records or
    /// the encoding can only be followed from the start.
    pub fn cutter(&self) -> Option<(Cutter, u64)> {
        let is_nested =
            matches!(self.layout, Layout::Json(json::Framing::Array | json::Framing::Documents));
        let decodes = self.decoder.may_decode()?;
        let (layout, newline, window) = (self.layout.clone(), self.newline, self.chunk_bytes);
        (self.started && !self.finished && !is_nested)
            .then_some((Cutter { layout, newline, window, decodes }, self.line))
    }

    fn fill(&mut self, length: usize) -> Result<()> {
        while self.text.len() < length && !self.decoder.ended {
            let (start, guessed) = (self.text.len(), self.decoder.guessed);
            let read = self.decoder.read(length - start, &mut self.text);
            read.and_then(|()| Ok(self.keep_field(start)?)).map_err(|error| match error {
                Error::Fault(fault) => self.at_end(fault).into(),
                other => other,
            })?;
            if let Some(name) = self.decoder.guessed.filter(|_| guessed.is_none()) {
                let note = format!("text that is not UTF-8 was read as {name}; ");
                let note = note.replace("as windows", "as Windows");
                self.notes.push(message![note, Setting::TextEncoding, " names another encoding"]);
            }
        }
        Ok(())
    }

    fn keep_field(&mut self, start: usize) -> Result<(), Fault> {
        let (text, ended) = (&mut self.text, self.decoder.ended);
        self.field.as_mut().map_or(Ok(()), |field| field.apply(text, start, ended))
    }

    fn at_end(&self, fault: Fault) -> Fault {
        fault.on(self.line + lines::count(&self.text, self.newline))
    }

    fn take(&mut self, length: usize) -> Vec<u8> {
        let rest = self.text.split_off(length);
        self.position += length as u64;
        self.line += lines::count(&self.text, self.newline);
        std::mem::replace(&mut self.text, rest)
    }

    /// Widens a window on the text until `find` is content. It is told if that is all of the text.
    fn search<T>(
        &mut self,
        mut window: usize,
        find: impl Fn(&Self, &[u8], bool) -> Option<T>,
    ) -> Result<T> {
        loop {
            self.fill(window + 1)?;
            let whole = self.text.len() <= window;
            if let Some(found) = find(self, &self.text[..window.min(self.text.len())], whole) {
                return Ok(found);
            }
            if window >= MAX_RECORD_BYTES {
                let cause = format!("the record is longer than {} MiB", MAX_RECORD_BYTES >> 20);
                const REMEDY: &str =
                    "look for a quote or a bracket that is never closed, or split the record";
                let fault = match self.layout {
                    Layout::Json(_) => Fault::new(cause, |_| {
                        message!["{REMEDY}; ", Setting::Field(None), " reads rows under one key"]
                    }),
                    _ => Fault::new(cause, |_| REMEDY.into()),
                };
                return Err(fault.on(self.line).into());
            }
            window = MAX_RECORD_BYTES.min(2 * window);
        }
    }

    fn skip_lines(&mut self, count: u64) -> Result<()> {
        while self.line <= count && !self.text.is_empty() {
            let length = self.search(HEAD_BYTES, |chunks, text, whole| {
                let wanted = (count + 1 - chunks.line) as usize;
                let last = memchr::memchr_iter(chunks.newline, text).take(wanted).last();
                last.map(|at| at + 1).or(whole.then_some(text.len()))
            })?;
            self.take(length);
            self.fill(HEAD_BYTES)?;
        }
        Ok(())
    }

    fn read_header(&mut self, options: &csv::CsvOptions, find_title: bool) -> Result<Layout> {
        let header = self.search(HEAD_BYTES, |chunks, text, whole| {
            csv::sniff(&csv::Head { text, whole, newline: chunks.newline, find_title }, options)
        })?;
        let header = header.map_err(|fault| fault.on(self.line))?;
        self.take(header.length);
        self.notes.extend(header.notes);
        Ok(Layout::Csv(Arc::new(header.table)))
    }

    fn last_record_end(&self, text: &[u8]) -> Option<usize> {
        self.layout.last_record_end(text, self.newline, self.started)
    }

    fn cut(&mut self) -> Result<Option<Chunk>> {
        let room = usize::try_from(self.stop.saturating_sub(self.position)).unwrap_or(usize::MAX);
        let end = self.search(self.chunk_bytes, |chunks, text, whole| match text.get(..room) {
            Some(text) => Some(chunks.last_record_end(text).map(|end| (end, false))),
            None if whole => Some(Some((text.len(), true))),
            None => chunks.last_record_end(text).map(|end| Some((end, false))),
        })?;
        let Some((length, last)) = end else { return Ok(None) };
        let (line, first) = (self.line, !std::mem::replace(&mut self.started, true));
        let mut text = self.take(length);
        // A small file must not hold on to the room that was made for a large one.
        if text.capacity() / 2 > text.len() {
            text = text.clone();
        }
        let (layout, newline) = (self.layout.clone(), self.newline);
        let lines = self.line - line;
        Ok(Some(Chunk { text: text.into(), line, lines, newline, layout, first, last }))
    }
}

impl<R: Read> Iterator for Chunks<R> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        let chunk = (!self.finished).then(|| self.cut())?.transpose()?;
        self.finished = chunk.as_ref().map_or(true, |chunk| chunk.last);
        Some(chunk)
    }
}

/// Whole records, and all that is needed to parse them.
#[derive(Clone)]
pub struct Chunk {
    pub(crate) text: Bytes,
    pub(crate) line: u64,
    /// It holds no more line ends than this.
    pub(crate) lines: u64,
    pub(crate) newline: u8,
    pub(crate) layout: Layout,
    pub(crate) first: bool,
    pub(crate) last: bool,
}

impl Chunk {
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn lines(&self) -> u64 {
        self.lines
    }

    /// Says on which line of its file it starts.
    pub fn on_line(self, line: u64) -> Self {
        Self { line, ..self }
    }

    /// Whether [`Parsed::rest`] is sure to be `None`.
    pub fn fits_one_batch(&self, columns: &Columns) -> bool {
        let most_rows = match self.layout {
            Layout::Json(json::Framing::Array | json::Framing::Documents) => self.bytes() / 2,
            _ => self.lines as usize + 1,
        };
        most_rows < columns.max_rows()
    }

    /// The columns and types of the well-formed records. The others are left to [`Self::parse`].
    pub fn infer(&self) -> Result<Inference, Fault> {
        match &self.layout {
            Layout::Json(framing) => json::infer(self, *framing),
            Layout::Csv(table) => Ok(csv::infer(self, table)),
            Layout::Lines => Ok(lines::infer()),
        }
    }

    pub fn parse(&self, columns: &Columns) -> Result<Parsed, Fault> {
        let tally = Tally::new(self, columns);
        match &self.layout {
            Layout::Json(framing) => json::parse(tally, *framing),
            Layout::Csv(table) => csv::parse(tally, table),
            Layout::Lines => lines::parse(tally),
        }
    }

    pub(crate) fn line_at(&self, at: usize) -> u64 {
        self.line + lines::count(&self.text[..at], self.newline)
    }

    pub(crate) fn rest(&self, at: usize) -> Self {
        Self { text: self.text.slice(at..), line: self.line_at(at), first: false, ..self.clone() }
    }
}
