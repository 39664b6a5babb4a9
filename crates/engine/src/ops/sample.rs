//! `sample`: a random share of the rows, by a hash of each row's key or of its place.

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::filter::kept;
use super::key_hash::{Draw, key_hashes};
use super::operator::{Context, Kernel, Needed, Operator, Properties};
use super::ordered::PlacedBlocks;
use crate::exec::Step;
use crate::source::{column_indices, from_fn};
use crate::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    pub fraction: f64,
    pub seed: u64,
    pub key: Option<String>,
    /// Whether it gives the rows that the sample leaves.
    pub rest: bool,
}

impl Sample {
    fn taken(&self, batch: &RecordBatch, keys: impl Iterator<Item = u128>) -> Result<RecordBatch> {
        let bound = (self.fraction * 2f64.powi(64)) as u128;
        let is_taken = |key| (Draw::Sample.of(key, self.seed) >> 64 < bound) != self.rest;
        kept(batch, &BooleanArray::from(Vec::from_iter(keys.map(is_taken))))
    }
}

impl Operator for Sample {
    fn properties(&self) -> Properties {
        Properties { keeps_values: true, needs_chunks: self.key.is_none(), ..Properties::native() }
    }

    fn describe(&self) -> (&'static str, String) {
        let key = self.key.as_ref().map(|key| format!(", key={key}")).unwrap_or_default();
        let rest = if self.rest { ", the rest" } else { "" };
        ("sample", format!("{}, seed={}{key}{rest}", self.fraction, self.seed))
    }

    fn check(&self) -> Result<()> {
        if (0.0..=1.0).contains(&self.fraction) {
            return Ok(());
        }
        let cause = format!("a sample's fraction is from 0 to 1, not {}", self.fraction);
        Err(Error::usage(format!("{cause}; write 0.01 for one row in a hundred")))
    }

    fn schema(&self, input: SchemaRef) -> Result<SchemaRef> {
        column_indices(&input, self.key.as_slice()).map(|_| input)
    }

    fn needs(&self, mut wanted: Needed, _: &Schema) -> Needed {
        wanted.as_mut()?.extend(self.key.clone());
        wanted
    }

    fn kernel(&self, _: &Context) -> Kernel {
        let sample = self.clone();
        if self.key.is_some() {
            return Kernel::map(move |batch| {
                sample.taken(&batch, key_hashes(&batch, sample.key.as_slice())?.into_iter())
            });
        }
        Kernel::Ordered(Box::new(move |input| {
            let mut input = PlacedBlocks::new(input);
            from_fn(0, move |monitor| {
                let Some((block, first)) = input.next(monitor)? else { return Ok(Step::Done) };
                let sample = sample.clone();
                Ok(Step::work(move || {
                    let rows = sample.taken(&block.data, (first..).take(block.data.num_rows()))?;
                    Ok(block.with_rows(rows))
                }))
            })
        }))
    }
}
