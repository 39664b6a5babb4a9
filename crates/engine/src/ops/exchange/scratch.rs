//! The folder that runs are written to.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use shardmill_store::{Location, Options};

use crate::exec::wait;
use crate::id::new_id;
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

/// The start of the name of every scratch file.
const SCRATCH_PREFIX: &str = "scratch-";
const CONCURRENT_DELETES: usize = 32;

#[derive(Clone)]
pub(crate) struct Scratch(Arc<Folder>);

struct Folder {
    place: Location,
    /// The process that removes the folder once nothing uses it, unless a job does.
    owner: Option<u32>,
}

impl Scratch {
    /// A folder that a job looks after.
    pub fn of_job(place: Location) -> Self {
        Self(Folder { place, owner: None }.into())
    }

    /// A new folder in `parent`, or else in the system's temporary folder. It is made on first use.
    pub(super) fn temporary(parent: Option<&str>, options: &Options) -> Result<Self> {
        let usual = std::env::temp_dir();
        let parent = Location::parse(parent.unwrap_or(&usual.to_string_lossy()), options)?;
        let place = parent.join(&format!("_shardmill-{}", new_id()?));
        Ok(Self(Folder { place, owner: Some(std::process::id()) }.into()))
    }

    pub fn file(&self, name: &str) -> Location {
        self.0.place.join(&format!("{SCRATCH_PREFIX}{name}"))
    }

    pub(super) fn advise(error: Error) -> Error {
        match error.kind() {
            ErrorKind::Store | ErrorKind::Denied => error.noting(message![
                "That is a scratch file; ",
                Setting::ScratchDir,
                " puts them elsewhere"
            ]),
            _ => error,
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.owner == Some(std::process::id()) && self.place.local_path().is_some() {
            remove_scratch(&self.place, &()).ok();
        }
    }
}

/// Deletes the scratch files of a folder, and then the folder if it is empty. Returns their number.
pub(crate) fn remove_scratch(folder: &Location, monitor: &dyn Monitor) -> Result<u64> {
    let mut files = Vec::new();
    let mut visit = |name: &str, _| {
        let is_ours = name.starts_with(SCRATCH_PREFIX) || shardmill_store::is_temporary(name);
        files.extend(is_ours.then(|| folder.join(name)));
        ControlFlow::Continue(())
    };
    wait(monitor, folder.list(&|_| false, &mut visit))??;
    let deletes = stream::iter(&files).map(Location::delete).buffer_unordered(CONCURRENT_DELETES);
    wait(monitor, deletes.try_collect::<()>())??;
    wait(monitor, folder.remove_folder())??;
    Ok(files.len() as u64)
}
