//! Which encoding each Arrow column gets, and what becomes of its nulls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, LargeListArray, RecordBatch, StringArray};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use shardmill_values::{ByteRows, ListRows, cast_exact, is_binary, is_json, list_item, plain_type};

use crate::{Column, Encoding, MdsError, Number, Result, natural_field};

/// Field metadata: the MDS encoding that the values came from, and go back to.
pub const ENCODING_KEY: &str = "shardmill:encoding";
/// Field metadata: the encoding that plain bytes get by default.
pub const PREFERRED_ENCODING_KEY: &str = "shardmill:preferred_encoding";

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NullPolicy {
    /// A column in which planning finds a null becomes `json`.
    #[default]
    Keep,
    Drop,
    Error,
}

/// The user's say in a [`EncodingPlan`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EncodingOptions {
    pub encodings: BTreeMap<String, String>,
    pub nulls: NullPolicy,
    /// What stands in for a null: a binary column's bytes, or any other's value as text.
    pub fill: BTreeMap<String, Vec<u8>>,
    /// The encodings of the dataset that the rows are added to, in place of the usual ones.
    #[serde(skip)]
    pub fixed: BTreeMap<String, String>,
    /// Whether the caller would find the columns with nulls, if the user asked to keep them.
    #[serde(skip)]
    pub offers_to_keep: bool,
}

/// Where the values of one MDS column come from.
#[derive(Debug, Clone)]
pub(crate) struct Feed {
    pub field: FieldRef,
    input: usize,
    member: Option<usize>,
}

impl Feed {
    pub fn values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let column = batch.column(self.input);
        let Some(member) = self.member else { return Ok(column.clone()) };
        member_of(column, member)
    }

    /// For the bytes of media that a row lacks: the path that it holds in their place.
    pub fn lone_path(&self, batch: &RecordBatch, row: usize) -> Option<String> {
        self.member.filter(|_| !self.field.name().ends_with(".path"))?;
        let mut media = batch.column(self.input).slice(row, 1);
        if let Some(lists) = ListRows::of(&media) {
            media = lists.values.slice(lists.range(0).start, lists.range(0).len());
        }
        let member = |name| media.as_struct().column_by_name(name);
        let (bytes, paths) = (member("bytes")?, member("path")?);
        let at = (0..media.len())
            .find(|&at| media.is_valid(at) && bytes.is_null(at) && paths.is_valid(at))?;
        Some(String::from_utf8_lossy(ByteRows::of(paths)?.get(at)).into())
    }
}

/// One member of structs, or of lists of them.
fn member_of(column: &ArrayRef, member: usize) -> Result<ArrayRef> {
    if let Some(item) = list_item(column.data_type()) {
        let lists = arrow_cast::cast(column, &DataType::LargeList(item.clone()))?;
        let (_, offsets, items, nulls) = lists.as_list::<i64>().clone().into_parts();
        let items = member_of(&items, member)?;
        let item = Field::new_list_field(items.data_type().clone(), true);
        return Ok(Arc::new(LargeListArray::try_new(item.into(), offsets, items, nulls)?));
    }
    let (values, parent) = (column.as_struct().column(member), column.nulls());
    let Some(parent) = parent else { return Ok(values.clone()) };
    let absent = arrow_array::BooleanArray::new(!parent.inner(), None);
    Ok(arrow_select::nullif::nullif(values, &absent)?)
}

#[derive(Debug, Clone)]
pub(crate) struct Planned {
    pub feed: Feed,
    pub column: Column,
    pub fill: Option<ArrayRef>,
    pub holds_nulls: bool,
    /// Whether the user cannot choose another encoding.
    pub is_fixed: bool,
}

#[derive(Debug, Clone)]
pub struct EncodingPlan {
    /// In the order of the shard: by name.
    pub(crate) planned: Vec<Planned>,
    pub(crate) nulls: NullPolicy,
    pub(crate) offers_to_keep: bool,
    stored: SchemaRef,
    widened: Vec<String>,
}

/// Whether this is the struct of `bytes` and `path` in which Hugging Face keeps media.
pub fn is_media(data_type: &DataType) -> bool {
    let DataType::Struct(fields) = data_type else { return false };
    let member = |name| fields.find(name).map(|(_, field)| field.data_type());
    fields.len() == 2
        && member("bytes").is_some_and(is_binary)
        && member("path").is_some_and(|path| path.is_string() || path.is_null())
}

