//! A scan in a few hundred bytes, from which any process can have it again.

use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardmill_store::{self as store, Condition, Location};

use super::files::Inferred;
use super::manifest::Manifest;
use super::{Files, Format, ReadOptions, Scan, shelf};
use crate::exec::wait;
use crate::{Error, ErrorKind, Monitor, Result, message};

const VERSION: u32 = 1;
/// A manifest, or a list of inputs, travels in the handle itself up to this size.
const INLINE_BYTES: usize = 1024;

/// How a manifest came about.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Provenance {
    /// The inputs as absolute URLs, unless they are too many to carry.
    pub inputs: Option<Vec<String>>,
    /// A folder that every machine can reach.
    pub manifest_dir: Option<String>,
}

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
    inferred: Option<Inferred>,
}

impl Provenance {
    pub fn new(
        inputs: &[String],
        manifest_dir: Option<&str>,
        options: &store::Options,
    ) -> Result<Self> {
        let absolute = |url: &str| Location::parse(url, options).map(|location| location.url());
        let few = inputs.iter().map(String::len).sum::<usize>() <= INLINE_BYTES;
        let inputs = inputs
            .iter()
            .map(|input| Some(input).filter(|_| few).and_then(|input| absolute(input).ok()));
        let inputs: Option<Vec<_>> = inputs.collect();
        Ok(Self {
            inputs: inputs
                .filter(|inputs| inputs.iter().map(String::len).sum::<usize>() <= INLINE_BYTES),
            manifest_dir: manifest_dir.map(absolute).transpose()?,
        })
    }
}

impl Handle {
    /// Publishes a manifest that is too large to carry, unless it is where it belongs already.
    pub fn of(scan: &Scan, monitor: &dyn Monitor) -> Result<Self> {
        let Files { manifest, format, options, .. } = &*scan.files;
        let saved = manifest.save();
        let size: usize = saved.iter().map(Bytes::len).sum();
        let handle = Self {
            version: VERSION,
            digest: format!("{:032x}", manifest.digest()),
            manifest: (size <= INLINE_BYTES).then(|| BASE64_STANDARD.encode(saved.concat())),
            provenance: manifest.provenance.clone(),
            options: ReadOptions { format: Some(*format), ..options.clone() },
            columns: scan.columns.clone(),
            span: scan.span.clone(),
            inferred: scan.inferred(monitor)?,
        };
        if handle.manifest.is_none() {
            let shared = handle.shared_copy()?;
            if let Some(copy) = &shared
                && wait(monitor, copy.stat())??.is_none_or(|stat| stat.size != size as u64)
            {
                wait(monitor, copy.put(saved.clone(), Condition::Any))??;
            }
            if shelf::get(&handle.digest).is_none_or(|found| found.len() != size)
                && let Err(error) = shelf::put(&handle.digest, saved)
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
        Ok(folder.map(|folder| folder.join(&shelf::file_name(&self.digest))))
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
        let mut manifest = carried
            .map(Bytes::from)
            .or_else(|| shelf::get(digest))
            .map(load)
            .transpose()?
            .flatten();
        if manifest.is_none() {
            let copy = match (fetch()?, self.shared_copy()?) {
                (None, Some(copy)) => match wait(monitor, copy.read())? {
                    Err(error) if error.kind() == store::ErrorKind::NotFound => None,
                    read => Some(read?.0),
                },
                (fetched, _) => fetched,
            };
            manifest = copy.map(load).transpose()?.flatten().map(|manifest| self.shelved(manifest));
        }

        let format = options.format.unwrap_or(Format::Parquet);
        let mut files = match (manifest, &self.provenance.inputs) {
            // What MDS shards hold is in their indexes, not in the manifest.
            (Some(manifest), _) if format == Format::Mds => {
                Files::list(&manifest.folders(), options, monitor)?
            }
            (Some(manifest), _) => Files::new(manifest, format, options)?,
            (None, Some(inputs)) => {
                let mut files = Files::list(inputs, options, monitor)?;
                if is_ours(&files.manifest) {
                    files.manifest = self.shelved(files.manifest);
                }
                files
            }
            (None, None) => {
                return Err(out_of_reach("this process cannot reach the dataset's list of files"));
            }
        };
        if !is_ours(&files.manifest) {
            return Err(out_of_reach("the dataset's files have changed since they were listed"));
        }
        if let Some(inferred) = &self.inferred {
            files.adopt(inferred)?;
        }
        files.manifest.provenance = self.provenance.clone();
        Ok(Scan { files: Arc::new(files), columns: self.columns.clone(), span: self.span.clone() })
    }

    /// The same manifest, mapped from the machine's shelf so that its processes share the memory.
    fn shelved(&self, manifest: Manifest) -> Manifest {
        let stored =
            shelf::put(&self.digest, manifest.save()).ok().and_then(|()| shelf::get(&self.digest));
        let mapped =
            stored.and_then(|bytes| Manifest::load(bytes, &self.options.storage_options).ok()?);
        mapped.filter(|mapped| mapped.digest() == manifest.digest()).unwrap_or(manifest)
    }
}

fn out_of_reach(cause: &str) -> Error {
    let remedy = "read the dataset again, with manifest_dir set to a folder or URL that every worker can reach";
    Error::new(ErrorKind::NotFound, format!("{cause}; {remedy}"))
}
