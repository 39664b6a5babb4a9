//! Bytes in the file's encoding to UTF-8. UTF-8 itself passes through, to be checked in parallel.

use std::io::{self, Read};

use encoding_rs::{DecoderResult, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::error::NAME_ENCODING;
use crate::{Fault, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl Encoding {
    /// Takes the labels that browsers take, and Python's spellings of them.
    pub fn named(label: &str) -> Option<Self> {
        let plain = label.to_lowercase().replace("-sig", "");
        let spellings = [plain.clone(), plain.replace('_', "-"), plain.replace(['-', '_'], "")];
        let known =
            |label: &String| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        spellings.iter().find_map(known).map(Self)
    }
}

enum State {
    Unread(Option<Encoding>),
    /// Nothing so far tells UTF-8 from Windows-1252.
    Ascii,
    Utf8,
    Other(encoding_rs::Decoder),
}

pub(crate) struct Decoder<R> {
    source: R,
    state: State,
    pub ended: bool,
    pub guessed_windows_1252: bool,
}

impl<R: Read> Decoder<R> {
    pub fn new(source: R, encoding: Option<Encoding>) -> Self {
        Self { source, state: State::Unread(encoding), ended: false, guessed_windows_1252: false }
    }

    /// Whether a byte that is a line end in ASCII is always one.
    pub fn keeps_line_ends(&self) -> bool {
        !matches!(&self.state, State::Other(decoder) if !decoder.encoding().is_ascii_compatible())
    }

    /// Goes on at the start of another line of the same file.
    pub fn restart(&mut self, source: R) {
        (self.source, self.ended) = (source, false);
        if let State::Other(decoder) = &mut self.state {
            *decoder = decoder.encoding().new_decoder_without_bom_handling();
        }
    }

    /// Appends the text of about `count` more bytes. After a fault, `text` ends where it lies.
    pub fn read(&mut self, count: usize, text: &mut Vec<u8>) -> Result<()> {
        let start = text.len();
        self.read_raw(count.max(4), text)?;
        if let State::Unread(named) = self.state {
            self.state = opening_state(named, text)?;
        }
        if matches!(self.state, State::Ascii) && !text[start..].is_ascii() {
            // The evidence may be a character that the end of this read cut in two.
            self.read_raw(4096, text)?;
            self.state = State::Utf8;
            if !is_mostly_utf8(&text[start..]) {
                if let Some(at) = foreign_word(&text[start..]) {
                    text.truncate(start + at);
                    let cause = "the text is neither UTF-8, UTF-16 nor Windows-1252";
                    return Err(Fault::new(cause, NAME_ENCODING).into());
                }
                self.state = State::Other(WINDOWS_1252.new_decoder_without_bom_handling());
                self.guessed_windows_1252 = true;
            }
        }
        let State::Other(decoder) = &mut self.state else { return Ok(()) };
        let raw = text.split_off(start);
        if self.guessed_windows_1252 && !raw.is_ascii() && is_mostly_utf8(&raw) {
            let cause = "the file starts as Windows-1252 and turns into UTF-8 below this line";
            return Err(Fault::new(cause, NAME_ENCODING).into());
        }
        text.resize(start + 3 * raw.len() + 16, 0);
        let (result, _, written) =
            decoder.decode_to_utf8_without_replacement(&raw, &mut text[start..], self.ended);
        text.truncate(start + written);
        if result != DecoderResult::InputEmpty {
            let cause = format!("the text is not valid {}", decoder.encoding().name());
            return Err(Fault::new(cause, NAME_ENCODING).into());
        }
        Ok(())
    }

    fn read_raw(&mut self, count: usize, out: &mut Vec<u8>) -> io::Result<()> {
        if !self.ended {
            out.reserve_exact(count);
            self.ended = self.source.by_ref().take(count as u64).read_to_end(out)? < count;
        }
        Ok(())
    }
}

/// Removes a byte order mark, which outranks a named encoding.
fn opening_state(named: Option<Encoding>, head: &mut Vec<u8>) -> Result<State, Fault> {
    if head.starts_with(b"\xff\xfe\0\0") || head.starts_with(b"\0\0\xfe\xff") {
        return Err(Fault::new("the text is UTF-32", || "save it as UTF-8".into()));
    }
    let marked = encoding_rs::Encoding::for_bom(head).map(|(encoding, length)| {
        head.drain(..length);
        encoding
    });
    let unmarked = match head[..] {
        [1..=127, 0, 1..=127, 0, ..] => Some(UTF_16LE),
        [0, 1..=127, 0, 1..=127, ..] => Some(UTF_16BE),
        _ => None,
    };
    Ok(match marked.or(named.map(|named| named.0)).or(unmarked) {
        None => State::Ascii,
        Some(encoding) if encoding == UTF_8 => State::Utf8,
        Some(encoding) => State::Other(encoding.new_decoder_without_bom_handling()),
    })
}

/// Other encodings seldom form UTF-8 characters, so a few bad bytes among good ones are damage.
fn is_mostly_utf8(bytes: &[u8]) -> bool {
    if simdutf8::basic::from_utf8(bytes).is_ok() {
        return true;
    }
    let (mut good, mut bad) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        good += chunk.valid().bytes().filter(|&byte| byte >= 0xc0).count();
        bad += usize::from(!chunk.invalid().is_empty());
    }
    good >= bad
}

/// Western languages set accented letters among plain ones; other scripts fill whole words.
fn foreign_word(bytes: &[u8]) -> Option<usize> {
    let unassigned = |byte: &u8| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d);
    let word = |run: &[u8]| run.iter().all(|&byte| byte >= 0xa1) && run[0] != run[1];
    bytes.iter().position(unassigned).or_else(|| bytes.windows(4).position(word))
}
