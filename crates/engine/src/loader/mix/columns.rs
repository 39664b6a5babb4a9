//! The columns that all sources of a mix must share.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use shardmill_values::{plain_type, type_name};

use crate::classes::have_other_classes;
use crate::loader::batch::encoding;
use crate::{Error, Result};

/// The type that holds the same values as both, where they differ only in how Arrow holds them.
fn common(one: &DataType, other: &DataType) -> Option<DataType> {
    use DataType::*;
    let item = |one: &FieldRef, other: &FieldRef| {
        Some(Arc::new(Field::new_list_field(common(one.data_type(), other.data_type())?, true)))
    };
    Some(match (plain_type(one), plain_type(other)) {
        (one, other) if one == other => one.clone(),
        (Utf8 | LargeUtf8 | Utf8View, Utf8 | LargeUtf8 | Utf8View) => Utf8,
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => Binary,
        (FixedSizeList(one, size), FixedSizeList(other, also)) => {
            FixedSizeList(item(one, other).filter(|_| size == also)?, *size)
        }
        (
            List(one) | LargeList(one) | FixedSizeList(one, _),
            List(other) | LargeList(other) | FixedSizeList(other, _),
        ) => List(item(one, other)?),
        (Struct(ones), Struct(others)) if ones.len() == others.len() => {
            let member = |(one, other): (&FieldRef, &FieldRef)| {
                let kind = common(one.data_type(), other.data_type())
                    .filter(|_| one.name() == other.name());
                Some(Field::clone(one).with_data_type(kind?).with_nullable(true))
            };
            Struct(ones.iter().zip(others).map(member).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// What gives a column's bytes or numbers their meaning.
fn meaning(field: &Field) -> Option<&str> {
    match plain_type(field.data_type()) {
        DataType::FixedSizeList(..) => field.extension_type_metadata(),
        kind if kind.is_nested() || kind.is_primitive() => None,
        _ => encoding(field),
    }
}

fn described(field: &Field) -> String {
    let kind = type_name(field.data_type());
    meaning(field).map_or(kind.clone(), |meaning| format!("{kind} ({meaning})"))
}

/// The columns of the first source, in types that hold those of all. Each source comes with its name.
pub(super) fn shared<'a>(
    mut sources: impl Iterator<Item = (&'a String, &'a SchemaRef)>,
) -> Result<SchemaRef> {
    let Some((first, schema)) = sources.next() else { return Ok(Schema::empty().into()) };
    let plain = |field: &FieldRef| {
        Field::clone(field)
            .with_data_type(plain_type(field.data_type()).clone())
            .with_nullable(true)
    };
    let mut fields = Vec::from_iter(schema.fields().iter().map(plain));
    for (name, own) in sources {
        for (has, one, lacks, other) in [(first, schema, name, own), (name, own, first, schema)] {
            let names = one.fields().iter().map(|field| field.name());
            let extra = Vec::from_iter(names.filter(|name| other.fields().find(name).is_none()));
            if !extra.is_empty() {
                return Err(Error::usage(format!(
                    "source {has:?} has the columns {extra:?}, which source {lacks:?} lacks; select \
                     the same columns of each, or add them with with_columns"
                )));
            }
        }
        for field in &mut fields {
            let other = own.field_with_name(field.name())?;
            if have_other_classes(field, other) {
                return Err(Error::usage(format!(
                    "the numbers in column {:?} stand for other classes in source {name:?} than in \
                     {first:?}; give all sources the same class folders, empty ones included",
                    field.name()
                )));
            }
            let kind = common(field.data_type(), other.data_type());
            let Some(kind) = kind.filter(|_| meaning(field) == meaning(other)) else {
                let (column, one, other) = (field.name(), described(field), described(other));
                return Err(Error::usage(format!(
                    "column {column:?} is {one} in source {first:?} and {other} in source {name:?}; \
                     give it one type, such as by one length in pack or a cast in with_columns, or \
                     select other columns"
                )));
            };
            field.set_data_type(kind);
        }
    }
    Ok(Schema::new(fields).into())
}
