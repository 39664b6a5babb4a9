//! Errors, sorted by what the caller can do about them.

use std::fmt::Display;
use std::io;
use std::time::Duration;

pub(crate) const CHECK_PERMISSIONS: &str = "check the credentials and what they may do";

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    NotFound,
    Exists,
    /// The file is no longer the version that was asked for.
    Changed,
    Denied,
    /// The bucket or repository is missing, which must never pass for one missing file.
    NoBucket,
    /// A wrong URL, option or range.
    Invalid,
    Unsupported,
    /// Anything else: every attempt failed, the disk is full.
    Failed,
}

/// Says the place, the cause and the remedy, and never a secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    kind: ErrorKind,
    message: String,
}

impl StoreError {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the store knows who is asking, and does not allow this one thing.
    pub(crate) fn lacks_permission(&self) -> bool {
        self.message.contains(CHECK_PERMISSIONS)
    }

    /// Adds to a refusal the permission that was missing.
    pub(crate) fn needing(mut self, permission: &str) -> Self {
        if self.lacks_permission() {
            self.message += &format!(" (shardmill must be allowed to {permission})");
        }
        self
    }
}

impl From<StoreError> for io::Error {
    fn from(error: StoreError) -> Self {
        let kind = match error.kind {
            ErrorKind::NotFound | ErrorKind::NoBucket => io::ErrorKind::NotFound,
            ErrorKind::Exists => io::ErrorKind::AlreadyExists,
            ErrorKind::Denied => io::ErrorKind::PermissionDenied,
            ErrorKind::Invalid => io::ErrorKind::InvalidInput,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::Changed | ErrorKind::Failed => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

pub(crate) type Attempt<T> = Result<T, Fault>;

/// An error that does not know its place yet.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub(crate) kind: ErrorKind,
    pub(crate) cause: String,
    pub(crate) retry: Retry,
    /// Whether a server has said so, as opposed to a connection that failed.
    pub(crate) is_reply: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Retry {
    Never,
    /// No sooner than this.
    After(Duration),
    /// No connection was made: an outage, or a wrong address if the store has never answered.
    Unreachable,
}

impl Fault {
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), retry: Retry::Never, is_reply: false }
    }

    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, cause)
    }

    pub(crate) fn transient(cause: impl Into<String>) -> Self {
        Self { retry: Retry::After(Duration::ZERO), ..Self::new(ErrorKind::Failed, cause) }
    }

    pub(crate) fn not_found() -> Self {
        Self::new(ErrorKind::NotFound, "no such file; check the path")
    }

    pub(crate) fn exists() -> Self {
        Self::new(ErrorKind::Exists, "it already exists; remove it, or choose another name")
    }

    pub(crate) fn changed() -> Self {
        let cause = "it changed while it was in use; run again once nothing else writes to it";
        Self::new(ErrorKind::Changed, cause)
    }

    pub(crate) fn at(self, place: impl Display) -> StoreError {
        // Names and servers' messages must not be able to drive a terminal.
        let text = format!("{place}: {}", self.cause);
        let message = text.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect();
        StoreError { kind: self.kind, message }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Io;
        let (kind, remedy) = match error.kind() {
            Io::NotFound => return Self::not_found(),
            Io::PermissionDenied => (ErrorKind::Denied, "check its owner and permissions"),
            Io::ReadOnlyFilesystem => (ErrorKind::Denied, "write to another file system"),
            Io::StorageFull | Io::QuotaExceeded | Io::FileTooLarge => {
                (ErrorKind::Failed, "free some space, or write somewhere else")
            }
            Io::NotADirectory | Io::AlreadyExists => {
                (ErrorKind::Invalid, "a file stands where the path needs a folder")
            }
            Io::InvalidFilename | Io::InvalidInput | Io::IsADirectory => {
                (ErrorKind::Invalid, "check the path")
            }
            _ => (ErrorKind::Failed, "check the file system and run again"),
        };
        Self::new(kind, format!("{error}; {remedy}"))
    }
}
