//! What a destination holds, in a few bytes a file.

use std::collections::HashSet;
use std::ops::ControlFlow;

use shardmill_mds::index::{FILE_NAME, ShardEntry, Stamp};
use shardmill_store::{Location, Stat};
use xxhash_rust::xxh3::xxh3_64;

use super::records::{self, CLAIM};
use crate::exec::wait;
use crate::source::index_file::IndexFile;
use crate::{Error, ErrorKind, Monitor, Report, Result};

pub(super) async fn each_file(
    folder: &Location,
    mut visit: impl FnMut(&str, Stat) + Send,
) -> Result<()> {
    let mut visit = |path: &str, stat| {
        visit(path, stat);
        ControlFlow::Continue(())
    };
    Ok(folder.list(&|_| true, &mut visit).await?)
}

/// A set of paths, by their hashes. Among a million, the odds of a collision are 1 in 30 million.
#[derive(Default)]
pub(super) struct Names(HashSet<u64>);

impl Names {
    /// Tells whether the path is new.
    pub fn insert(&mut self, path: &str) -> bool {
        self.0.insert(xxh3_64(path.as_bytes()))
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.contains(&xxh3_64(path.as_bytes()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a shard's files, and the index that its folder may have.
    pub fn add_shard(&mut self, entry: &ShardEntry) {
        self.insert(&entry.raw_data.basename);
        self.insert(&entry.stored().basename);
        if let Some(attempt) = records::Attempt::holding(&entry.raw_data.basename) {
            self.insert(&format!("{}/{FILE_NAME}", attempt.name()));
        }
    }
}

#[derive(Default)]
pub(super) struct Inventory {
    /// The hash of each path, with the file's size, sorted.
    sizes: Vec<(u64, u64)>,
    pub index: Option<Stat>,
    pub is_claimed: bool,
    pub has_records: bool,
    /// Some file that is no job record.
    pub content: Option<String>,
}

impl Inventory {
    pub async fn take(folder: &Location) -> Result<Self> {
        let mut found = Self::default();
        each_file(folder, |path, stat| found.add(path, stat)).await?;
        found.sort();
        Ok(found)
    }

    pub fn add(&mut self, path: &str, stat: Stat) {
        self.sizes.push((xxh3_64(path.as_bytes()), stat.size));
        self.index = self.index.or((path == FILE_NAME).then_some(stat));
        self.is_claimed |= path == CLAIM;
        if path.starts_with(records::FOLDER) {
            self.has_records = true;
        } else if self.content.is_none() {
            self.content = Some(path.into());
        }
    }

    /// Makes the added files ready to be looked up.
    pub fn sort(&mut self) {
        self.sizes.sort_unstable();
    }

    pub fn size(&self, path: &str) -> Option<u64> {
        let at = self.sizes.binary_search_by_key(&xxh3_64(path.as_bytes()), |file| file.0).ok()?;
        Some(self.sizes[at].1)
    }

    pub fn holds(&self, entry: &ShardEntry) -> bool {
        self.size(&entry.stored().basename) == Some(entry.stored().bytes)
    }

    pub fn require(&self, entry: &ShardEntry, folder: &Location, remedy: &str) -> Result<()> {
        let (name, bytes) = (&entry.stored().basename, entry.stored().bytes);
        let state = match self.size(name) {
            Some(size) if size == bytes => return Ok(()),
            // mosaicml-streaming's reader expands a local shard in place and deletes the original.
            None if self.size(&entry.raw_data.basename) == Some(entry.raw_data.bytes) => {
                return Ok(());
            }
            Some(size) => format!("has {size} bytes, not {bytes}"),
            None => "is missing".into(),
        };
        Err(Error::new(ErrorKind::Store, format!("{} {state}; {remedy}", folder.join(name))))
    }
}

/// The dataset that readers see now.
#[derive(Default)]
pub(super) struct Published {
    pub stamp: Option<Stamp>,
    pub names: Names,
    pub report: Report,
}

impl Published {
    /// Empty where there is no index.
    pub fn read(
        folder: &Location,
        monitor: &dyn Monitor,
        mut visit: impl FnMut(&ShardEntry),
    ) -> Result<Self> {
        let mut published = Self::default();
        if let Some(index) = IndexFile::find(folder, monitor)? {
            published.stamp = index.read(monitor, |entry| {
                published.names.add_shard(&entry);
                published.report.add(&entry);
                visit(&entry);
                Ok(())
            })?;
        }
        Ok(published)
    }
}

/// Looks at a destination before any data is read, which also tries the credentials.
pub(super) fn inspect(out: &Location, monitor: &dyn Monitor) -> Result<Inventory> {
    let (file, inventory) = wait(monitor, futures::future::join(out.stat(), Inventory::take(out)))?;
    if file.is_ok_and(|file| file.is_some_and(|file| file.size > 0 || out.local_path().is_some())) {
        let message =
            format!("{out} is a file, and an MDS dataset is a folder; choose another output");
        return Err(Error::new(ErrorKind::Exists, message));
    }
    inventory
}
