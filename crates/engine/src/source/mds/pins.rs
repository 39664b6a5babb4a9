//! Pins shards without a hash to the store's own versions of them. Nothing in an index tells such
//! a shard from another of the same size.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use shardmill_mds::index::ShardEntry;
use shardmill_store::{ErrorKind, Location, Stat};
use xxhash_rust::xxh3::Xxh3Default;

use crate::exec::wait;
use crate::{Monitor, Result};

/// The version of a shard's file when its dataset was opened.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pin {
    /// The index has a hash, which is checked instead.
    Hashed,
    Stored(u64),
    /// Only the file that mosaicml-streaming's reader expanded from it was there.
    Expanded(u64),
    /// No listing showed the shard, so the version of `index.json` stands for it.
    Index,
}

/// The name under which mosaicml-streaming's reader leaves a local shard that it has expanded.
pub(super) fn expanded_name(entry: &ShardEntry) -> Option<String> {
    let stored = &entry.zip_data.as_ref()?.basename;
    let folder = &stored[..stored.rfind('/').map_or(0, |at| at + 1)];
    Some(format!("{folder}{}", entry.raw_data.basename.rsplit('/').next()?))
}

/// The shards of one index that have no hash.
#[derive(Default)]
pub(super) struct Unhashed {
    /// Each one's number, its name, and its name once expanded.
    shards: Vec<(usize, String, Option<String>)>,
}

impl Unhashed {
    pub fn note(&mut self, number: usize, entry: &ShardEntry) {
        if entry.stored().known_hashes().is_empty() && entry.raw_data.known_hashes().is_empty() {
            self.shards.push((number, entry.stored().basename.clone(), expanded_name(entry)));
        }
    }

    /// Lists `folder` once, or not at all if every shard has a hash.
    pub fn pins(&self, folder: &Location, monitor: &dyn Monitor) -> Result<HashMap<usize, Pin>> {
        if self.shards.is_empty() {
            return Ok(HashMap::new());
        }
        let names = self.shards.iter().flat_map(|shard| std::iter::once(&shard.1).chain(&shard.2));
        let mut versions: HashMap<_, _> = names.map(|name| (name.as_str(), None)).collect();
        let folders: HashSet<_> = versions.keys().copied().flat_map(folders_above).collect();
        let mut visit = |name: &str, stat: Stat| {
            if let Some(version) = versions.get_mut(name) {
                *version = Some(stat.version);
            }
            ControlFlow::Continue(())
        };
        // A web server cannot list, and a policy may allow only reads.
        let cannot_list = [ErrorKind::Unsupported, ErrorKind::Denied, ErrorKind::Invalid];
        match wait(monitor, folder.list(&|path| folders.contains(path), &mut visit))? {
            Err(error) if cannot_list.contains(&error.kind()) => versions.clear(),
            listed => listed?,
        }
        let version = |name: &String| *versions.get(name.as_str())?;
        let pins = self.shards.iter().map(|(number, stored, expanded)| {
            let expanded = expanded.as_ref().and_then(version).map(Pin::Expanded);
            (*number, version(stored).map(Pin::Stored).or(expanded).unwrap_or(Pin::Index))
        });
        Ok(pins.collect())
    }
}

/// `a` and `a/b` for `a/b/c`.
pub(super) fn folders_above(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(at, _)| &name[..at])
}

/// A summary of a dataset's pins, small enough for a handle.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StoreVersions {
    shards: [u64; 2],
    indexes: u64,
    expanded: usize,
}

impl StoreVersions {
    /// Takes each shard's pin with the version of its index. `None` if all shards have hashes.
    pub(super) fn of(pins: impl Iterator<Item = (Pin, u64)>) -> Option<Self> {
        let (mut shards, mut indexes) = (Xxh3Default::new(), Xxh3Default::new());
        let (mut pinned, mut expanded) = (false, 0);
        for (pin, index) in pins {
            let version = match pin {
                Pin::Hashed => continue,
                Pin::Stored(version) | Pin::Expanded(version) => version,
                Pin::Index => index,
            };
            shards.update(&version.to_le_bytes());
            indexes.update(&index.to_le_bytes());
            (pinned, expanded) = (true, expanded + usize::from(matches!(pin, Pin::Expanded(_))));
        }
        let shards = [(shards.digest128() >> 64) as u64, shards.digest128() as u64];
        pinned.then(|| Self { shards, indexes: indexes.digest(), expanded })
    }

    pub fn digest(&self) -> u128 {
        u128::from(self.shards[0]) << 64 | u128::from(self.shards[1])
    }

    /// Whether these are the `earlier` shards, some of which may have been expanded since.
    pub fn follow(&self, earlier: &Self) -> bool {
        self.shards == earlier.shards
            || (self.expanded > earlier.expanded && self.indexes == earlier.indexes)
    }
}
