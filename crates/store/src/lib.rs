//! Files on any store, behind one type: [`Location`].
//!
//! Reads are pinned to the version that was listed. Writes appear whole or not at all, and succeed
//! only once the store is seen to hold them.

mod check;
mod cloud;
mod error;
mod file;
pub mod flaky;
mod local;
mod location;
mod parse;
mod place;
mod process;
mod remote;
mod reply;
mod settings;
mod upload;
pub mod user_folders;
mod volumes;
mod web;

use std::collections::BTreeMap;

pub use check::{Check, CheckReport, Finding, check};
pub use error::{ErrorKind, Result, StoreError};
pub use file::{File, Reader, on_wait};
pub use local::is_temporary;
pub use location::Location;
pub use parse::is_web_address;
pub use process::{block_on, runtime};
pub use upload::Upload;
pub use volumes::{RuntimeLogin, on_databricks_runtime};

/// The storage options of one location.
pub type Options = BTreeMap<String, String>;

/// One version of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub size: u64,
    /// A hash of the ETag or the time of the last change, the same in every process.
    pub version: u64,
}

impl Stat {
    /// Stands for any version of this size, for a file that is never written twice. Reading it then
    /// needs no request for its version.
    pub fn immutable(size: u64) -> Self {
        Self { size, version: 0 }
    }

    /// Whether a read of this version may go on with the one that was `found`.
    pub(crate) fn admits(self, found: Self) -> bool {
        self == found || self == Self::immutable(found.size)
    }

    pub(crate) fn new(size: u64, tag: impl AsRef<[u8]>) -> Self {
        Self { size, version: xxhash_rust::xxh3::xxh3_64(tag.as_ref()) }
    }

    /// Listings and replies do not agree on the quotes around an ETag.
    pub(crate) fn tagged(size: u64, etag: &str) -> Self {
        Self::new(size, etag.trim_start_matches("W/").trim_matches('"'))
    }
}

/// What a write expects to find. Stores that cannot enforce it are checked just before the write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Any,
    /// Fails with [`ErrorKind::Exists`].
    Absent,
    /// Fails with [`ErrorKind::Changed`].
    Unchanged(Stat),
}

impl Condition {
    pub(crate) fn check(self, found: Option<Stat>) -> error::Attempt<()> {
        match self {
            Self::Absent if found.is_some() => Err(error::Fault::exists()),
            Self::Unchanged(stat) if found != Some(stat) => Err(error::Fault::changed()),
            _ => Ok(()),
        }
    }
}

type Descend<'a> = &'a (dyn Fn(&str) -> bool + Sync + 'a);
type Visit<'a> = &'a mut (dyn FnMut(&str, Stat) -> std::ops::ControlFlow<()> + Send + 'a);

/// Joins two '/' paths, either of which may be empty.
fn child(folder: &str, name: &str) -> String {
    let separator =
        if folder.is_empty() || name.is_empty() || folder.ends_with('/') { "" } else { "/" };
    [folder, separator, name].concat()
}

/// Room for `size` bytes. A size from a damaged file or a server must not abort the process.
fn buffer(size: u64) -> error::Attempt<Vec<u8>> {
    let mut bytes = Vec::new();
    match usize::try_from(size).map(|size| bytes.try_reserve_exact(size)) {
        Ok(Ok(())) => Ok(bytes),
        _ => {
            let cause =
                format!("{size} bytes do not fit in memory; check that it is the right file");
            Err(error::Fault::new(ErrorKind::Failed, cause))
        }
    }
}
