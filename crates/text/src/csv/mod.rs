//! Rows from delimited text.

mod cells;
mod doubts;
mod guess;
mod records;
mod sniff;

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::new_null_array;
use shardmill_message::{Setting, message};
use shardmill_values::excerpt;

use cells::{CellColumn, DecimalMark};
use records::{Dialect, Flaw, Quoting, Records};
pub(crate) use sniff::{Head, sniff};

use crate::batch::{Tally, check_utf8};
use crate::shape::{Seen, Shape};
use crate::{Chunk, Fault, Inference, Parsed};

/// The delimiter, quote, escape and comment bytes must be ASCII, and must differ.
#[derive(Clone, Debug)]
pub struct CsvOptions {
    /// `None` chooses among comma, tab, semicolon and bar.
    pub delimiter: Option<u8>,
    /// The choice where the file leaves it open.
    pub usual_delimiter: u8,
    pub quote: Option<u8>,
    /// Makes a quote inside quotes literal, as doubling it does.
    pub escape: Option<u8>,
    /// Starts a line that is passed over.
    pub comment: Option<u8>,
    pub header: bool,
    /// Names in place of the header's.
    pub names: Option<Vec<String>>,
    /// What stands for null, besides an empty cell.
    pub null_values: Vec<String>,
    /// `None` looks for decimal commas in files with semicolons.
    pub decimal_comma: Option<bool>,
    /// Reads a row without values as a row of nulls.
    pub keep_blank_rows: bool,
}

impl Default for CsvOptions {
    fn default() -> Self {
        Self {
            delimiter: None,
            usual_delimiter: b',',
            quote: Some(b'"'),
            escape: None,
            comment: None,
            header: true,
            names: None,
            null_values: Vec::new(),
            decimal_comma: None,
            keep_blank_rows: false,
        }
    }
}

/// How one file is laid out.
pub(crate) struct Table {
    pub dialect: Dialect,
    names: Vec<String>,
    decimal_mark: DecimalMark,
    /// Whether the user has named the decimal mark.
    is_mark_named: bool,
    null_values: Vec<String>,
    keep_blank_rows: bool,
}

enum Row {
    Values,
    /// Layout for certain: it has too few cells to be a row of nulls.
    Gap,
    Blank,
}

impl Table {
    #[inline(always)]
    fn is_null(&self, text: &[u8]) -> bool {
        self.null_values.iter().any(|null| null.as_bytes() == text)
    }

    #[inline]
    fn classify(&self, records: &Records) -> Result<Row, Fault> {
        let (cells, width) = (&records.cells, self.names.len());
        if cells.iter().all(|cell| cell.quoting == Quoting::Bare && cell.is_blank()) {
            match cells.len() < width.max(1) {
                true => return Ok(Row::Gap),
                false if !self.keep_blank_rows => return Ok(Row::Blank),
                false => {}
            }
        }
        let fits = cells.get(width..).is_some_and(|extra| extra.iter().all(|cell| cell.is_blank()));
        if fits && cells.len() <= crate::MAX_COLUMNS + 1 {
            return Ok(Row::Values);
        }
        let cause = format!(
            "the row that starts with {:?} has {} of {width} cells",
            excerpt(cells[0].text),
            cells.len()
        );
        if cells.iter().any(|cell| cell.text.contains(&self.dialect.newline)) {
            let remedy = |_: &Fault| {
                message!["pass ", Setting::NoQuote, " if quotes are ordinary text, or fix the row"]
            };
            return Err(Fault::new(cause + ", and a quoted cell in it spans lines", remedy));
        }
        let remedy = |_: &Fault| {
            message!["fix the row, check ", Setting::Delimiter, ", pass ", Setting::SkipLines].and(
                message![" if a title stands above the header, or pass ", Setting::SkipBadRows],
            )
        };
        Err(Fault::new(cause, remedy))
    }
}

/// Skips a record with a stray quote only if it is one line: a longer one may have swallowed rows.
#[cold]
fn reject_flaw(tally: &mut Tally, flaw: Flaw, record: &Range<usize>) -> Result<(), Fault> {
    let chunk = tally.chunk;
    let (at, fault) = flaw.describe(&chunk.text[..record.end]);
    if chunk.text[record.clone()].trim_ascii_end().contains(&chunk.newline) {
        return Err(fault.on(chunk.line_at(at)));
    }
    tally.reject(at, fault)
}

impl Flaw {
    fn describe(self, text: &[u8]) -> (usize, Fault) {
        let (at, problem) = match self {
            Self::Unclosed(at) => (at, "is never closed"),
            Self::AfterQuote(at) => (at, "is not closed at the end of a cell"),
        };
        let cause = format!("the quote that opens {:?} {problem}", excerpt(&text[at + 1..]));
        let remedy = |_: &Fault| {
            message![
                "close it and double the quotes inside, pass ",
                Setting::Escape,
                " if a character escapes them, or pass ",
                Setting::NoQuote,
                " if quotes are ordinary text"
            ]
        };
        (at, Fault::new(cause, remedy))
    }
}

