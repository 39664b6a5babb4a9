//! Cells as RFC 4180 has them, quoted only where they must be.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringViewArray};
use arrow_schema::{DataType, Field, Schema};
use shardmill_values::{ByteRows, Render, Result, plain_type, text_renderer};

use super::format::FileFormat;
use super::options::Settings;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The longest string that lies in its view.
const INLINE: usize = 12;
/// Up to this length, a look at both ends covers a string.
const SHORT: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Csv {
    pub delimiter: u8,
    escape_formulas: bool,
    /// Readers skip a blank line, so the only cell of a row is never left bare.
    one_column: bool,
}

impl Csv {
    pub fn new(schema: &Schema, settings: &Settings) -> Self {
        Self {
            delimiter: if settings.format == FileFormat::Tsv { b'\t' } else { b',' },
            escape_formulas: settings.escape_formulas,
            one_column: schema.fields().len() == 1,
        }
    }

    pub fn header(self, schema: &Schema) -> Vec<u8> {
        let mut out = Vec::new();
        for field in schema.fields() {
            let name = field.name().as_bytes();
            self.write(name, name.starts_with(BYTE_ORDER_MARK), &mut out);
            out.push(self.delimiter);
        }
        if let Some(last) = out.last_mut() {
            *last = b'\n';
        }
        out
    }

    /// Renders any row. A null is nothing, and an empty string is two quotes.
    pub fn renderer(self, field: &Field, array: &ArrayRef) -> Result<Render> {
        let data_type = plain_type(array.data_type());
        let is_text = data_type.is_string() && !shardmill_values::is_as_written(field);
        let mut render: Render = match ByteRows::of(array).filter(|_| is_text) {
            Some(_) if *array.data_type() == DataType::Utf8View && self.is_plain() => {
                self.views(array.as_string_view().clone())
            }
            Some(rows) => Box::new(move |row, out| {
                self.write(rows.get(row), false, out);
                Ok(())
            }),
            None if data_type.is_primitive() || *data_type == DataType::Boolean => {
                text_renderer(field, array)?
            }
            None => {
                let (mut text, mut cell) = (text_renderer(field, array)?, Vec::new());
                Box::new(move |row, out| {
                    cell.clear();
                    text(row, &mut cell).map(|()| self.write(&cell, false, out))
                })
            }
        };
        let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
            return Ok(render);
        };
        Ok(Box::new(move |row, out| {
            if nulls.is_valid(row) {
                return render(row, out);
            }
            if self.one_column {
                out.extend_from_slice(b"\"\"");
            }
            Ok(())
        }))
    }

    fn is_plain(self) -> bool {
        !self.escape_formulas && !self.one_column
    }

    /// A short string lies in its view, where it is checked and copied whole, without a branch.
    fn views(self, strings: StringViewArray) -> Render {
        Box::new(move |row, out| {
            let view = strings.views()[row];
            let (length, bytes) = (view as u32 as usize, (view >> 32).to_le_bytes());
            if (1..=INLINE).contains(&length) && !self.has_special(&bytes) {
                out.extend_from_slice(&bytes);
                out.truncate(out.len() - bytes.len() + length);
            } else {
                self.write(strings.value(row).as_bytes(), false, out);
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn has_special(self, bytes: &[u8; 16]) -> bool {
        let is =
            |byte| (byte == b'"') | (byte == b'\n') | (byte == b'\r') | (byte == self.delimiter);
        bytes.iter().fold(false, |found, byte| found | is(*byte))
    }

    #[inline]
    fn write(self, text: &[u8], quote: bool, out: &mut Vec<u8>) {
        let formula = self.escape_formulas && is_formula(text);
        if !(quote || formula || self.needs_quotes(text)) {
            return out.extend_from_slice(text);
        }
        out.extend_from_slice(if formula { b"\"'" } else { b"\"" });
        let mut start = 0;
        for at in memchr::memchr_iter(b'"', text) {
            // The quote ends one stretch and starts the next, which doubles it.
            out.extend_from_slice(&text[start..=at]);
            start = at;
        }
        out.extend_from_slice(&text[start..]);
        out.push(b'"');
    }

    #[inline]
    fn needs_quotes(self, text: &[u8]) -> bool {
        let special = |byte: &u8| matches!(byte, b'"' | b'\n' | b'\r') || *byte == self.delimiter;
        match text.len() {
            _ if self.one_column && text.trim_ascii().is_empty() => true,
            0 => true,
            1..=SHORT => match text.first_chunk().zip(text.last_chunk()) {
                Some((front, back)) => self.has_special(front) | self.has_special(back),
                None => text.iter().any(special),
            },
            _ => {
                memchr::memchr3(self.delimiter, b'\n', b'"', text).is_some()
                    || memchr::memchr(b'\r', text).is_some()
            }
        }
    }
}

/// Spreadsheets may trim a cell before they look at it.
fn is_formula(text: &[u8]) -> bool {
    matches!(text.first(), Some(b'\t' | b'\r' | b'\n'))
        || matches!(text.trim_ascii_start().first(), Some(b'=' | b'+' | b'-' | b'@'))
}
