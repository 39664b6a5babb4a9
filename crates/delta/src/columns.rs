//! A table's columns, and how those of a data file become them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, GenericListArray, MapArray, OffsetSizeTrait, StructArray, make_array,
};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::schema::{self, PrimitiveType, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;

use crate::{DeltaError, Result};

const FIELD_ID: &str = "PARQUET:field_id";

pub struct Columns {
    table: schema::SchemaRef,
    schema: SchemaRef,
    mode: ColumnMappingMode,
    partitions: Vec<String>,
}

impl Columns {
    pub(crate) fn of(snapshot: &Snapshot) -> Result<Self> {
        let (table, configuration) = (snapshot.schema(), snapshot.table_configuration());
        for column in table.fields() {
            if let Some(feature) = unsupported(column.data_type()) {
                let name = column.name();
                return Err(DeltaError::Unsupported(format!("column {name:?} needs {feature}")));
            }
        }
        let annotated: Schema = table.as_ref().try_into_arrow()?;
        Ok(Self {
            schema: Schema::new(Fields::from_iter(annotated.fields().iter().map(plain))).into(),
            mode: configuration.column_mapping_mode(),
            partitions: configuration.logical_partition_columns().to_vec(),
            table,
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Equal for tables whose files are read alike.
    pub fn fingerprint(&self) -> String {
        fn describe(columns: &Columns, data_type: &schema::DataType) -> String {
            match data_type {
                schema::DataType::Struct(members) => all(columns, members),
                schema::DataType::Array(list) => describe(columns, list.element_type()),
                schema::DataType::Map(map) => {
                    describe(columns, map.key_type()) + &describe(columns, map.value_type())
                }
                other => other.to_string(),
            }
        }
        fn all(columns: &Columns, members: &StructType) -> String {
            let one = |it: &StructField| {
                let stored = it.physical_name(columns.mode);
                format!("({:?} {stored:?} {})", it.name(), describe(columns, it.data_type()))
            };
            members.fields().map(one).collect()
        }
        all(self, &self.table)
    }

    pub fn partition_names(&self) -> &[String] {
        &self.partitions
    }

    /// The names under which the log gives the values of [`Self::partition_names`].
    pub(crate) fn partition_keys(&self) -> Vec<&str> {
        let key = |name: &'_ String| Some(self.table.field(name)?.physical_name(self.mode));
        self.partitions.iter().map(|name| key(name).unwrap_or_default()).collect()
    }

    /// An array of one row, from the log's text for a partition column.
    pub fn partition_value(&self, name: &str, text: Option<&str>) -> Result<ArrayRef> {
        let data_type = self.table.field(name).and_then(|it| it.data_type().as_primitive_opt());
        let unsuited = || DeltaError::Log(format!("column {name:?} cannot be a partition"));
        let value = match (data_type.ok_or_else(unsuited)?, text) {
            // The kernel takes any empty text for null, but `deltalake` writes and reads it as it is.
            (PrimitiveType::String, Some(text)) => text.into(),
            (other, text) => other.parse_scalar(text.unwrap_or_default())?,
        };
        Ok(value.to_array(1)?)
    }

    /// Whether the files' columns have the table's names, and are all of them.
    pub fn are_stored_as_they_are(&self) -> bool {
        self.mode == ColumnMappingMode::None && self.partitions.is_empty()
    }

    /// For each of `names`, the index of its column among a file's. It has none for a partition,
    /// or for a column that was added after the file was written.
    pub fn find<'a>(
        &self,
        names: impl Iterator<Item = &'a String>,
        stored: &Fields,
    ) -> Vec<Option<usize>> {
        let stored = StoredFields::of(stored);
        let column = |name| self.table.field(name).filter(|_| !self.partitions.contains(name));
        names.map(|name| stored.find(column(name)?, self.mode)).collect()
    }

    /// A file's values for the column `name`, with the table's names for their members. Members
    /// that the table has dropped go, and those that it has added are left for a cast to fill in.
    pub fn renamed(&self, name: &str, stored: &ArrayRef) -> Result<ArrayRef> {
        self.table.field(name).map_or(Ok(stored.clone()), |it| self.rename(it.data_type(), stored))
    }

    fn rename(&self, to: &schema::DataType, array: &ArrayRef) -> Result<ArrayRef> {
        use schema::DataType as Table;
        Ok(match (to, array.data_type()) {
            (Table::Struct(members), DataType::Struct(stored)) => {
                let (array, stored) = (array.as_struct(), StoredFields::of(stored));
                let (mut fields, mut arrays) = (Vec::new(), Vec::new());
                for member in members.fields() {
                    if let Some(index) = stored.find(member, self.mode) {
                        let values = self.rename(member.data_type(), array.column(index))?;
                        fields.push(holding(&array.fields()[index], member.name(), &values));
                        arrays.push(values);
                    }
                }
                let (nulls, rows) = (array.nulls().cloned(), array.len());
                Arc::new(StructArray::try_new_with_length(fields.into(), arrays, nulls, rows)?)
            }
            (Table::Array(list), DataType::List(_)) => self.items::<i32>(list, array)?,
            (Table::Array(list), DataType::LargeList(_)) => self.items::<i64>(list, array)?,
            (Table::Map(map), DataType::Map(..)) => {
                let (field, offsets, entries, nulls, sorted) = array.as_map().clone().into_parts();
                let pair = [map.key_type(), map.value_type()].into_iter().zip(entries.columns());
                let arrays =
                    pair.map(|(to, it)| self.rename(to, it)).collect::<Result<Vec<_>>>()?;
                let fields = entries
                    .fields()
                    .iter()
                    .zip(&arrays)
                    .map(|(it, values)| holding(it, it.name(), values));
                let entries = StructArray::try_new(fields.collect(), arrays.clone(), None)?;
                let field = holding(&field, field.name(), &entries);
                Arc::new(MapArray::try_new(field, offsets, entries, nulls, sorted)?)
            }
            // Spark's INT96 instants come without their zone.
            (&Table::TIMESTAMP, DataType::Timestamp(unit, None)) => {
                let zoned = DataType::Timestamp(*unit, Some("UTC".into()));
                make_array(array.to_data().into_builder().data_type(zoned).build()?)
            }
            _ => array.clone(),
        })
    }

    fn items<O: OffsetSizeTrait>(
        &self,
        to: &schema::ArrayType,
        array: &ArrayRef,
    ) -> Result<ArrayRef> {
        let (field, offsets, items, nulls) = array.as_list::<O>().clone().into_parts();
        let items = self.rename(to.element_type(), &items)?;
        let field = Field::new("element", items.data_type().clone(), field.is_nullable());
        Ok(Arc::new(GenericListArray::<O>::try_new(field.into(), offsets, items, nulls)?))
    }
}

fn holding(stored: &Field, name: &str, values: &dyn Array) -> FieldRef {
    Field::new(name, values.data_type().clone(), stored.is_nullable()).into()
}

/// A file's columns, or the members of one, by what the table may know them by.
struct StoredFields<'a> {
    by_id: HashMap<i64, usize>,
    by_name: HashMap<&'a str, usize>,
    fields: &'a Fields,
}

impl<'a> StoredFields<'a> {
    fn of(fields: &'a Fields) -> Self {
        let id = |field: &FieldRef| field.metadata().get(FIELD_ID)?.parse::<i64>().ok();
        let by_id = fields.iter().zip(0..).filter_map(|(it, at)| Some((id(it)?, at))).collect();
        Self {
            by_id,
            by_name: fields.iter().map(|it| it.name().as_str()).zip(0..).collect(),
            fields,
        }
    }

    fn find(&self, column: &StructField, mode: ColumnMappingMode) -> Option<usize> {
        if mode == ColumnMappingMode::Id && !self.by_id.is_empty() {
            return self.by_id.get(&column.column_mapping_id()?).copied();
        }
        // Delta's names ignore case.
        let name = column.physical_name(mode);
        let in_other_case =
            || self.fields.iter().position(|it| it.name().eq_ignore_ascii_case(name));
        self.by_name.get(name).copied().or_else(in_other_case)
    }
}

/// The feature that a type needs, if its values would come out as bare bytes or numbers.
fn unsupported(data_type: &schema::DataType) -> Option<&'static str> {
    use schema::DataType::*;
    match data_type {
        Variant(_) => Some("the feature variantType"),
        Primitive(PrimitiveType::IntervalYearMonth | PrimitiveType::IntervalDayTime) => {
            Some("interval types")
        }
        Struct(members) => members.fields().find_map(|member| unsupported(member.data_type())),
        Array(list) => unsupported(list.element_type()),
        Map(map) => unsupported(map.key_type()).or(unsupported(map.value_type())),
        _ => None,
    }
}

/// The field without Delta's annotations, which do not hold for what is made of it.
fn plain(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(members.iter().map(plain).collect()),
        DataType::List(item) => DataType::List(plain(item)),
        DataType::Map(entries, sorted) => DataType::Map(plain(entries), *sorted),
        other => other.clone(),
    };
    Field::new(field.name(), data_type, field.is_nullable()).into()
}
