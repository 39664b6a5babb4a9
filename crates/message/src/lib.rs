//! Errors and warnings as data: text, and the settings that their remedies name.
//!
//! The command calls a setting `--overwrite`, and Python `overwrite=True`. So a [`Message`] has no
//! `Display`: each front end words it with [`Message::worded`].

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Something that the user can pass, with the value that the remedy suggests.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Setting {
    Append,
    Bos,
    ChatColumn,
    Comment,
    /// With a decimal mark.
    Decimal(Option<char>),
    Delimiter,
    /// With a version of a Delta table.
    DeltaVersion(Option<u64>),
    DropNulls,
    /// With a column and its encoding, or with neither.
    Encoding(Option<(String, String)>),
    Eos,
    Escape,
    EscapeFormulas,
    Executor,
    /// With the key under which JSON rows lie.
    Field(Option<String>),
    FileColumn,
    /// With the column to fill.
    Fill(String),
    ForbidNulls,
    ImageColumn,
    /// The way to count a dataset's rows.
    Indexed,
    IndexPath,
    InferAll,
    /// With a format's name.
    InputFormat(Option<String>),
    /// Declares this column as `json`.
    JsonColumn(String),
    KeepBlankRows,
    KeepNulls,
    MaxFileSize,
    /// With a number of mebibytes.
    Memory(Option<usize>),
    NaturalOrder,
    NoEos,
    NoHeader,
    NoQuote,
    NullValue,
    OutputFormat,
    Overwrite,
    Pad,
    Part,
    Quote,
    Resume,
    Schema,
    ScratchDir,
    Select,
    ShardSize,
    SkipBadRows,
    SkipLines,
    Template,
    TextColumn,
    TextEncoding,
    Threads,
    Tokenize,
    TokenizeChat,
    /// With the name of a type.
    TokenType(String),
    /// The `version` of a Python function.
    Version,
    /// With an expression.
    Where(String),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Segment {
    Text(String),
    Setting(Setting),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Message(Vec<Segment>);

/// Joins format strings, settings and other messages.
///
/// ```
/// # use shardmill_message::{Setting, message};
/// let out = "out/";
/// let message = message!["{out} is not empty; pass ", Setting::Overwrite];
/// assert_eq!(message.worded(|_| "-f".into()), "out/ is not empty; pass -f");
/// ```
#[macro_export]
macro_rules! message {
    (@part $text:literal) => { format!($text) };
    (@part $other:expr) => { $other };
    ($($part:expr),+ $(,)?) => { $crate::Message::default()$(.and($crate::message!(@part $part)))+ };
}

impl Message {
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        for segment in more.into().0 {
            match (self.0.last_mut(), segment) {
                (Some(Segment::Text(last)), Segment::Text(text)) => last.push_str(&text),
                (_, segment) => self.0.push(segment),
            }
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn starts_with(&self, prefix: &str) -> bool {
        matches!(self.0.first(), Some(Segment::Text(text)) if text.starts_with(prefix))
    }

    /// Adds a sentence, after a full stop.
    pub fn and_sentence(mut self, sentence: impl Into<Self>) -> Self {
        if let Some(Segment::Text(last)) = self.0.last_mut() {
            last.truncate(last.trim_end_matches('.').len());
        }
        if self.is_empty() { sentence.into() } else { self.and(". ").and(sentence) }
    }

    /// The text, with each setting as `spell` gives it.
    pub fn worded(&self, spell: impl Fn(&Setting) -> String) -> String {
        let word = |segment: &Segment| match segment {
            Segment::Text(text) => text.clone(),
            Segment::Setting(setting) => spell(setting),
        };
        self.0.iter().map(word).collect()
    }
}

impl<T: Display> From<T> for Message {
    fn from(text: T) -> Self {
        let text = Some(text.to_string()).filter(|text| !text.is_empty());
        Self(text.into_iter().map(Segment::Text).collect())
    }
}

impl From<Setting> for Message {
    fn from(setting: Setting) -> Self {
        Self(vec![Segment::Setting(setting)])
    }
}
