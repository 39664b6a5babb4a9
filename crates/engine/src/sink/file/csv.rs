//! Cells as RFC 4180 has them, quoted only where they must be.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringViewArray};
use arrow_data::ByteView;
use arrow_schema::{DataType, Field, Schema};
use shardmill_values::{ByteRows, Render, Result, plain_type, text_renderer};
use wide::u8x16;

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

    /// A short string is checked and copied in a piece of fixed size, and cut to its length after.
    fn views(self, strings: StringViewArray) -> Render {
        Box::new(
            #[inline(always)]
            move |row, out| {
                let view = strings.views()[row];
                let ByteView { length, buffer_index, offset, .. } = view.into();
                let (length, end) = (length as usize, out.len() + length as usize);
                if (1..=INLINE).contains(&length) {
                    let bytes = (view >> 32).to_le_bytes();
                    if self.specials(&bytes) == 0 {
                        out.extend_from_slice(&bytes);
                        out.truncate(end);
                        return Ok(());
                    }
                } else if (1..=SHORT).contains(&length)
                    && let stored =
                        &strings.data_buffers()[buffer_index as usize][offset as usize..]
                    && let ([front, back, ..], _) = stored.as_chunks()
                    && (self.specials(front) | self.specials(back) << 16) << (SHORT - length) == 0
                {
                    out.extend_from_slice(&stored[..SHORT]);
                    out.truncate(end);
                    return Ok(());
                }
                self.write(strings.value(row).as_bytes(), false, out);
                Ok(())
            },
        )
    }

    /// A bit for each byte that calls for quotes, the first in the lowest.
    #[inline(always)]
    fn specials(self, bytes: &[u8; 16]) -> u32 {
        let is = |byte| u8x16::from_array(*bytes).simd_eq(u8x16::splat(byte));
        (is(b'"') | is(b'\n') | is(b'\r') | is(self.delimiter)).to_bitmask()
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
                Some((front, back)) => self.specials(front) | self.specials(back) != 0,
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
