//! Arrow values as JSON.

use std::hash::{DefaultHasher, Hasher};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field};

use super::{Kind, LETTER_OF_CHARACTER, Scanner, plain_run};
use crate::render::{doubles, floats, unpacked};
use crate::{ByteRows, ListRows, Render, Result, ValueError};
use crate::{float, is_as_written, is_json, list_item, plain_type, text_renderer};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// The bytes of `json.dumps`, which is what mosaicml-streaming stores.
    Python,
    /// UTF-8 on one line, without spaces.
    Compact,
}

impl Dialect {
    fn punctuate(self, mark: u8, out: &mut Vec<u8>) {
        out.push(mark);
        if self == Self::Python {
            out.push(b' ');
        }
    }
}

/// Writes UTF-8 `text` as a JSON string.
#[inline]
pub fn write_string(mut text: &[u8], dialect: Dialect, out: &mut Vec<u8>) {
    out.push(b'"');
    loop {
        text = &text[plain_run(text, dialect == Dialect::Python, Some(out))..];
        let Some((&byte, rest)) = text.split_first() else { break };
        text = match LETTER_OF_CHARACTER[usize::from(byte)] {
            0 => &text[write_unicode_escape(text, out)..],
            letter => {
                out.extend_from_slice(&[b'\\', letter]);
                rest
            }
        };
    }
    out.push(b'"');
}

/// Escapes the first character and returns its length.
fn write_unicode_escape(text: &[u8], out: &mut Vec<u8>) -> usize {
    let first =
        text[..text.len().min(4)].utf8_chunks().next().and_then(|c| c.valid().chars().next());
    for unit in first.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf16(&mut [0; 2]) {
        out.extend_from_slice(b"\\u");
        out.extend(
            [12, 8, 4, 0].map(|shift| b"0123456789abcdef"[usize::from(*unit >> shift & 15)]),
        );
    }
    first.map_or(1, char::len_utf8)
}

/// Renders any row, null or not.
pub fn json_renderer(field: &Field, array: &ArrayRef, dialect: Dialect) -> Result<Render> {
    let array = unpacked(array)?;
    let mut render = present(field, &array, dialect)?;
    let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(render);
    };
    Ok(Box::new(move |row, out| {
        if nulls.is_valid(row) {
            return render(row, out);
        }
        out.extend_from_slice(b"null");
        Ok(())
    }))
}

fn present(field: &Field, array: &ArrayRef, dialect: Dialect) -> Result<Render> {
    let data_type = array.data_type();
    if let Some(rows) = ByteRows::of(array).filter(|_| data_type.is_string()) {
        if is_as_written(field) {
            let mut scratch = Vec::new();
            return Ok(Box::new(move |row, out| {
                let mut scanner = Scanner::new(rows.get(row));
                respell(&mut scanner, dialect, &mut scratch, out).and_then(|()| scanner.end())
            }));
        }
        if is_json(field) {
            return Ok(Box::new(move |row, out| write_document(rows.get(row), dialect, out)));
        }
        return Ok(Box::new(move |row, out| {
            write_string(rows.get(row), dialect, out);
            Ok(())
        }));
    }
    if let Some(lists) = ListRows::of(array) {
        return match list_item(data_type) {
            Some(item) => {
                let items = json_renderer(item, &lists.values, dialect)?;
                Ok(sequence(lists, items, *b"[]", dialect))
            }
            None => map(lists, dialect),
        };
    }
    match data_type {
        DataType::Struct(_) => object(array, dialect),
        _ if data_type.is_floating() && dialect == Dialect::Python => doubles(array, float::JSON),
        _ if data_type.is_floating() => floats(array, float::JSON),
        _ if data_type.is_integer() || *data_type == DataType::Boolean => {
            text_renderer(field, array)
        }
        _ => {
            // The text of dates, decimals and base64 needs no escapes.
            let mut text = text_renderer(field, array)?;
            Ok(Box::new(move |row, out| {
                out.push(b'"');
                text(row, out)?;
                out.push(b'"');
                Ok(())
            }))
        }
    }
}

fn write_document(document: &[u8], dialect: Dialect, out: &mut Vec<u8>) -> Result<()> {
    super::validate(document)?;
    // In valid JSON a line break can only be white space.
    let breaks = |byte: &u8| dialect == Dialect::Compact && matches!(byte, b'\n' | b'\r');
    document.split(breaks).for_each(|line| out.extend_from_slice(line));
    Ok(())
}

