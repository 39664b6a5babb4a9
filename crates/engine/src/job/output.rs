//! A destination, as the holder of its claim sees it.

use shardmill_store::{Condition, Location};

use super::claim::{CLAIM, Claim};
use super::folder::{FolderFormat, Published};
use super::record::{self, Stored};
use crate::exec::wait;
use crate::{Error, ErrorKind, Message, Monitor, Result};

#[derive(Clone)]
pub struct Output {
    pub folder: Location,
    pub format: &'static dyn FolderFormat,
    pub claim: Claim,
}

pub(super) fn occupied(message: impl Into<Message>) -> Error {
    Error::new(ErrorKind::Exists, message)
}

pub(super) fn read_claim(folder: &Location, monitor: &dyn Monitor) -> Result<Stored<Claim>> {
    wait(monitor, record::read(folder.join(CLAIM)))?
}

impl Output {
    /// The claim as the store has it now.
    pub fn holder(&self, monitor: &dyn Monitor) -> Result<Option<Claim>> {
        Ok(read_claim(&self.folder, monitor)?.sound())
    }

    /// Not to be interrupted: a claim that landed unseen would stay behind.
    pub(super) fn write_claim(&self, condition: Condition) -> Result<()> {
        wait(&(), record::write(&self.folder.join(CLAIM), &self.claim, condition))?
    }

    /// Fails unless this very run holds the claim. A run without an id holds it while nobody does.
    pub fn check_claim(&self, monitor: &dyn Monitor) -> Result<()> {
        if self.holder(monitor)?.unwrap_or_default().run == self.claim.run {
            return Ok(());
        }
        let out = &self.folder;
        Err(occupied(format!("another job has taken {out} over, or cleaned it; this one stops")))
    }

    /// Fails unless the job is still open. A resumed run is the same job, and can use what this
    /// run's attempts write.
    pub fn check_open(&self, monitor: &dyn Monitor) -> Result<()> {
        let out = &self.folder;
        Err(occupied(match read_claim(out, monitor)? {
            Stored::Sound(held, _) if held.job == self.claim.job && !held.is_cleaning() => {
                return Ok(());
            }
            Stored::Absent => format!(
                "{out} holds no open job; either it has ended, or this worker sees another folder \
                 than the driver: write to a URL, or to a file system that all machines share"
            ),
            _ => format!("another job has taken {out} over; this one stops"),
        }))
    }

    /// Empty if nothing is published.
    pub(super) fn published(&self, monitor: &dyn Monitor) -> Result<Published> {
        Ok(self.format.published(&self.folder, None, monitor)?.unwrap_or_default())
    }
}
