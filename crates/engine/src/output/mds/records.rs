//! What an unfinished job keeps in `_shardmill/`. No name ends in `.json`, which other tools
//! would take for an index.
//!
//! A record is the line `shardmill VERSION CHECKSUM`, then JSON. The checksum is the JSON's
//! xxh3_64, seeded with the version, and stays so in every version.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shardmill_mds::index::ShardEntry;
use shardmill_store::{self as store, Condition, Location, Stat};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::source::Cursor;
use crate::{Error, ErrorKind, Result};

pub(super) const FOLDER: &str = "_shardmill/";
pub(super) const CLAIM: &str = "_shardmill/claim";
/// Followed by a run's id: a copy of the index that the run was about to replace.
pub(super) const REPLACED: &str = "_shardmill/replaced-";
const VERSION: u32 = 1;
/// The digits that the ids of a job's attempts share with the job's own.
const JOB_DIGITS: usize = 12;

/// The right to write to a destination, and to delete there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Claim {
    /// New each time that the claim changes hands.
    pub run: String,
    /// Kept when a job is resumed.
    pub job: String,
    pub identity: Option<String>,
    /// Whether the shards go beside the index, and not into folders.
    pub at_root: bool,
    /// Whether shards beside the index that it does not name are shardmill's to delete.
    pub owns_root: bool,
    /// Whether the commit may replace an index.
    pub replaces: bool,
    /// Whether the claim was taken from another job, which may be publishing at this moment.
    pub supersedes: bool,
    pub made_folder: bool,
}

/// One verified shard of a local job.
#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub entry: ShardEntry,
    /// The first row that is not in this shard or an earlier one.
    pub next: Cursor,
}

/// The shards of a finished attempt.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub entries: Vec<ShardEntry>,
    pub skipped_rows: u64,
    pub retries: u64,
}

/// One try at one task. It is all that a task hands back to the driver.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Attempt {
    pub task: usize,
    pub id: u128,
}

pub(in crate::output) fn new_id() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::new(ErrorKind::Store, format!("the system gives no random numbers: {error}"))
    })?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

impl Attempt {
    /// Reads a [`Self::name`].
    pub fn parse(name: &str) -> Option<Self> {
        let (task, id) = name.strip_prefix("part-")?.split_once('-')?;
        let attempt = Self { task: task.parse().ok()?, id: u128::from_str_radix(id, 16).ok()? };
        (attempt.name() == name).then_some(attempt)
    }

    /// The attempt whose folder holds a file.
    pub fn holding(path: &str) -> Option<Self> {
        Self::parse(path.split_once('/')?.0)
    }

    /// Reads a [`Self::receipt`].
    pub fn of_receipt(path: &str) -> Option<Self> {
        Self::parse(path.strip_prefix(FOLDER)?.strip_prefix("receipt-")?)
    }

    pub fn name(&self) -> String {
        format!("part-{:05}-{:032x}", self.task, self.id)
    }

    pub fn receipt(&self) -> String {
        format!("{FOLDER}receipt-{}", self.name())
    }

    pub fn checkpoint(&self, shard: usize) -> String {
        format!("{FOLDER}progress-{}-{shard:05}", self.name())
    }
}

impl Claim {
    /// The one attempt of a local job, which a resumed run continues.
    pub fn local_attempt(&self) -> Attempt {
        Attempt { task: 0, id: u128::from_str_radix(&self.job, 16).unwrap_or_default() }
    }

    pub fn new_attempt(&self, task: usize) -> Result<Attempt> {
        let id = format!("{:.JOB_DIGITS$}{}", self.job, &new_id()?[JOB_DIGITS..]);
        Ok(Attempt { task, id: u128::from_str_radix(&id, 16).map_err(Error::data)? })
    }

    /// The record in which tasks agree on encodings that the driver could not decide.
    pub fn sketch(&self) -> String {
        format!("{FOLDER}columns-{}", self.job)
    }

    /// Any other claim that supersedes one is an overwrite's, or a resumed run's.
    pub fn is_cleaning(&self) -> bool {
        self.supersedes && !self.replaces && self.identity.is_none()
    }

    pub fn has_made(&self, attempt: &Attempt) -> bool {
        (self.local_attempt().id ^ attempt.id).leading_zeros() as usize >= 4 * JOB_DIGITS
    }

    /// What the names of an attempt's shards start with.
    pub fn folder(&self, attempt: &Attempt) -> String {
        if self.at_root { String::new() } else { format!("{}/", attempt.name()) }
    }
}

pub(super) async fn write(
    place: &Location,
    record: &impl Serialize,
    condition: Condition,
) -> Result<()> {
    place.put(seal(record)?, condition).await?;
    Ok(())
}

pub(super) fn seal(record: &impl Serialize) -> Result<Vec<Bytes>> {
    let body = serde_json::to_vec(record)?;
    let head = format!("shardmill {VERSION} {:016x}\n", xxh3_64_with_seed(&body, VERSION.into()));
    Ok(vec![head.into(), body.into()])
}

pub(super) enum Found<T> {
    Absent,
    /// A run died while the store held a bad copy.
    Damaged(Stat),
    Sound(T, Stat),
}

impl<T> Found<T> {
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

pub(super) async fn read<T: DeserializeOwned>(place: Location) -> Result<Found<T>> {
    let (bytes, stat) = match place.read().await {
        Err(error) if error.kind() == store::ErrorKind::NotFound => return Ok(Found::Absent),
        outcome => outcome?,
    };
    match unseal(&bytes) {
        Some((version, _)) if version > VERSION => Err(Error::usage(format!(
            "{place} has format version {version}, from a later shardmill; finish or clean the job with that"
        ))),
        sealed => {
            let record = sealed.and_then(|(_, body)| serde_json::from_slice(body).ok());
            Ok(record.map_or(Found::Damaged(stat), |record| Found::Sound(record, stat)))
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

    fn fixture<T: DeserializeOwned>(name: &str) -> T {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/v1/unfinished");
        let folder = Location::parse(folder, &Default::default()).unwrap();
        store::block_on(read(folder.join(name))).unwrap().sound().unwrap()
    }

    #[test]
    fn version_1_records_are_read() {
        let attempt = fixture::<Claim>(CLAIM).local_attempt();
        let Checkpoint { entry, next } = fixture(&attempt.checkpoint(0));
        assert_eq!((entry.samples, next.row), (1, 1));
        assert_eq!(fixture::<Receipt>(&attempt.receipt()).entries[0], entry);
    }

    #[test]
    fn a_record_with_any_byte_changed_is_not_taken_for_another() {
        let record = seal(&Receipt::default()).unwrap().concat();
        for at in 0..record.len() {
            let mut changed = record.clone();
            changed[at] ^= 1;
            assert!(unseal(&changed.into()).is_none(), "byte {at}");
        }
    }
}
