//! A column, as `info` and a dry run show it.

use serde::Serialize;
use shardmill_values::{is_json, type_name};

use crate::classes::class_names;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ColumnInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The MDS encoding.
    pub encoding: Option<String>,
    /// The names that its numbers stand for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub classes: Option<Vec<String>>,
}

impl ColumnInfo {
    pub(crate) fn new(field: &arrow_schema::Field, encoding: Option<String>) -> Self {
        let type_name = if is_json(field) { "json".into() } else { type_name(field.data_type()) };
        Self { name: field.name().clone(), type_name, encoding, classes: class_names(field) }
    }
}
