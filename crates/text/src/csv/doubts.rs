//! Signs that a file is read otherwise than it was meant. Each leads to a warning, never a guess.

use shardmill_message::{Message, Setting, message};

use super::Table;
use super::cells::{DecimalMark, kind};
use super::records::Cell;
use crate::shape::Seen;

/// What a cell's text looks like.
#[derive(Clone, Copy, PartialEq)]
enum Look {
    Typed(Seen),
    /// A URL, a path, a file name or a mail address.
    Address,
    /// Letters and digits of this length, as in an id.
    Code(usize),
    Sentence,
    /// What a column's name may look like.
    Word,
}

fn look(text: &[u8]) -> Look {
    let text = text.trim_ascii();
    let words = text.split(u8::is_ascii_whitespace).count();
    let digits = text.iter().filter(|byte| byte.is_ascii_digit()).count();
    let extension = text.rsplit(|&byte| byte == b'.').next().filter(|it| it.len() < text.len());
    let is_address = memchr::memmem::find(text, b"://").is_some()
        || extension.is_some_and(|it| (2..=4).contains(&it.len()) && it[0].is_ascii_lowercase());
    match kind(text, DecimalMark::Point, &mut Vec::new()) {
        Seen::STRING if words == 1 && is_address => Look::Address,
        Seen::STRING if words == 1 && digits > 2 => Look::Code(text.len()),
        Seen::STRING if words > 3 || text.ends_with(b".") || text.ends_with(b"!") => Look::Sentence,
        Seen::STRING => Look::Word,
        seen => Look::Typed(seen.unsigned()),
    }
}

/// Whether the names after the first are years in a row, or pandas' numbers after its index.
pub(super) fn counts_columns(header: &[Cell]) -> bool {
    let number = |cell: &Cell| str::from_utf8(cell.text).ok()?.parse::<u16>().ok();
    let start = header.iter().take_while(|cell| number(cell).is_none()).count();
    let names = &header[start..];
    let first = names.first().and_then(number).filter(|&first| match first {
        0 => start == 1 && header[0].is_blank(),
        _ => start > 0 && names.len() > 1 && (1800..2200).contains(&first),
    });
    first
        .is_some_and(|first| names.iter().zip(first..u16::MAX).all(|(it, n)| number(it) == Some(n)))
}

/// Whether some cell of the header is like those below it, and none is a name above other things.
pub(super) fn is_like_the_rows<'a>(
    header: &[Cell],
    rows: impl Iterator<Item = &'a [Cell<'a>]> + Clone,
) -> bool {
    let is_header =
        |row: &&[Cell]| row.iter().map(|it| it.text).eq(header.iter().map(|it| it.text));
    let mut is_like = false;
    for (column, name) in header.iter().enumerate().filter(|(_, name)| !name.is_blank()) {
        let below = rows.clone().filter(|row| !is_header(row)).filter_map(|row| row.get(column));
        let below = Vec::from_iter(below.filter(|cell| !cell.is_blank()));
        let most = |test: &dyn Fn(Look) -> bool| {
            2 * below.iter().filter(|cell| test(look(cell.text))).count() > below.len()
        };
        match look(name.text) {
            _ if below.iter().any(|cell| cell.text == name.text) => is_like = true,
            Look::Word if most(&|it| !matches!(it, Look::Word | Look::Sentence)) => return false,
            Look::Word => {}
            own => is_like |= most(&|it| it == own),
        }
    }
    is_like
}

/// A warning if a record spans lines that would each be a whole row, were quotes ordinary text.
pub(super) fn swallowed_rows(record: &[u8], cells: &[Cell], table: &Table) -> Option<Message> {
    let (delimiter, newline) = (table.dialect.delimiter, table.dialect.newline);
    let record = record.strip_suffix(&[newline]).unwrap_or(record);
    let first = memchr::memchr(newline, record)?;
    let is_row = |line: &[u8]| memchr::memchr_iter(delimiter, line).count() + 1 == cells.len();
    // Prose has commas too, but puts a space after them.
    let is_prose = || {
        delimiter != b'\t'
            && (cells.len() == 1 || memchr::memmem::find(record, &[delimiter, b' ']).is_some())
    };
    let lines = record[first + 1..].split(|&byte| byte == newline);
    let mut lines = lines.filter(|line| !matches!(line, [] | [b'\r']));
    (is_row(&record[..first]) && lines.all(is_row) && !is_prose()).then(|| {
        let cause = "a quoted cell spans lines that look like rows, and they are read as one";
        message!["{cause}; pass ", Setting::NoQuote, " if quotes are ordinary text"]
    })
}
