//! Puts other types in the place of those that a format cannot store as they are.

use arrow_array::ArrayRef;
use arrow_schema::Field;
use shardmill_values::{ValueError, cast_exact};

pub(super) use crate::retype::{retyped, retyped_schema};
use crate::{Error, Result};

/// `first_row` is the number of the array's first row in the output.
pub(super) fn cast(array: &ArrayRef, to: &Field, first_row: u64) -> Result<ArrayRef> {
    cast_exact(array, to.data_type()).map_err(|error| blame(error, to, first_row))
}

pub(super) fn blame(error: ValueError, column: &Field, first_row: u64) -> Error {
    let named = Error::data(format!(
        "column {:?}: {error}; mend it, or pass --select to leave the column out",
        column.name()
    ));
    match error.row {
        Some(row) => named.at(format_args!("row {}", first_row + row as u64 + 1)),
        None => named,
    }
}
