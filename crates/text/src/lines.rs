//! Line ends, and files in which each line is a row.

use std::ops::Range;

use arrow_array::new_null_array;
use shardmill_values::ColumnBuilder;

use crate::batch::Tally;
use crate::error::FIX_ROW;
use crate::shape::Seen;
use crate::{Fault, Inference, Parsed};

const COLUMN: &str = "text";

pub(crate) fn count(text: &[u8], newline: u8) -> u64 {
    memchr::memchr_iter(newline, text).count() as u64
}

/// The byte that ends the first line. A line feed may follow any number of carriage returns.
pub(crate) fn first_newline(head: &[u8]) -> u8 {
    let Some(at) = memchr::memchr2(b'\r', b'\n', head) else { return b'\n' };
    if head[at..].iter().find(|&&byte| byte != b'\r') == Some(&b'\n') { b'\n' } else { b'\r' }
}

/// A carriage return ends lines only where no line feed does.
pub(crate) fn only_newline(head: &[u8]) -> u8 {
    if head.contains(&b'\n') { b'\n' } else { first_newline(head) }
}

/// Each line with its line end.
pub(crate) fn ranges(text: &[u8], newline: u8) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let length = memchr::memchr(newline, rest).map_or(rest.len(), |at| at + 1);
        start += length;
        Some(start - length..start)
    })
}

pub(crate) fn infer() -> Inference {
    let mut inference = Inference::default();
    inference.columns.entry(COLUMN.as_bytes()).note(Seen::STRING);
    inference
}

pub(crate) fn parse(mut tally: Tally) -> Result<Parsed, Fault> {
    let (chunk, schema) = (tally.chunk, &tally.columns.schema);
    let builder = schema.fields().find(COLUMN).map(|(_, field)| ColumnBuilder::new(field));
    let mut builder = builder.transpose().map_err(|error| tally.unbuildable(error))?;
    let mut end = 0;
    for range in ranges(&chunk.text, chunk.newline) {
        end = range.end;
        let line = &chunk.text[range.clone()];
        let line = line.strip_suffix(&[chunk.newline]).unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let pushed = tally.check_utf8(&range).and_then(|()| {
            let Some(builder) = &mut builder else { return Ok(()) };
            builder.push_text(line).map_err(|error| {
                builder.truncate(tally.rows);
                Fault::new(error.cause, FIX_ROW).in_column(COLUMN)
            })
        });
        match pushed {
            Ok(()) => tally.rows += 1,
            Err(fault) => tally.reject(range.start, fault)?,
        }
        if let (Some(factor), Some(builder)) = (tally.forecast(&range), &mut builder) {
            builder.reserve_times(factor);
        }
        if tally.is_full() {
            break;
        }
    }
    let arrays = schema.fields().iter().map(|field| {
        let builder = builder.take_if(|_| field.name() == COLUMN);
        builder.map_or_else(|| Ok(new_null_array(field.data_type(), tally.rows)), |b| b.finish())
    });
    let arrays = arrays.collect();
    tally.finish(arrays, end)
}
