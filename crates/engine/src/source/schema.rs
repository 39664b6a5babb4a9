//! Merges the files' schemas, inferred types and the user's declarations into one schema.

use arrow_schema::{FieldRef, Metadata, Schema, SchemaRef};
use shardmill_mds::index::decode_schema;
use shardmill_text::{Inference, MAX_COLUMNS};
use shardmill_values::{parse_field, unify};

use super::ReadOptions;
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
    for (name, spelling) in &options.types {
        fields.retain(|field| field.name() != name);
        fields.push(parse_field(name, spelling).map_err(Error::usage)?.into());
    }
    Ok(Some(Schema::new(fields)))
}

#[derive(Default)]
pub(super) struct SchemaResolver {
    declared: Option<Schema>,
    partial: bool,
    stored: Option<SchemaRef>,
    values: Inference,
}

impl SchemaResolver {
    pub fn new(options: &ReadOptions) -> Result<Self> {
        Ok(Self {
            declared: declared(options)?,
            partial: !options.names_all_columns(),
            ..Self::default()
        })
    }

    /// The declared schema, if it names all columns.
    fn complete(&self) -> Option<&Schema> {
        self.declared.as_ref().filter(|_| !self.partial)
    }

    pub fn needs_evidence(&self) -> bool {
        self.complete().is_none()
    }

    fn declaration(&self, name: &str) -> Option<&FieldRef> {
        Some(self.declared.as_ref()?.fields().find(name)?.1)
    }

    fn retyped(&self, fields: &[FieldRef]) -> Vec<FieldRef> {
        fields.iter().map(|field| self.declaration(field.name()).unwrap_or(field).clone()).collect()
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
            fields.retain(|field| self.partial || self.declaration(field.name()).is_some());
            schema = Schema::new_with_metadata(fields, schema.metadata().clone()).into();
        }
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
        let absent = |field: &&FieldRef| found.iter().all(|known| known.name() != field.name());
        fields.extend(declared.filter(absent).cloned());
        fields
    }

    pub fn metadata(&self, held: &Schema) -> Metadata {
        self.complete().unwrap_or(held).metadata().clone()
    }

    /// Warnings about the types, each with the name of its column.
    pub fn notes(&self, added: impl Fn(&str) -> bool) -> Vec<(String, Message)> {
        let Some(held) = self.held().ok().filter(|_| self.needs_evidence()) else { return vec![] };
        let mixed = self.values.notes().filter(|(name, _)| self.declaration(name).is_none());
        let declared = self.declared.iter().flat_map(|schema| schema.fields()).map(|f| f.name());
        let unseen = declared.filter(|name| held.fields().find(name).is_none() && !added(name));
        let note =
            |name| message!["column {name:?} is declared, but the data seen so far lacks it"];
        mixed.chain(unseen.map(|name| (name.clone(), note(name)))).collect()
    }
}

pub(crate) fn column_indices(schema: &Schema, names: &[String]) -> Result<Vec<usize>> {
    let index = |name: &String| {
        schema.index_of(name).map_err(|_| {
            let all: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
            Error::usage(format!("there is no column {name:?} to select; there are {all:?}"))
        })
    };
    names.iter().map(index).collect()
}
