//! `with_columns`: new columns, and new values for old ones, from SQL text.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::filter::Sql;
use super::operator::{Context, Kernel, Needed, Operator, Properties};
use crate::{Error, ErrorKind, Result};

/// Each expression sees the input's columns, and the new ones before it.
#[derive(Clone, Serialize, Deserialize)]
pub struct WithColumns(pub Vec<(String, Sql)>);

/// Puts `new` in the place of the column called `name`, or else at the end.
pub(super) fn replaced(
    batch: &RecordBatch,
    name: &str,
    new: Vec<(Field, ArrayRef)>,
) -> Result<RecordBatch> {
    let (schema, mut arrays, _) = batch.clone().into_parts();
    let mut fields = schema.fields().to_vec();
    let place = schema.fields().find(name).map_or(fields.len()..fields.len(), |(at, _)| at..at + 1);
    arrays.splice(place.clone(), new.iter().map(|(_, array)| array.clone()));
    fields.splice(place, new.into_iter().map(|(field, _)| field.into()));
    // What pandas or Hugging Face noted of the columns no longer holds.
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

impl WithColumns {
    fn apply(&self, batch: RecordBatch, kind: ErrorKind) -> Result<RecordBatch> {
        let (mut seen, mut result) = (batch.clone(), batch);
        for (name, sql) in &self.0 {
            let column =
                sql.0.column(name, &sql.view(&seen)?).map_err(|it| Error::new(kind, it))?;
            if seen.column_by_name(name).is_none() {
                seen = replaced(&seen, name, vec![column.clone()])?;
            }
            result = replaced(&result, name, vec![column])?;
        }
        Ok(result)
    }
}

impl Operator for WithColumns {
    fn properties(&self) -> Properties {
        Properties::row_for_row()
    }

    fn describe(&self) -> (&'static str, String) {
        let each = self.0.iter().map(|(name, sql)| format!("{name}={}", sql.0.text()));
        ("with_columns", Vec::from_iter(each).join(", "))
    }

    fn check(&self) -> Result<()> {
        let mut seen = BTreeSet::new();
        match self.0.iter().find(|(name, _)| name.is_empty() || !seen.insert(name)) {
            Some((name, _)) => Err(Error::usage(format!(
                "{name:?} is empty or given twice; name each column once"
            ))),
            None if self.0.is_empty() => Err(Error::usage("give at least one new column")),
            None => Ok(()),
        }
    }

    fn note_nulls(&self, columns: &mut BTreeSet<String>) {
        let mut seen = columns.clone();
        for (name, sql) in &self.0 {
            columns.remove(name);
            if sql.0.may_give_null(&Vec::from_iter(seen.iter().map(String::as_str))) {
                columns.insert(name.clone());
                seen.insert(name.clone());
            }
        }
    }

    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        Ok(self.apply(RecordBatch::new_empty(input), ErrorKind::Usage)?.schema())
    }

    /// A column that is replaced is read too, since it gives the new one its place.
    fn needs(&self, mut wanted: Needed, stored: &Schema) -> Needed {
        let needed = wanted.as_mut()?;
        self.0.iter().for_each(|(_, sql)| sql.add_columns(needed, stored));
        wanted
    }

    fn kernel(&self, _: &Context) -> Kernel {
        let columns = self.clone();
        Kernel::map(move |batch| columns.apply(batch, ErrorKind::Data))
    }
}
