//! A file's key-value metadata: that of the schema, less what held only for an input.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema};
use parquet::file::metadata::KeyValue;
use serde_json::Value;

const GEO: &str = "geo";
const PANDAS: &str = "pandas";
const SPARK_SCHEMA: &str = "org.apache.spark.sql.parquet.row.metadata";

pub(super) fn notes(schema: &Schema) -> Vec<KeyValue> {
    let mut schema = schema.clone();
    drop_extents(&mut schema);
    drop_stale_spark_schema(&mut schema);
    let mut notes: Vec<_> = (schema.metadata().iter())
        .map(|(key, value)| KeyValue::new(key.to_string(), value.to_string()))
        .collect();
    notes.sort_by(|a, b| a.key.cmp(&b.key));
    notes.push(KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&schema)));
    notes
}

/// Encoding lists a dictionary's values as they first occur, so their order no longer means anything.
pub(super) fn with_unordered_dictionaries(schema: &Schema) -> Schema {
    fn unordered(field: &FieldRef) -> FieldRef {
        use DataType::*;
        let data_type = match field.data_type() {
            List(item) => List(unordered(item)),
            LargeList(item) => LargeList(unordered(item)),
            ListView(item) => ListView(unordered(item)),
            LargeListView(item) => LargeListView(unordered(item)),
            FixedSizeList(item, size) => FixedSizeList(unordered(item), *size),
            Map(entries, sorted) => Map(unordered(entries), *sorted),
            Struct(members) => Struct(members.iter().map(unordered).collect()),
            other => other.clone(),
        };
        Arc::new(Field::clone(field).with_data_type(data_type).with_dict_is_ordered(false))
    }
    let fields = Vec::from_iter(schema.fields().iter().map(unordered));
    let mut schema = Schema::new_with_metadata(fields, schema.metadata().clone());
    let mut pandas = json(&schema, PANDAS).unwrap_or_default();
    let columns = pandas.get_mut("columns").and_then(Value::as_array_mut).into_iter().flatten();
    let flags = columns.filter_map(|column| column.pointer_mut("/metadata/ordered"));
    if flags.map(|flag| std::mem::replace(flag, false.into())).filter(|was| was == true).count() > 0
    {
        schema.metadata.insert(PANDAS.to_owned(), pandas.to_string());
    }
    schema
}

fn json(schema: &Schema, key: &str) -> Option<Value> {
    serde_json::from_str(schema.metadata().get(key)?).ok()
}

/// GeoParquet notes the extent and the kinds of one file's shapes. Readers skip a file by them, and
/// they are not those of the output.
fn drop_extents(schema: &mut Schema) {
    let Some(mut geo) = json(schema, GEO) else { return };
    let columns = geo.get_mut("columns").and_then(Value::as_object_mut).into_iter().flatten();
    for column in columns.filter_map(|(_, column)| column.as_object_mut()) {
        column.shift_remove("bbox");
        column.insert("geometry_types".into(), Value::Array(Vec::new()));
    }
    schema.metadata.insert(GEO.to_owned(), geo.to_string());
}

/// Spark believes its note over the file: it would hide an added column, and show a dropped one as
/// nulls.
fn drop_stale_spark_schema(schema: &mut Schema) {
    let Some(spark) = json(schema, SPARK_SCHEMA) else { return };
    let noted =
        spark["fields"].as_array().into_iter().flatten().map(|field| field["name"].as_str());
    if !noted.eq(schema.fields().iter().map(|field| Some(field.name().as_str()))) {
        schema.metadata.remove(SPARK_SCHEMA);
    }
}
