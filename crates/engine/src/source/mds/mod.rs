//! MDS datasets as input. The manifest's files are the shards, and each is checked before use.

mod load;
mod pins;
mod ranged;
mod reader;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use shardmill_mds::index::{FILE_NAME, FileEntry, ShardEntry, decode_schema};
use shardmill_mds::{Column, Encoding, MdsError};
use shardmill_store::{Location, Options, Stat};
use shardmill_values::indices_by_name;
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use pins::StoreVersions;
use pins::{Pin, Unhashed};
pub(crate) use ranged::RangedShard;

use super::index_file::IndexFile;
use super::listing;
use super::manifest::{Manifest, ManifestBuilder};
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

/// A dataset is named by its folder or by its index.
pub(crate) fn folder_of(location: &Location) -> Location {
    location.parent().filter(|_| location.name() == FILE_NAME).unwrap_or_else(|| location.clone())
}

/// The part of an index entry that consecutive shards share, held once for all of them.
struct ShardLayout {
    template: ShardEntry,
    columns: Vec<Column>,
    schema: Option<SchemaRef>,
    index: IndexFile,
}

struct ShardRecord {
    layout: Arc<ShardLayout>,
    samples: u64,
    pin: Pin,
    /// The entry's two files, as JSON, which takes far less memory than their maps of hashes.
    files: Box<[u8]>,
}

/// The shards of one or more datasets, by their index in the manifest.
#[derive(Clone)]
pub(crate) struct Shards(Arc<[ShardRecord]>);

pub(crate) fn open(
    inputs: &[String],
    options: &Options,
    monitor: &dyn Monitor,
) -> Result<(Manifest, Shards)> {
    let (mut manifest, mut shards) = (ManifestBuilder::default(), Vec::<ShardRecord>::new());
    for location in listing::locate(inputs, options) {
        let folder = folder_of(&location?);
        let Some(index) = IndexFile::find(&folder, monitor)? else {
            return Err(no_dataset(&folder));
        };
        manifest.enter(folder.clone());
        let mut unhashed = Unhashed::default();
        let (mut layouts, mut listed) = (Vec::<(ShardEntry, Vec<Column>)>::new(), Vec::new());
        let stamp = index.read(monitor, |mut entry| {
            let files = serde_json::to_vec(&(&entry.raw_data, &entry.zip_data))?;
            let stat = Stat { size: entry.stored().bytes, version: xxh3_64(&files) };
            manifest.push(&entry.stored().basename, stat);
            unhashed.note(listed.len(), &entry);
            let samples = std::mem::take(&mut entry.samples);
            entry.files_mut().for_each(|file| *file = FileEntry::default());
            if layouts.last().is_none_or(|(last, _)| *last != entry) {
                let columns =
                    entry.columns().map_err(|error| Error::from(error).at(index.location()))?;
                layouts.push((entry, columns));
            }
            listed.push((layouts.len() - 1, samples, files.into_boxed_slice()));
            Ok(())
        })?;
        let schema = stamp.and_then(|stamp| stamp.schema).map(|text| decode_schema(&text));
        let schema = schema
            .transpose()
            .map_err(|error| Error::from(error).at(index.location()))?
            .map(Arc::new);
        let layout = |(template, columns)| {
            Arc::new(ShardLayout {
                template,
                columns,
                schema: schema.clone(),
                index: index.clone(),
            })
        };
        let layouts: Vec<_> = layouts.into_iter().map(layout).collect();
        let pins = unhashed.pins(&folder, monitor)?;
        for (number, (layout, samples, files)) in listed.into_iter().enumerate() {
            let pin = pins.get(&number).copied().unwrap_or(Pin::Hashed);
            shards.push(ShardRecord { layout: layouts[layout].clone(), samples, pin, files });
        }
    }
    Ok((manifest.finish(), Shards(shards.into())))
}

fn no_dataset(folder: &Location) -> Error {
    let cause = format!("{folder} is not an MDS dataset, as it has no {FILE_NAME}");
    let resume = message!["check the path, finish its job with ", Setting::Resume];
    let merge = "join its parts with shardmill merge-index";
    Error::new(ErrorKind::NotFound, message!["{cause}; ", resume, ", or {merge}"])
}

impl Shards {
    pub fn samples(&self, index: usize) -> u64 {
        self.0[index].samples
    }

    pub fn columns(&self, index: usize) -> &[Column] {
        &self.0[index].layout.columns
    }

    /// The columns that some shard stores as JSON, which is how a number can be null.
    pub fn json_columns(&self) -> BTreeSet<String> {
        let layouts = self.0.chunk_by(|a, b| Arc::ptr_eq(&a.layout, &b.layout));
        let columns = layouts.flat_map(|shards| &shards[0].layout.columns);
        columns.filter(|it| it.encoding == Encoding::Json).map(|it| it.name.clone()).collect()
    }

    /// Whether the index gives the shard's columns their Arrow types.
    pub fn has_schema(&self, index: usize) -> bool {
        self.0[index].layout.schema.is_some()
    }

    /// The expanded file, and the compressed one if there is one.
    pub fn files(&self, index: usize) -> Result<(FileEntry, Option<FileEntry>)> {
        Ok(serde_json::from_slice(&self.0[index].files)?)
    }

    pub fn entry(&self, index: usize) -> Result<ShardEntry> {
        let ShardRecord { layout, samples, .. } = &self.0[index];
        let (raw_data, zip_data) = self.files(index)?;
        Ok(ShardEntry { raw_data, zip_data, samples: *samples, ..layout.template.clone() })
    }

    /// The store's version of a shard that has no hash.
    pub fn pinned_version(&self, index: usize) -> Option<u64> {
        match self.0[index].pin {
            Pin::Hashed => None,
            Pin::Stored(version) | Pin::Expanded(version) => Some(version),
            Pin::Index => Some(self.0[index].layout.index.stat().version),
        }
    }

    pub fn store_versions(&self) -> Option<StoreVersions> {
        StoreVersions::of(self.0.iter().map(|shard| (shard.pin, shard.layout.index.stat().version)))
    }
}

/// Refuses to leave out a column, unless the user has chosen the others.
pub(crate) fn check_columns(columns: &[Column], schema: &SchemaRef, chosen: bool) -> Result<()> {
    let read = indices_by_name(schema.fields());
    let is_read = |name: &str| read.contains_key(name);
    let is_known = |name: &str| is_read(name) || name.strip_suffix(".path").is_some_and(is_read);
    if let Some(extra) = columns.iter().find(|column| !chosen && !is_known(&column.name)) {
        let cause = format!("column {:?}: other shards lack it", extra.name);
        return Err(Error::data(message!["{cause}; pass ", Setting::Select, " to leave it out"]));
    }
    Ok(())
}

const REWRITE: &str = "copy or write the dataset again";

pub(crate) fn damaged(error: MdsError) -> Error {
    let sample = error.row.map(|row| format!("sample {row}: ")).unwrap_or_default();
    Error::from(error).map_message(|cause| message![sample, cause, "; {REWRITE}"])
}
