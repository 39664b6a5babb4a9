//! What planning decides for a whole dataset: each column's type and encoding.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use shardmill_mds::{EncodingPlan, Layout, NullPolicy, columns_with_nulls};

use super::options::{MdsOptions, misuse};
use crate::column_info::ColumnInfo;
use crate::ops::Op;
use crate::plan::{Dataset, widened};
use crate::sink::stored_schema;
use crate::source::as_written;
use crate::{Monitor, Result};

/// How many files' statistics planning looks through for nulls.
const MOST_SURVEYED_FILES: usize = 4096;

/// With the options, this gives every process the same encodings.
#[derive(Clone, Serialize, Deserialize)]
pub struct MdsColumns {
    #[serde(with = "stored_schema")]
    pub(super) schema: SchemaRef,
    pub(super) with_nulls: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) inherited: Option<Inherited>,
    /// For `EncodingOptions::offers_to_keep`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) offers_to_keep: bool,
}

/// What appended shards take over from those that are there.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Inherited {
    pub encodings: BTreeMap<String, String>,
    pub compression: Option<String>,
    pub hashes: Vec<String>,
}

impl MdsColumns {
    /// For rows that hold no nulls.
    pub fn of_schema(schema: SchemaRef) -> Self {
        Self { schema, with_nulls: BTreeSet::new(), inherited: None, offers_to_keep: false }
    }

    /// Looks at statistics, and at rows where those do not tell. The parts of a split dataset all
    /// look at the same rows, and so choose alike.
    pub(super) fn of(rows: &Dataset, options: &MdsOptions, monitor: &dyn Monitor) -> Result<Self> {
        let whole = rows.whole();
        let dataset = whole.as_ref().unwrap_or(rows);
        let (mut columns, properties) =
            (Self::of_schema(dataset.settled_schema(monitor)?), dataset.plan().properties());
        let keeps_nulls = options.mapping.nulls == NullPolicy::Keep;
        let scan = dataset.scan().filter(|_| keeps_nulls && properties.has_schema());
        let survey = scan.map(|it| it.survey(MOST_SURVEYED_FILES, dataset.resources(), monitor));
        let survey = survey.transpose()?.flatten();
        let is_unsure = keeps_nulls && survey.as_ref().is_none_or(|survey| survey.unsure);
        columns.with_nulls = survey.map(|survey| survey.with_nulls).unwrap_or_default();
        dataset.plan().ops.iter().for_each(|op| op.note_nulls(&mut columns.with_nulls));
        // Packed rows hold no null, and those of a plan of the engine's own have its schema.
        let is_packed = matches!(
            dataset.plan().ops.iter().rfind(|op| !op.properties().keeps_values),
            Some(Op::Pack(_))
        );
        let computes = dataset.plan().ops.iter().any(|op| matches!(op, Op::WithColumns(_)));
        let is_unsure = (is_unsure || keeps_nulls && computes) && !is_packed;

        // A column that a batch lacks is null there.
        let mut batches_with: BTreeMap<String, usize> = BTreeMap::new();
        let mut batches = 0;
        let mut note = |batch: &RecordBatch| {
            if !properties.has_schema() {
                columns.schema = widened(columns.schema.clone(), batch)?;
            }
            if is_unsure && batch.num_rows() > 0 {
                columns.with_nulls.append(&mut columns_with_nulls(batch)?);
                let names = batch.schema_ref().fields().iter().map(|field| field.name().clone());
                names.for_each(|name| *batches_with.entry(name).or_default() += 1);
                batches += 1;
            }
            Ok(())
        };
        if whole.is_some() && (is_unsure || !properties.has_schema()) {
            dataset.sample_throughout(monitor, &mut note)?;
        }
        // A null that the sample has missed would fail the job, which is worse than an odd part.
        if is_unsure || (whole.is_some() && !properties.has_schema()) {
            rows.opening(monitor)?.iter().try_for_each(note)?;
        }
        let names = columns.schema.fields().iter().map(|field| field.name());
        let absent = names.filter(|name| batches_with.get(*name).unwrap_or(&0) < &batches);
        columns.with_nulls.extend(absent.cloned().collect::<Vec<_>>());
        Ok(columns)
    }

    pub(super) fn encodings(&self, options: &MdsOptions) -> Result<(EncodingPlan, Layout)> {
        let mut options = options.clone();
        options.mapping.offers_to_keep = self.offers_to_keep;
        if let Some(Inherited { encodings, compression, hashes }) = self.inherited.clone() {
            options.mapping.fixed = encodings;
            options.compression = options.compression.or(compression);
            options.hashes.extend(hashes);
        }
        let plan =
            EncodingPlan::new(&self.schema, &options.mapping, &self.with_nulls).map_err(misuse)?;
        Ok(options.layout(plan.columns())?).map(|layout| (plan, layout))
    }

    pub fn describe(&self, options: &MdsOptions) -> Result<Vec<ColumnInfo>> {
        let (plan, _) = self.encodings(options)?;
        let sources = plan.sources().into_iter();
        Ok(sources
            .map(|(field, it)| {
                ColumnInfo::new(&as_written::typed(field), Some(it.spelling.clone()))
            })
            .collect())
    }
}
