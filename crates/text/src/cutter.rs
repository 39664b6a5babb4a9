//! Cuts chunks from any place of a file, so that several threads can cut one file.
//!
//! A chunk ends with the last record that is whole within a window from its start. One thread guesses
//! that end from the window's last bytes and goes on from there, while another reads all of the window
//! and finds the true end. A wrong guess costs time, and never changes a chunk.

use bytes::Bytes;

use crate::chunks::Layout;
use crate::{Chunk, lines};

/// How much of a window's end is looked at first.
const TAIL_BYTES: usize = 4 << 10;

/// Gives the chunks that [`crate::Chunks`] gives, other than a file's first and last.
#[derive(Clone)]
pub struct Cutter {
    pub(crate) layout: Layout,
    pub(crate) newline: u8,
    pub(crate) window: usize,
    /// Whether text that is not UTF-8 would be decoded as something else.
    pub(crate) decodes: bool,
}

impl Cutter {
    pub fn window_bytes(&self) -> usize {
        self.window
    }

    /// The likely length of the chunk in a window, whose last bytes `tail` reads. `None` if no
    /// record ends there.
    pub fn guess<E>(
        &self,
        mut tail: impl FnMut(usize) -> Result<Bytes, E>,
    ) -> Result<Option<usize>, E> {
        let mut length = TAIL_BYTES;
        while length < self.window {
            let text = tail(length)?;
            let end = match &self.layout {
                Layout::Csv(table) => table.likely_record_end(&text),
                _ => self.last_record_end(&text),
            };
            if let Some(end) = end {
                return Ok(Some(self.window - length + end));
            }
            length *= 4;
        }
        Ok(self.last_record_end(&tail(self.window)?))
    }

    /// The chunk in a window that starts where a record does, to be put [`Chunk::on_line`]. `None`
    /// if only [`crate::Chunks`] can cut it, because its record is longer or it must be decoded.
    pub fn cut(&self, mut window: Bytes) -> Option<Chunk> {
        window.truncate(self.last_record_end(&window)?);
        if self.decodes && simdutf8::basic::from_utf8(&window).is_err() {
            return None;
        }
        let Self { layout, newline, .. } = self.clone();
        let lines = lines::count(&window, newline);
        Some(Chunk { text: window, line: 1, lines, newline, layout, first: false, last: false })
    }

    fn last_record_end(&self, text: &[u8]) -> Option<usize> {
        self.layout.last_record_end(text, self.newline, true)
    }
}