/// Copies a value with the dialect's spaces and escapes. Its keys and numbers stay as they are.
fn respell(
    scanner: &mut Scanner,
    dialect: Dialect,
    scratch: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let start = out.len() + 1;
    let separate = |out: &mut Vec<u8>| {
        if out.len() > start {
            dialect.punctuate(b',', out);
        }
    };
    match scanner.kind()? {
        Kind::String => respell_string(scanner, dialect, scratch, out)?,
        Kind::Array => {
            out.push(b'[');
            scanner.items(|scanner| {
                separate(out);
                respell(scanner, dialect, scratch, out)
            })?;
            out.push(b']');
        }
        Kind::Object => {
            out.push(b'{');
            scanner.members(|scanner| {
                separate(out);
                respell_string(scanner, dialect, scratch, out)?;
                scanner.colon()?;
                dialect.punctuate(b':', out);
                respell(scanner, dialect, scratch, out)
            })?;
            out.push(b'}');
        }
        Kind::Null | Kind::Bool | Kind::Number => out.extend_from_slice(scanner.raw()?),
    }
    Ok(())
}

fn respell_string(
    scanner: &mut Scanner,
    dialect: Dialect,
    scratch: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut again = scanner.clone();
    scratch.clear();
    if scanner.string(scratch).is_ok() {
        write_string(scratch, dialect, out);
    } else {
        // Half a surrogate pair has no spelling but its escape.
        out.extend_from_slice(again.quoted()?);
        *scanner = again;
    }
    Ok(())
}

fn sequence(lists: ListRows, mut item: Render, brackets: [u8; 2], dialect: Dialect) -> Render {
    Box::new(move |row, out| {
        out.push(brackets[0]);
        for (count, index) in lists.range(row).enumerate() {
            if count > 0 {
                dialect.punctuate(b',', out);
            }
            item(index, out)?;
        }
        out.push(brackets[1]);
        Ok(())
    })
}

fn object(array: &ArrayRef, dialect: Dialect) -> Result<Render> {
    let array = array.as_struct();
    let mut members = Vec::new();
    for (field, column) in array.fields().iter().zip(array.columns()) {
        let mut lead = Vec::new();
        if !members.is_empty() {
            dialect.punctuate(b',', &mut lead);
        }
        write_string(field.name().as_bytes(), dialect, &mut lead);
        dialect.punctuate(b':', &mut lead);
        members.push((lead, json_renderer(field, column, dialect)?));
    }
    Ok(Box::new(move |row, out| {
        out.push(b'{');
        for (lead, value) in &mut members {
            out.extend_from_slice(lead);
            value(row, out)?;
        }
        out.push(b'}');
        Ok(())
    }))
}

/// An object when the keys are strings, otherwise a list of pairs.
fn map(lists: ListRows, dialect: Dialect) -> Result<Render> {
    let entries = lists.values.as_struct().clone();
    let mut key = json_renderer(&entries.fields()[0], entries.column(0), dialect)?;
    let mut value = json_renderer(&entries.fields()[1], entries.column(1), dialect)?;
    let named = plain_type(entries.column(0).data_type()).is_string();
    let entry: Render = Box::new(move |index, out| {
        out.extend((!named).then_some(b'['));
        key(index, out)?;
        dialect.punctuate(if named { b':' } else { b',' }, out);
        value(index, out)?;
        out.extend((!named).then_some(b']'));
        Ok(())
    });
    let Some(keys) = ByteRows::of(&unpacked(entries.column(0))?).filter(|_| named) else {
        return Ok(sequence(lists, entry, *b"[]", dialect));
    };
    let mut render = sequence(lists.clone(), entry, *b"{}", dialect);
    let mut seen = Vec::new();
    Ok(Box::new(move |row, out| {
        seen.clear();
        seen.extend(lists.range(row).map(|index| {
            let mut hasher = DefaultHasher::new();
            hasher.write(keys.get(index));
            (hasher.finish(), index)
        }));
        seen.sort_unstable();
        // A JSON reader would keep one of the two values and drop the other.
        match seen.windows(2).find(|pair| keys.get(pair[0].1) == keys.get(pair[1].1)) {
            Some(pair) => {
                let key = crate::excerpt(keys.get(pair[0].1));
                Err(ValueError::new(format!("the map holds the key {key:?} twice")))
            }
            None => render(row, out),
        }
    }))
}
