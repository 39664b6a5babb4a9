//! What planning decides for a whole dataset: each column's encoding, and the form of the shards.

use std::collections::BTreeSet;

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use shardmill_mds::index::{decode_schema, encode_schema};
use shardmill_mds::{
    Codec, Column, EncodingOptions, EncodingPlan, Hash, Layout, NullPolicy, columns_with_nulls,
};

use crate::{ColumnInfo, Dataset, Error, ErrorKind, Existing, Monitor, Result, Size, message};

/// How many files' statistics planning looks through for nulls.
const MOST_SURVEYED_FILES: usize = 4096;

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MdsOptions {
    pub compression: Option<String>,
    pub hashes: Vec<String>,
    /// `None` cuts a shard only before it would pass 4 GiB.
    pub shard_size: Option<Size>,
    pub mapping: EncodingOptions,
    pub existing: Existing,
    #[serde(skip_serializing)]
    pub storage_options: shardmill_store::Options,
}

impl Default for MdsOptions {
    fn default() -> Self {
        Self {
            compression: None,
            hashes: vec![Hash::XXH3_64.name().into()],
            shard_size: Some(Size(64 << 20)),
            mapping: EncodingOptions::default(),
            existing: Existing::Refuse,
            storage_options: Default::default(),
        }
    }
}

fn misuse(error: impl Into<Error>) -> Error {
    error.into().with_kind(ErrorKind::Usage)
}

impl MdsOptions {
    pub(super) fn codec(&self) -> Result<Option<Codec>> {
        let name = self.compression.as_deref().filter(|name| *name != "none");
        name.map(str::parse).transpose().map_err(misuse)
    }

    fn parsed_hashes(&self) -> Result<Vec<Hash>> {
        let names = self.hashes.iter().filter(|name| *name != "none");
        names.map(|name| name.parse().map_err(misuse)).collect()
    }

    fn layout(&self, columns: Vec<Column>) -> Result<Layout> {
        let limit = self.shard_size.map(|size| size.0);
        Ok(Layout::new(columns, self.codec()?, self.parsed_hashes()?, limit)?)
    }

    /// For samples that the caller encodes: the columns are those that have an encoding.
    pub fn sample_layout(&self) -> Result<Layout> {
        let columns = self.mapping.encodings.iter().map(|(name, how)| Column::new(name, how));
        self.layout(columns.collect::<Result<_, _>>()?)
    }

    /// The columns of rows of this schema that hold no nulls.
    pub fn columns(&self, schema: SchemaRef) -> Result<Vec<ColumnInfo>> {
        Ok(Blueprint::new(schema, BTreeSet::new(), self)?.columns())
    }

    /// Finds the mistakes that need no look at the data.
    pub fn check(&self) -> Result<()> {
        if self.shard_size.is_some_and(|size| size.0 > u32::MAX.into()) {
            return Err(Error::usage(
                "an MDS shard holds under 4 GiB; pass a smaller --shard-size",
            ));
        }
        for (name, spelling) in &self.mapping.encodings {
            Column::new(name, spelling).map_err(misuse)?;
        }
        self.codec().and(self.parsed_hashes()).map(drop)
    }
}

/// What planning has learnt of the rows. With the options, it gives any process the same blueprint.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sketch {
    schema: String,
    with_nulls: BTreeSet<String>,
}

impl Sketch {
    pub fn blueprint(self, options: &MdsOptions) -> Result<Blueprint> {
        Blueprint::new(decode_schema(&self.schema)?.into(), self.with_nulls, options)
    }
}

pub(super) struct Blueprint {
    /// The schema of the batches that `plan` encodes.
    pub schema: SchemaRef,
    pub plan: EncodingPlan,
    pub layout: Layout,
}

impl Blueprint {
    pub fn new(
        schema: SchemaRef,
        with_nulls: BTreeSet<String>,
        options: &MdsOptions,
    ) -> Result<Self> {
        let plan = EncodingPlan::new(&schema, &options.mapping, &with_nulls).map_err(misuse)?;
        Ok(Self { schema, layout: options.layout(plan.columns())?, plan })
    }

    pub fn sketch(&self) -> Sketch {
        let with_nulls = self.plan.widened().iter().cloned().collect();
        Sketch { schema: encode_schema(&self.schema), with_nulls }
    }

    /// What reading the dataset gives, for the index.
    pub fn stored_schema(&self) -> String {
        encode_schema(self.plan.stored_schema())
    }

    pub fn draw(dataset: &Dataset, options: &MdsOptions, monitor: &dyn Monitor) -> Result<Self> {
        let schema = dataset.settled_schema(monitor)?;
        if schema.fields().is_empty() {
            return Err(super::commit::no_rows());
        }
        let with_nulls = match options.mapping.nulls {
            NullPolicy::Keep => find_nulls(dataset, &schema, monitor)?,
            _ => BTreeSet::new(),
        };
        let blueprint = Self::new(schema, with_nulls, options)?;
        for name in blueprint.plan.widened() {
            monitor.warn(message![
                "column {name:?} holds nulls, so it is stored as json; pass --fill {name}=VALUE or \
                 --nulls drop for its usual encoding"
            ]);
        }
        Ok(blueprint)
    }

    pub fn columns(&self) -> Vec<ColumnInfo> {
        let sources = self.plan.sources().into_iter();
        sources
            .map(|(field, column)| ColumnInfo::new(field, Some(column.spelling.clone())))
            .collect()
    }

    /// Equal for jobs that write the same shards.
    pub fn identity(
        &self,
        dataset: &Dataset,
        options: &MdsOptions,
        tasks: usize,
    ) -> Result<Option<String>> {
        let Some(rows) = dataset.identity() else { return Ok(None) };
        let config = String::from_utf8_lossy(self.layout.config());
        let facts = (env!("CARGO_PKG_VERSION"), rows, config, &options.mapping, tasks);
        Ok(Some(format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(&facts)?))))
    }
}

fn find_nulls(
    dataset: &Dataset,
    schema: &SchemaRef,
    monitor: &dyn Monitor,
) -> Result<BTreeSet<String>> {
    let scan = dataset.unchanged_scan();
    let survey = scan.map(|scan| scan.survey(MOST_SURVEYED_FILES, dataset.resources(), monitor));
    let (mut names, unsure) = match survey.transpose()?.flatten() {
        Some(survey) => (survey.with_nulls, survey.unsure),
        None => (BTreeSet::new(), true),
    };
    let opening = if unsure { dataset.opening(monitor)? } else { Vec::new() };
    for batch in opening.iter().filter(|batch| batch.num_rows() > 0) {
        names.append(&mut columns_with_nulls(batch)?);
        let absent =
            schema.fields().iter().filter(|field| batch.column_by_name(field.name()).is_none());
        names.extend(absent.map(|field| field.name().clone()));
    }
    Ok(names)
}
