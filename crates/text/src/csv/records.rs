//! Records and cells. A quote is special only at the start of a cell.

use std::ops::Range;

use crate::marks::Marks;

#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    pub newline: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub comment: Option<u8>,
    /// Whether spaces after a delimiter are layout.
    pub padded: bool,
}

impl Dialect {
    /// The end of the last record that `text` holds whole, as [`Records`] would find it.
    pub fn last_record_end(&self, text: &[u8]) -> Option<usize> {
        let Some(quote) = self.quote.filter(|&quote| memchr::memchr(quote, text).is_some()) else {
            return memchr::memrchr(self.newline, text).map(|at| at + 1);
        };
        let mut marks = Marks::new(text, [quote, self.newline]);
        let mut end = 0;
        while let Some(at) = marks.next() {
            if text[at] == self.newline {
                end = at + 1;
            } else if self.starts_cell(&text[end..at]) && Some(text[end]) != self.comment {
                let Some((closing, _)) = self.closing_quote(text, at) else { break };
                marks.seek(closing + 1);
            }
        }
        (end > 0).then_some(end)
    }

    fn starts_cell(&self, before: &[u8]) -> bool {
        let last = before.iter().rfind(|&&byte| !(self.padded && byte == b' '));
        last.is_none_or(|&byte| byte == self.delimiter)
    }

    /// Also tells whether the cell holds an escape.
    #[inline]
    fn closing_quote(&self, text: &[u8], opening: usize) -> Option<(usize, bool)> {
        let (quote, mut at, mut escaped) = (text[opening], opening + 1, false);
        loop {
            at += self.find_special(quote, &text[at..])?;
            match self.is_escape(quote, &text[at..]) {
                true => (at, escaped) = (at + 2, true),
                false if text[at] == quote => return Some((at, escaped)),
                false => at += 1,
            }
        }
    }

    #[inline(always)]
    fn find_special(&self, quote: u8, text: &[u8]) -> Option<usize> {
        match self.escape {
            None => memchr::memchr(quote, text),
            Some(escape) => memchr::memchr2(quote, escape, text),
        }
    }

    /// Whether the quote or escape that starts `text` makes the next byte literal.
    #[inline(always)]
    fn is_escape(&self, quote: u8, text: &[u8]) -> bool {
        text.get(1).is_some_and(|&next| next == quote || next == text[0])
    }

    /// The value of a cell. One with escapes is put together in `scratch`.
    #[inline(always)]
    pub fn value<'a>(&self, cell: &Cell<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        match (cell.quoting, self.quote) {
            (Quoting::Escaped, Some(quote)) => self.unescape(quote, cell.text, scratch),
            _ => cell.text,
        }
    }

    fn unescape<'a>(&self, quote: u8, mut text: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
        out.clear();
        while let Some(at) = self.find_special(quote, text) {
            let literal = at + usize::from(self.is_escape(quote, &text[at..]));
            out.extend_from_slice(&text[..at]);
            out.push(text[literal]);
            text = &text[literal + 1..];
        }
        out.extend_from_slice(text);
        out
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Quoting {
    Bare,
    Quoted,
    Escaped,
}

#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    /// Without its quotes.
    pub text: &'a [u8],
    pub quoting: Quoting,
}

impl Cell<'_> {
    pub fn is_blank(&self) -> bool {
        self.text.trim_ascii_start().is_empty()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flaw {
    /// The cell that opens at this byte has no closing quote.
    Unclosed(usize),
    /// Text follows the closing quote of the cell that opens at this byte.
    AfterQuote(usize),
}

pub(super) struct Records<'a> {
    text: &'a [u8],
    dialect: Dialect,
    marks: Marks<'a, 2>,
    pub at: usize,
    /// The cells of the last record, cut short once they are too many for any table.
    pub cells: Vec<Cell<'a>>,
    pub flaw: Option<Flaw>,
    /// Whether a cell of the last record is quoted.
    pub has_quotes: bool,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], dialect: Dialect) -> Self {
        let marks = Marks::new(text, [dialect.delimiter, dialect.newline]);
        Self { text, dialect, marks, at: 0, cells: Vec::new(), flaw: None, has_quotes: false }
    }

    /// Reads a record into `cells` and `flaw`, and returns its bytes.
    #[inline]
    pub fn next(&mut self) -> Option<Range<usize>> {
        let (text, newline) = (self.text, self.dialect.newline);
        while Some(*text.get(self.at)?) == self.dialect.comment {
            self.at =
                memchr::memchr(newline, &text[self.at..]).map_or(text.len(), |n| self.at + n + 1);
            self.marks.seek(self.at);
        }
        let (start, mut at) = (self.at, self.at);
        let Dialect { padded, quote, .. } = self.dialect;
        // A copy stays in registers.
        let mut marks = self.marks;
        self.cells.clear();
        (self.flaw, self.has_quotes) = (None, false);
        loop {
            while padded && text.get(at) == Some(&b' ') {
                at += 1;
            }
            let (content, quoting, end) = if text.get(at).is_some_and(|&b| Some(b) == quote) {
                let (cell, after) = self.quoted_cell(at);
                marks.seek(after);
                let end = marks.next().unwrap_or(text.len());
                if !text[after..end].trim_ascii_start().is_empty() {
                    self.flaw.get_or_insert(Flaw::AfterQuote(at));
                }
                (cell.text, cell.quoting, end)
            } else {
                let end = marks.next().unwrap_or(text.len());
                (&text[at..end], Quoting::Bare, end)
            };
            if self.cells.len() <= crate::MAX_COLUMNS + 1 {
                self.cells.push(Cell { text: content, quoting });
            }
            at = end + 1;
            if text.get(end).is_none_or(|&byte| byte == newline) {
                break;
            }
        }
        if let Some(Cell { text, quoting: Quoting::Bare }) = self.cells.last_mut() {
            while let [kept @ .., b'\r'] = text {
                *text = kept;
            }
        }
        (self.marks, self.at) = (marks, at.min(text.len()));
        Some(start..self.at)
    }

    /// Also returns the byte after the closing quote.
    fn quoted_cell(&mut self, opening: usize) -> (Cell<'a>, usize) {
        let text = self.text;
        self.has_quotes = true;
        let Some((closing, escaped)) = self.dialect.closing_quote(text, opening) else {
            self.flaw = Some(Flaw::Unclosed(opening));
            return (Cell { text: &text[opening..], quoting: Quoting::Bare }, text.len());
        };
        let quoting = if escaped { Quoting::Escaped } else { Quoting::Quoted };
        (Cell { text: &text[opening + 1..closing], quoting }, closing + 1)
    }
}
