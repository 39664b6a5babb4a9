//! What a remote store must be able to do. Each call is one try: retries and checks are above it.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use md5::{Digest, Md5};

use crate::error::{Attempt, Fault};
use crate::process::Task;
use crate::{Condition, ErrorKind, Stat};

pub(crate) type Checksum = [u8; 16];

/// Keys are '/' paths from the root of the bucket, unescaped. A missing file is `NotFound`.
///
/// A read-only store implements only the first three calls.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    async fn head(&self, key: &str) -> Attempt<Head>;

    /// `range` is not empty. One that the file does not hold is `Changed`.
    async fn get(&self, key: &str, range: Option<Range<u64>>) -> Attempt<Download>;

    /// One page of what is in `folder`; with `deep`, of all the files below it.
    async fn list(&self, folder: &str, deep: bool, token: Option<String>) -> Attempt<Page>;

    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    /// The kind of credential in use, as far as the requests so far have shown. Never a secret.
    fn credential(&self) -> String {
        "none".into()
    }

    /// Returns the version that the store says it made, if it says.
    async fn put(&self, _key: &str, _content: &Content, _guard: &Guard) -> Attempt<Option<u64>> {
        Err(read_only())
    }

    async fn delete(&self, _key: &str) -> Attempt<()> {
        Err(read_only())
    }

    async fn remove_folder(&self, _key: &str) -> Attempt<()> {
        Ok(())
    }

    /// `None` if this store takes a file only in one piece.
    async fn start_upload(&self, _key: &str) -> Attempt<Option<String>> {
        Err(read_only())
    }

    async fn put_part(
        &self,
        _key: &str,
        _id: &str,
        _index: usize,
        _part: &Content,
    ) -> Attempt<Part> {
        Err(read_only())
    }

    async fn finish_upload(
        &self,
        _key: &str,
        _id: &str,
        _parts: &[Part],
        _guard: &Guard,
    ) -> Attempt<()> {
        Err(read_only())
    }

    async fn abort_upload(&self, _key: &str, _id: &str) -> Attempt<()> {
        Ok(())
    }
}

fn read_only() -> Fault {
    Fault::new(ErrorKind::Unsupported, "this store can only be read; write to a folder or a bucket")
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Abilities {
    /// It takes or reports the MD5 of a put, so computing one is worth the time.
    pub(crate) checksums: bool,
    pub(crate) deep_listing: bool,
    /// It is asked to enforce the condition of a write.
    pub(crate) conditions: bool,
    /// Its folders outlive their files, and its permissions hold for the whole store.
    pub(crate) is_volume: bool,
    /// The size of all parts of an upload but the last, where they must not grow.
    pub(crate) part_size: Option<usize>,
    /// There is nothing real to wait for between attempts.
    pub(crate) simulated: bool,
}

#[derive(Clone)]
pub(crate) struct Head {
    pub(crate) stat: Stat,
    /// What the store reports as the MD5 of its bytes, or, after parts, of the parts' MD5s.
    pub(crate) md5: Option<Checksum>,
    pub(crate) etag: Option<String>,
    pub(crate) generation: Option<String>,
}

impl From<Stat> for Head {
    fn from(stat: Stat) -> Self {
        Self { stat, md5: None, etag: None, generation: None }
    }
}

pub(crate) struct Download {
    /// Describes the whole file, whatever the range.
    pub(crate) head: Head,
    /// Where in the file the body starts: a server may ignore the range.
    pub(crate) start: u64,
    pub(crate) body: BoxStream<'static, Attempt<Bytes>>,
}

/// Holds whole keys.
#[derive(Default)]
pub(crate) struct Page {
    pub(crate) files: Vec<(String, Stat)>,
    pub(crate) folders: Vec<String>,
    pub(crate) next: Option<String>,
}

/// A [`Condition`] in the store's own terms.
#[derive(Clone)]
pub(crate) enum Guard {
    Any,
    Absent,
    Matches(Head),
}

impl Guard {
    pub(crate) fn condition(&self) -> Condition {
        match self {
            Self::Any => Condition::Any,
            Self::Absent => Condition::Absent,
            Self::Matches(head) => Condition::Unchanged(head.stat),
        }
    }

    /// The error for a write that this guard stopped.
    pub(crate) fn refusal(&self) -> Fault {
        if let Self::Matches(_) = self { Fault::changed() } else { Fault::exists() }
    }
}

pub(crate) struct Content {
    pub(crate) parts: Vec<Bytes>,
    pub(crate) size: u64,
    pub(crate) md5: Option<Checksum>,
}

impl Content {
    pub(crate) async fn new(mut parts: Vec<Bytes>, with_md5: bool) -> Attempt<Self> {
        parts.retain(|part| !part.is_empty());
        let size = parts.iter().map(|part| part.len() as u64).sum();
        if !with_md5 {
            return Ok(Self { parts, size, md5: None });
        }
        let hashed = move || {
            let md5 = parts.iter().fold(Md5::new(), Md5::chain_update).finalize();
            Ok(Self { parts, size, md5: Some(md5.into()) })
        };
        // A shard takes a tenth of a second, during which other transfers must go on.
        if size < 64 << 10 { hashed() } else { Task::blocking(hashed).join().await }
    }
}

#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) id: String,
    /// Of what the store kept, if it says.
    pub(crate) md5: Option<Checksum>,
}
