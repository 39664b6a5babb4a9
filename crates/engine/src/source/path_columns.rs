//! Columns that come from a file's path: `name=value` folders, and the path itself.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use percent_encoding::percent_decode_str;
use shardmill_values::{ColumnBuilder, Temporal};

use super::schema::SchemaResolver;
use super::{Block, Manifest, ReadOptions, Wanted};
use crate::{Error, Result, Setting, message};

pub(super) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// The names and values in the folders of a path, innermost first.
pub(super) fn partitions(path: &str) -> impl Iterator<Item = (Cow<'_, str>, Option<Cow<'_, str>>)> {
    let decoded = |text| percent_decode_str(text).decode_utf8().unwrap_or(Cow::Borrowed(text));
    let pairs = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    let named = pairs.filter(|(name, _)| !name.is_empty());
    named.map(move |(name, value)| (decoded(name), (value != NULL_FOLDER).then(|| decoded(value))))
}

/// A number or a date only if printing it gives the same text, so `007` stays a string.
fn type_of(value: &str) -> DataType {
    match value.parse::<i64>() {
        Ok(number) if itoa::Buffer::new().format(number) == value => DataType::Int64,
        _ if value.len() == 10 && Temporal::Date.parse(value.as_bytes()).is_some() => {
            DataType::Date32
        }
        _ => DataType::Utf8,
    }
}

struct Partition {
    name: String,
    data_type: Option<DataType>,
    /// How many files have a value.
    files: usize,
}

#[derive(Default)]
pub(super) struct PathColumns {
    partitions: Vec<Partition>,
    file_column: Option<String>,
}

impl PathColumns {
    pub fn of(manifest: &Manifest) -> Self {
        let mut found: Vec<Partition> = Vec::new();
        let paths = (0..manifest.count()).filter_map(|index| manifest.listed_name(index));
        for path in paths.filter(|path| path.contains('=')) {
            let known = found.len();
            for (name, value) in partitions(path) {
                let at = found.iter().position(|partition| partition.name == name);
                let at = at.unwrap_or_else(|| {
                    found.insert(known, Partition { name: name.into(), data_type: None, files: 0 });
                    known
                });
                if let Some(own) = value.map(|value| type_of(&value)) {
                    let agreed = found[at].data_type.as_ref().is_none_or(|others| *others == own);
                    found[at].data_type = Some(if agreed { own } else { DataType::Utf8 });
                    found[at].files += 1;
                }
            }
        }
        Self { partitions: found, file_column: None }
    }

    pub fn has_partitions(&self) -> bool {
        !self.partitions.is_empty()
    }

    /// The partition columns that are null for some of this many files.
    pub fn with_nulls(&self, files: usize) -> impl Iterator<Item = &String> {
        self.partitions.iter().filter(move |p| p.files < files).map(|partition| &partition.name)
    }

    /// Gives the whole schema. A column that the files hold themselves is not taken from folders.
    pub fn settle(
        mut self,
        resolver: &SchemaResolver,
        options: &ReadOptions,
    ) -> Result<(Self, SchemaRef)> {
        let held = resolver.held()?;
        self.partitions.retain(|partition| held.fields().find(&partition.name).is_none());
        let mut fields: Vec<_> = held.fields().iter().cloned().collect();
        fields.extend(self.partitions.iter().map(|Partition { name, data_type, .. }| {
            Field::new(name, data_type.clone().unwrap_or(DataType::Utf8), true).into()
        }));
        let taken = |name: &&String| fields.iter().any(|field| field.name() == *name);
        if let Some(name) = options.file_column.as_ref().filter(taken) {
            let remedy = message!["give ", Setting::FileColumn, " another name"];
            return Err(Error::usage(message!["the data has a column {name:?}; ", remedy]));
        }
        let mut fields = resolver.with_declared(fields);
        self.file_column.clone_from(&options.file_column);
        let missing = self.file_column.iter().find(|name| fields.iter().all(|f| f.name() != *name));
        fields.extend(missing.map(|name| Field::new(name, DataType::Utf8, true).into()));
        Ok((self, Schema::new_with_metadata(fields, resolver.metadata(&held)).into()))
    }

    /// Restores the result of [`Self::settle`] in another process, from the columns it added.
    pub fn keeping(mut self, names: &[String], options: &ReadOptions) -> Self {
        self.partitions.retain(|partition| names.contains(&partition.name));
        Self { file_column: options.file_column.clone(), ..self }
    }

    pub fn adds(&self, name: &str) -> bool {
        self.file_column.as_deref() == Some(name) || self.partitions.iter().any(|p| p.name == name)
    }

    pub fn left_in_files(&self, schema: &SchemaRef) -> SchemaRef {
        let own: Vec<_> =
            schema.fields().iter().filter(|f| !self.adds(f.name())).cloned().collect();
        if own.len() == schema.fields().len() { schema.clone() } else { Schema::new(own).into() }
    }

    pub fn left_to_reader(&self, wanted: &Wanted) -> Wanted {
        Wanted { schema: self.left_in_files(&wanted.schema), ..wanted.clone() }
    }

    /// One row, of the wanted columns that a file's path gives.
    pub fn values(
        &self,
        wanted: &Wanted,
        file: &dyn Display,
        listed: Option<&str>,
    ) -> Result<RecordBatch> {
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Schema::empty().into(), Vec::new(), &one_row)?;
        Ok(self.append(Block::new(row, 0), wanted, file, listed)?.data)
    }

    /// `listed` is the file's path below the folder that was listed.
    pub fn append(
        &self,
        mut block: Block,
        wanted: &Wanted,
        file: &dyn Display,
        listed: Option<&str>,
    ) -> Result<Block> {
        if self.partitions.is_empty() && self.file_column.is_none() {
            return Ok(block);
        }
        let (schema, mut arrays, rows) = block.data.into_parts();
        let mut fields = schema.fields().to_vec();
        let first = UInt32Array::from(vec![0; rows]);
        for field in wanted.schema.fields().iter().filter(|field| self.adds(field.name())) {
            let name = field.name();
            let value = match self.file_column.as_ref() == Some(name) {
                true => Some(file.to_string().into()),
                false => {
                    partitions(listed.unwrap_or_default()).find(|p| p.0 == *name).and_then(|p| p.1)
                }
            };
            let mut one = ColumnBuilder::new(field)?;
            match value {
                None => one.push_null(),
                Some(value) => one.push_text(value.as_bytes()).map_err(|error| {
                    let remedy = message!["declare another type with ", Setting::Schema];
                    Error::data(message!["column {name:?}: {error}; ", remedy])
                })?,
            }
            arrays.push(arrow_select::take::take(&one.finish()?, &first, None)?);
            fields.push(field.clone());
        }
        let (schema, options) = (Arc::new(Schema::new(fields)), RecordBatchOptions::new());
        block.data =
            RecordBatch::try_new_with_options(schema, arrays, &options.with_row_count(Some(rows)))?;
        Ok(block)
    }
}
