//! JSON, CSV and text lines as Arrow batches, with every value exact or an error.
//!
//! [`Chunks`] cuts a stream into whole records, and a [`Cutter`] cuts the same from any place of a
//! file. Each [`Chunk`] is then inferred or parsed on any thread, with the result of a serial parse.

mod batch;
mod chunks;
mod csv;
mod cutter;
mod decode;
mod error;
mod json;
mod lines;
mod marks;
mod shape;

pub use batch::{BadRows, Columns, Parsed};
pub use chunks::{Chunk, Chunks};
pub use csv::CsvOptions;
pub use cutter::Cutter;
pub use decode::Encoding;
pub use error::{Error, Fault, Result};
pub use json::{altered_note, infer_values};
pub use shape::Inference;

/// A record is held whole, so a longer one is refused.
pub const MAX_RECORD_BYTES: usize = 256 << 20;
pub const MAX_COLUMNS: usize = 100_000;

#[derive(Clone, Debug)]
pub enum Format {
    /// Objects: one a line, one after another over several lines, or in one array.
    Json,
    Csv(CsvOptions),
    /// Each line is a row of the column `text`.
    Lines,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub format: Format,
    /// `None` detects it from the file's opening.
    pub encoding: Option<Encoding>,
    /// Lines to pass over at the top of the file. Any number turns off the search for a title.
    pub skip_lines: Option<u64>,
    /// For JSON: the key under which the outermost objects hold the rows.
    pub field: Option<String>,
    pub chunk_bytes: usize,
}

impl Options {
    pub fn new(format: Format) -> Self {
        Self { format, encoding: None, skip_lines: None, field: None, chunk_bytes: 1 << 20 }
    }
}
