//! One error type, sorted by what the user can do about it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardmill_delta::DeltaError;
use shardmill_mds::MdsError;
use shardmill_message::{Message, Setting, message};
use shardmill_store::{self as store, StoreError};
use shardmill_values::ValueError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Change an option.
    Usage,
    /// Mend the data. Running again gives the same error.
    Data,
    NotFound,
    Exists,
    Denied,
    /// The store or the disk failed. Running again may work.
    Store,
    Interrupted,
    /// The user's own code failed; see [`Error::raised`].
    Raised,
    /// A panic: a bug, or a third-party decoder that met a damaged file.
    Internal,
}

impl ErrorKind {
    /// Whether the file that was being read may be the cause.
    pub fn may_be_bad_data(self) -> bool {
        matches!(self, Self::Data | Self::Internal)
    }
}

type Exception = dyn std::error::Error + Send + Sync;

#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Message,
    raised: Option<Arc<Exception>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<Message>) -> Self {
        Self { kind, message: message.into(), raised: None }
    }

    pub fn usage(message: impl Into<Message>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn data(message: impl Into<Message>) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    /// Carries an exception of the user's code through the engine, to be raised again as itself.
    pub fn carrying(kind: ErrorKind, exception: impl Into<Box<Exception>>) -> Self {
        Self { kind, message: Message::default(), raised: Some(exception.into().into()) }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn raised(&self) -> Option<&Exception> {
        self.raised.as_deref()
    }

    /// The message, which for a carried exception is only what the engine has added.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// The carried exception and the message, with each setting as `spell` gives it.
    pub fn worded(&self, spell: impl Fn(&Setting) -> String) -> String {
        let exception = self.raised.as_ref().map(|exception| format!("{exception} "));
        exception.unwrap_or_default() + &self.message.worded(spell)
    }

    pub fn map_message(self, change: impl FnOnce(Message) -> Message) -> Self {
        Self { message: change(self.message), ..self }
    }

    /// Puts the place first. The store's errors name theirs already.
    pub fn at(self, place: impl fmt::Display) -> Self {
        let kind = self.kind;
        self.map_message(|message| match kind {
            ErrorKind::Raised if message.is_empty() => message!["while reading {place}"],
            _ if !kind.may_be_bad_data() => message,
            _ if message.starts_with("column ") => message!["{place}, ", message],
            _ if message.starts_with("line ") => message!["{place} ", message],
            _ => message!["{place}: ", message],
        })
    }

    pub(crate) fn with_remedy(self, remedy: impl Into<Message>) -> Self {
        self.map_message(|cause| message![cause, "; ", remedy.into()])
    }

    /// Adds a sentence, such as what became of the output.
    pub fn noting(self, note: impl Into<Message>) -> Self {
        self.map_message(|message| message.and_sentence(note))
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }
}

/// Shows settings by their Rust names. Text for a user takes [`Error::message`] or
/// [`Error::worded`], never `{error}`.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.worded(|setting| format!("{setting:?}")))
    }
}

impl std::error::Error for Error {}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = match error.kind() {
            store::ErrorKind::NotFound | store::ErrorKind::NoBucket => ErrorKind::NotFound,
            store::ErrorKind::Exists => ErrorKind::Exists,
            store::ErrorKind::Denied => ErrorKind::Denied,
            store::ErrorKind::Invalid => ErrorKind::Usage,
            _ => ErrorKind::Store,
        };
        Self::new(kind, error)
    }
}

/// Readers pass our own errors through `io::Read`; any other comes from a decoder.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.downcast::<StoreError>() {
            Ok(error) => error.into(),
            Err(error) => error.downcast::<Self>().unwrap_or_else(Self::data),
        }
    }
}

impl From<MdsError> for Error {
    fn from(error: MdsError) -> Self {
        match error.column {
            Some(column) => Self::data(message!["column {column:?}: ", error.cause]),
            None => Self::data(error.cause),
        }
    }
}

impl From<DeltaError> for Error {
    fn from(error: DeltaError) -> Self {
        match error {
            DeltaError::Store(error) => error.into(),
            DeltaError::Unsupported(feature) => Self::data(format!(
                "this Delta table uses what shardmill cannot read ({feature}); read it with Spark \
                 or deltalake, and pass the rows to shardmill.spark or sm.from_arrow"
            )),
            DeltaError::Log(cause) => Self::data(format!(
                "the Delta table cannot be read ({}); check that all of its folder is there",
                cause.trim_end_matches('.')
            )),
        }
    }
}

macro_rules! data_errors {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::data(error)
            }
        }
    )*};
}

data_errors!(
    ValueError,
    arrow_schema::ArrowError,
    parquet::errors::ParquetError,
    serde_json::Error
);
