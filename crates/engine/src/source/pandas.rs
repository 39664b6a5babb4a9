//! A named index of evenly spaced integers, which pandas keeps in a schema's metadata alone.

use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;

const KEY: &str = "pandas";

#[derive(Deserialize)]
pub(super) struct RangeIndex {
    pub name: String,
    start: i64,
    stop: i64,
    step: i64,
}

/// Only the part of the metadata that is looked at for every file.
#[derive(Deserialize)]
struct Indexes {
    index_columns: (RangeIndex,),
}

impl RangeIndex {
    /// `None` if the schema notes no such index, or has a column of the index's name.
    pub fn of(schema: &Schema) -> Option<Self> {
        let Indexes { index_columns: (index,) } =
            serde_json::from_str(schema.metadata().get(KEY)?).ok()?;
        schema.fields().find(&index.name).is_none().then_some(index)
    }

    /// The rows of the frame that it was made for. Metadata outlives a change to the rows.
    pub fn rows(&self) -> Option<u64> {
        let span =
            (i128::from(self.stop) - i128::from(self.start)) * i128::from(self.step.signum());
        let span = u64::try_from(span.max(0)).ok().filter(|_| self.step != 0)?;
        Some(span.div_ceil(self.step.unsigned_abs()))
    }

    fn after(&self, fields: &[FieldRef]) -> Vec<FieldRef> {
        [fields, &[Field::new(&self.name, DataType::Int64, true).into()]].concat()
    }

    /// The schema as pandas writes it for an index that is stored as a column.
    pub fn added_to(&self, schema: &Schema) -> SchemaRef {
        let (mut metadata, name) = (schema.metadata().clone(), &self.name);
        let noted = metadata.get(KEY).and_then(|text| serde_json::from_str(text).ok());
        if let Some(Value::Object(mut noted)) = noted {
            let column = json!({
                "name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64", "metadata": null
            });
            noted
                .get_mut("columns")
                .and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|all| all.push(column.clone()));
            noted.insert("index_columns".into(), json!([name]));
            metadata.insert(KEY.to_owned(), Value::Object(noted).to_string());
        }
        Schema::new_with_metadata(self.after(schema.fields()), metadata).into()
    }

    /// Adds its column to rows that start at this row of the file.
    pub fn appended(&self, batch: RecordBatch, first_row: u64) -> Result<RecordBatch> {
        let (schema, mut arrays, rows) = batch.into_parts();
        let value = |row: u64| self.start.wrapping_add(self.step.wrapping_mul(row as i64));
        arrays.push(Arc::new(Int64Array::from_iter_values((first_row..).take(rows).map(value))));
        Ok(RecordBatch::try_new(Schema::new(self.after(schema.fields())).into(), arrays)?)
    }
}
