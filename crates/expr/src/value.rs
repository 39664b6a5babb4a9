//! What a node gives: a value for each row, or one for all.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum, UInt32Array, new_null_array};
use arrow_schema::{DataType, Field};
use arrow_select::take::take;
use shardmill_values::{cast_exact, is_json, json_field, plain_type};

use crate::error::Result;
use crate::nested;
use crate::tree::wrong_type;

#[derive(Clone)]
pub struct Value {
    /// Never a dictionary.
    pub array: ArrayRef,
    /// Whether the array holds one value for all rows.
    pub is_constant: bool,
    /// Whether its strings are JSON documents, which take their type from their use.
    pub is_json: bool,
}

impl Datum for Value {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_constant)
    }
}

impl Value {
    pub fn new(array: ArrayRef, is_constant: bool) -> Self {
        Self { array, is_constant, is_json: false }
    }

    pub fn of_field(field: &Field, array: &ArrayRef, is_constant: bool) -> Result<Self> {
        let plain = match plain_type(array.data_type()) {
            DataType::Float16 => &DataType::Float32,
            other => other,
        };
        Ok(Self { array: cast_exact(array, plain)?, is_constant, is_json: is_json(field) })
    }

    /// Another array for the same rows.
    pub fn with(&self, array: ArrayRef) -> Self {
        Self::new(array, self.is_constant)
    }

    pub fn data_type(&self) -> &DataType {
        self.array.data_type()
    }

    pub fn spread(&self, rows: usize) -> Result<ArrayRef> {
        match self.is_constant {
            true => Ok(take(&self.array, &UInt32Array::from(vec![0; rows]), None)?),
            false => Ok(self.array.clone()),
        }
    }

    pub fn truth(&self, rows: usize) -> Result<BooleanArray> {
        match self.data_type() {
            DataType::Boolean => Ok(self.spread(rows)?.as_boolean().clone()),
            DataType::Null => Ok(BooleanArray::new_null(rows)),
            _ if self.is_json => nested::json_as(self, &DataType::Boolean)?.truth(rows),
            other => Err(wrong_type("a condition, such as a comparison,", other)),
        }
    }

    /// The same as views, which cost no copy of the text.
    pub fn text(&self) -> Result<Self> {
        Ok(self.with(match self.data_type() {
            _ if self.is_json => return nested::json_as(self, &DataType::Utf8View),
            DataType::Null => new_null_array(&DataType::Utf8View, self.array.len()),
            text if text.is_string() => arrow_cast::cast(&self.array, &DataType::Utf8View)?,
            other => return Err(wrong_type("text", other)),
        }))
    }

    pub fn into_column(self, name: &str, rows: usize) -> Result<(Field, ArrayRef)> {
        let array = match self.data_type() {
            DataType::Utf8View => cast_exact(&self.spread(rows)?, &DataType::Utf8)?,
            DataType::BinaryView => cast_exact(&self.spread(rows)?, &DataType::Binary)?,
            _ => self.spread(rows)?,
        };
        let field =
            if self.is_json { json_field(name) } else { Field::new(name, DataType::Null, true) };
        Ok((field.with_data_type(array.data_type().clone()), array))
    }
}

impl From<BooleanArray> for Value {
    fn from(truth: BooleanArray) -> Self {
        Self::new(Arc::new(truth), false)
    }
}
