//! `_SUCCESS` and `_UNFINISHED`, which record the generations of parts that are shardmill's.
//!
//! A job lists its generation in `_UNFINISHED` and takes `_SUCCESS` away. Its commit marks the
//! generation finished there, which is the step that decides between the old parts and the new. Once
//! the others are swept, `_SUCCESS` gets the newest finished generation, and `_UNFINISHED` goes.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shardmill_store::{self as store, Condition, Location, Stat};

use super::names::PartName;
use crate::exec::wait;
use crate::source::UNFINISHED;
use crate::{Error, ErrorKind, Monitor, Result};

pub(super) const SUCCESS: &str = "_SUCCESS";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Marker {
    shardmill: u32,
    generations: Vec<Generation>,
}

/// The parts of one job.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Generation {
    pub number: u32,
    pub extension: String,
    /// How many there are, once the job has finished.
    pub parts: Option<usize>,
    // The first release wrote none of the fields below.
    /// Their names, unless they are numbered from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

impl Generation {
    pub fn names(&self) -> Vec<String> {
        let (generation, extension) = (self.number, &self.extension[..]);
        let numbered =
            |number| PartName { number, index: None, generation, attempt: None, extension };
        let count = self.parts.unwrap_or(0).min(super::names::MOST_PARTS);
        self.files
            .clone()
            .unwrap_or_else(|| (0..count).map(|it| numbered(it).to_string()).collect())
    }

    /// A late attempt of a cluster's job may have added a part that the job does not name.
    pub fn owns(&self, part: &PartName) -> bool {
        let is_counted = part.index.is_some() || self.parts.is_none_or(|parts| part.number < parts);
        part.generation == self.number && part.extension == self.extension && is_counted
    }
}

/// One marker as it was read.
#[derive(Default)]
pub(super) struct Stored {
    pub stat: Option<Stat>,
    /// `None` if it is absent, damaged or another tool's.
    pub generations: Option<Vec<Generation>>,
}

impl Stored {
    pub fn is_unsound(&self) -> bool {
        self.stat.is_some() && self.generations.is_none()
    }

    async fn read(place: Location) -> Result<Self> {
        let (bytes, stat) = match place.read().await {
            Err(error) if error.kind() == store::ErrorKind::NotFound => return Ok(Self::default()),
            read => read?,
        };
        let marker: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if marker["shardmill"].as_u64() > Some(VERSION.into()) {
            let cause = format!("{place} was written by a newer shardmill; upgrade to replace it");
            return Err(Error::new(ErrorKind::Exists, cause));
        }
        let marker: Option<Marker> = serde_json::from_value(marker).ok();
        Ok(Self { stat: Some(stat), generations: marker.map(|marker| marker.generations) })
    }

    /// Replaces just the version that was read. Not to be interrupted, like every change of a
    /// marker: it could land after the clean-up.
    pub fn replace(&self, place: &Location, generations: Vec<Generation>) -> Result<Stat> {
        let text =
            format!("{}\n", serde_json::to_string(&Marker { shardmill: VERSION, generations })?);
        let condition = self.stat.map_or(Condition::Absent, Condition::Unchanged);
        wait(&(), place.put(vec![text.into()], condition))?.map_err(|error| match error.kind() {
            store::ErrorKind::Exists | store::ErrorKind::Changed => contested(place),
            _ => error.into(),
        })
    }
}

pub(super) fn contested(marker: &Location) -> Error {
    Error::new(ErrorKind::Exists, format!("another job has changed {marker}; let it finish"))
}

#[derive(Default)]
pub(super) struct Markers {
    pub success: Stored,
    pub unfinished: Stored,
}

impl Markers {
    /// A job writes one marker before it deletes the other. `_UNFINISHED` is read before and after
    /// `_SUCCESS`, so that one of them is seen whichever way a job is going.
    pub fn read(folder: &Location, monitor: &dyn Monitor) -> Result<Self> {
        let read = |name| wait(monitor, Stored::read(folder.join(name)))?;
        let (unfinished, success) = (read(UNFINISHED)?, read(SUCCESS)?);
        let is_unmarked = unfinished.stat.is_none() && success.stat.is_none();
        Ok(Self { unfinished: if is_unmarked { read(UNFINISHED)? } else { unfinished }, success })
    }

    pub fn generations(&self) -> impl Iterator<Item = &Generation> {
        self.unfinished.generations.iter().chain(&self.success.generations).flatten()
    }

    /// The newest generation that has finished.
    pub fn published(&self) -> Option<&Generation> {
        self.generations().filter(|it| it.parts.is_some()).max_by_key(|it| it.number)
    }
}
