//! Where the records of a JSON file begin and end.

use std::ops::Range;

use shardmill_values::excerpt;
use shardmill_values::json::Scanner;

use crate::marks::Marks;
use crate::{Chunk, Fault};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Framing {
    Lines,
    Array,
    /// Objects that spread over lines, as a pretty-printer leaves them.
    Documents,
}

impl Framing {
    pub fn of(head: &[u8], newline: u8) -> Self {
        let head = head.trim_ascii_start();
        let first_line = &head[..memchr::memchr(newline, head).unwrap_or(head.len())];
        let spreads = || Scanner::new(head).raw().is_ok_and(|first| first.len() > first_line.len());
        match first_line.trim_ascii_end() {
            [b'[', ..] => Self::Array,
            b"{" => Self::Documents,
            [b'{', ..] if spreads() => Self::Documents,
            _ => Self::Lines,
        }
    }
}

/// The byte after each closing bracket that leaves `level` brackets open, of `depth` at the start.
fn ends(text: &[u8], mut depth: isize, level: isize) -> impl Iterator<Item = usize> {
    let mut marks = Marks::new(text, *b"\"\\{}[]");
    let mut quoted = false;
    std::iter::from_fn(move || {
        loop {
            let at = marks.next()?;
            match text[at] {
                b'"' => quoted = !quoted,
                b'\\' => marks.seek(at + 2),
                _ if quoted => {}
                b'{' | b'[' => depth += 1,
                _ => {
                    depth -= 1;
                    if depth <= level {
                        return Some(at + 1);
                    }
                }
            }
        }
    })
}

/// The end of the last whole record. An array's closing bracket is left for the last chunk.
pub(crate) fn last_end(text: &[u8], depth: isize, level: isize) -> Option<usize> {
    ends(text, depth, level).filter(|&end| text[end - 1] == b'}').last()
}

pub(super) struct Records<'a> {
    chunk: &'a Chunk,
    framing: Framing,
    at: usize,
}

impl<'a> Records<'a> {
    pub fn new(chunk: &'a Chunk, framing: Framing) -> Self {
        Self { chunk, framing, at: 0 }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// What follows any white space. Files that were joined keep their byte order marks.
    fn rest(&mut self) -> &'a [u8] {
        let rest = self.chunk.text[self.at..].trim_ascii_start();
        let rest = rest.strip_prefix(BYTE_ORDER_MARK).map_or(rest, <[u8]>::trim_ascii_start);
        self.at = self.chunk.bytes() - rest.len();
        rest
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.rest().first() == Some(&byte);
        self.at += usize::from(found);
        found
    }

    /// A fault here cannot be skipped, because nothing says where the next record starts.
    pub fn next(&mut self) -> Result<Option<Range<usize>>, Fault> {
        if self.framing == Framing::Array && !self.enter_item()? {
            return Ok(None);
        }
        let rest = self.rest();
        let length = match self.framing {
            Framing::Lines | Framing::Documents if rest.is_empty() => return Ok(None),
            Framing::Lines => memchr::memchr(self.chunk.newline, rest).unwrap_or(rest.len()),
            _ => {
                let mut scanner = Scanner::new(rest);
                let scanned = scanner.raw().map(<[u8]>::len);
                scanned.map_err(|error| self.broken(scanner.position(), error.cause))?
            }
        };
        self.at += length;
        Ok(Some(self.at - length..self.at))
    }

    /// Passes the bracket or comma before an item of the array, if there is another item.
    fn enter_item(&mut self) -> Result<bool, Fault> {
        let opening = self.chunk.first && self.at == 0;
        let entered = self.eat(if opening { b'[' } else { b',' });
        let closed = self.eat(b']');
        let cause = match self.rest() {
            [] if closed || !self.chunk.last => return Ok(false),
            [] => "the file ends before the array's closing bracket".into(),
            rest if closed => format!("{:?} follows the end of the array", excerpt(rest)),
            _ if entered => return Ok(true),
            rest => format!("invalid JSON: expected a comma at {:?}", excerpt(rest)),
        };
        Err(self.broken(0, cause))
    }

    fn broken(&self, ahead: usize, cause: String) -> Fault {
        let remedy = |_: &Fault| {
            "fix the file, which must hold objects, one after another or in one array".into()
        };
        Fault::new(cause, remedy).on(self.chunk.line_at(self.at + ahead))
    }
}
