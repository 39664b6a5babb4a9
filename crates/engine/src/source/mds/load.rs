//! Finds a shard's file, and checks it against the index and against its pin.

use bytes::Bytes;
use shardmill_mds::Shard;
use shardmill_mds::index::{FILE_NAME, ShardEntry};
use shardmill_store::{Location, Stat};

use super::pins::{Pin, expanded_name, folders_above};
use super::{REWRITE, Shards, folder_of};
use crate::exec::wait;
use crate::source::lfs;
use crate::{Error, ErrorKind, Message, Monitor, Resources, Result, Setting, Size, message};

/// A shard that expands by more than this and exceeds the budget is taken for a decompression bomb.
const PLAUSIBLE_RATIO: u64 = 100;

/// The file that holds a shard now, and an entry that describes that file.
pub(crate) struct ShardFile {
    entry: ShardEntry,
    pub(super) location: Location,
    pub stat: Stat,
}

impl Shards {
    /// The memory that [`Self::load`] takes.
    pub fn footprint(&self, index: usize) -> usize {
        let files =
            self.files(index).into_iter().flat_map(|(raw, zip)| zip.into_iter().chain([raw]));
        files.map(|file| file.bytes.min(1 << 32) as usize).sum()
    }

    /// Fetches, checks and expands a shard, comparing up to `hashes` hashes.
    pub fn load(
        &self,
        index: usize,
        location: &Location,
        hashes: usize,
        resources: &Resources,
    ) -> Result<Shard> {
        let (raw, zip) = self.files(index)?;
        let (raw, stored) = (raw.bytes, zip.unwrap_or(raw).bytes);
        if raw > resources.memory() as u64
            && (resources.memory.is_some() || raw / PLAUSIBLE_RATIO > stored)
        {
            let cause = format!("it expands to {}, which is over the budget", Size(raw));
            return Err(Error::data(message!["{cause}; pass a larger ", Setting::Memory(None)]));
        }
        let ShardFile { entry, location, stat } = self.find(index, location, &())?;
        self.checked(index, &entry, location.open(stat)?.read_at(0..stat.size)?, hashes)
    }

    /// Checks a shard that the caller has mapped from `location`.
    pub fn mapped(
        &self,
        index: usize,
        location: &Location,
        bytes: Bytes,
        hashes: usize,
    ) -> Result<Shard> {
        if self.0[index].pin != Pin::Hashed {
            self.find(index, location, &())?;
        }
        self.checked(index, &self.entry(index)?, bytes, hashes)
    }

    /// Refuses a file that is missing, has another size than the index says, or has changed.
    pub fn find(
        &self,
        index: usize,
        stored: &Location,
        monitor: &dyn Monitor,
    ) -> Result<ShardFile> {
        let (mut entry, mut location) = (self.entry(index)?, stored.clone());
        let (index_file, mut is_expanded) = (&self.0[index].layout.index, false);
        let mut stat = wait(monitor, location.stat())??;
        if let Some(name) = expanded_name(&entry).filter(|_| stat.is_none()) {
            location = folder_of(index_file.location()).join(&name);
            stat = wait(monitor, location.stat())??;
            (is_expanded, entry.zip_data, entry.compression) = (true, None, None);
        }
        let Some(stat) = stat else {
            let cause = message!["{stored} is missing, though the index names it"];
            return Err(self.mismatch(index, ErrorKind::NotFound, cause));
        };
        if let (size, expected) = (stat.size, entry.stored().bytes)
            && size != expected
        {
            let small = (size < 1024).then(|| location.open(stat)?.read_at(0..size));
            if small.transpose()?.is_some_and(|bytes| lfs::is_pointer(&bytes)) {
                return Err(Error::data(lfs::MESSAGE));
            }
            let cause = message!["it has {size} bytes, and the index says {expected}"];
            return Err(self.mismatch(index, ErrorKind::Data, cause));
        }
        let unchanged = match (self.0[index].pin, is_expanded) {
            (Pin::Hashed, _) => true,
            (Pin::Stored(version), false) | (Pin::Expanded(version), true) => {
                version == stat.version
            }
            _ => wait(monitor, index_file.location().stat())?? == Some(index_file.stat()),
        };
        if !unchanged {
            let cause = format!("{location}: it changed after the dataset was opened");
            let remedy = "run again once nothing else writes to it";
            return Err(Error::new(ErrorKind::Store, message!["{cause}; {remedy}"]));
        }
        Ok(ShardFile { entry, location, stat })
    }

    fn checked(
        &self,
        index: usize,
        entry: &ShardEntry,
        bytes: Bytes,
        hashes: usize,
    ) -> Result<Shard> {
        let shard = Shard::open(entry, bytes, hashes);
        shard.map_err(|error| self.mismatch(index, ErrorKind::Data, error.cause))
    }

    /// The error for a shard that is not as its index says. If it lies in a dataset of its own,
    /// the index was merged from parts, and may only be out of date.
    fn mismatch(&self, index: usize, kind: ErrorKind, cause: Message) -> Error {
        let root = folder_of(self.0[index].layout.index.location());
        let name =
            self.files(index).map(|(raw, zip)| zip.unwrap_or(raw).basename).unwrap_or_default();
        let has_index =
            |part: &Location| matches!(wait(&(), part.join(FILE_NAME).stat()), Ok(Ok(Some(_))));
        let remedy = match folders_above(&name).map(|folder| root.join(folder)).find(has_index) {
            Some(part) => format!(
                "if {part} has been overwritten, run shardmill merge-index again on {root}; \
                 otherwise restore that part"
            ),
            None => REWRITE.into(),
        };
        Error::new(kind, message![cause, "; {remedy}"])
    }
}
