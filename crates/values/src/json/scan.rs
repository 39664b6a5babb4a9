//! A pull parser that hands out JSON tokens as they were written, so that no digit is lost.

use wide::u8x16;

use super::{CHARACTER_OF_LETTER, plain_run};
use crate::{Result, ValueError, excerpt};

/// Deeper nesting is refused, which bounds the stack.
pub const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// Reads JSON from text that the caller has checked to be UTF-8.
#[derive(Clone)]
pub struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
}

/// Checks that `text` is one JSON value.
pub fn validate(text: &[u8]) -> Result<()> {
    let mut scanner = Scanner::new(text);
    scanner.raw()?;
    scanner.end()
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Passes over `literal` if the text goes on with exactly those bytes.
    #[inline(always)]
    pub fn eat_exact(&mut self, literal: &[u8]) -> bool {
        let found = self.text[self.at..].starts_with(literal);
        self.at += if found { literal.len() } else { 0 };
        found
    }

    #[cold]
    fn expected(&self, what: &str) -> ValueError {
        let rest = &self.text[self.at..];
        ValueError::new(match rest.split(|&byte| byte == b'\n').next().unwrap_or(rest) {
            [] => format!("the JSON ends where {what} should be"),
            rest => format!("invalid JSON: expected {what} at {:?}", excerpt(rest)),
        })
    }

    pub fn end(&mut self) -> Result<()> {
        self.peek().map_or(Ok(()), |_| Err(self.expected("the end of the value")))
    }

    #[inline(always)]
    pub fn kind(&mut self) -> Result<Kind> {
        Ok(match self.peek() {
            Some(b'"') => Kind::String,
            Some(b'-' | b'0'..=b'9' | b'N' | b'I') => Kind::Number,
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b't' | b'f') => Kind::Bool,
            Some(b'n') => Kind::Null,
            _ => return Err(self.expected("a value")),
        })
    }

    /// Passes over the next value and returns its text.
    pub fn raw(&mut self) -> Result<&'a [u8]> {
        let kind = self.kind()?;
        let start = self.at;
        match kind {
            Kind::Number => return self.number(),
            Kind::String => self.pass_string()?,
            Kind::Array => self.items(|scanner| scanner.raw().map(drop))?,
            Kind::Object => self.members(|scanner| {
                scanner.pass_string()?;
                scanner.colon()?;
                scanner.raw().map(drop)
            })?,
            Kind::Null | Kind::Bool => {
                if ![&b"null"[..], b"true", b"false"].iter().any(|word| self.eat_exact(word)) {
                    return Err(self.expected("a value"));
                }
            }
        }
        Ok(&self.text[start..self.at])
    }

    #[inline(always)]
    fn digits(&mut self) -> usize {
        let rest = &self.text[self.at..];
        let others = rest.first_chunk().map_or(0, |&lane| {
            let values = u8x16::from_array(lane) - u8x16::splat(b'0');
            !values.simd_eq(values.min(u8x16::splat(9))).to_bitmask() & 0xffff
        });
        let count = match others {
            0 => rest.iter().take_while(|byte| byte.is_ascii_digit()).count(),
            _ => others.trailing_zeros() as usize,
        };
        self.at += count;
        count
    }

    /// The text of the number that [`Self::kind`] has just announced.
    #[inline(always)]
    pub fn number(&mut self) -> Result<&'a [u8]> {
        let start = self.at;
        let negative = self.eat_exact(b"-");
        let mut valid = match self.digits() {
            0 => self.eat_exact(b"Infinity") || (!negative && self.eat_exact(b"NaN")),
            count => count == 1 || self.text[self.at - count] != b'0',
        };
        if self.eat_exact(b".") {
            valid &= self.digits() > 0;
        }
        if matches!(self.text.get(self.at), Some(b'e' | b'E')) {
            self.at += 1 + usize::from(matches!(self.text.get(self.at + 1), Some(b'+' | b'-')));
            valid &= self.digits() > 0;
        }
        if !valid {
            self.at = start;
            return Err(self.expected("a number"));
        }
        Ok(&self.text[start..self.at])
    }

    /// Appends the next string to `out` as UTF-8.
    #[inline]
    pub fn string(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.read_string(Some(out))
    }

    /// Passes over the next string and returns it with its quotes.
    pub(super) fn quoted(&mut self) -> Result<&'a [u8]> {
        self.peek();
        let start = self.at;
        self.pass_string().map(|()| &self.text[start..self.at])
    }

    fn pass_string(&mut self) -> Result<()> {
        self.read_string(None)
    }

    #[inline(always)]
    fn read_string(&mut self, mut out: Option<&mut Vec<u8>>) -> Result<()> {
        if !self.eat(b'"') {
            return Err(self.expected("a string in double quotes"));
        }
        let (text, mut at) = (self.text, self.at);
        loop {
            at += plain_run(&text[at..], false, out.as_deref_mut());
            match text[at..] {
                [b'\\', letter, ..]
                    if let byte @ 1.. = CHARACTER_OF_LETTER[usize::from(letter)] =>
                {
                    if let Some(out) = &mut out {
                        out.push(byte);
                    }
                    at += 2;
                }
                [b'\\', ..] => {
                    self.at = at + 1;
                    self.unicode_escape(out.as_deref_mut())?;
                    at = self.at;
                }
                [b'"', ..] => {
                    self.at = at + 1;
                    return Ok(());
                }
                _ => {
                    self.at = at;
                    return Err(self.expected("a closing quote"));
                }
            }
        }
    }

    fn unicode_escape(&mut self, out: Option<&mut Vec<u8>>) -> Result<()> {
        let code = self.code_point().ok_or_else(|| self.expected("an escape sequence"))?;
        let Some(out) = out else { return Ok(()) };
        let char = char::from_u32(code).ok_or_else(|| {
            ValueError::new(format!("\\u{code:04x} is half a surrogate pair, which is not text"))
        })?;
        out.extend_from_slice(char.encode_utf8(&mut [0; 4]).as_bytes());
        Ok(())
    }

    fn code_point(&mut self) -> Option<u32> {
        let unit = |text: &[u8], lead: &[u8]| {
            let digits = text.strip_prefix(lead)?.get(..4)?;
            digits.iter().try_fold(0, |n, &digit| Some(n * 16 + char::from(digit).to_digit(16)?))
        };
        let high = unit(&self.text[self.at..], b"u")?;
        self.at += 5;
        match (high, unit(&self.text[self.at..], b"\\u")) {
            (0xd800..0xdc00, Some(low @ 0xdc00..0xe000)) => {
                self.at += 6;
                Some(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00))
            }
            _ => Some(high),
        }
    }

    #[inline(always)]
    pub fn colon(&mut self) -> Result<()> {
        if self.eat(b':') { Ok(()) } else { Err(self.expected("a colon")) }
    }

    /// Calls `item` at each value of an array.
    #[inline(always)]
    pub fn items(&mut self, item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.sequence(*b"[]", "an array", item)
    }

    /// Calls `member` at each key of an object, to read the key, the colon and the value.
    #[inline(always)]
    pub fn members(&mut self, member: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.sequence(*b"{}", "an object", member)
    }

    #[inline(always)]
    fn sequence(
        &mut self,
        [open, close]: [u8; 2],
        name: &str,
        mut visit: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !self.eat(open) {
            return Err(self.expected(name));
        }
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(ValueError::new(format!("the JSON nests deeper than {MAX_DEPTH} levels")));
        }
        if !self.eat(close) {
            loop {
                self.peek();
                visit(self)?;
                if self.eat(b',') {
                    continue;
                }
                if self.eat(close) {
                    break;
                }
                return Err(self.expected(&format!("a comma or {}", char::from(close))));
            }
        }
        self.depth -= 1;
        Ok(())
    }
}
