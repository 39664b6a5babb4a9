//! Nested JSON values as they are written. A struct gives each row all the keys of the others, so a
//! consumer that needs none gets such a column as JSON text, in a field that remembers its type.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use shardmill_mds::index::{decode_schema, encode_schema};
use shardmill_values::{ColumnBuilder, TYPED_AS_KEY, indices_by_name, is_json, json_field};

use super::{Format, ReadOptions, schema};
use crate::{Error, Result, Setting, message};

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Consumer {
    /// JSON Lines and Python's rows.
    Values,
    /// Keeps a column of only nulls typed, since a later string would be written with its quotes.
    Csv,
    /// Stores a flat list of numbers as an array.
    Mds,
    /// Makes tensors of lists of numbers at any depth.
    Loader,
    /// Takes every column in its type.
    Arrow,
}

#[derive(Clone)]
pub struct AsWritten {
    pub consumer: Consumer,
    /// The columns whose type the consumer does need.
    pub except: Vec<String>,
    /// The columns that an operator takes as they are written, whatever the consumer.
    pub always: Vec<String>,
}

impl From<Consumer> for AsWritten {
    fn from(consumer: Consumer) -> Self {
        Self { consumer, except: Vec::new(), always: Vec::new() }
    }
}

impl AsWritten {
    /// The same, and also the columns that operators have asked of `earlier`.
    pub(crate) fn after(mut self, earlier: Option<&Self>) -> Self {
        self.always.extend(earlier.into_iter().flat_map(|earlier| earlier.always.clone()));
        self
    }

    pub(super) fn schema(
        &self,
        typed: &SchemaRef,
        format: Format,
        options: &ReadOptions,
    ) -> Result<SchemaRef> {
        let declared = schema::declared(options)?.map(|it| it.fields).unwrap_or_default();
        let declared = indices_by_name(&declared);
        let applies = |field: &Field| {
            let (name, data_type) = (field.name(), field.data_type());
            let array = array_depth(data_type);
            let is_text = match format {
                Format::Jsonl => true,
                Format::Mds => is_stored_as_written(field),
                _ => false,
            };
            let is_wanted = match self.consumer {
                Consumer::Values => true,
                Consumer::Csv => !data_type.is_null(),
                Consumer::Mds => array != Some(1),
                Consumer::Loader => array.is_none(),
                Consumer::Arrow => false,
            };
            (data_type.is_nested() || data_type.is_null())
                && is_text
                && (self.always.contains(name) || is_wanted && !self.except.contains(name))
                && !declared.contains_key(name.as_str())
        };
        if !typed.fields().iter().any(|field| applies(field)) {
            return Ok(typed.clone());
        }
        let chosen = |it: &FieldRef| if applies(it) { text_field(it).into() } else { it.clone() };
        let fields = Vec::from_iter(typed.fields().iter().map(chosen));
        Ok(Schema::new_with_metadata(fields, typed.metadata().clone()).into())
    }
}

/// How many lists lie around the numbers, if that is all that the type is.
fn array_depth(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::List(item) => Some(array_depth(item.data_type())? + 1),
        DataType::Boolean => Some(0),
        other => (other.is_integer() || other.is_floating()).then_some(0),
    }
}

/// Whether MDS holds such a column as JSON that means the same with or without the type.
pub(crate) fn is_stored_as_written(field: &Field) -> bool {
    fn is_plain(data_type: &DataType) -> bool {
        use DataType::*;
        match data_type {
            List(item) => is_plain(item.data_type()),
            Struct(members) => members.iter().all(|member| is_plain(member.data_type())),
            other => matches!(other, Null | Boolean | Int64 | UInt64 | Float64 | Utf8),
        }
    }
    let data_type = field.data_type();
    (data_type.is_nested() || data_type.is_null())
        && is_plain(data_type)
        && array_depth(data_type) != Some(1)
}

/// The JSON field that stands in for `typed`.
pub(crate) fn text_field(typed: &Field) -> Field {
    let (text, own) = (json_field(typed.name()), encode_schema(&Schema::new(vec![typed.clone()])));
    let metadata = text.metadata().clone().with(TYPED_AS_KEY, &own);
    text.with_metadata(metadata)
}

