//! Fits new rows to the columns of the dataset that they are added to.

use std::collections::{BTreeSet, HashMap};
use std::mem::discriminant;

use arrow_schema::{DataType, Field, FieldRef, Schema};
use shardmill_mds::index::decode_schema;
use shardmill_mds::{Column, Encoding, Hash};
use shardmill_values::{
    is_as_written, is_binary, is_json, list_item, plain_type, type_name, unify,
};

use super::columns::{Inherited, MdsColumns};
use super::options::MdsOptions;
use crate::classes::have_other_classes;
use crate::source::as_written;
use crate::source::index_file::IndexFile;
use crate::{Error, Message, Monitor, Result, Setting, message};

/// The dataset that is there.
pub(super) struct Base {
    inherited: Inherited,
    /// `None` if another tool wrote the dataset.
    schema: Option<Schema>,
    place: String,
}

impl Base {
    /// `None` for an index without shards.
    pub fn read(index: &IndexFile, monitor: &dyn Monitor) -> Result<Option<Self>> {
        let (mut last, place) = (None::<Inherited>, index.location().to_string());
        let stamp = index.read(monitor, |entry| {
            let encodings = entry.column_names.into_iter().zip(entry.column_encodings).collect();
            if last.as_ref().is_some_and(|last| last.encodings != encodings) {
                let cause = "its shards differ in their columns or encodings";
                return Err(Error::usage(format!(
                    "{place}: {cause}; convert it anew before you append"
                )));
            }
            let hashes = entry.hashes.into_iter().filter(|it| it.parse::<Hash>().is_ok()).collect();
            let compression = entry.compression.filter(|name| !name.is_empty());
            last = Some(Inherited { encodings, compression, hashes });
            Ok(())
        })?;
        let schema =
            stamp.and_then(|stamp| stamp.schema).map(|it| decode_schema(&it)).transpose()?;
        Ok(last.map(|inherited| Self { inherited, schema, place }))
    }

    fn misfit(&self, column: &str, cause: Message) -> Error {
        Error::data(message!["column {column:?} does not fit the dataset: ", cause]).at(&self.place)
    }

    /// Gives the new rows the dataset's types and encodings, or says which column does not fit.
    pub fn fit(self, mut columns: MdsColumns, options: &MdsOptions) -> Result<MdsColumns> {
        if columns.schema.fields().is_empty() {
            return Ok(columns);
        }
        let fields =
            Vec::from_iter(columns.schema.fields().iter().map(|it| self.kept_as_written(it)));
        columns.schema =
            Schema::new_with_metadata(fields, columns.schema.metadata().clone()).into();
        // What these rows would be stored as on their own.
        let (own, _) = MdsColumns::of_schema(columns.schema.clone()).encodings(options)?;
        let (with_nulls, _) = columns.encodings(options)?;
        let (encodings, sources) = (&self.inherited.encodings, own.sources());
        let names = BTreeSet::from_iter(sources.iter().map(|(_, column)| &column.name));
        if let Some(name) = encodings.keys().find(|name| !names.contains(name)) {
            return Err(self.misfit(name, "the new rows lack it; add it to them".into()));
        }
        for (field, column) in &sources {
            let name = &column.name;
            let Some(theirs) = encodings.get(name) else {
                let cause = message![
                    "the dataset lacks it; drop it from the new rows, such as with ",
                    Setting::Select
                ];
                return Err(self.misfit(name, cause));
            };
            let is_chosen = options.mapping.encodings.contains_key(name);
            let stored = Column::new(name, theirs)?.encoding;
            if is_chosen && stored != column.encoding {
                let cause = message!["it stays {theirs}; leave out its ", Setting::Encoding(None)];
                return Err(self.misfit(name, cause));
            }
            let is_held = stored == column.encoding || holds(&stored, &column.encoding, field);
            if !is_held || !(is_chosen || self.schema.is_some() || keeps_kind(&stored, field)) {
                let mut chosen = options.clone();
                chosen.mapping.encodings.insert(name.clone(), theirs.clone());
                let can_choose = columns.encodings(&chosen).is_ok();
                let ours = type_name(field.data_type());
                let encoding = Setting::Encoding(Some((name.clone(), theirs.clone())));
                let or_choose =
                    if can_choose { message![", or pass ", encoding] } else { "".into() };
                let cause = message!["it is {ours} here and {theirs} there; convert it", or_choose];
                return Err(self.misfit(name, cause));
            }
        }
        if let Some(name) = with_nulls.widened().iter().find(|name| encodings[*name] != "json") {
            let theirs = &encodings[name];
            let (fill, drop) = (Setting::Fill(name.clone()), Setting::DropNulls);
            let cause =
                message!["it holds nulls, which {theirs} cannot; pass ", fill, " or ", drop];
            return Err(self.misfit(name, cause));
        }
        if let Some(schema) = &self.schema {
            let fields = self.typed(&columns.schema, own.stored_schema(), schema)?;
            columns.schema = Schema::new(fields).into();
        }
        Ok(MdsColumns { with_nulls: BTreeSet::new(), inherited: Some(self.inherited), ..columns })
    }

