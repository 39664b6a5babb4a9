//! The input files with their sizes and versions: 32 bytes each, plus the name below their root.

mod saved;

use std::cmp::Ordering;
use std::sync::OnceLock;

use bytes::Bytes;
use shardmill_store::{Location, Stat};
use xxhash_rust::xxh3::Xxh3Default;

use super::Provenance;
use crate::{Error, Result};

/// Names are kept in buffers of this size, so that a growing list is never copied.
const CHUNK_BYTES: usize = 1 << 20;

/// Little-endian words, the same in memory and in a file.
type Record = [u8; 32];

struct Entry {
    stat: Stat,
    root: usize,
    chunk: usize,
    name: std::ops::Range<usize>,
}

impl Entry {
    fn unpack(record: &Record) -> Self {
        let long = |at: usize| u64::from_le_bytes(record.as_chunks().0[at]);
        let short = |at: usize| u32::from_le_bytes(record.as_chunks().0[at]) as usize;
        let stat = Stat { size: long(0), version: long(1) };
        Self { stat, root: short(4), chunk: short(5), name: short(6)..short(7) }
    }

    fn pack(&self) -> Record {
        let mut record = Record::default();
        record[..8].copy_from_slice(&self.stat.size.to_le_bytes());
        record[8..16].copy_from_slice(&self.stat.version.to_le_bytes());
        let shorts = [self.root, self.chunk, self.name.start, self.name.end];
        for (word, value) in record[16..].as_chunks_mut().0.iter_mut().zip(shorts) {
            *word = (value as u32).to_le_bytes();
        }
        record
    }

    fn bytes<'a>(&self, chunks: &'a [impl AsRef<[u8]>]) -> Option<&'a [u8]> {
        chunks.get(self.chunk)?.as_ref().get(self.name.clone())
    }

    fn name<'a>(&self, chunks: &'a [impl AsRef<[u8]>]) -> &'a str {
        self.bytes(chunks)
            .and_then(|bytes| simdutf8::basic::from_utf8(bytes).ok())
            .unwrap_or_default()
    }
}

/// What names are relative to.
#[derive(Clone)]
pub(super) enum Root {
    /// A folder that was listed.
    Folder(Location),
    /// The store of files that were named one by one. Their names are whole URLs.
    Store(Location),
}

impl Root {
    pub(super) fn location(&self) -> &Location {
        let (Self::Folder(location) | Self::Store(location)) = self;
        location
    }
}

pub struct Manifest {
    roots: Vec<Root>,
    records: Bytes,
    chunks: Vec<Bytes>,
    bytes: u64,
    digest: OnceLock<u128>,
    pub(crate) provenance: Provenance,
}

impl Manifest {
    fn new(roots: Vec<Root>, records: Bytes, chunks: Vec<Bytes>) -> Self {
        let sizes = records.as_chunks().0.iter().map(|record| Entry::unpack(record).stat.size);
        let (bytes, digest) = (sizes.fold(0, u64::saturating_add), OnceLock::new());
        Self { roots, records, chunks, bytes, digest, provenance: Provenance::default() }
    }

    /// The URLs of the folders that were listed.
    pub(crate) fn folders(&self) -> Vec<String> {
        let folders = self.roots.iter().filter(|root| matches!(root, Root::Folder(_)));
        folders.map(|root| root.location().url()).collect()
    }

    pub(super) fn to_builder(&self) -> ManifestBuilder {
        let (records, chunks) = (self.records.as_chunks().0.to_vec(), self.chunks.iter());
        ManifestBuilder {
            roots: self.roots.clone(),
            records,
            chunks: chunks.map(|it| it.to_vec()).collect(),
        }
    }

    /// Whether any of the files lies in the folder at `url`, or below it.
    pub(crate) fn has_file_in(&self, url: &str) -> bool {
        let with_slash = |url: &str| format!("{}/", url.trim_end_matches('/'));
        let folder = with_slash(url);
        let prefix = |root: &Root| match root {
            Root::Store(_) => Some(&*folder),
            Root::Folder(root) => {
                let root = with_slash(&root.url());
                folder.strip_prefix(&root).or(root.starts_with(&folder).then_some(""))
            }
        };
        let prefixes = Vec::from_iter(self.roots.iter().map(prefix));
        (0..self.count()).map(|index| self.entry(index)).any(|entry| {
            prefixes[entry.root].is_some_and(|prefix| entry.name(&self.chunks).starts_with(prefix))
        })
    }

    pub fn count(&self) -> usize {
        self.records.len() / size_of::<Record>()
    }

