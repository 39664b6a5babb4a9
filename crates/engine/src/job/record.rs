//! The form of an index, and of what an unfinished job keeps in `_shardmill/`: the line
//! `shardmill VERSION CHECKSUM`, then JSON. The checksum is the JSON's xxh3_64, seeded with the
//! version, and stays so in every version.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shardmill_store::{self as store, Condition, Location, Stat};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Error, Result};

const VERSION: u32 = 1;
/// How many records are fetched at once.
pub(super) const CONCURRENT_READS: usize = 32;

pub async fn write(place: &Location, record: &impl Serialize, condition: Condition) -> Result<()> {
    place.put(seal(record)?, condition).await?;
    Ok(())
}

pub fn seal(record: &impl Serialize) -> Result<Vec<Bytes>> {
    let body = serde_json::to_vec(record)?;
    let head = format!("shardmill {VERSION} {:016x}\n", xxh3_64_with_seed(&body, VERSION.into()));
    Ok(vec![head.into(), body.into()])
}

pub enum Stored<T> {
    Absent,
    /// A run died while the store held a bad copy.
    Damaged(Stat),
    Sound(T, Stat),
}

impl<T> Stored<T> {
    pub fn sound(self) -> Option<T> {
        if let Self::Sound(record, _) = self { Some(record) } else { None }
    }

    /// The condition under which a write replaces just this.
    pub fn condition(&self) -> Condition {
        match self {
            Self::Absent => Condition::Absent,
            Self::Damaged(stat) | Self::Sound(_, stat) => Condition::Unchanged(*stat),
        }
    }
}

pub async fn read<T: DeserializeOwned>(place: Location) -> Result<Stored<T>> {
    let (bytes, stat) = match place.read().await {
        Err(error) if error.kind() == store::ErrorKind::NotFound => return Ok(Stored::Absent),
        outcome => outcome?,
    };
    match unseal(&bytes) {
        Some((version, _)) if version > VERSION => Err(Error::usage(format!(
            "{place} has format version {version}, from a later shardmill; finish or clean the job with that"
        ))),
        sealed => {
            let record = sealed.and_then(|(_, body)| serde_json::from_slice(body).ok());
            Ok(record.map_or(Stored::Damaged(stat), |record| Stored::Sound(record, stat)))
        }
    }
}

fn unseal(bytes: &Bytes) -> Option<(u32, &[u8])> {
    let (head, body) = bytes.split_at(memchr::memchr(b'\n', bytes)? + 1);
    let (version, checksum) =
        str::from_utf8(head).ok()?.strip_prefix("shardmill ")?.split_once(' ')?;
    let version: u32 = version.parse().ok()?;
    let checksum = u64::from_str_radix(checksum.trim_end(), 16).ok()?;
    (checksum == xxh3_64_with_seed(body, version.into())).then_some((version, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_with_any_byte_changed_is_not_taken_for_another() {
        let record = seal(&["a record"]).unwrap().concat();
        for at in 0..record.len() {
            let mut changed = record.clone();
            changed[at] ^= 1;
            assert!(unseal(&changed.into()).is_none(), "byte {at}");
        }
    }
}
