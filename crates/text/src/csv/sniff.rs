//! Finds the delimiter, the header and the decimal mark in the top of a file.

use std::collections::{HashMap, HashSet};

use shardmill_message::{Message, Setting, message};
use shardmill_values::excerpt;

use super::cells::{DecimalMark, kind, mark_of};
use super::records::{Cell, Dialect, Flaw, Quoting, Records};
use super::{CsvOptions, Table, doubts};
use crate::batch::check_utf8;
use crate::shape::Seen;
use crate::{Fault, MAX_COLUMNS};

const SAMPLED_RECORDS: usize = 200;
const MAX_TITLE_ROWS: usize = 20;

pub(crate) struct Head<'a> {
    pub text: &'a [u8],
    /// Whether the file ends with `text`.
    pub whole: bool,
    pub newline: u8,
    pub find_title: bool,
}

pub(crate) struct Header {
    pub table: Table,
    /// How many bytes come before the first row.
    pub length: usize,
    pub notes: Vec<Message>,
}

struct Record<'a> {
    cells: Vec<Cell<'a>>,
    flaw: Option<Flaw>,
    end: usize,
    after_blank: bool,
}

impl Record<'_> {
    fn filled(&self) -> impl Iterator<Item = &Cell<'_>> {
        self.cells.iter().filter(|cell| !cell.is_blank())
    }

    /// How many cells hold a number, a date or a truth value.
    fn typed(&self) -> usize {
        let typed =
            |cell: &&Cell| kind(cell.text, DecimalMark::Either, &mut vec![]) != Seen::STRING;
        self.filled().filter(typed).count()
    }
}

/// The top of the file as one dialect sees it.
struct Reading<'a> {
    dialect: Dialect,
    /// Without blank records.
    records: Vec<Record<'a>>,
    title_rows: usize,
}

impl<'a> Reading<'a> {
    fn new(head: &Head<'a>, dialect: Dialect, find_title: bool) -> Self {
        let mut source = Records::new(head.text, dialect);
        let (mut records, mut after_blank) = (Vec::new(), false);
        while records.len() < SAMPLED_RECORDS
            && let Some(range) = source.next()
            && (head.whole || range.end < head.text.len())
        {
            let blank = source.cells.iter().all(Cell::is_blank);
            if !blank {
                let (cells, flaw) = (source.cells.clone(), source.flaw);
                records.push(Record { cells, flaw, end: range.end, after_blank });
            }
            after_blank = blank;
        }
        let title_rows = if find_title { title_rows(&records).unwrap_or(0) } else { 0 };
        let reading = Self { dialect, records, title_rows };
        let spaced = |cell: &Cell| cell.quoting == Quoting::Bare && cell.text.starts_with(b" ");
        let cells = reading.table().first().map_or(&[][..], |first| &first.cells[1..]);
        if !dialect.padded && !cells.is_empty() && cells.iter().all(spaced) {
            return Self::new(head, Dialect { padded: true, ..dialect }, find_title);
        }
        reading
    }

    fn table(&self) -> &[Record<'a>] {
        &self.records[self.title_rows..]
    }

    /// How many records are as wide as the first of the table. One column is no evidence.
    fn agreement(&self) -> usize {
        let width = self.table().first().map_or(0, |first| first.cells.len());
        let agrees = |record: &&Record| record.cells.len() == width && record.flaw.is_none();
        if width > 1 { self.table().iter().filter(agrees).count() } else { 0 }
    }

    fn decimal_mark(&self) -> DecimalMark {
        let cells = self.table().iter().flat_map(|record| &record.cells);
        let marks: HashSet<_> = cells.filter_map(|cell| mark_of(cell.text.trim_ascii())).collect();
        match (marks.contains(&(b'.', false)), marks.contains(&(b',', false))) {
            (true, false) => DecimalMark::Point,
            (false, true) => DecimalMark::Comma,
            _ => DecimalMark::Either,
        }
    }
}

/// The rows above the header, if something besides their few cells shows that they are no table.
fn title_rows(records: &[Record]) -> Option<usize> {
    let mut widths = HashMap::new();
    records.iter().for_each(|record| *widths.entry(record.cells.len()).or_insert(0) += 1);
    let (width, _) = widths.into_iter().max_by_key(|&(width, count)| (count, width))?;
    let sparse = |record: &Record| record.filled().count() <= width / 2;
    let names = |record: &Record| record.cells.len() == width && !sparse(record);
    let count = records.iter().take(MAX_TITLE_ROWS).position(names)?;
    let (title, header) = (&records[..count], &records[count]);
    let short = title.iter().all(|record| sparse(record) && !record.cells[0].is_blank());
    let narrow = title.iter().all(|record| record.cells.len() <= width);
    let padded = title.iter().all(|record| record.cells.len() == width);
    let typed_below = records[count + 1..].iter().any(|record| record.typed() > 0);
    let evident = header.after_blank || (short && (padded || typed_below));
    (count > 0 && narrow && evident && header.typed() == 0).then_some(count)
}

