//! What the log of a Delta Lake table says, read through `delta_kernel`: the table's columns, its
//! files, and the rows that are deleted from them. The engine reads the files themselves.
//!
//! Everything here blocks, so none of it may be called from async code.

mod adapter;
mod columns;
mod deletions;
mod error;
mod table;

pub use columns::Columns;
pub use deletions::{DeletedRows, DeletionVector};
pub use error::{DeltaError, Result};
pub use table::{DataFile, DataPath, LOG_FOLDER, Table};
