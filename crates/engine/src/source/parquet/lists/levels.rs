//! A page's repetition and definition levels, as runs.

use bytes::{Buf, Bytes};
use parquet::basic::Encoding;
use parquet::column::page::Page;

/// Levels in Parquet's mix of runs and packed groups of eight.
#[derive(Clone, Default)]
pub(super) struct Levels {
    bytes: Bytes,
    width: usize,
    /// The levels that the page has yet to give.
    left: usize,
    run: (u8, usize),
    /// The rest of a packed group, lowest bits first, and how many levels that is.
    group: (u32, usize),
    groups_to_come: usize,
}

impl Levels {
    fn new(bytes: Bytes, highest: u8, count: u32) -> Self {
        let width = (u8::BITS - highest.leading_zeros()) as usize;
        Self { bytes, width, left: count as usize, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.left == 0
    }

    /// The next level, and how many of it are sure to follow in a row. `None` if there is none.
    pub fn peek(&mut self) -> Option<(u8, usize)> {
        while self.run.1 == 0 {
            if let (bits, count @ 1..) = self.group {
                self.run = ((bits & !(u32::MAX << self.width)) as u8, 1);
                self.group = (bits >> self.width, count - 1);
            } else if self.groups_to_come > 0 {
                // Some writers cut the last group short.
                let length = self.width.min(self.bytes.len());
                let bits = self.bytes.try_get_uint_le(length.max(1)).ok()?;
                self.group = (bits as u32, 8 * length / self.width);
                self.groups_to_come -= 1;
            } else {
                match varint(&mut self.bytes)? {
                    header if header & 1 == 1 => self.groups_to_come = header >> 1,
                    header => self.run = (self.bytes.try_get_u8().ok()?, header >> 1),
                }
            }
        }
        Some((self.run.0, self.run.1.min(self.left)))
    }

    /// Passes at most as many as [`Self::peek`] has promised.
    pub fn pass(&mut self, count: usize) {
        self.run.1 -= count;
        self.left -= count;
    }

    fn count(mut self, wanted: u8) -> Option<u32> {
        let mut found = 0;
        while !self.is_empty() {
            let (level, count) = self.peek()?;
            found += if level == wanted { count } else { 0 };
            self.pass(count);
        }
        Some(found as u32)
    }
}

pub(super) fn varint(bytes: &mut Bytes) -> Option<usize> {
    let length = 1 + bytes.iter().take(5).position(|&byte| byte < 0x80)?;
    let digits = bytes[..length].iter();
    let number = digits.rfold(0, |number, &byte| number << 7 | usize::from(byte & 0x7f));
    bytes.advance(length);
    Some(number)
}

/// Divides a data page into repetitions, definitions, and a page of a flat column without nulls.
pub(super) fn strip(page: Page, highest: u8) -> Option<(Levels, Levels, Page)> {
    let (count, encoding, mut buf) = (page.num_values(), page.encoding(), page.buffer().clone());
    let mut front = |length: Option<u32>| {
        let length = length.or_else(|| buf.try_get_u32_le().ok())? as usize;
        (length <= buf.len()).then(|| buf.split_to(length))
    };
    let (repetitions, definitions) = match page {
        Page::DataPage {
            rep_level_encoding: Encoding::RLE,
            def_level_encoding: Encoding::RLE,
            ..
        } => (front(None)?, front(None)?),
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            (front(Some(rep_levels_byte_len))?, front(Some(def_levels_byte_len))?)
        }
        _ => return None,
    };
    let definitions = Levels::new(definitions, highest, count);
    let values = without_levels(buf, definitions.clone().count(highest)?, encoding);
    Some((Levels::new(repetitions, 1, count), definitions, values))
}

pub(super) fn without_levels(buf: Bytes, num_values: u32, encoding: Encoding) -> Page {
    Page::DataPage {
        buf,
        num_values,
        encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    }
}
