//! `distinct`: the first row of each key. Keys are compared by their 128-bit hashes.
//!
//! While the hashes fit in memory, rows pass as they come. For the rest of a larger input, each row's
//! hash and place are sorted in scratch files, which tells the places of the duplicates, and the
//! input is read again.

mod duplicates;
mod pass;

use arrow_schema::{Schema, SchemaRef};
pub(crate) use duplicates::{places_by_hash, sorted_duplicates};
use serde::{Deserialize, Serialize};

use super::exchange::{Exchange, with_keys};
use super::key_hash::key_hashes;
use super::operator::{Context, Kernel, MapBatch, Needed, Operator, Properties};
use crate::source::{column_indices, lazy};
use crate::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Distinct {
    pub columns: Vec<String>,
    #[serde(flatten)]
    pub exchange: Exchange,
}

impl Distinct {
    /// Adds each row's hash as a last column.
    pub(crate) fn hasher(&self) -> MapBatch {
        let columns = self.columns.clone();
        Box::new(move |batch, _| {
            let hashes = key_hashes(&batch, &columns)?;
            Ok(with_keys(batch, hashes)?)
        })
    }
}

impl Operator for Distinct {
    fn properties(&self) -> Properties {
        let is_divisible = self.exchange.staged.is_some();
        Properties { keeps_values: true, is_divisible, needs_chunks: true, ..Properties::native() }
    }

    fn describe(&self) -> (&'static str, String) {
        ("distinct", self.columns.join(", "))
    }

    fn check(&self) -> Result<()> {
        match self.columns.is_empty() {
            true => Err(Error::usage("name at least one column whose values are to be distinct")),
            false => Ok(()),
        }
    }

    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        column_indices(&input, &self.columns).map(|_| input)
    }

    fn needs(&self, mut wanted: Needed, _: &Schema) -> Needed {
        wanted.as_mut()?.extend(self.columns.clone());
        wanted
    }

    fn kernel(&self, _: &Context) -> Kernel {
        let distinct = self.clone();
        Kernel::Exchange(Box::new(move |input| {
            lazy(0, move |monitor| {
                pass::start(&distinct.exchange, distinct.hasher(), input, monitor)
            })
        }))
    }
}
