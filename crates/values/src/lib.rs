//! Arrow values to text and back, and casts between types. Every conversion is exact or fails.
//!
//! MDS cells, JSON Lines and CSV all spell values through this crate, so they agree.

mod cast;
mod column;
mod compact;
mod decimal;
mod float;
mod integer;
pub mod json;
mod lists;
mod render;
mod spelling;
mod temporal;
mod unify;
mod views;
mod weight;

pub use cast::{cast_exact, cast_field};
pub use column::{ColumnBuilder, RowBuilder, misfit};
pub use compact::compacted;
pub use float::parse as parse_float;
pub use lists::{ListRows, list_item};
pub use render::{ByteRows, Render, RenderRows, python_decimal_renderer, text_renderer};
pub use spelling::parse_field;
pub use temporal::Temporal;
pub use unify::unify;
pub use weight::{array_weight, batch_weight};

use std::collections::HashMap;

use arrow_schema::{ArrowError, DataType, Field, FieldRef};

/// The field metadata key that names an Arrow extension type.
const EXTENSION_NAME: &str = "ARROW:extension:name";
/// The field metadata key that holds an extension type's parameters.
const EXTENSION_METADATA: &str = "ARROW:extension:metadata";
/// The metadata key of a JSON field that stands in for a struct or a list. It holds that type.
pub const TYPED_AS_KEY: &str = "shardmill:typed_as";

/// Why a value cannot be converted.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct ValueError {
    /// The row within the array, where one row is to blame.
    pub row: Option<usize>,
    pub cause: String,
    /// Whether the text is well formed, so that another schema would take it.
    pub misfit: bool,
    /// Whether the misfit is a key that the schema lacks.
    pub new_key: bool,
}

pub type Result<T, E = ValueError> = std::result::Result<T, E>;

impl ValueError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { row: None, cause: cause.into(), misfit: false, new_key: false }
    }

    pub fn misfit(cause: impl Into<String>) -> Self {
        Self { misfit: true, ..Self::new(cause) }
    }

    pub fn at(self, row: usize) -> Self {
        Self { row: Some(row), ..self }
    }
}

impl From<ArrowError> for ValueError {
    fn from(error: ArrowError) -> Self {
        Self::new(error.to_string())
    }
}

/// The index of the first field of each name. Arrow's own lookups search all fields, which in a
/// loop over columns takes quadratic time.
pub fn indices_by_name(fields: &[FieldRef]) -> HashMap<&str, usize> {
    fields.iter().enumerate().rev().map(|(index, field)| (field.name().as_str(), index)).collect()
}

/// A string field whose values are JSON documents.
pub fn json_field(name: &str) -> Field {
    Field::new(name, DataType::Utf8, true)
        .with_metadata([(EXTENSION_NAME, "arrow.json"), (EXTENSION_METADATA, "")])
}

pub fn is_json(field: &Field) -> bool {
    field.data_type().is_string() && field.extension_type_name() == Some("arrow.json")
}

/// Whether the field holds JSON text in the place of a struct or a list.
pub fn is_as_written(field: &Field) -> bool {
    field.metadata().get(TYPED_AS_KEY).is_some()
}

pub fn is_binary(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}

/// The type of the values behind a dictionary or a run-end encoding.
pub fn plain_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::RunEndEncoded(_, values) => plain_type(values.data_type()),
        other => other,
    }
}

/// A type's name as messages show it.
pub fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Boolean => "bool".into(),
        Utf8 | LargeUtf8 | Utf8View => "string".into(),
        Binary | LargeBinary | BinaryView => "binary".into(),
        FixedSizeBinary(size) => format!("binary[{size}]"),
        Date32 | Date64 => "date".into(),
        Time32(unit) | Time64(unit) => format!("time[{unit}]"),
        Duration(unit) => format!("duration[{unit}]"),
        Timestamp(unit, None) => format!("timestamp[{unit}]"),
        Timestamp(unit, Some(zone)) => format!("timestamp[{unit}, {zone}]"),
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            format!("decimal({p}, {s})")
        }
        FixedSizeList(item, size) => format!("list<{}>[{size}]", type_name(item.data_type())),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            format!("list<{}>", type_name(item.data_type()))
        }
        Struct(fields) => {
            let member = |f: &Field| format!("{}: {}", f.name(), type_name(f.data_type()));
            format!("struct<{}>", fields.iter().map(|f| member(f)).collect::<Vec<_>>().join(", "))
        }
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => {
                let (key, value) = (pair[0].data_type(), pair[1].data_type());
                format!("map<{}, {}>", type_name(key), type_name(value))
            }
            _ => "map".into(),
        },
        Dictionary(_, values) => format!("dictionary<{}>", type_name(values)),
        other => other.to_string().to_lowercase(),
    }
}

/// The start of a value, for a message.
pub fn excerpt(text: &[u8]) -> String {
    const SHOWN: usize = 60;
    let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]);
    let more = if text.len() > SHOWN { "…" } else { "" };
    format!("{shown}{more}")
}

/// Marks a fixed-size list as a tensor of `shape`.
pub fn tensor_field(list: Field, shape: &[usize]) -> Field {
    let parameters = format!("{{\"shape\":{shape:?}}}").replace(' ', "");
    list.with_metadata([
        (EXTENSION_NAME, "arrow.fixed_shape_tensor"),
        (EXTENSION_METADATA, &parameters),
    ])
}