/// Each wanted column that the file has: its place in a record, its place in the schema, a builder.
fn plan(tally: &Tally, table: &Table) -> Result<Vec<(usize, usize, CellColumn)>, Fault> {
    let (columns, fields) = (tally.columns, tally.columns.schema.fields());
    let wanted: HashMap<_, _> = fields.iter().map(|field| field.name()).zip(0..).collect();
    let mut plan = Vec::new();
    for (cell, name) in table.names.iter().enumerate() {
        match wanted.get(name) {
            Some(&index) => {
                let column = CellColumn::new(&fields[index], columns.declared.contains(name));
                plan.push((cell, index, column.map_err(|e| tally.unbuildable(e).in_column(name))?));
            }
            None if columns.selected => {}
            None => {
                let remedy = |_: &Fault| {
                    message![
                        "pass ",
                        Setting::InferAll,
                        " to take the columns of all files, or ",
                        Setting::Select
                    ]
                };
                let fault = Fault::new("the column is not in the schema", remedy);
                return Err(fault.in_column(name).on(tally.chunk.line));
            }
        }
    }
    Ok(plan)
}

pub(crate) fn parse(mut tally: Tally, table: &Table) -> Result<Parsed, Fault> {
    let mut plan = plan(&tally, table)?;
    let mut records = Records::new(&tally.chunk.text, table.dialect);
    while !tally.is_full()
        && let Some(range) = records.next()
    {
        if let Some(flaw) = records.flaw {
            reject_flaw(&mut tally, flaw, &range)?;
            continue;
        }
        let row = tally.check_utf8(&range).and_then(|()| table.classify(&records));
        let row = row.and_then(|row| {
            if matches!(row, Row::Values) {
                for (cell, _, column) in &mut plan {
                    column
                        .push(&records.cells[*cell], table)
                        .map_err(|fault| fault.in_column(&table.names[*cell]))?;
                }
            }
            Ok(row)
        });
        match row {
            Ok(Row::Values) => {
                tally.rows += 1;
                if records.has_quotes && tally.notes.is_empty() {
                    let record = &tally.chunk.text[range.clone()];
                    tally.notes.extend(doubts::swallowed_rows(record, &records.cells, table));
                }
            }
            Ok(Row::Blank) => tally.blank_rows += 1,
            Ok(Row::Gap) => {}
            Err(fault) => {
                plan.iter_mut().for_each(|(.., column)| column.builder.truncate(tally.rows));
                tally.reject(range.start, fault)?;
            }
        }
        if let Some(factor) = tally.forecast(&range) {
            plan.iter_mut().for_each(|(.., column)| column.builder.reserve_times(factor));
        }
    }
    plan.sort_by_key(|(_, index, _)| *index);
    let (mut built, mut absent) = (plan.into_iter().peekable(), Vec::new());
    let arrays = tally.columns.schema.fields().iter().enumerate().map(|(index, field)| match built
        .next_if(|(_, wanted, _)| *wanted == index)
    {
        Some((.., column)) => column.builder.finish(),
        None => {
            absent.extend((tally.rows > 0).then(|| field.name().clone()));
            Ok(new_null_array(field.data_type(), tally.rows))
        }
    });
    let arrays = arrays.collect();
    Ok(Parsed { absent, ..tally.finish(arrays, records.at)? })
}

pub(crate) fn infer(chunk: &Chunk, table: &Table) -> Inference {
    let mut shapes = vec![Shape::default(); table.names.len()];
    let mut records = Records::new(&chunk.text, table.dialect);
    let (mut unescaped, mut respelled) = (Vec::new(), Vec::new());
    let mut inference = Inference::default();
    inference.from_cells = true;
    while let Some(range) = records.next() {
        let sound = records.flaw.is_none() && check_utf8(&chunk.text[range]).is_ok();
        if !sound || !matches!(table.classify(&records), Ok(Row::Values)) {
            continue;
        }
        for (shape, cell) in shapes.iter_mut().zip(&records.cells) {
            let text = table.dialect.value(cell, &mut unescaped).trim_ascii();
            if !text.is_empty() && !table.is_null(text) {
                let mut seen = cells::kind(text, table.decimal_mark, &mut respelled);
                if seen == Seen::STRING {
                    shape.example.get_or_insert_with(|| excerpt(text));
                    inference.has_decimal_commas |=
                        !table.is_mark_named && cells::has_decimal_comma(text);
                    if !table.is_mark_named && cells::mark_of(text) == Some((b'.', true)) {
                        inference.has_decimal_commas |= table.decimal_mark == DecimalMark::Comma;
                        seen = seen | Seen::GROUPED;
                    }
                } else if seen == Seen::FLOAT && cells::mark_of(text) == Some((b'.', true)) {
                    seen = Seen::GROUPED;
                }
                shape.note(seen);
            }
        }
    }
    for (name, shape) in table.names.iter().zip(shapes) {
        *inference.columns.entry(name.as_bytes()) = shape;
    }
    inference
}
