//! The hashes that an index may record for a shard.

use std::fmt::Write;
use std::hash::Hasher;
use std::str::FromStr;

use sha2::Digest;
// Unlike xxhash-rust, it chooses its vector instructions at run time.
use twox_hash::{XxHash3_64, XxHash3_128, XxHash32, XxHash64};

use crate::index::FileEntry;
use crate::{MdsError, Result};

type Start = fn() -> Box<dyn State>;

/// Fastest first, so that a reader with a choice takes the cheapest.
static HASHES: [(&str, Start); 17] = [
    ("xxh3_64", || start(XxHash3_64::new(), Hasher::write, |it| hex(it.finish().to_be_bytes()))),
    ("xxh3_128", xxh3_128),
    ("xxh128", xxh3_128),
    ("xxh64", || start(XxHash64::with_seed(0), Hasher::write, |it| hex(it.finish().to_be_bytes()))),
    ("xxh32", || {
        start(XxHash32::with_seed(0), Hasher::write, |it| hex(it.finish_32().to_be_bytes()))
    }),
    ("sha1", digest::<sha1::Sha1>),
    ("blake2b", digest::<blake2::Blake2b512>),
    ("md5", digest::<md5::Md5>),
    ("sha256", digest::<sha2::Sha256>),
    ("sha224", digest::<sha2::Sha224>),
    ("sha512", digest::<sha2::Sha512>),
    ("sha384", digest::<sha2::Sha384>),
    ("blake2s", digest::<blake2::Blake2s256>),
    ("sha3_224", digest::<sha3::Sha3_224>),
    ("sha3_256", digest::<sha3::Sha3_256>),
    ("sha3_384", digest::<sha3::Sha3_384>),
    ("sha3_512", digest::<sha3::Sha3_512>),
];

trait State {
    fn update(&mut self, bytes: &[u8]);

    /// In lowercase hex.
    fn finish(self: Box<Self>) -> String;
}

/// A library's hasher, with its two functions.
struct Adapted<H>(H, fn(&mut H, &[u8]), fn(H) -> String);

impl<H> State for Adapted<H> {
    fn update(&mut self, bytes: &[u8]) {
        self.1(&mut self.0, bytes);
    }

    fn finish(self: Box<Self>) -> String {
        self.2(self.0)
    }
}

fn start<H: 'static>(hasher: H, update: fn(&mut H, &[u8]), end: fn(H) -> String) -> Box<dyn State> {
    Box::new(Adapted(hasher, update, end))
}

fn xxh3_128() -> Box<dyn State> {
    start(XxHash3_128::new(), XxHash3_128::write, |it| hex(it.finish_128().to_be_bytes()))
}

fn digest<D: Digest + 'static>() -> Box<dyn State> {
    start(D::new(), |it, bytes| it.update(bytes), |it| hex(it.finalize()))
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").ok();
        text
    })
}

/// Takes a file's bytes in order, and gives its entry in the index.
pub struct FileHasher {
    bytes: u64,
    states: Vec<(Hash, Box<dyn State>)>,
}

impl FileHasher {
    pub(crate) fn new(hashes: &[Hash]) -> Self {
        Self { bytes: 0, states: hashes.iter().map(|hash| (*hash, HASHES[hash.0].1())).collect() }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.states.iter_mut().for_each(|(_, state)| state.update(bytes));
    }

    pub fn finish(self, basename: String) -> FileEntry {
        let hashes = self.states.into_iter().map(|(hash, it)| (hash.name().into(), it.finish()));
        FileEntry { basename, bytes: self.bytes, hashes: hashes.collect() }
    }
}

/// Orders by cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hash(usize);

impl Hash {
    pub const XXH3_64: Self = Self(0);

    pub fn name(self) -> &'static str {
        HASHES[self.0].0
    }

    /// In lowercase hex.
    pub fn of(self, bytes: &[u8]) -> String {
        let mut state = HASHES[self.0].1();
        state.update(bytes);
        state.finish()
    }
}

impl FromStr for Hash {
    type Err = MdsError;

    fn from_str(text: &str) -> Result<Self> {
        HASHES.iter().position(|hash| hash.0 == text).map(Self).ok_or_else(|| {
            let names = HASHES.map(|hash| hash.0).join(", ");
            MdsError::new(format!("{text:?} is not an MDS hash; use one of {names}"))
        })
    }
}
