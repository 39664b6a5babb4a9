//! Bytes in the file's encoding to UTF-8. The encoding is decided once, from the file's opening.
//!
//! `encoding_rs` is called directly, because readers built on it turn damage into U+FFFD.

use std::collections::BTreeSet;
use std::io::Read;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{DecoderResult, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::error::NAME_ENCODING;
use crate::{Fault, Result};

const OPENING_BYTES: usize = 128 << 10;
/// So few bytes that are not UTF-8 may be damage, and are too few to tell an encoding by.
const STRAY_BYTES: usize = 16;
/// How many different letters beyond ASCII the detector needs inside words.
const TELLING_LETTERS: usize = 6;
/// Read beyond what is asked for, to make up for what is held back.
const SPARE_BYTES: usize = 16 << 10;
const LONGEST_STRETCH: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl Encoding {
    /// Takes the labels that browsers take, and Python's spellings of them.
    pub fn named(label: &str) -> Option<Self> {
        let plain = match &*label.to_lowercase().replace("-sig", "") {
            "cp932" => "shift_jis",
            "cp936" => "gbk",
            "cp949" => "euc-kr",
            "cp950" => "big5",
            "cp874" => "windows-874",
            "mac_roman" | "macroman" => "macintosh",
            "mac_cyrillic" => "x-mac-cyrillic",
            other => other,
        }
        .to_owned();
        let spellings = [plain.clone(), plain.replace('_', "-"), plain.replace(['-', '_'], "")];
        let known =
            |label: &String| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        spellings.iter().find_map(known).map(Self)
    }
}

enum State {
    Unread(Option<Encoding>),
    /// Passes through, to be checked in parallel.
    Utf8,
    /// UTF-8 wherever that is valid, and elsewhere this encoding, which has a byte for a character.
    Mixed(&'static encoding_rs::Encoding),
    Other(encoding_rs::Decoder),
}

pub(crate) struct Decoder<R> {
    source: R,
    state: State,
    /// The start of a stretch whose end has not been read.
    held: Vec<u8>,
    read_bytes: u64,
    pub ended: bool,
    /// The encoding that has been applied although nothing named it.
    pub guessed: Option<&'static str>,
}

impl<R: Read> Decoder<R> {
    pub fn new(source: R, encoding: Option<Encoding>) -> Self {
        let state = State::Unread(encoding);
        Self { source, state, held: vec![], read_bytes: 0, ended: false, guessed: None }
    }

    /// How many bytes of the source the text so far was made of.
    pub fn source_bytes(&self) -> u64 {
        self.read_bytes - self.held.len() as u64
    }

    /// Whether later bytes may have to be decoded. `None` if some have been.
    pub fn may_decode(&self) -> Option<bool> {
        match self.state {
            State::Utf8 => Some(false),
            State::Mixed(_) if self.guessed.is_none() => Some(true),
            _ => None,
        }
    }

    /// Whether a byte that is a line end in ASCII is always one.
    pub fn keeps_line_ends(&self) -> bool {
        !matches!(&self.state, State::Other(decoder) if !decoder.encoding().is_ascii_compatible())
    }

    /// Goes on at the start of another line of the same file.
    pub fn restart(&mut self, source: R) {
        (self.source, self.read_bytes, self.ended) = (source, 0, false);
        self.held.clear();
        if let State::Other(decoder) = &mut self.state {
            *decoder = decoder.encoding().new_decoder_without_bom_handling();
        }
    }

    /// Appends the text of about `count` more bytes. After a fault, `text` ends where it lies.
    pub fn read(&mut self, count: usize, text: &mut Vec<u8>) -> Result<()> {
        let start = text.len();
        let count =
            if let State::Unread(_) = self.state { OPENING_BYTES } else { count } + SPARE_BYTES;
        text.reserve_exact(self.held.len() + count);
        text.append(&mut self.held);
        let read = self.source.by_ref().take(count as u64).read_to_end(text)?;
        self.read_bytes += read as u64;
        self.ended = read < count;
        if let State::Unread(named) = self.state {
            self.state = self.decide(named, text)?;
        }
        match &mut self.state {
            &mut State::Mixed(other) if !text[start..].is_ascii() => {
                self.read_mixed(other, text, start)
            }
            State::Other(decoder) => {
                let raw = text.split_off(start);
                text.resize(start + 3 * raw.len() + 16, 0);
                let (result, _, written) = decoder.decode_to_utf8_without_replacement(
                    &raw,
                    &mut text[start..],
                    self.ended,
                );
                text.truncate(start + written);
                if result != DecoderResult::InputEmpty {
                    let cause = format!("the text is not valid {}", decoder.encoding().name());
                    return Err(Fault::new(cause, NAME_ENCODING).into());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Removes a byte order mark, which outranks a named encoding.
    fn decide(&mut self, named: Option<Encoding>, opening: &mut Vec<u8>) -> Result<State, Fault> {
        if opening.starts_with(b"\xff\xfe\0\0") || opening.starts_with(b"\0\0\xfe\xff") {
            return Err(Fault::new("the text is UTF-32", |_| "save it as UTF-8".into()));
        }
        let marked = encoding_rs::Encoding::for_bom(opening).map(|(encoding, length)| {
            opening.drain(..length);
            encoding
        });
        let unmarked = match opening[..] {
            [1..=127, 0, 1..=127, 0, ..] => Some(UTF_16LE),
            [0, 1..=127, 0, 1..=127, ..] => Some(UTF_16BE),
            _ => None,
        };
        let encoding = match marked.or(named.map(|named| named.0)).or(unmarked) {
            Some(known) => known,
            None => match detect(opening) {
                single if single.is_single_byte() => return Ok(State::Mixed(single)),
                other => {
                    self.guessed = (other != UTF_8).then(|| other.name());
                    other
                }
            },
        };
        Ok(match encoding == UTF_8 {
            true => State::Utf8,
            false => State::Other(encoding.new_decoder_without_bom_handling()),
        })
    }

    /// Judges each stretch between line ends and quotes alone. No record ends inside one, so it
    /// makes no difference where reading began. What stays invalid is a bad row for the parser.
    fn read_mixed(
        &mut self,
        other: &'static encoding_rs::Encoding,
        text: &mut Vec<u8>,
        start: usize,
    ) {
        let is_end = |byte: &u8| matches!(byte, b'\n' | b'\r' | b'"');
        let ascii = |bytes: &[u8]| bytes.iter().take_while(|byte| byte.is_ascii()).count();
        if !self.ended {
            let unended = text[start..].iter().rposition(is_end).map_or(start, |at| start + at + 1);
            let mut cut = unended + ascii(&text[unended..]);
            if text.len() - cut > LONGEST_STRETCH {
                let last = text[cut..].iter().rposition(|byte| byte.is_ascii() || *byte >= 0xc0);
                cut = last.filter(|&at| at > 0).map_or(text.len(), |at| cut + at);
            }
            self.held = text.split_off(cut);
        }
        if simdutf8::basic::from_utf8(&text[start..]).is_ok() {
            return;
        }
        for stretch in text.split_off(start).split_inclusive(is_end) {
            if is_in(other, stretch) {
                text.extend_from_slice(other.decode_without_bom_handling(stretch).0.as_bytes());
                self.guessed = Some(other.name());
            } else {
                text.extend_from_slice(stretch);
            }
        }
    }
}

fn guess(bytes: &[u8]) -> &'static encoding_rs::Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, false);
    detector.guess(None, Utf8Detection::Deny)
}

/// Windows-1252 also for ASCII, and wherever the detector has too few letters to go by: it takes
/// `£5` for Polish.
fn detect(opening: &[u8]) -> &'static encoding_rs::Encoding {
    let (good, bad) = utf8_counts(opening);
    if good > 0 && bad <= 2 * good + STRAY_BYTES || bad > 0 && opening.contains(&0) {
        return UTF_8;
    }
    let is_in_word = |three: &&[u8]| {
        !three[1].is_ascii() && three.iter().all(|it| it.is_ascii_alphabetic() || !it.is_ascii())
    };
    let letters = || BTreeSet::from_iter(opening.windows(3).filter(is_in_word).map(|it| it[1]));
    if bad > STRAY_BYTES && letters().len() >= TELLING_LETTERS {
        guess(opening)
    } else {
        WINDOWS_1252
    }
}

/// Whether a stretch is in the file's other encoding. Windows-1252 may have been chosen for want of
/// evidence, so it takes neither a stretch that is partly UTF-8 nor a word of another script.
fn is_in(other: &'static encoding_rs::Encoding, stretch: &[u8]) -> bool {
    let (good, bad) = utf8_counts(stretch);
    let is_word = |run: &[u8]| run.iter().all(|&byte| byte > 0xa0) && run[0] != run[1];
    let is_western =
        || stretch.windows(4).position(is_word).is_none_or(|at| guess(&stretch[at..]) == other);
    bad > 0 && (other != WINDOWS_1252 || good == 0 && is_western())
}

/// How many characters beyond ASCII are surely UTF-8, and how many are not UTF-8. A Windows-1252
/// letter before closing punctuation, as in `Fuß“`, is valid by chance, and counts as neither.
fn utf8_counts(bytes: &[u8]) -> (usize, usize) {
    let is_sure = |char: &char| {
        let (mut buffer, closing) = ([0; 4], b"\x85\x91\x92\x93\x94\x96\x97\xa0\xab\xbb");
        match *char.encode_utf8(&mut buffer).as_bytes() {
            [0xc2 | 0xc3 | 0xe2, ..] => true,
            [_, .., last] => !closing.contains(&last),
            _ => false,
        }
    };
    match simdutf8::basic::from_utf8(bytes) {
        Ok(text) => (usize::from(!text.is_ascii()), 0),
        Err(_) => bytes.utf8_chunks().fold((0, 0), |(good, bad), chunk| {
            let own = chunk.valid().chars().filter(is_sure).count();
            (good + own, bad + usize::from(!chunk.invalid().is_empty()))
        }),
    }
}
