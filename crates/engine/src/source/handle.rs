//! A serialised scan of a few hundred bytes, which any process can reopen.

use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardmill_store::{self as store, Condition, Location};

use super::delta::Pinned;
use super::files::InferredSchema;
use super::mds::{Shards, StoreVersions};
use super::provenance::{INLINE_BYTES, Provenance};
use super::{Files, Format, Manifest, ReadOptions, Scan, manifest_cache};
use crate::exec::wait;
use crate::{Error, ErrorKind, Monitor, Result, message};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Handle {
    version: u32,
    digest: String,
    /// A small manifest, in base64.
    manifest: Option<String>,
    provenance: Provenance,
    options: ReadOptions,
    columns: Option<Vec<String>>,
    span: Range<u64>,
    inferred: Option<InferredSchema>,
    /// Only for MDS shards without hashes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    store_versions: Option<StoreVersions>,
    /// Only for Delta tables, whose logs stand in for the manifest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tables: Vec<Pinned>,
    /// Only for a part of a plan that depends on chunks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    chunks: Option<Range<u64>>,
}

impl Handle {
    /// A manifest too large for the handle is saved in the local cache and in `manifest_dir`.
    /// A handle `for_tasks` carries the schema too.
    pub fn of(scan: &Scan, for_tasks: bool, monitor: &dyn Monitor) -> Result<Self> {
        scan.files.check_is_finished()?;
        let Files { manifest, format, options, shards, tables, .. } = &*scan.files;
        let saved = if tables.is_some() { Vec::new() } else { manifest.save() };
        let size: usize = saved.iter().map(Bytes::len).sum();
        let handle = Self {
            version: VERSION,
            digest: format!("{:032x}", manifest.digest()),
            manifest: (size <= INLINE_BYTES).then(|| BASE64_STANDARD.encode(saved.concat())),
            provenance: manifest.provenance.clone(),
            options: ReadOptions { format: Some(*format), ..options.clone() },
            columns: scan.columns.clone(),
            span: scan.span.clone(),
            chunks: scan.some_chunks(),
            inferred: scan.inferred(for_tasks, monitor)?,
            store_versions: shards.as_ref().and_then(Shards::store_versions),
            tables: tables.as_ref().map(|tables| tables.pinned()).unwrap_or_default(),
        };
        if handle.manifest.is_none() {
            let shared = handle.shared_copy()?;
            if let Some(copy) = &shared
                && wait(monitor, copy.stat())??.is_none_or(|stat| stat.size != size as u64)
            {
                wait(monitor, copy.put(saved.clone(), Condition::Any))??;
            }
            if manifest_cache::get(&handle.digest).is_none_or(|found| found.len() != size)
                && let Err(error) = manifest_cache::put(&handle.digest, saved)
            {
                let what = "the list of files cannot be shared with this machine's processes";
                monitor.warn(message!["{what}: ", error.message().clone()]);
            }
        }
        Ok(handle)
    }

    pub fn parse(json: &str) -> Result<Self> {
        let value: serde_json::Value = serde_json::from_str(json)?;
        if value["version"] != VERSION {
            return Err(Error::usage("a later shardmill pickled this dataset; upgrade to use it"));
        }
        Ok(serde_json::from_value(value)?)
    }

    /// The digest of a manifest that the handle does not carry.
    pub fn published(&self) -> Option<&str> {
        self.manifest.is_none().then_some(&self.digest)
    }

    fn shared_copy(&self) -> Result<Option<Location>> {
        let folder = self.provenance.manifest_dir.as_ref();
        let folder =
            folder.map(|url| Location::parse(url, &self.options.storage_options)).transpose()?;
        Ok(folder.map(|folder| folder.join(&manifest_cache::file_name(&self.digest))))
    }

    /// `fetch` asks a cluster's object store for the saved manifest.
    pub fn open(
        &self,
        fetch: impl FnOnce() -> Result<Option<Bytes>>,
        monitor: &dyn Monitor,
    ) -> Result<Scan> {
        let (options, digest) = (self.options.clone(), &self.digest);
        let is_ours = |manifest: &Manifest| format!("{:032x}", manifest.digest()) == *digest;
        let load = |bytes| {
            Manifest::load(bytes, &self.options.storage_options).map(|found| found.filter(is_ours))
        };
        let carried = self.manifest.as_ref().and_then(|text| BASE64_STANDARD.decode(text).ok());
        let nearby = carried.map(Bytes::from).or_else(|| manifest_cache::get(digest));
        let mut manifest = nearby.map(load).transpose()?.flatten();
        if manifest.is_none() && self.tables.is_empty() {
            let copy = match (fetch()?, self.shared_copy()?) {
                (None, Some(copy)) => match wait(monitor, copy.read())? {
                    Err(error) if error.kind() == store::ErrorKind::NotFound => None,
                    read => Some(read?.0),
                },
                (fetched, _) => fetched,
            };
            manifest = copy.map(load).transpose()?.flatten().map(|manifest| self.cached(manifest));
        }

        let format = options.format.unwrap_or(Format::Parquet);
        let mut files = match (manifest, &self.provenance.inputs) {
            _ if !self.tables.is_empty() => {
                let parts = self.tables.iter().map(|table| table.part(&options.storage_options));
                Files::of_tables(parts.collect::<Result<_>>()?, options, monitor)?
            }
            // What MDS shards hold is in their indexes, not in the manifest.
            (Some(manifest), _) if format == Format::Mds => {
                Files::list(&manifest.folders(), options, monitor)?
            }
            (Some(manifest), _) => Files::new(manifest, format, options)?,
            (None, Some(inputs)) => {
                let mut files = Files::list(inputs, options, monitor)?;
                // It is for the process that made the dataset to warn.
                files.order_warning = Default::default();
                if is_ours(&files.manifest) {
                    files.manifest = self.cached(files.manifest);
                }
                files
            }
            (None, None) => {
                return Err(out_of_reach("this process cannot reach the dataset's list of files"));
            }
        };
        let versions =
            files.shards.as_ref().and_then(Shards::store_versions).zip(self.store_versions);
        if !is_ours(&files.manifest) || versions.is_some_and(|(now, then)| !now.follow(&then)) {
            return Err(out_of_reach("the dataset's files have changed since they were listed"));
        }
        if let Some(inferred) = &self.inferred {
            files.adopt(inferred)?;
        }
        files.manifest.provenance = self.provenance.clone();
        let (columns, span) = (self.columns.clone(), self.span.clone());
        Ok(Scan { columns, span, chunks: self.chunks.clone(), ..Scan::new(Arc::new(files)) })
    }

    /// The same manifest, mapped from the local cache so that processes share its memory.
    fn cached(&self, manifest: Manifest) -> Manifest {
        let stored = manifest_cache::put(&self.digest, manifest.save())
            .ok()
            .and_then(|()| manifest_cache::get(&self.digest));
        let mapped =
            stored.and_then(|bytes| Manifest::load(bytes, &self.options.storage_options).ok()?);
        mapped.filter(|mapped| mapped.digest() == manifest.digest()).unwrap_or(manifest)
    }
}

fn out_of_reach(cause: &str) -> Error {
    let remedy = "read the dataset again, with manifest_dir set to a folder or URL that every worker can reach";
    Error::new(ErrorKind::NotFound, format!("{cause}; {remedy}"))
}
