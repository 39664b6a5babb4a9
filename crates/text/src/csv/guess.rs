//! Guesses where a record ends, in text that may start inside a quoted cell.

use super::Table;

/// This many lines in a row with the table's number of cells are taken for records.
const TELLING_LINES: usize = 3;

impl Table {
    /// `None` if the text says too little.
    pub fn likely_record_end(&self, text: &[u8]) -> Option<usize> {
        let dialect = &self.dialect;
        let Some(quote) = dialect.quote else { return dialect.last_record_end(text) };
        let separates = |byte: u8| [dialect.delimiter, b'\n', b'\r'].contains(&byte);
        // A quote that cannot open a cell, is not escaped, and has no more of its cell after it.
        let closes = |at: &usize| match text.get(at.saturating_sub(1)..at + 2) {
            Some(&[before, _, after]) => {
                let is_text = !separates(before) && ![b' ', quote].contains(&before);
                is_text && Some(before) != dialect.escape && separates(after)
            }
            _ => false,
        };
        if let Some(closing) = memchr::memchr_iter(quote, text).find(closes) {
            return Some(closing + 1 + dialect.last_record_end(&text[closing + 1..])?);
        }
        let mut ends = memchr::memrchr_iter(dialect.newline, text);
        let last = ends.next()?;
        let mut end = last;
        for _ in 0..TELLING_LINES {
            let start = ends.next()?;
            let delimiters = memchr::memchr_iter(dialect.delimiter, &text[start..end]).count();
            if delimiters + 1 != self.names.len() {
                return None;
            }
            end = start;
        }
        Some(last + 1)
    }
}
