//! Deletes many files of one folder, several at a time.

use futures::{StreamExt, TryStreamExt, stream};
use shardmill_store::Location;

use crate::exec::wait;
use crate::{Monitor, Result};

pub(super) const CONCURRENT_DELETES: usize = 64;

pub(super) fn delete_files(
    folder: &Location,
    paths: impl IntoIterator<Item = impl AsRef<str>>,
    monitor: &dyn Monitor,
) -> Result<()> {
    let files = stream::iter(paths).map(|path| folder.join(path.as_ref()));
    let deletes = files.map(|file| async move { file.delete().await });
    Ok(wait(monitor, deletes.buffer_unordered(CONCURRENT_DELETES).try_collect::<()>())??)
}