    /// The size of all files together.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    fn entry(&self, index: usize) -> Entry {
        Entry::unpack(&self.records.as_chunks().0[index])
    }

    pub(crate) fn stat(&self, index: usize) -> Stat {
        self.entry(index).stat
    }

    pub fn location(&self, index: usize) -> Result<Location> {
        let entry = self.entry(index);
        let name = entry.name(&self.chunks);
        match &self.roots[entry.root] {
            Root::Folder(folder) => Ok(folder.join(name)),
            Root::Store(store) => store.rebase(name).ok_or_else(|| {
                Error::data(format!("the manifest's file {index} is not in the store of {store}"))
            }),
        }
    }

    /// The path below the folder that the file was found in, if it was found by listing one.
    pub(crate) fn listed_name(&self, index: usize) -> Option<&str> {
        let entry = self.entry(index);
        matches!(self.roots[entry.root], Root::Folder(_)).then(|| entry.name(&self.chunks))
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.roots.iter().any(|root| root.location().local_path().is_none())
    }

    pub(crate) fn retries(&self) -> u64 {
        self.roots.iter().map(|root| root.location().retries()).sum()
    }

    /// Equal for the same files, at the same versions, in the same order.
    pub(crate) fn digest(&self) -> u128 {
        *self.digest.get_or_init(|| self.hash())
    }

    fn hash(&self) -> u128 {
        let mut hash = Xxh3Default::new();
        for root in &self.roots {
            hash.update(root.location().url().trim_end_matches('/').as_bytes());
            hash.update(&[0]);
        }
        for record in self.records.as_chunks().0 {
            hash.update(&record[..20]);
            hash.update(Entry::unpack(record).name(&self.chunks).as_bytes());
            hash.update(&[0]);
        }
        hash.digest128()
    }
}

#[derive(Default)]
pub(super) struct ManifestBuilder {
    roots: Vec<Root>,
    records: Vec<Record>,
    chunks: Vec<Vec<u8>>,
}

impl ManifestBuilder {
    pub fn count(&self) -> usize {
        self.records.len()
    }

    /// Files that are pushed from now on are in this folder.
    pub fn enter(&mut self, folder: Location) {
        self.roots.push(Root::Folder(folder));
    }

    pub fn push(&mut self, name: &str, stat: Stat) {
        self.push_under(self.roots.len() - 1, name, stat);
    }

    /// Adds a file that the user named.
    pub fn push_named(&mut self, file: &Location, stat: Stat) {
        let url = file.url();
        let holds =
            |root: &Root| matches!(root, Root::Store(store) if store.rebase(&url).is_some());
        let root = self.roots.iter().rposition(holds).unwrap_or_else(|| {
            self.roots.push(Root::Store(file.clone()));
            self.roots.len() - 1
        });
        self.push_under(root, &url, stat);
    }

    fn push_under(&mut self, root: usize, name: &str, stat: Stat) {
        if self.chunks.last().is_none_or(|chunk| chunk.len() + name.len() > CHUNK_BYTES) {
            self.chunks.push(Vec::with_capacity(CHUNK_BYTES * self.chunks.len().min(1)));
        }
        let chunk = self.chunks.len() - 1;
        let start = self.chunks[chunk].len();
        self.chunks[chunk].extend_from_slice(name.as_bytes());
        self.records.push(Entry { stat, root, chunk, name: start..start + name.len() }.pack());
    }

    /// Sorts the files from index `first` on, by their bytes unless another order is given.
    pub fn sort_from(&mut self, first: usize, order: Option<fn(&str, &str) -> Ordering>) {
        let (records, chunks) = (&mut self.records[first..], &self.chunks);
        let name = |record: &Record| Entry::unpack(record).name(chunks);
        match order {
            Some(compare) => records.sort_unstable_by(|a, b| compare(name(a), name(b))),
            None => records.sort_unstable_by_key(|record| Entry::unpack(record).bytes(chunks)),
        }
    }

    /// Each file's name, and whether it was found by listing a folder.
    pub fn names(&self) -> impl Iterator<Item = (&str, bool)> {
        let entries = self.records.iter().map(Entry::unpack);
        entries.map(|entry| {
            (entry.name(&self.chunks), matches!(self.roots[entry.root], Root::Folder(_)))
        })
    }

    /// The folders that were listed, each with its number.
    pub fn folders(&self) -> impl Iterator<Item = (usize, &Location)> {
        let roots =
            self.roots.iter().enumerate().filter(|(_, root)| matches!(root, Root::Folder(_)));
        roots.map(|(number, root)| (number, root.location()))
    }

    /// The names of the files that were found by listing, each with its folder's number.
    pub fn listed_from(&self, first: usize) -> impl Iterator<Item = (usize, &str)> + Clone {
        let entries = self.records[first..].iter().map(Entry::unpack);
        let listed = entries.filter(|entry| matches!(self.roots[entry.root], Root::Folder(_)));
        listed.map(|entry| (entry.root, entry.name(&self.chunks)))
    }

    /// The first file that the user named.
    pub fn first_named(&self) -> Option<Location> {
        self.records.iter().map(Entry::unpack).find_map(|entry| match &self.roots[entry.root] {
            Root::Store(store) => store.rebase(entry.name(&self.chunks)),
            Root::Folder(_) => None,
        })
    }

    /// Drops listed files. Those that the user named always stay.
    pub fn retain_listed(&mut self, mut keep: impl FnMut(&str, Stat) -> bool) {
        self.retain_from(0, |_, name, stat| keep(name, stat));
    }

    /// Like [`Self::retain_listed`], from index `first` on, and with each folder's number.
    pub fn retain_from(&mut self, first: usize, mut keep: impl FnMut(usize, &str, Stat) -> bool) {
        let is_dropped = |record: &mut Record| {
            let entry = Entry::unpack(record);
            matches!(self.roots[entry.root], Root::Folder(_))
                && !keep(entry.root, entry.name(&self.chunks), entry.stat)
        };
        self.records.extract_if(first.., is_dropped).for_each(drop);
    }

    pub fn finish(self) -> Manifest {
        let chunks = self.chunks.into_iter().map(Bytes::from).collect();
        Manifest::new(self.roots, self.records.into_flattened().into(), chunks)
    }
}
