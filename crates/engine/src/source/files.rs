//! A manifest, and the reader for its files.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use shardmill_mds::index::decode_schema;

use super::binary::Binary;
use super::ipc::Ipc;
use super::parquet::Parquet;
use super::path_columns::PathColumns;
use super::sequential::{self, SequentialReader};
use super::{Format, InputFile, Manifest, ReadOptions, Reader, listing, mds, schema};
use crate::exec::{Allowance, Pool};
use crate::{Error, Monitor, Result};

const CONCURRENT_FETCHES: usize = 32;
/// Local files are read at an even pace, so a longer lead would only hold memory.
const LOCAL_LEAD_PER_THREAD: usize = 4 << 20;

pub struct Files {
    pub manifest: Manifest,
    pub format: Format,
    pub(crate) options: ReadOptions,
    /// The same as the reader, if the files are MDS shards.
    pub(crate) shards: Option<mds::Shards>,
    pub(super) reader: Arc<dyn Reader>,
    /// The schema, and the columns of it that come from paths.
    pub(super) settled: OnceLock<(PathColumns, SchemaRef)>,
}

/// An inferred schema as a handle carries it to another process.
#[derive(Serialize, Deserialize)]
pub(super) struct InferredSchema {
    pub schema: String,
    pub added: Vec<String>,
}

impl Files {
    pub(crate) fn list(
        inputs: &[String],
        options: ReadOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        // A mistake in the options should not wait for a long listing.
        schema::declared(&options)?;
        if inputs.is_empty() {
            return Err(Error::usage("no input is given; name a file, a folder or a pattern"));
        }
        let listed = match options.format {
            Some(Format::Mds) => None,
            _ => listing::list(inputs, &options, monitor)?,
        };
        if let Some((manifest, format)) = listed {
            return Self::new(manifest, format, options);
        }
        let (manifest, shards) = mds::open(inputs, &options.storage_options, monitor)?;
        Self::assemble(manifest, Format::Mds, options, Some(shards))
    }

    /// For any format but MDS, whose shards are described by an index that [`Self::list`] reads.
    pub(crate) fn new(manifest: Manifest, format: Format, options: ReadOptions) -> Result<Self> {
        Self::assemble(manifest, format, options, None)
    }

    fn assemble(
        manifest: Manifest,
        format: Format,
        options: ReadOptions,
        shards: Option<mds::Shards>,
    ) -> Result<Self> {
        let streams = sequential::decoder(format, &options)?.map(SequentialReader);
        let reader: Arc<dyn Reader> = match (format, streams, &shards) {
            (Format::Ipc, Some(streams), _) => Arc::new(Ipc { streams }),
            (_, Some(streams), _) => Arc::new(streams),
            (Format::Parquet, ..) => Arc::new(Parquet::default()),
            (Format::Binary, ..) => Arc::new(Binary),
            (.., Some(shards)) => Arc::new(shards.clone()),
            _ => return Err(Error::usage("MDS shards cannot be read without an index")),
        };
        Ok(Self { manifest, format, options, shards, reader, settled: OnceLock::new() })
    }

    /// A digest of the store's versions of the MDS shards that have no hash, if there are any. The
    /// manifest's own digest does not tell such shards from others of the same sizes.
    pub fn store_versions(&self) -> Option<u128> {
        Some(self.shards.as_ref()?.store_versions()?.digest())
    }

    pub(super) fn adopt(&mut self, inferred: &InferredSchema) -> Result<()> {
        let added = PathColumns::of(&self.manifest).keeping(&inferred.added, &self.options);
        self.settled = (added, Arc::new(decode_schema(&inferred.schema)?)).into();
        Ok(())
    }

    pub(crate) fn allowance(&self, pool: Pool, bytes: usize) -> Allowance {
        let (waiters, lead) = match self.manifest.is_remote() {
            true => (CONCURRENT_FETCHES, bytes),
            false => (0, LOCAL_LEAD_PER_THREAD * pool.threads()),
        };
        Allowance { pool, bytes, waiters, lead }
    }

    pub(crate) fn file(&self, index: usize, share: Range<u64>) -> Result<InputFile> {
        let (location, stat) = (self.manifest.location(index)?, self.manifest.stat(index));
        Ok(InputFile { index, location, stat, share })
    }
}
