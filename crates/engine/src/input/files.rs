//! A manifest, and the reader for its files.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_schema::SchemaRef;
use shardmill_mds::index::decode_schema;

use super::{Format, InputFile, Manifest, ReadOptions, Reader, listing, mds};
use crate::flow::{Allowance, Pool};
use crate::{Error, Monitor, Result};

const CONCURRENT_FETCHES: usize = 32;

pub struct Files {
    pub manifest: Manifest,
    pub format: Format,
    pub options: ReadOptions,
    /// The same as the reader, if the files are MDS shards.
    pub shards: Option<mds::Shards>,
    pub(super) reader: Arc<dyn Reader>,
    pub(super) schema: OnceLock<SchemaRef>,
}

impl Files {
    pub fn list(inputs: &[String], options: ReadOptions, monitor: &dyn Monitor) -> Result<Self> {
        if inputs.is_empty() {
            return Err(Error::usage("no input is given; name a file, a folder or a pattern"));
        }
        let listed = match options.format {
            Some(Format::Mds) => None,
            _ => listing::list(inputs, &options, monitor)?,
        };
        let listed =
            listed.and_then(|(files, format)| Some((files, format, format.reader(&options)?)));
        let (manifest, format, reader, shards) = match listed {
            Some((manifest, format, reader)) => (manifest, format, reader, None),
            None => {
                let (manifest, shards) = mds::open(inputs, &options.storage_options, monitor)?;
                (manifest, Format::Mds, Arc::new(shards.clone()) as Arc<dyn Reader>, Some(shards))
            }
        };
        let schema = OnceLock::new();
        if let Some(given) = &options.schema {
            schema.set(Arc::new(decode_schema(given)?)).ok();
        }
        Ok(Self { manifest, format, options, shards, reader, schema })
    }

    /// For any format but MDS, whose shards are described by an index that [`Self::list`] reads.
    pub fn new(manifest: Manifest, format: Format, options: ReadOptions) -> Result<Self> {
        let reader = format.reader(&options).ok_or_else(|| Error::usage("MDS needs its index"))?;
        let schema = options.schema.as_deref().map(decode_schema).transpose()?.map(Arc::new);
        let schema = schema.map_or_else(OnceLock::new, OnceLock::from);
        Ok(Self { manifest, format, options, shards: None, reader, schema })
    }

    pub fn allowance(&self, pool: Pool, bytes: usize) -> Allowance {
        Allowance {
            pool,
            bytes,
            waiters: if self.manifest.is_remote() { CONCURRENT_FETCHES } else { 0 },
        }
    }

    pub(super) fn file(&self, index: usize, share: Range<u64>) -> Result<InputFile> {
        let (location, stat) = (self.manifest.location(index)?, self.manifest.stat(index));
        Ok(InputFile { index, location, stat, share })
    }
}
