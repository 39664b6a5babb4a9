//! `select`: some columns, in a given order.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use shardmill_values::{batch_weight, compacted};

use super::operator::{Context, Kernel, Needed, Operator, Properties};
use crate::source::column_indices;
use crate::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Select(pub Vec<String>);

impl Select {
    fn apply(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let kept = batch.project(&column_indices(batch.schema_ref(), &self.0)?)?;
        // The columns of a batch from Python are freed together, so one would keep all alive.
        Ok(if 2 * batch_weight(&kept) < batch_weight(&batch) { compacted(&kept)? } else { kept })
    }
}

impl Operator for Select {
    fn properties(&self) -> Properties {
        Properties {
            kept_rows: Some(0..u64::MAX),
            keeps_values: true,
            is_counted: false,
            ..Properties::row_for_row()
        }
    }

    fn describe(&self) -> (&'static str, String) {
        ("select", self.0.join(", "))
    }

    fn check(&self) -> Result<()> {
        let mut seen = HashSet::new();
        match self.0.iter().find(|name| !seen.insert(*name)) {
            Some(twice) => Err(Error::usage(format!("column {twice:?} is selected twice"))),
            None if self.0.is_empty() => Err(Error::usage("select at least one column")),
            None => Ok(()),
        }
    }

    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        Ok(Arc::new(input.project(&column_indices(&input, &self.0)?)?))
    }

    fn needs(&self, _: Needed, _: &Schema) -> Needed {
        Some(self.0.iter().cloned().collect())
    }

    fn kernel(&self, _: &Context) -> Kernel {
        let select = self.clone();
        Kernel::map(move |batch| select.apply(batch))
    }
}
