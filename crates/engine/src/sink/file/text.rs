//! CSV and JSON Lines. Each piece is compressed apart, since gzip members and zstd frames join.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use arrow_array::{RecordBatch, new_empty_array};
use arrow_schema::{FieldRef, Schema};
use bytes::Bytes;
use futures::FutureExt;
use shardmill_values::json::{Dialect, json_renderer};
use shardmill_values::{Render, ValueError};

use super::codec::{Codec, Family};
use super::csv::Csv;
use super::encoder::{Encoder, Frame, PendingPiece, Piece, Portable};
use super::format::FileFormat;
use super::lines::{Lines, SHORT_CELL};
use super::options::Settings;
use super::runs::Run;
use super::types::in_column;
use crate::exec::{Pool, block_bytes};
use crate::{Error, Result};

pub(super) struct TextEncoder {
    /// `None` for JSON Lines.
    csv: Option<Csv>,
    codec: Codec,
    header: Bytes,
    lines: Lines,
    /// How many times the keys of a row may outweigh its values.
    key_ratio: usize,
}

impl TextEncoder {
    pub fn new(schema: &Schema, settings: &Settings) -> Result<Self> {
        let csv = (settings.format != FileFormat::Jsonl).then(|| Csv::new(schema, settings));
        let header = csv.as_ref().map(|csv| csv.header(schema)).unwrap_or_default();
        let lines = match csv {
            Some(csv) => Lines::delimited(schema, csv.delimiter),
            None => Lines::objects(schema),
        };
        let mut text =
            Self { csv, codec: settings.codec(), header: Bytes::new(), lines, key_ratio: 1 };
        if !header.is_empty() {
            text.header = text.compress(header)?;
        }
        let mut names = HashSet::new();
        for field in schema.fields() {
            let empty = new_empty_array(field.data_type());
            json_renderer(field, &empty, Dialect::Compact)
                .map(drop)
                .map_err(|e| in_column(e, field, 0))?;
            if text.csv.is_none() && !names.insert(field.name()) {
                let name = field.name();
                return Err(Error::data(format!("two columns are named {name:?}; rename one")));
            }
        }
        if text.csv.is_none() {
            let width = |field: &FieldRef| field.data_type().primitive_width().unwrap_or(4);
            let values: usize = schema.fields().iter().map(width).sum();
            text.key_ratio = (text.lines.fixed_bytes() / values.max(1)).clamp(1, 1024);
        }
        Ok(text)
    }

    fn piece(&self, run: Run) -> Result<Piece<()>> {
        let per_row = 8 * self.lines.columns() + self.lines.fixed_bytes();
        let has_short_cells = run.bytes <= SHORT_CELL * run.rows * self.lines.columns();
        let mut out = Vec::with_capacity(run.bytes / 8 * 9 + run.rows * per_row + 4 * SHORT_CELL);
        let mut first_row = run.first_row;
        for batch in run.batches {
            self.write_rows(&batch, has_short_cells, &mut out).map_err(|(column, error)| {
                in_column(error, batch.schema_ref().field(column), first_row)
            })?;
            first_row += batch.num_rows() as u64;
        }
        Ok(Piece::new(run.rows, (), vec![self.compress(out)?]))
    }

    /// An error comes with the index of its column.
    fn write_rows(
        &self,
        batch: &RecordBatch,
        has_short_cells: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), (usize, ValueError)> {
        let mut cells: Vec<Render> = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let render = match &self.csv {
                Some(csv) => csv.renderer(field, array),
                None => json_renderer(field, array, Dialect::Compact),
            };
            cells.push(render.map_err(|error| (cells.len(), error))?);
        }
        let write = if has_short_cells { Lines::write_by_column } else { Lines::write_by_row };
        write(&self.lines, &mut cells, batch.num_rows(), out)
    }

    fn compress(&self, text: Vec<u8>) -> Result<Bytes> {
        let level = self.codec.level();
        Ok(Bytes::from(match self.codec.family {
            Family::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(level as i32)?;
                compressor.include_checksum(true)?;
                compressor.compress(&text)?
            }
            Family::Gzip => {
                let level = flate2::Compression::new(level);
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(&text)?;
                encoder.finish()?
            }
            _ => text,
        }))
    }
}

impl Frame for TextEncoder {
    type Entry = ();

    fn header(&self) -> Result<Bytes> {
        Ok(self.header.clone())
    }

    /// Nothing at all is not a valid compressed file.
    fn footer(&self, _: Vec<(u64, ())>, end: u64) -> Result<Bytes> {
        if end == 0 { self.compress(Vec::new()) } else { Ok(Bytes::new()) }
    }

    fn entry_size(&self, (): &()) -> Result<u64> {
        Ok(0)
    }
}

impl Portable for TextEncoder {
    fn save(&self, (): (), _: u64) -> Result<Bytes> {
        Ok(Bytes::new())
    }

    fn load(&self, _: Bytes, _: u64) -> Result<()> {
        Ok(())
    }
}

impl Encoder for TextEncoder {
    const TAKES_VIEWS: bool = true;

    fn run_bytes(&self) -> usize {
        let plain = 2 * block_bytes(self.lines.columns());
        let most = if self.codec.family == Family::None { plain } else { 4 << 20 };
        most / self.key_ratio
    }

    fn encode(self: Arc<Self>, run: Run, pool: &Pool) -> PendingPiece<()> {
        pool.run(move || self.piece(run)).boxed()
    }
}
