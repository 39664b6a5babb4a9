//! The hidden folder beside the pair, in which a job that is resumed or divided keeps its work.

use serde::{Deserialize, Serialize};
use shardmill_store::Location;

use super::pair::files;
use crate::exec::wait;
use crate::job::{FolderFormat, Inventory, Published, Report, read_record};
use crate::{Monitor, Result};

const SUFFIX: &str = ".shardmill";
/// The record that tells a later run that its job is done, since the pair has no room for that.
pub(super) const DONE: &str = "done";

#[derive(Serialize, Deserialize)]
pub(super) struct Done {
    pub identity: Option<String>,
    pub rows: u64,
    /// Of both files.
    pub bytes: u64,
}

pub(in crate::sink) fn job_folder(prefix: &Location) -> Option<Location> {
    Some(prefix.parent()?.join(&format!("_{}{SUFFIX}", prefix.name())))
}

fn prefix_of(folder: &Location) -> Option<Location> {
    Some(folder.parent()?.join(folder.name().strip_prefix('_')?.strip_suffix(SUFFIX)?))
}

pub(super) struct MegatronFolder;

impl FolderFormat for MegatronFolder {
    fn name(&self) -> Option<&'static str> {
        Some("megatron")
    }

    fn index(&self) -> &'static str {
        DONE
    }

    fn inspect(&self, folder: &Location, monitor: &dyn Monitor) -> Result<Inventory> {
        let mut found = wait(monitor, Inventory::take(folder, DONE, |_, _| {}))??;
        if self.published(folder, None, monitor)?.is_none() {
            (found.index, found.content) = (None, None);
        }
        found.is_scratch = true;
        Ok(found)
    }

    /// `None` also if the pair is gone, or is no longer the one that was recorded.
    fn published(
        &self,
        folder: &Location,
        _: Option<&Inventory>,
        monitor: &dyn Monitor,
    ) -> Result<Option<Published>> {
        let done = wait(monitor, read_record::<Done>(folder.join(DONE)))??.sound();
        let Some((Done { identity, rows, bytes }, prefix)) = done.zip(prefix_of(folder)) else {
            return Ok(None);
        };
        let size =
            |file: &Location| Result::Ok(wait(monitor, file.stat())??.map_or(0, |stat| stat.size));
        let found: u64 = files(&prefix)?.iter().map(size).sum::<Result<_>>()?;
        let report = Report { rows, bytes, files: 2, ..Report::default() };
        Ok((found == bytes).then(|| Published {
            identities: identity.into_iter().collect(),
            report,
            ..Published::default()
        }))
    }
}