/// The field that this one stands in for, if it does.
pub(crate) fn typed_field(field: &Field) -> Option<Field> {
    let own = decode_schema(field.metadata().get(TYPED_AS_KEY).filter(|_| is_json(field))?).ok()?;
    Some(Field::clone(own.fields().first()?))
}

/// The field as the dataset's schema has it.
pub(crate) fn typed(field: &Field) -> Field {
    typed_field(field).unwrap_or_else(|| field.clone())
}

/// The values in their type, and the rows that do not fit it and are null for that reason.
pub(crate) fn parse(typed: &Field, text: &ArrayRef) -> Result<(ArrayRef, Vec<usize>)> {
    let (mut builder, mut unfit) = (ColumnBuilder::new(typed)?, Vec::new());
    for (row, value) in text.as_string::<i32>().iter().enumerate() {
        if builder.push_document(value.unwrap_or("null").as_bytes()).is_err() {
            builder.truncate(row);
            builder.push_null();
            unfit.push(row);
        }
    }
    Ok((builder.finish()?, unfit))
}

/// The columns that hold a value which their type does not.
pub(crate) fn unfit_columns(batch: &RecordBatch) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for (field, text) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if let Some(typed) = typed_field(field)
            && !parse(&typed, text)?.1.is_empty()
        {
            names.push(field.name().clone());
        }
    }
    Ok(names)
}

/// `known` with the keys that `own` adds, and with floats where `own` has them for its integers.
fn with_new_keys(known: &Field, own: &Field) -> Field {
    use DataType::*;
    let data_type = match (known.data_type(), own.data_type()) {
        (Null, _) | (Int64, Float64) => return own.clone(),
        (List(known), List(own)) => List(with_new_keys(known, own).into()),
        (Struct(known), Struct(own)) => {
            let (known_at, own_at) = (indices_by_name(known), indices_by_name(own));
            let kept = known.iter().map(|member| match own_at.get(member.name().as_str()) {
                Some(&at) => with_new_keys(member, &own[at]).into(),
                None => member.clone(),
            });
            let added = own.iter().filter(|it| !known_at.contains_key(it.name().as_str()));
            Struct(kept.chain(added.cloned()).collect())
        }
        _ => return known.clone(),
    };
    known.clone().with_data_type(data_type)
}

/// What a filter is shown: the columns that it `reads` in their types, with this batch's new keys.
pub fn typed_view(batch: &RecordBatch, reads: impl Fn(&str) -> bool) -> Result<RecordBatch> {
    let (schema, mut arrays, rows) = batch.clone().into_parts();
    let mut fields = schema.fields().to_vec();
    for (field, array) in fields.iter_mut().zip(&mut arrays).filter(|it| reads(it.0.name())) {
        let Some(mut typed) = typed_field(field) else { continue };
        let (text, name) = (array.as_string::<i32>(), field.name());
        let (mut values, mut unfit) = parse(&typed, array)?;
        if !unfit.is_empty() {
            let own = shardmill_text::infer_values(name, text.iter().flatten().map(str::as_bytes));
            typed = own.map_or(typed.clone(), |own| with_new_keys(&typed, &own));
            (values, unfit) = parse(&typed, array)?;
        }
        if let Some(&row) = unfit.first() {
            ColumnBuilder::new(&typed)?.push_document(text.value(row).as_bytes()).map_err(
                |cause| {
                    let cause = format!(
                        "column {name:?}: {cause}, so a filter or an expression cannot be given it"
                    );
                    let infer = message![
                        "pass ",
                        Setting::InferAll,
                        " to choose its type from all the data"
                    ];
                    Error::data(message![
                        "{cause}; ",
                        infer,
                        ", or ",
                        Setting::JsonColumn(name.clone())
                    ])
                },
            )?;
        }
        (*field, *array) = (typed.into(), values);
    }
    let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, arrays, &options)?)
}
