//! What a destination holds, in a few bytes a file.

use std::collections::HashSet;
use std::ops::ControlFlow;

use shardmill_store::{Location, Stat};
use xxhash_rust::xxh3::xxh3_64;

use super::claim::{CLAIM, RECORDS};
use crate::{Error, ErrorKind, Result};

/// A set of paths, by their hashes. Among a million, the odds of a collision are 1 in 30 million.
#[derive(Default)]
pub struct Names(HashSet<u64>);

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
}

#[derive(Default)]
pub struct Inventory {
    /// The hash of each path, with the file's size, sorted.
    sizes: Vec<(u64, u64)>,
    /// The file that names the published ones.
    pub index: Option<Stat>,
    pub is_claimed: bool,
    pub has_records: bool,
    /// Whether the format's own marker says that a job is under way.
    pub is_marked_unfinished: bool,
    /// Some file that is in a new job's way.
    pub content: Option<String>,
    /// Whether the folder is the job's alone, and goes when the job ends.
    pub is_scratch: bool,
    /// The next job's [`super::Claim::generation`].
    pub generation: Option<u32>,
}

pub(super) async fn each_file(
    folder: &Location,
    mut visit: impl FnMut(&str, Stat) + Send,
) -> Result<()> {
    let mut visit = |path: &str, stat| {
        visit(path, stat);
        ControlFlow::Continue(())
    };
    Ok(folder.list_all(&mut visit).await?)
}

impl Inventory {
    /// `index` is the name of the format's index. `visit` sees every file too.
    pub async fn take(
        folder: &Location,
        index: &str,
        mut visit: impl FnMut(&str, Stat) + Send,
    ) -> Result<Self> {
        let mut found = Self::default();
        let add = |path: &str, stat: Stat| {
            visit(path, stat);
            found.sizes.push((xxh3_64(path.as_bytes()), stat.size));
            found.index = found.index.or((path == index).then_some(stat));
            found.is_claimed |= path == CLAIM;
            if path.starts_with(RECORDS) {
                found.has_records = true;
            } else if found.content.is_none() {
                found.content = Some(path.into());
            }
        };
        each_file(folder, add).await?;
        found.sizes.sort_unstable();
        Ok(found)
    }

    pub fn size(&self, path: &str) -> Option<u64> {
        let at = self.sizes.binary_search_by_key(&xxh3_64(path.as_bytes()), |file| file.0).ok()?;
        Some(self.sizes[at].1)
    }

    /// Fails unless the folder holds a file of this name and size.
    pub fn require(&self, folder: &Location, (name, bytes): (&str, u64)) -> Result<()> {
        let state = match self.size(name) {
            Some(size) if size == bytes => return Ok(()),
            Some(size) => format!("has {size} bytes, not {bytes}"),
            None => "is missing".into(),
        };
        let file = folder.join(name);
        Err(Error::new(ErrorKind::Store, format!("{file} {state}")))
    }
}