/// One feed for a column, or two for media. A list of media is `json` unless an encoding is `chosen`.
fn feeds(input: usize, field: &FieldRef, chosen: Option<&String>) -> Vec<Feed> {
    let item = list_item(field.data_type()).filter(|_| chosen.is_some());
    match item.unwrap_or(field).data_type() {
        media @ DataType::Struct(members)
            if is_media(media) && chosen.is_none_or(|it| it != "json") =>
        {
            let feed = |(index, member): (usize, &FieldRef)| {
                let suffix = if member.name() == "path" { ".path" } else { "" };
                let name = format!("{}{suffix}", field.name());
                let listed = Field::new_list_field(member.data_type().clone(), true);
                let named = match item {
                    Some(_) => Field::new_large_list(name, listed, true),
                    None => Field::clone(member).with_name(name),
                };
                Feed { field: Arc::new(named), input, member: Some(index) }
            };
            members.iter().enumerate().map(feed).collect()
        }
        _ => vec![Feed { field: field.clone(), input, member: None }],
    }
}

/// The MDS columns that could not hold a null of this batch unless they were `json`.
pub fn columns_with_nulls(batch: &RecordBatch) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for (input, field) in batch.schema_ref().fields().iter().enumerate() {
        for feed in feeds(input, field, None) {
            if rows_without_nulls(&feed.values(batch)?).is_some() {
                names.insert(feed.field.name().clone());
            }
        }
    }
    Ok(names)
}

/// The rows that hold no null, counting those inside lists; `None` if that is all of them.
pub(crate) fn rows_without_nulls(array: &ArrayRef) -> Option<NullBuffer> {
    let inside = list_item(array.data_type()).and(ListRows::of(array)).and_then(|lists| {
        let items = rows_without_nulls(&lists.values)?;
        Some((0..array.len()).map(|row| lists.range(row).all(|at| items.is_valid(at))).collect())
    });
    let valid = NullBuffer::union(array.logical_nulls().as_ref(), inside.as_ref());
    valid.filter(|valid| valid.null_count() > 0)
}

/// The element type and shape of a fixed-size list of numbers, nested or marked as a tensor.
pub fn fixed_shape(field: &Field) -> Option<(Number, Vec<usize>)> {
    let (mut shape, mut data_type) = (Vec::new(), field.data_type());
    while let DataType::FixedSizeList(item, size @ 1..) = data_type {
        shape.push(*size as usize);
        data_type = item.data_type();
    }
    let declared = || {
        let parameters =
            serde_json::from_str::<serde_json::Value>(field.extension_type_metadata()?);
        let axes: Vec<usize> = serde_json::from_value(parameters.ok()?["shape"].take()).ok()?;
        let count = axes.iter().try_fold(1usize, |count, &axis| count.checked_mul(axis))?;
        (!axes.is_empty() && shape == [count]).then_some(axes)
    };
    let tensor = field.extension_type_name() == Some("arrow.fixed_shape_tensor");
    let shape = tensor.then(declared).flatten().unwrap_or(shape);
    Some((Number::of(data_type).filter(|_| !shape.is_empty())?, shape))
}

pub(crate) fn default_encoding(field: &Field) -> Encoding {
    use DataType::*;
    let data_type = plain_type(field.data_type());
    if let Some((number, shape)) = fixed_shape(field) {
        return Encoding::NdArray { number: Some(number), shape: Some(shape) };
    }
    match data_type {
        _ if is_json(field) => Encoding::Json,
        _ if data_type.is_string() || data_type.is_temporal() => Encoding::Str,
        _ if is_binary(data_type) => Encoding::Bytes,
        Boolean => Encoding::Number(Number::UINT8),
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Encoding::StrDecimal,
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            let array = |number| Encoding::NdArray { number: Some(number), shape: None };
            Number::of(item.data_type()).map_or(Encoding::Json, array)
        }
        _ => Number::of(data_type).map_or(Encoding::Json, Encoding::Number),
    }
}

fn fill_value(field: &Field, text: &[u8]) -> Result<ArrayRef> {
    let text: ArrayRef = match str::from_utf8(text) {
        Ok(text) if !is_binary(plain_type(field.data_type())) => {
            Arc::new(StringArray::from(vec![text]))
        }
        _ => Arc::new(BinaryArray::from(vec![text])),
    };
    let value = cast_exact(&text, field.data_type());
    let is_zoned = matches!(field.data_type(), DataType::Timestamp(_, Some(_)));
    let remedy = if is_zoned { "; give a time with its time zone" } else { "" };
    value
        .map_err(|error| MdsError::new(format!("the fill value does not suit it: {error}{remedy}")))
}

