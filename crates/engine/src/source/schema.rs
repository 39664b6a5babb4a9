//! Merges the files' schemas, inferred types and the user's declarations into one schema.

use std::collections::HashMap;

use arrow_schema::{FieldRef, Metadata, Schema, SchemaRef};
use shardmill_mds::index::decode_schema;
use shardmill_text::{Inference, MAX_COLUMNS};
use shardmill_values::{indices_by_name, parse_field, unify};

use super::ReadOptions;
use super::pandas::RangeIndex;
use crate::classes::{class_names, have_other_classes};
use crate::{Error, Message, Result, Setting, message};

/// How much text the types are taken from, in all files together.
pub(super) const SAMPLE_BYTES: u64 = 8 << 20;

pub(crate) enum Evidence {
    Schema(SchemaRef),
    Values(Inference),
}

/// The columns and types that the user has declared.
pub(super) fn declared(options: &ReadOptions) -> Result<Option<Schema>> {
    let schema = options.schema.as_deref().map(decode_schema).transpose()?;
    if options.types.is_empty() {
        return Ok(schema);
    }
    let mut fields = schema.map(|schema| schema.fields().to_vec()).unwrap_or_default();
    // The last type that is given for a name counts.
    let last: HashMap<_, _> = options.types.iter().map(|(name, _)| name).zip(0..).collect();
    fields.retain(|field| !last.contains_key(field.name()));
    for (at, (name, spelling)) in options.types.iter().enumerate() {
        let field = parse_field(name, spelling).map_err(Error::usage)?;
        fields.extend((last[name] == at).then(|| field.into()));
    }
    Ok(Some(Schema::new(fields)))
}

/// Labels of different lists of classes would be mixed up.
fn check_classes(known: &Schema, other: &Schema) -> Result<()> {
    let differs = |field: &&FieldRef| {
        known.field_with_name(field.name()).is_ok_and(|own| have_other_classes(own, field))
    };
    let mut labels = other.fields().iter().filter(|field| class_names(field).is_some());
    let Some(name) = labels.find(differs).map(|field| field.name()) else { return Ok(()) };
    let cause =
        format!("column {name:?}: its numbers stand for other classes than in earlier files");
    let remedy = "convert all the folders of images in one job, or declare its type with ";
    Err(Error::data(message!["{cause}; {remedy}", Setting::Schema, " to drop the names"]))
}

#[derive(Default)]
pub(super) struct SchemaResolver {
    declared: Option<Schema>,
    /// The fields of `declared`, by name.
    declarations: HashMap<String, FieldRef>,
    partial: bool,
    stored: Option<SchemaRef>,
    values: Inference,
}

impl SchemaResolver {
    pub fn new(options: &ReadOptions) -> Result<Self> {
        let (declared, partial) = (declared(options)?, !options.names_all_columns());
        let fields = declared.iter().flat_map(|schema| schema.fields().iter().rev());
        let declarations = fields.map(|field| (field.name().clone(), field.clone())).collect();
        Ok(Self { declared, declarations, partial, ..Self::default() })
    }

    /// The declared schema, if it names all columns.
    fn complete(&self) -> Option<&Schema> {
        self.declared.as_ref().filter(|_| !self.partial)
    }

    pub fn needs_evidence(&self) -> bool {
        self.complete().is_none()
    }

    fn retyped(&self, fields: &[FieldRef]) -> Vec<FieldRef> {
        fields
            .iter()
            .map(|field| self.declarations.get(field.name()).unwrap_or(field).clone())
            .collect()
    }

    pub fn add(&mut self, evidence: Evidence) -> Result<()> {
        let mut schema = match evidence {
            Evidence::Schema(schema) => schema,
            Evidence::Values(values) => {
                self.values.merge(values);
                return Ok(());
            }
        };
        // A declared type settles what the files disagree about.
        if self.declared.is_some() {
            let mut fields = self.retyped(schema.fields());
            fields.retain(|field| self.partial || self.declarations.contains_key(field.name()));
            schema = Schema::new_with_metadata(fields, schema.metadata().clone()).into();
        }
        self.stored.iter().try_for_each(|merged| check_classes(merged, &schema))?;
        let remedy = || message!["declare a type that holds both with ", Setting::Schema];
        let conflict = |error| Error::data(message!["{error}; ", remedy()]);
        self.stored = Some(match self.stored.take() {
            Some(merged) if merged.fields() == schema.fields() => merged,
            Some(merged) => unify(&merged, &schema).map_err(conflict)?.into(),
            None => schema,
        });
        Ok(())
    }

    /// The columns that the files hold.
    pub fn held(&self) -> Result<Schema> {
        let schema = self.stored.as_deref().cloned().or_else(|| self.values.schema());
        schema.ok_or_else(|| {
            Error::data(format!("the files have more than {MAX_COLUMNS} columns between them"))
        })
    }

    pub fn with_declared(&self, found: Vec<FieldRef>) -> Vec<FieldRef> {
        if let Some(complete) = self.complete() {
            return complete.fields().to_vec();
        }
        let mut fields = self.retyped(&found);
        let declared = self.declared.iter().flat_map(|schema| schema.fields());
        let known = indices_by_name(&found);
        let absent = |field: &&FieldRef| !known.contains_key(&**field.name());
        fields.extend(declared.filter(absent).cloned());
        fields
    }

    pub fn metadata(&self, held: &Schema) -> Metadata {
        self.complete().unwrap_or(held).metadata().clone()
    }

    /// Warnings about the types, each with the name of its column.
    pub fn notes(&self, added: impl Fn(&str) -> bool) -> Vec<(String, Message)> {
        let Some(held) = self.held().ok().filter(|_| self.needs_evidence()) else { return vec![] };
        let mixed = self.values.notes().filter(|(name, _)| !self.declarations.contains_key(name));
        let declared = self.declared.iter().flat_map(|schema| schema.fields()).map(|f| f.name());
        let seen = indices_by_name(held.fields());
        let unseen = declared.filter(|name| !seen.contains_key(name.as_str()) && !added(name));
        let note =
            |name| message!["column {name:?} is declared, but the data seen so far lacks it"];
        let index = RangeIndex::of(&held).map(|RangeIndex { name, .. }| {
            let remedy = "call reset_index() before you save the frame";
            let note = message![
                "the pandas index {name:?} is only in the metadata, and is left out; {remedy}"
            ];
            (name, note)
        });
        mixed.chain(unseen.map(|name| (name.clone(), note(name)))).chain(index).collect()
    }
}

pub(crate) fn column_indices(schema: &Schema, names: &[String]) -> Result<Vec<usize>> {
    let indices = indices_by_name(schema.fields());
    let index = |name: &String| {
        indices.get(name.as_str()).copied().ok_or_else(|| {
            let all: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
            Error::usage(format!("there is no column {name:?}; there are {all:?}"))
        })
    };
    names.iter().map(index).collect()
}
