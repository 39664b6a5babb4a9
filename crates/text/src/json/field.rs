//! Keeps only the rows that JSON objects hold under one key, without holding an object whole.

use shardmill_message::{Setting, message};
use shardmill_values::excerpt;
use shardmill_values::json::Scanner;

use crate::Fault;

const SHOWN_KEYS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// In a key of an outermost object, or between such objects.
    Key,
    OtherValue,
    /// Before the value of the wanted key.
    Wanted,
    List,
    /// In a wanted value that is itself a row.
    Row,
}

pub(crate) struct FieldFilter {
    wanted: String,
    place: Place,
    depth: usize,
    quoted: bool,
    escaped: bool,
    /// The current key with its quotes, cut short where it cannot be the wanted one.
    key: Vec<u8>,
    /// The first keys of the current object, until the wanted one is found.
    others: Option<Vec<String>>,
    /// Takes the value of the current key, where that key and a dot start the wanted one.
    inner: Option<Box<Self>>,
}

fn misplaced(cause: String) -> Fault {
    Fault::new(cause, |_| message!["check ", Setting::Field(None), ", or leave it out"])
}

impl FieldFilter {
    pub fn new(wanted: &str) -> Self {
        let (depth, quoted, escaped, key, others, inner) = Default::default();
        Self {
            wanted: wanted.into(),
            place: Place::Key,
            depth,
            quoted,
            escaped,
            key,
            others,
            inner,
        }
    }

    /// Reduces `text[start..]` to the rows, one after another, and to the line ends that number
    /// them. After a fault, `text` ends where it lies.
    pub fn apply(&mut self, text: &mut Vec<u8>, start: usize, ended: bool) -> Result<(), Fault> {
        let (mut at, mut kept) = (start, start);
        while let Some(&byte) = text.get(at) {
            if self.quoted && !self.escaped && self.place != Place::Key {
                let plain = memchr::memchr2(b'"', b'\\', &text[at..]).unwrap_or(text.len() - at);
                if matches!(self.place, Place::List | Place::Row) {
                    text.copy_within(at..at + plain, kept);
                    kept += plain;
                }
                at += plain;
                if plain > 0 {
                    continue;
                }
            }
            if let Some(byte) = self.step(byte).inspect_err(|_| text.truncate(kept))? {
                text[kept] = byte;
                kept += 1;
            }
            at += 1;
        }
        text.truncate(kept);
        if ended && self.depth > 0 {
            let remedy = |_: &Fault| "copy or write the file again".into();
            return Err(Fault::new("the file ends before its object's closing bracket", remedy));
        }
        Ok(())
    }

    /// What stands for `byte` among the rows.
    fn step(&mut self, byte: u8) -> Result<Option<u8>, Fault> {
        if let Some(inner) = &mut self.inner {
            if inner.depth > 0 || byte == b'{' || byte.is_ascii_whitespace() {
                self.others.take_if(|_| byte == b'{');
                let kept = inner.step(byte);
                self.inner.take_if(|inner| inner.depth == 0 && !byte.is_ascii_whitespace());
                return kept;
            }
            self.inner = None;
        }
        let in_rows = matches!(self.place, Place::List | Place::Row);
        if self.quoted || (byte == b'"' && self.depth > 0 && self.place != Place::Wanted) {
            self.quoted ^= byte == b'"' && !self.escaped;
            self.escaped = byte == b'\\' && !self.escaped;
            if self.place == Place::Key && self.key.len() < 64 + 6 * self.wanted.len() {
                self.key.push(byte);
            }
            return Ok(in_rows.then_some(byte));
        }
        match (self.place, self.depth, byte) {
            (.., b'\n' | b'\r') => return Ok(Some(byte)),
            (.., b' ' | b'\t') => {}
            (_, 0, b'{') => (self.depth, self.others) = (1, Some(Vec::new())),
            (_, 0, _) => {
                return Err(misplaced("the file holds something other than JSON objects".into()));
            }
            (Place::Wanted, _, b'[') => (self.place, self.depth) = (Place::List, 2),
            (Place::Wanted, _, b'{') => {
                (self.place, self.depth) = (Place::Row, 2);
                return Ok(Some(byte));
            }
            (Place::Wanted, ..) => {
                return Err(misplaced(format!("the key {:?} holds no list of rows", self.wanted)));
            }
            (Place::Key, 1, b':') => self.end_key(),
            (_, 1, b',') => self.place = Place::Key,
            (_, 1, b'}' | b']') => {
                (self.place, self.depth) = (Place::Key, 0);
                if let Some(others) = &self.others {
                    let wanted = &self.wanted;
                    return Err(misplaced(format!("there is no key {wanted:?} among {others:?}")));
                }
            }
            (Place::List, 2, b',') => return Ok(Some(b' ')),
            (Place::List | Place::Row, 2, b'}' | b']') => {
                let was_row = self.place == Place::Row;
                (self.place, self.depth) = (Place::OtherValue, 1);
                return Ok(Some(if was_row { byte } else { b' ' }));
            }
            (.., b'{' | b'[') => self.depth += 1,
            (.., b'}' | b']') => self.depth -= 1,
            _ => {}
        }
        Ok(in_rows.then_some(byte))
    }

    fn end_key(&mut self) {
        let (quoted, mut key) = (std::mem::take(&mut self.key), Vec::new());
        if Scanner::new(&quoted).string(&mut key).is_ok() && key == self.wanted.as_bytes() {
            (self.place, self.others) = (Place::Wanted, None);
            return;
        }
        self.place = Place::OtherValue;
        let below =
            self.wanted.as_bytes().strip_prefix(&key[..]).and_then(|it| it.strip_prefix(b"."));
        self.inner = below.map(|below| Self::new(&String::from_utf8_lossy(below)).into());
        if let Some(others) = self.others.as_mut().filter(|others| others.len() < SHOWN_KEYS) {
            others.push(excerpt(&key));
        }
    }
}
