//! The hashes that an index may record for a shard.

use std::fmt::Write;
use std::str::FromStr;

use sha2::Digest;
use xxhash_rust::{xxh3::Xxh3Default, xxh32::Xxh32, xxh64::Xxh64};

use crate::{MdsError, Result};

type Function = fn(&[&[u8]]) -> String;

/// Fastest first, so that a reader with a choice takes the cheapest.
static HASHES: [(&str, Function); 17] = [
    ("xxh3_64", |parts| format!("{:016x}", xxh3(parts).digest())),
    ("xxh3_128", |parts| format!("{:032x}", xxh3(parts).digest128())),
    ("xxh128", |parts| format!("{:032x}", xxh3(parts).digest128())),
    ("xxh64", |parts| format!("{:016x}", feed(Xxh64::new(0), Xxh64::update, parts).digest())),
    ("xxh32", |parts| format!("{:08x}", feed(Xxh32::new(0), Xxh32::update, parts).digest())),
    ("sha1", hex::<sha1::Sha1>),
    ("blake2b", hex::<blake2::Blake2b512>),
    ("md5", hex::<md5::Md5>),
    ("sha256", hex::<sha2::Sha256>),
    ("sha224", hex::<sha2::Sha224>),
    ("sha512", hex::<sha2::Sha512>),
    ("sha384", hex::<sha2::Sha384>),
    ("blake2s", hex::<blake2::Blake2s256>),
    ("sha3_224", hex::<sha3::Sha3_224>),
    ("sha3_256", hex::<sha3::Sha3_256>),
    ("sha3_384", hex::<sha3::Sha3_384>),
    ("sha3_512", hex::<sha3::Sha3_512>),
];

fn feed<S>(mut state: S, update: fn(&mut S, &[u8]), parts: &[&[u8]]) -> S {
    parts.iter().for_each(|part| update(&mut state, part));
    state
}

fn xxh3(parts: &[&[u8]]) -> Xxh3Default {
    feed(Xxh3Default::new(), Xxh3Default::update, parts)
}

fn hex<D: Digest>(parts: &[&[u8]]) -> String {
    let digest = feed(D::new(), |state, part| state.update(part), parts).finalize();
    digest.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").ok();
        text
    })
}

/// Orders by cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hash(usize);

impl Hash {
    pub const XXH3_64: Self = Self(0);

    pub fn name(self) -> &'static str {
        HASHES[self.0].0
    }

    /// The hash of the parts, one after another, in lowercase hex.
    pub fn of(self, parts: &[impl AsRef<[u8]>]) -> String {
        HASHES[self.0].1(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())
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