impl EncodingPlan {
    /// `with_nulls` names the columns in which the caller has found a null.
    pub fn new(
        schema: &Schema,
        mapping: &EncodingOptions,
        with_nulls: &BTreeSet<String>,
    ) -> Result<Self> {
        let (mut planned, mut stored, mut widened) = (Vec::new(), Vec::new(), Vec::new());
        for (input, field) in schema.fields().iter().enumerate() {
            let chosen = mapping.encodings.get(field.name()).or(mapping.fixed.get(field.name()));
            let mut parts = Vec::new();
            for feed in feeds(input, field, chosen) {
                let name = feed.field.name().clone();
                let (column, was_widened) = Planned::new(feed, mapping, with_nulls.contains(&name))
                    .map_err(|error| error.in_column(&name))?;
                widened.extend(was_widened.then_some(name));
                parts.push(column);
            }
            if parts.iter().all(Planned::keeps_its_type) {
                stored.push(Field::clone(field));
            } else {
                stored.extend(parts.iter().map(Planned::field_when_read));
            }
            planned.append(&mut parts);
        }
        let names: Vec<_> = planned.iter().map(|planned| &planned.column.name).collect();
        let known = BTreeSet::from_iter(names.iter().copied());
        if let Some(unknown) =
            mapping.encodings.keys().chain(mapping.fill.keys()).find(|name| !known.contains(name))
        {
            let cause = format!("there is no such column to encode or fill; there are {names:?}");
            return Err(MdsError::new(cause).in_column(unknown));
        }
        planned.sort_by(|a, b| a.column.name.cmp(&b.column.name));
        let stored = Arc::new(Schema::new_with_metadata(stored, schema.metadata().clone()));
        let (nulls, offers_to_keep) = (mapping.nulls, mapping.offers_to_keep);
        let plan = Self { planned, nulls, offers_to_keep, stored, widened };
        // Encoding no rows finds every pair of type and encoding that cannot work.
        crate::encode(&plan, &RecordBatch::new_empty(Arc::new(schema.clone())))?;
        Ok(plan)
    }

    pub fn columns(&self) -> Vec<Column> {
        self.planned.iter().map(|planned| planned.column.clone()).collect()
    }

    /// Each MDS column with the field that feeds it, in the input's order.
    pub fn sources(&self) -> Vec<(&Field, &Column)> {
        let mut planned: Vec<_> = self.planned.iter().collect();
        planned.sort_by_key(|planned| planned.feed.input);
        planned.into_iter().map(|planned| (&*planned.feed.field, &planned.column)).collect()
    }

    /// The schema that reading the dataset gives.
    pub fn stored_schema(&self) -> &SchemaRef {
        &self.stored
    }

    /// The columns that became `json` because they hold nulls.
    pub fn widened(&self) -> &[String] {
        &self.widened
    }
}

impl Planned {
    fn new(feed: Feed, mapping: &EncodingOptions, has_nulls: bool) -> Result<(Self, bool)> {
        let (field, name) = (&feed.field, feed.field.name());
        let fill = mapping.fill.get(name).map(|text| fill_value(field, text)).transpose()?;
        let chosen = mapping.encodings.get(name);
        let fixed = mapping.fixed.get(name);
        let marked = |key| field.metadata().get(key);
        let usual = fixed.or(marked(ENCODING_KEY)).or(marked(PREFERRED_ENCODING_KEY)).cloned();
        let usual = usual.unwrap_or_else(|| default_encoding(field).to_string());
        let keep = mapping.nulls == NullPolicy::Keep;
        let widen = keep
            && has_nulls
            && chosen.is_none()
            && fill.is_none()
            && usual != "json"
            && !is_binary(plain_type(field.data_type()));
        let spelling = if widen { "json" } else { chosen.unwrap_or(&usual) };
        let column = Column::new(name, spelling)?;
        let holds_nulls = column.encoding == Encoding::Json && (keep || chosen.is_some());
        Ok((Self { feed, column, fill, holds_nulls, is_fixed: fixed.is_some() }, widen))
    }

    fn keeps_its_type(&self) -> bool {
        let field = &self.feed.field;
        self.column.encoding == Encoding::Json
            || match field.metadata().get(ENCODING_KEY) {
                Some(tag) => *tag == self.column.spelling,
                None => self.column.encoding == default_encoding(field),
            }
    }

    fn field_when_read(&self) -> Field {
        if self.keeps_its_type() {
            return Field::clone(&self.feed.field);
        }
        let item = list_item(self.feed.field.data_type());
        let flat = item.is_some_and(|item| !item.data_type().is_nested())
            && fixed_shape(&self.feed.field).is_none_or(|(_, shape)| shape.len() == 1);
        natural_field(&self.column, flat)
    }
}
