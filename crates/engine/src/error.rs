//! One error type, sorted by what the user can do about it.

use std::fmt;
use std::sync::Arc;

use shardmill_mds::MdsError;
use shardmill_store::{self as store, StoreError};
use shardmill_values::ValueError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
}

type Exception = dyn std::error::Error + Send + Sync;

#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    raised: Option<Arc<Exception>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), raised: None }
    }

    pub fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn data(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    /// Carries an exception of the user's code through the engine, to be raised again as itself.
    pub fn carrying(kind: ErrorKind, exception: impl Into<Box<Exception>>) -> Self {
        Self { kind, message: String::new(), raised: Some(exception.into().into()) }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn raised(&self) -> Option<&Exception> {
        self.raised.as_deref()
    }

    /// The message, which for a carried exception is only what the engine has added.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Puts the place first. The store's errors name theirs already.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = match self.kind {
            ErrorKind::Raised if self.message.is_empty() => format!("while reading {place}"),
            ErrorKind::Data if self.message.starts_with("column ") => {
                format!("{place}, {}", self.message)
            }
            ErrorKind::Data if self.message.starts_with("line ") => {
                format!("{place} {}", self.message)
            }
            ErrorKind::Data => format!("{place}: {}", self.message),
            _ => return self,
        };
        self
    }

    /// Adds a sentence, such as what became of the output.
    pub fn noting(mut self, note: impl fmt::Display) -> Self {
        let stop = if self.message.is_empty() { "" } else { ". " };
        self.message = format!("{}{stop}{note}", self.message.trim_end_matches('.'));
        self
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.raised {
            Some(exception) => write!(f, "{exception} {}", self.message),
            None => f.write_str(&self.message),
        }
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
            Some(column) => Self::data(format!("column {column:?}: {}", error.cause)),
            None => Self::data(error.cause),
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
