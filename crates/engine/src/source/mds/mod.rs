//! MDS datasets as input. The manifest's files are the shards, and each is checked before use.

mod reader;

use std::sync::Arc;

use arrow_schema::SchemaRef;
use shardmill_mds::index::{FILE_NAME, FileEntry, ShardEntry, decode_schema};
use shardmill_mds::{Column, MdsError, Shard};
use shardmill_store::{Location, Options, Stat};
use xxhash_rust::xxh3::xxh3_64;

use super::index_file::IndexFile;
use super::listing;
use super::manifest::{Manifest, ManifestBuilder};
use crate::exec::wait;
use crate::{Error, ErrorKind, Monitor, Resources, Result, Setting, Size, message};

/// A shard that expands by more than this and exceeds the budget is taken for a decompression bomb.
const PLAUSIBLE_RATIO: u64 = 100;

/// A dataset is named by its folder or by its index.
pub(crate) fn folder_of(location: &Location) -> Location {
    location.parent().filter(|_| location.name() == FILE_NAME).unwrap_or_else(|| location.clone())
}

/// The part of an index entry that consecutive shards share, held once for all of them.
struct ShardLayout {
    template: ShardEntry,
    columns: Vec<Column>,
    schema: Option<SchemaRef>,
}

struct ShardRecord {
    layout: Arc<ShardLayout>,
    samples: u64,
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
        manifest.enter(folder);
        let (mut layouts, mut listed) = (Vec::<(ShardEntry, Vec<Column>)>::new(), Vec::new());
        let stamp = index.read(monitor, |mut entry| {
            let files = serde_json::to_vec(&(&entry.raw_data, &entry.zip_data))?;
            let stat = Stat { size: entry.stored().bytes, version: xxh3_64(&files) };
            manifest.push(&entry.stored().basename, stat);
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
            Arc::new(ShardLayout { template, columns, schema: schema.clone() })
        };
        let layouts: Vec<_> = layouts.into_iter().map(layout).collect();
        shards.extend(listed.into_iter().map(|(layout, samples, files)| ShardRecord {
            layout: layouts[layout].clone(),
            samples,
            files,
        }));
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

    /// The memory that [`Self::load`] takes.
    pub fn footprint(&self, index: usize) -> usize {
        self.entry(index).map_or(0, |mut entry| {
            entry.files_mut().map(|file| file.bytes.min(1 << 32) as usize).sum()
        })
    }

    /// Fetches, checks and expands a shard, comparing up to `hashes` hashes.
    pub fn load(
        &self,
        index: usize,
        location: &Location,
        hashes: usize,
        resources: &Resources,
    ) -> Result<Shard> {
        let mut entry = self.entry(index)?;
        let (raw, stored) = (entry.raw_data.bytes, entry.stored().bytes);
        if raw > resources.memory() as u64
            && (resources.memory.is_some() || raw / PLAUSIBLE_RATIO > stored)
        {
            let cause = format!("it expands to {}, which is over the budget", Size(raw));
            return Err(Error::data(message!["{cause}; pass a larger ", Setting::Memory(None)]));
        }
        let mut location = location.clone();
        let mut stat = wait(&(), location.stat())??;
        // mosaicml-streaming's reader expands a local shard in place and deletes the original.
        if let Some(folder) =
            location.parent().filter(|_| stat.is_none() && entry.zip_data.is_some())
        {
            let expanded =
                folder.join(entry.raw_data.basename.rsplit('/').next().unwrap_or_default());
            if let Some(found) = wait(&(), expanded.stat())?? {
                (location, stat, entry.zip_data, entry.compression) =
                    (expanded, Some(found), None, None);
            }
        }
        let missing = format!(
            "{location} is missing, though the index names it; copy or write the dataset again"
        );
        let stat = stat.ok_or_else(|| Error::new(ErrorKind::NotFound, missing))?;
        if stat.size != entry.stored().bytes {
            let cause =
                format!("it has {} bytes, and the index says {}", stat.size, entry.stored().bytes);
            return Err(damaged(MdsError::new(cause)));
        }
        Shard::open(&entry, location.open(stat)?.read_at(0..stat.size)?, hashes).map_err(damaged)
    }
}

/// Refuses to leave out a column, unless the user has chosen the others.
pub(crate) fn check_columns(columns: &[Column], schema: &SchemaRef, chosen: bool) -> Result<()> {
    let is_read = |name: &str| schema.fields().find(name).is_some();
    let is_known = |name: &str| is_read(name) || name.strip_suffix(".path").is_some_and(is_read);
    if let Some(extra) = columns.iter().find(|column| !chosen && !is_known(&column.name)) {
        let cause = format!("column {:?}: other shards lack it", extra.name);
        return Err(Error::data(message!["{cause}; pass ", Setting::Select, " to leave it out"]));
    }
    Ok(())
}

pub(crate) fn damaged(error: MdsError) -> Error {
    let sample = error.row.map(|row| format!("sample {row}: ")).unwrap_or_default();
    Error::from(error)
        .map_message(|cause| message![sample, cause, "; copy or write the dataset again"])
}
