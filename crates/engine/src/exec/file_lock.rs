//! File locks, by which a machine's processes take turns. The system drops those of a dead one.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

/// How often a process that waits for another looks again.
pub(crate) const POLL: Duration = Duration::from_millis(5);

/// Closing a file would leave it locked for as long as a forked child lives.
pub(crate) struct FileLock(pub File);

impl FileLock {
    /// `None` if the file is missing or taken.
    pub fn attempt(
        file: io::Result<File>,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> io::Result<Option<Self>> {
        match file.map(|file| (lock(&file), file)) {
            Ok((Ok(()), file)) => Ok(Some(Self(file))),
            Ok((Err(TryLockError::WouldBlock), _)) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok((Err(TryLockError::Error(error)), _)) | Err(error) => Err(error),
        }
    }

    /// The last holder of the lock may have renamed or removed the file.
    pub fn is_at(&self, path: &Path) -> bool {
        let inode = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|found| found.ino());
        inode(fs::metadata(path)) == inode(self.0.metadata())
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

pub(crate) fn open_to_write(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}
