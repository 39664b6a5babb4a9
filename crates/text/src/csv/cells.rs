//! What the text of a cell stands for.

use arrow_schema::{DataType, Field};
use shardmill_message::{Message, Setting, message};
use shardmill_values::{ColumnBuilder, Temporal, ValueError, excerpt, misfit, plain_type};

use super::Table;
use super::records::{Cell, Quoting};
use crate::Fault;
use crate::error::{FIX_ROW, WIDEN};
use crate::shape::{Seen, is_plain};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DecimalMark {
    Point,
    Comma,
    /// Whichever a number has, unless it might separate thousands.
    Either,
}

/// The mark in a number such as `12,5`, and whether it might separate thousands, as in `1,234`.
pub(super) fn mark_of(text: &[u8]) -> Option<(u8, bool)> {
    let text = text.strip_prefix(b"-").unwrap_or(text);
    let at = text.iter().position(|byte| !byte.is_ascii_digit())?;
    let fraction = &text[at + 1..];
    let digits = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let complete = digits > 0 && matches!(fraction.get(digits), None | Some(b'e' | b'E'));
    let thousands = (1..=3).contains(&at) && text[0] != b'0' && digits == 3 && fraction.len() == 3;
    (complete && matches!(text[at], b'.' | b',')).then_some((text[at], thousands))
}

/// Whether the text is a number such as `12,5` or `1.340,25`.
pub(super) fn has_decimal_comma(text: &[u8]) -> bool {
    let grouped = || {
        let (at, point) = (memchr::memrchr(b',', text)?, memchr::memchr(b'.', text)?);
        let is_whole = text[point..].iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b','));
        Some(is_whole && point + 4 <= at && mark_of(&text[..point + 4]) == Some((b'.', true)))
    };
    mark_of(text) == Some((b',', false)) || (text.len() < 32 && grouped() == Some(true))
}

impl DecimalMark {
    /// The text with a decimal point, or `None` if its mark is not this one.
    #[inline(always)]
    fn respell<'a>(self, text: &'a [u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        if self == Self::Point {
            return Some(text);
        }
        match (self, mark_of(text)) {
            (Self::Either, Some((_, true))) => None,
            (_, Some((b',', _))) => {
                scratch.clear();
                scratch.extend(text.iter().map(|&byte| if byte == b',' { b'.' } else { byte }));
                Some(scratch)
            }
            (Self::Comma, _) if text.contains(&b'.') => None,
            _ => Some(text),
        }
    }
}

/// A postal code or a telephone number, which would lose its first characters as a number.
#[inline(always)]
fn is_code(text: &[u8]) -> bool {
    // Signs come at random, so this avoids a branch on them.
    let digits = &text[usize::from(text.first() == Some(&b'-'))..];
    matches!(digits, [b'0', b'0'..=b'9', ..] | [b'+', ..])
}

fn is_number(text: &[u8]) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        b"NaN" | b"nan" | b"inf" | b"Inf" | b"Infinity" => true,
        digits if is_plain(digits) => true,
        [b'0'..=b'9' | b'.', ..] => fast_float2::parse::<f64, _>(text).is_ok(),
        _ => false,
    }
}

/// The kind of a cell that is neither null nor blank.
pub(super) fn kind(text: &[u8], mark: DecimalMark, scratch: &mut Vec<u8>) -> Seen {
    let text = text.trim_ascii();
    if let b"true" | b"True" | b"TRUE" | b"false" | b"False" | b"FALSE" = text {
        return Seen::BOOL;
    }
    if text.get(4) == Some(&b'-') && text[0].is_ascii_digit() {
        let kinds = [
            (Temporal::Date, Seen::DATE),
            (Temporal::Timestamp(6), Seen::TIMESTAMP),
            (Temporal::Instant(6), Seen::INSTANT),
            (Temporal::Timestamp(9), Seen::TIMESTAMP | Seen::NANOSECONDS),
            (Temporal::Instant(9), Seen::INSTANT | Seen::NANOSECONDS),
        ];
        if let Some((_, seen)) = kinds.iter().find(|(kind, _)| kind.parse(text).is_some()) {
            let near = (&b"1678"[..]..=b"2261").contains(&&text[..4]);
            return if near { *seen } else { *seen | Seen::DISTANT };
        }
    }
    match mark.respell(text, scratch).filter(|text| is_number(text)) {
        Some(number) if is_code(number) => Seen::OPAQUE,
        Some(number) => Seen::number(number),
        None => Seen::STRING,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Text,
    Number,
    Bool,
    Other,
}

/// Builds one column from cells.
pub(super) struct CellColumn {
    pub builder: ColumnBuilder,
    data_type: DataType,
    class: Class,
    pub declared: bool,
    unescaped: Vec<u8>,
    respelled: Vec<u8>,
}

impl CellColumn {
    pub fn new(field: &Field, declared: bool) -> Result<Self, ValueError> {
        let data_type = plain_type(field.data_type()).clone();
        let class = match data_type {
            _ if data_type.is_string() || shardmill_values::is_binary(&data_type) => Class::Text,
            _ if data_type.is_numeric() => Class::Number,
            DataType::Boolean => Class::Bool,
            _ => Class::Other,
        };
        let builder = ColumnBuilder::new(field)?;
        Ok(Self {
            builder,
            data_type,
            class,
            declared,
            unescaped: Vec::new(),
            respelled: Vec::new(),
        })
    }

    #[inline(always)]
    pub fn push(&mut self, cell: &Cell, table: &Table) -> Result<(), Fault> {
        let verbatim = match (self.class, cell.text) {
            (Class::Text, [_, ..]) => cell.quoting != Quoting::Escaped,
            (Class::Number, [b'0'..=b'9'] | [b'-'..=b'9', .., b'0'..=b'9']) => {
                table.decimal_mark == DecimalMark::Point && !is_code(cell.text)
            }
            _ => false,
        };
        match verbatim && table.null_values.is_empty() {
            true => {
                self.builder.push_text(cell.text).map_err(|error| fault(error.cause, self.declared))
            }
            false => self.push_unusual(cell, table),
        }
    }

    #[inline(never)]
    fn push_unusual(&mut self, cell: &Cell, table: &Table) -> Result<(), Fault> {
        let text = table.dialect.value(cell, &mut self.unescaped);
        let text = if self.class == Class::Text { text } else { text.trim_ascii() };
        let absent =
            text.is_empty() && (self.class != Class::Text || cell.quoting == Quoting::Bare);
        if absent || table.is_null(text) {
            self.builder.push_null();
            return Ok(());
        }
        let text = match self.class {
            Class::Number if is_code(text) && !self.declared => {
                let cause =
                    format!("{:?} would lose its first character as a number", excerpt(text));
                return Err(fault(cause, self.declared));
            }
            Class::Number => (table.decimal_mark.respell(text, &mut self.respelled))
                .ok_or_else(|| fault(unclear_mark(text), self.declared))?,
            Class::Bool if text.len() == 1 && !self.declared => {
                return Err(fault(misfit(text, &self.data_type).cause, self.declared));
            }
            _ => text,
        };
        self.builder.push_text(text).map_err(|error| fault(error.cause, self.declared))
    }
}

#[cold]
fn fault(cause: impl Into<Message>, declared: bool) -> Fault {
    Fault::new(cause, if declared { FIX_ROW } else { WIDEN })
}

#[cold]
fn unclear_mark(text: &[u8]) -> Message {
    let (text, decimal) = (excerpt(text), Setting::Decimal(None));
    message!["{text:?} may hold a thousands separator (", decimal, " names the mark)"]
}
