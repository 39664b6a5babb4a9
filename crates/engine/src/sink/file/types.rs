//! Puts other types in the place of those that a format cannot store as they are.

use arrow_array::ArrayRef;
use arrow_schema::Field;
use shardmill_values::{ValueError, cast_exact};

use crate::{Error, Result, Setting, message};

/// `first_row` is the number of the array's first row in the output.
pub(super) fn cast(array: &ArrayRef, to: &Field, first_row: u64) -> Result<ArrayRef> {
    cast_exact(array, to.data_type()).map_err(|error| in_column(error, to, first_row))
}

pub(super) fn in_column(error: ValueError, column: &Field, first_row: u64) -> Error {
    let named = Error::data(message![
        format!("column {:?}: {error}; mend it, or pass ", column.name()),
        Setting::Select,
        " to leave the column out"
    ]);
    match error.row {
        Some(row) => named.at(format_args!("row {}", first_row + row as u64 + 1)),
        None => named,
    }
}
