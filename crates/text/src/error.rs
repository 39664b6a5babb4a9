//! What is wrong with a file, where, and what to do about it.

use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Fault(#[from] Fault),
}

/// Reads on from the file's name. The alternate form leaves out the remedy.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Fault {
    pub line: u64,
    pub column: Option<String>,
    pub cause: String,
    pub remedy: &'static str,
}

pub(crate) const FIX_ROW: &str = "fix the row, or pass --bad-rows skip";
pub(crate) const WIDEN: &str = "pass --infer-all to choose the columns and types from all the data, \
    declare them with --schema, or pass --bad-rows skip";
pub(crate) const NAME_ENCODING: &str =
    "name the file's encoding with --text-encoding, or save it as UTF-8";

impl Fault {
    /// The line is set by whoever knows where the record starts.
    pub(crate) fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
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
        Self::new(cause, "nest the values in fewer columns")
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "line {}", self.line)?;
        if let Some(column) = &self.column {
            write!(f, ", column {column:?}")?;
        }
        write!(f, ": {}", self.cause)?;
        if f.alternate() { Ok(()) } else { write!(f, "; {}", self.remedy) }
    }
}