/// `None` if the head is too short to tell.
pub(crate) fn sniff(head: &Head, options: &CsvOptions) -> Option<Result<Header, Fault>> {
    let (declared, start) = match head.text {
        [b's', b'e', b'p', b'=', delimiter @ (b'\t' | b' '..=b'~'), b'\r' | b'\n', ..]
            if Some(*delimiter) != options.quote =>
        {
            (Some(*delimiter), memchr::memchr(head.newline, head.text)? + 1)
        }
        _ => (None, 0),
    };
    let head = Head { text: &head.text[start..], ..*head };
    let reading = choose(&head, options.delimiter.or(declared), options);
    if reading.records.is_empty() && !head.whole {
        return None;
    }
    let header = describe(&head, &reading, options);
    Some(header.map(|header| Header { length: start + header.length, ..header }))
}

fn choose<'a>(head: &Head<'a>, given: Option<u8>, options: &CsvOptions) -> Reading<'a> {
    let CsvOptions { quote, escape, comment, .. } = *options;
    let read = |delimiter| {
        let dialect =
            Dialect { delimiter, newline: head.newline, quote, escape, comment, padded: false };
        Reading::new(head, dialect, head.find_title && options.header)
    };
    let mut best = read(given.unwrap_or(options.usual_delimiter));
    for delimiter in *b"\t;,|" {
        if given.is_some() || best.agreement() == best.records.len() {
            break;
        }
        if ![quote, escape, comment].contains(&Some(delimiter)) {
            let other = read(delimiter);
            if other.agreement() > best.agreement() {
                best = other;
            }
        }
    }
    best
}

fn describe(head: &Head, reading: &Reading, options: &CsvOptions) -> Result<Header, Fault> {
    let (dialect, mut notes) = (reading.dialect, Vec::new());
    let first = reading.table().first();
    let mut names: Vec<String> = first.map_or(Vec::new(), |r| vec![String::new(); r.cells.len()]);
    let mut length = 0;
    if let Some(header) = first.filter(|_| options.header) {
        header.flaw.map_or(Ok(()), |flaw| Err(flaw.describe(head.text).1))?;
        for (name, cell) in names.iter_mut().zip(&header.cells) {
            check_utf8(cell.text)?;
            *name = String::from_utf8_lossy(dialect.value(cell, &mut Vec::new())).trim().into();
        }
        length = header.end;
        let rows = reading.table()[1..].iter().map(|row| &row.cells[..]);
        let all_typed = header.typed() == header.filled().count();
        let is_doubtful = all_typed || doubts::is_like_the_rows(&header.cells, rows);
        if is_doubtful && !doubts::counts_columns(&header.cells) {
            let doubt = "its header looks like a row of values";
            notes.push(message!["{doubt}; pass ", Setting::NoHeader, " if it is one"]);
        }
        let unused =
            |at: usize| reading.table().iter().all(|r| r.cells.get(at).is_none_or(Cell::is_blank));
        names.truncate((0..names.len()).rfind(|&at| !unused(at)).map_or(0, |at| at + 1));
    }
    if reading.title_rows > 0 {
        let title = excerpt(reading.records[0].filled().next().map_or(&[], |cell| cell.text));
        let rows = reading.title_rows;
        let passed = format!("passed over {rows} title row(s) above the header, from {title:?} on");
        notes.push(message!["{passed}; ", Setting::SkipLines, " says where the header is"]);
    }
    let names = distinct(options.names.clone().unwrap_or(names));
    if names.len() > MAX_COLUMNS {
        return Err(Fault::too_many_columns());
    }
    let decimal_mark = match options.decimal_comma {
        Some(true) => DecimalMark::Comma,
        None if dialect.delimiter == b';' => reading.decimal_mark(),
        _ => DecimalMark::Point,
    };
    let (null_values, keep_blank_rows) = (options.null_values.clone(), options.keep_blank_rows);
    let is_mark_named = options.decimal_comma.is_some();
    let table = Table { dialect, names, decimal_mark, is_mark_named, null_values, keep_blank_rows };
    Ok(Header { table, length, notes })
}

/// An empty name becomes `column_3`, and a second `price` becomes `price_2`.
fn distinct(names: Vec<String>) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().cloned().collect();
    let mut repeats = HashMap::new();
    let rename = |(name, position): (String, usize)| {
        let stem = if name.is_empty() { format!("column_{position}") } else { name.clone() };
        let count = repeats.entry(stem.clone()).or_insert(0);
        loop {
            *count += 1;
            let choice = if *count == 1 { stem.clone() } else { format!("{stem}_{count}") };
            if choice == name || taken.insert(choice.clone()) {
                return choice;
            }
        }
    };
    names.into_iter().zip(1..).map(rename).collect()
}
