//! `filter` with SQL text.

use std::collections::BTreeSet;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;
use serde::{Deserialize, Serialize};
use shardmill_expr::Expression;
use shardmill_values::compacted;

use super::operator::{Context, Kernel, Needed, Operator, Properties};
use crate::source::{is_sparse, typed_view};
use crate::{Error, Result};

/// An expression, which travels as its text.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Sql(pub(crate) Expression);

impl TryFrom<String> for Sql {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Expression::parse(&text).map(Self).map_err(Error::usage)
    }
}

impl From<Sql> for String {
    fn from(sql: Sql) -> Self {
        sql.0.text().into()
    }
}

impl Sql {
    /// The batch with the columns that it reads in their types.
    pub(super) fn view(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        typed_view(batch, |name| self.0.may_read(name))
    }

    pub(super) fn add_columns(
        &self,
        needed: &mut std::collections::HashSet<String>,
        stored: &Schema,
    ) {
        let names = stored.fields().iter().map(|field| field.name());
        needed.extend(names.filter(|name| self.0.may_read(name)).cloned());
    }
}

/// The rows of the mask. Views of strings would keep the bytes of the others alive, so those of a
/// few rows are copied.
pub(super) fn kept(batch: &RecordBatch, mask: &BooleanArray) -> Result<RecordBatch> {
    let kept = filter_record_batch(batch, mask)?;
    let is_few = 4 * kept.num_rows() < batch.num_rows();
    Ok(if is_few && is_sparse(&kept) { compacted(&kept)? } else { kept })
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Filter(pub Sql);

impl Operator for Filter {
    fn properties(&self) -> Properties {
        Properties { keeps_values: true, ..Properties::native() }
    }

    fn describe(&self) -> (&'static str, String) {
        ("filter", self.0.0.text().into())
    }

    fn note_nulls(&self, columns: &mut BTreeSet<String>) {
        columns.retain(|name| !self.0.0.rejects_null(name));
    }

    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        self.0
            .0
            .test(&self.0.view(&RecordBatch::new_empty(input.clone()))?)
            .map_err(Error::usage)?;
        Ok(input)
    }

    fn needs(&self, mut wanted: Needed, stored: &Schema) -> Needed {
        self.0.add_columns(wanted.as_mut()?, stored);
        wanted
    }

    fn kernel(&self, _: &Context) -> Kernel {
        let sql = self.0.clone();
        Kernel::map(move |batch| {
            kept(&batch, &sql.0.test(&sql.view(&batch)?).map_err(Error::data)?)
        })
    }
}