    /// A column that is read as it is written stays so if the dataset's type lets it, with that type.
    fn kept_as_written(&self, field: &FieldRef) -> FieldRef {
        let Some(ours) = as_written::typed_field(field) else { return field.clone() };
        let stored =
            self.schema.as_ref().and_then(|schema| schema.field_with_name(ours.name()).ok());
        let is_alike = |stored: &Field| {
            let types = [ours.data_type(), stored.data_type()];
            discriminant(types[0]) == discriminant(types[1]) || types.iter().any(|it| it.is_null())
        };
        match stored {
            _ if self.inherited.encodings.get(ours.name()).is_none_or(|it| it != "json") => {
                ours.into()
            }
            Some(it) if as_written::is_stored_as_written(it) && is_alike(it) => {
                as_written::text_field(it).into()
            }
            Some(it) if !is_json(it) => ours.into(),
            _ => field.clone(),
        }
    }

    /// The input's fields, cast to the dataset's where they would be read back as another type.
    fn typed(&self, input: &Schema, own: &Schema, theirs: &Schema) -> Result<Vec<FieldRef>> {
        let by_name = |schema: &Schema| -> HashMap<String, FieldRef> {
            schema.fields().iter().map(|field| (field.name().clone(), field.clone())).collect()
        };
        let (own, theirs) = (by_name(own), by_name(theirs));
        let typed = |field: &FieldRef| {
            let name = field.name();
            let Some((ours, stored)) =
                own.get(name).zip(theirs.get(name)).filter(|_| !is_as_written(field))
            else {
                return Ok(field.clone());
            };
            if have_other_classes(field, stored) {
                let cause = "its numbers stand for other classes there; give the new images the \
                             same folders, with an empty one for each class that they lack";
                return Err(self.misfit(name, cause.into()));
            }
            if ours.data_type() == stored.data_type() && is_json(ours) == is_json(stored) {
                return Ok(field.clone());
            }
            if ours.data_type() == field.data_type() && casts(ours, stored) {
                return Ok(Field::clone(stored).with_nullable(true).into());
            }
            let (ours, stored) = (type_name(ours.data_type()), type_name(stored.data_type()));
            let cause = message![
                "it is {ours} here and {stored} there; declare that type with ",
                Setting::Schema
            ];
            Err(self.misfit(name, cause))
        };
        input.fields().iter().map(typed).collect()
    }
}

/// Whether values whose own encoding is `ours` may be stored as `theirs`. Each is still checked.
fn holds(theirs: &Encoding, ours: &Encoding, field: &Field) -> bool {
    use Encoding::*;
    field.data_type().is_null()
        || matches!(
            (theirs, ours),
            (Json, _) | (Number(_) | Int, Number(_)) | (NdArray { .. }, NdArray { .. })
        )
        || [ours, theirs].iter().all(|it| ["bytes", "jpeg", "png"].contains(&&*it.to_string()))
}

/// Whether values come back as what they were, where no stored schema gives their type.
fn keeps_kind(stored: &Encoding, field: &Field) -> bool {
    let data_type = plain_type(field.data_type());
    match stored {
        Encoding::Json => is_plain_json(data_type),
        _ => !data_type.is_temporal() && *data_type != DataType::Boolean,
    }
}

/// Whether JSON has such values. Bytes, times and decimals would turn into text.
fn is_plain_json(data_type: &DataType) -> bool {
    use DataType::*;
    match plain_type(data_type) {
        Struct(fields) => fields.iter().all(|field| is_plain_json(field.data_type())),
        Map(entries, _) => is_plain_json(entries.data_type()),
        other => match list_item(other) {
            Some(item) => is_plain_json(item.data_type()),
            None => !(is_binary(other) || other.is_temporal() || other.is_decimal()),
        },
    }
}

/// Whether a cast keeps the meaning. It fails for any value that it would change.
fn casts(ours: &Field, theirs: &Field) -> bool {
    fn are_numbers(a: &DataType, b: &DataType) -> bool {
        let (a, b) = (plain_type(a), plain_type(b));
        match list_item(a).zip(list_item(b)) {
            Some((a, b)) => are_numbers(a.data_type(), b.data_type()),
            None => a.is_numeric() && b.is_numeric(),
        }
    }
    let alone = |field: &Field| Schema::new([FieldRef::from(field.clone())]);
    let (from, to) = (plain_type(ours.data_type()), plain_type(theirs.data_type()));
    if is_json(theirs) {
        return is_plain_json(from);
    }
    let is_alike = !is_json(ours) && is_binary(from) == is_binary(to);
    from.is_null()
        || are_numbers(from, to)
        || (is_alike && unify(&alone(theirs), &alone(ours)).is_ok())
}
