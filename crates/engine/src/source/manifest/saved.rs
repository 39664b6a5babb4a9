//! A manifest as bytes that can be mapped and used in place: a line that names the format, a line
//! of JSON, the records, and the buffers of names.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardmill_store::{Location, Options};

use super::{Entry, Manifest, Record, Root};
use crate::Result;

const FORMAT: &[u8] = b"shardmill manifest 1\n";

#[derive(Serialize, Deserialize)]
struct Header {
    /// Each root's URL, and whether it is a folder.
    roots: Vec<(String, bool)>,
    records: usize,
    chunks: Vec<usize>,
}

impl Manifest {
    pub fn save(&self) -> Vec<Bytes> {
        let root = |root: &Root| (root.location().url(), matches!(root, Root::Folder(_)));
        let header = Header {
            roots: self.roots.iter().map(root).collect(),
            records: self.records.len(),
            chunks: self.chunks.iter().map(Bytes::len).collect(),
        };
        let head = [FORMAT, &serde_json::to_vec(&header).unwrap_or_default(), b"\n"].concat();
        [head.into(), self.records.clone()].into_iter().chain(self.chunks.iter().cloned()).collect()
    }

    /// Copies nothing. `None` if the bytes are no manifest; only the digest tells if they are whole.
    pub(crate) fn load(bytes: Bytes, options: &Options) -> Result<Option<Self>> {
        let Some((header, records, chunks)) = take_apart(bytes) else { return Ok(None) };
        let mut roots = Vec::<Root>::new();
        for (url, is_folder) in &header.roots {
            let sibling = roots.last().and_then(|root| root.location().rebase(url));
            let location = sibling.map_or_else(|| Location::parse(url, options), Ok)?;
            roots.push(if *is_folder { Root::Folder(location) } else { Root::Store(location) });
        }
        let sound =
            records.as_chunks().0.iter().all(|record| Entry::unpack(record).root < roots.len());
        Ok(sound.then(|| Self::new(roots, records, chunks)))
    }
}

fn take_apart(mut bytes: Bytes) -> Option<(Header, Bytes, Vec<Bytes>)> {
    let rest = bytes.strip_prefix(FORMAT)?;
    let line = &rest[..=memchr::memchr(b'\n', rest)?];
    let (header, head): (Header, _) =
        (serde_json::from_slice(line).ok()?, FORMAT.len() + line.len());
    let mut take = |length: usize| (length <= bytes.len()).then(|| bytes.split_to(length));
    take(head)?;
    let records =
        take(header.records).filter(|records| records.len().is_multiple_of(size_of::<Record>()))?;
    let chunks = header.chunks.iter().map(|&length| take(length)).collect::<Option<_>>()?;
    Some((header, records, chunks))
}
