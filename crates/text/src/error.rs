//! What is wrong with a file, where, and what to do about it.

use std::io;

use shardmill_message::{Message, Setting, message};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    Fault(Fault),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// A function, so that a skipped row does not pay for a remedy that is never shown.
type Remedy = fn(&Fault) -> Message;

/// A problem in the text. The caller puts the file's name before its message.
#[derive(Clone, Debug)]
pub struct Fault {
    pub line: u64,
    pub column: Option<String>,
    pub cause: Message,
    pub remedy: Remedy,
}

pub(crate) const FIX_ROW: Remedy = |_| message!["fix the row, or pass ", Setting::SkipBadRows];
pub(crate) const WIDEN: Remedy = |_| {
    message!["pass ", Setting::InferAll, " to choose the columns and types from all the data"]
        .and(message![", declare them with ", Setting::Schema, ", or pass ", Setting::SkipBadRows])
};
/// A row with a new key is sound, so skipping it is no remedy.
pub(crate) const NEW_KEY: Remedy = |fault| {
    let otherwise = match &fault.column {
        Some(column) => {
            message![Setting::JsonColumn(column.clone()), " to keep the values as they are written"]
        }
        None => message![Setting::Schema, " to add it, or ", Setting::Select, " to leave it out"],
    };
    message!["pass ", Setting::InferAll, " to take the keys from all the data, or ", otherwise]
};
pub(crate) const NAME_ENCODING: Remedy =
    |_| message!["name the file's encoding with ", Setting::TextEncoding, ", or save it as UTF-8"];

impl Fault {
    /// The line is set by whoever knows where the record starts.
    pub(crate) fn new(cause: impl Into<Message>, remedy: Remedy) -> Self {
        Self { line: 0, column: None, cause: cause.into(), remedy }
    }

    pub(crate) fn on(self, line: u64) -> Self {
        Self { line, ..self }
    }

    pub(crate) fn in_column(self, name: &str) -> Self {
        Self { column: Some(name.to_owned()), ..self }
    }

    pub(crate) fn too_many_columns() -> Self {
        let cause = format!("there are more than {} columns", crate::MAX_COLUMNS);
        Self::new(cause, |_| "nest the values in fewer columns".into())
    }

    pub fn without_remedy(&self) -> Message {
        let (line, column) = (self.line, self.column.as_ref());
        let column = column.map(|name| format!(", column {name:?}")).unwrap_or_default();
        message!["line {line}{column}: ", self.cause.clone()]
    }

    pub fn message(&self) -> Message {
        message![self.without_remedy(), "; ", (self.remedy)(self)]
    }
}
