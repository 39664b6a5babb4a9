//! Writes under a temporary name, syncs, and only then gives the file its own.

use std::fs::{self, File};
use std::io::{self, ErrorKind as Io, IoSlice, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;

use crate::error::{Attempt, Fault};
use crate::process::Task;
use crate::{Condition, ErrorKind, Stat};

const PREFIX: &str = ".shardmill-";
const SUFFIX: &str = ".tmp";

/// Whether a file name or '/' path is that of an unfinished local write, which a kill can leave.
pub fn is_temporary(name: &str) -> bool {
    let name = name.rsplit('/').next().unwrap_or(name);
    name.starts_with(PREFIX) && name.ends_with(SUFFIX)
}

pub(crate) fn temporary_name() -> String {
    // Forked processes draw the same random numbers.
    format!("{PREFIX}{}-{:016x}{SUFFIX}", std::process::id(), fastrand::u64(..))
}

/// Keeps one write going on another thread while the caller makes the next.
pub(crate) struct Writer {
    target: PathBuf,
    condition: Condition,
    writing: Option<Task<Draft>>,
}

impl Writer {
    /// Enough to pay for the hop to another thread.
    pub(crate) const BATCH: usize = 1 << 20;

    pub(crate) fn new(target: &Path, condition: Condition) -> Self {
        Self { target: target.to_owned(), condition, writing: None }
    }

    pub(crate) async fn write(&mut self, parts: Vec<Bytes>) -> Attempt<()> {
        self.writing = Some(self.append(parts, Draft::start_sync).await?);
        Ok(())
    }

    pub(crate) async fn finish(&mut self, rest: Vec<Bytes>) -> Attempt<Stat> {
        // In two steps, so that a caller who gives up during the long one publishes nothing.
        let temporary = self.append(rest, Draft::sync).await?.join().await?;
        let (target, condition) = (self.target.clone(), self.condition);
        Task::blocking(move || temporary.publish(&target, condition)).join().await
    }

    pub(crate) async fn abort(self) {
        if let Some(writing) = self.writing {
            drop(writing.join().await);
        }
    }

    async fn append<T: Send + 'static>(
        &mut self,
        parts: Vec<Bytes>,
        then: fn(Draft) -> Attempt<T>,
    ) -> Attempt<Task<T>> {
        let draft = match self.writing.take() {
            Some(writing) => Some(writing.join().await?),
            None => None,
        };
        let (target, condition) = (self.target.clone(), self.condition);
        Ok(Task::blocking(move || {
            let mut draft = draft.map_or_else(|| Draft::create(&target, condition), Ok)?;
            draft.write(&parts)?;
            then(draft)
        }))
    }
}

struct Draft {
    file: File,
    temporary: Temporary,
}

impl Draft {
    fn create(target: &Path, condition: Condition) -> Attempt<Self> {
        let found = super::stat(target)?;
        condition.check(found)?;
        let folder = target.parent().filter(|_| !target.is_dir());
        let folder = folder.ok_or_else(|| Fault::invalid("it is a folder; name a file"))?;
        let (process, path) = (std::process::id(), folder.join(temporary_name()));
        let mut created = File::create_new(&path);
        // Another job may remove the folder again while it is still empty.
        for _ in 0..3 {
            if created.as_ref().is_err_and(|error| error.kind() == Io::NotFound) {
                created = make_folder(folder).and_then(|()| File::create_new(&path));
            }
        }
        let draft = Self { file: created?, temporary: Temporary { path, size: 0, process } };
        if let (Some(_), Ok(old)) = (found, fs::metadata(target)) {
            // A private file stays private when it is replaced. Many mounts have no permissions.
            let _ = draft.file.set_permissions(old.permissions());
        }
        Ok(draft)
    }

    fn write(&mut self, parts: &[Bytes]) -> io::Result<()> {
        let mut slices: Vec<_> =
            parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let mut slices = &mut slices[..];
        while !slices.is_empty() {
            let count = match self.file.write_vectored(slices) {
                Ok(0) => return Err(Io::WriteZero.into()),
                Err(error) if error.kind() == Io::Interrupted => continue,
                count => count?,
            };
            IoSlice::advance_slices(&mut slices, count);
            self.temporary.size += count as u64;
        }
        Ok(())
    }

    /// Has the disk work while the caller makes more, or the last sync would wait for everything.
    #[allow(unsafe_code)]
    fn start_sync(self) -> Attempt<Self> {
        #[cfg(target_os = "linux")]
        {
            // Only whole megabytes: a page on its way to the disk holds up the next write to it.
            let length = (self.temporary.size & !((1 << 20) - 1)) as _;
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(&self.file);
            // SAFETY: the call takes no pointer. It is only a hint, and `sync` reports any failure.
            unsafe { libc::sync_file_range(descriptor, 0, length, libc::SYNC_FILE_RANGE_WRITE) };
        }
        Ok(self)
    }

    fn sync(self) -> Attempt<Temporary> {
        // The kernel's clock ticks too slowly to tell two quick writes apart.
        let _ = self.file.set_modified(SystemTime::now());
        sync(&self.file)?;
        Ok(self.temporary)
    }
}

/// Removed on drop.
struct Temporary {
    path: PathBuf,
    size: u64,
    process: u32,
}

impl Temporary {
    fn publish(self, target: &Path, condition: Condition) -> Attempt<Stat> {
        // Some mounts upload when the file is closed, and have no other way to report a failure.
        let (kept, size) = (fs::metadata(&self.path)?.len(), self.size);
        if kept != size {
            let cause = format!("only {kept} of {size} bytes were kept; check the file system");
            return Err(Fault::new(ErrorKind::Failed, cause));
        }
        let folder = File::open(self.path.with_file_name("")).ok();
        // The lock makes check and rename one step among shardmill's writers, where locks work.
        let lock =
            folder.as_ref().filter(|folder| condition != Condition::Any && folder.lock().is_ok());
        let named = self.name(target, condition).and_then(|()| super::stat(target));
        if let Some(lock) = lock {
            // A child forked meanwhile holds the descriptor too, so closing it would not do.
            let _ = lock.unlock();
        }
        let stat = named?.ok_or_else(Fault::changed)?;
        drop(self);
        folder.as_ref().map_or(Ok(()), sync)?;
        Ok(stat)
    }

    fn name(&self, target: &Path, condition: Condition) -> Attempt<()> {
        if condition == Condition::Absent {
            match fs::hard_link(&self.path, target) {
                Ok(()) => return Ok(()),
                Err(error) if error.kind() == Io::AlreadyExists => return Err(Fault::exists()),
                // Mounts that lack hard links refuse them in many different ways.
                Err(_) => {}
            }
        }
        condition.check(super::stat(target)?)?;
        fs::rename(&self.path, target).map_err(|error| {
            if !is_unsupported(&error) && error.kind() != Io::CrossesDevices {
                return error.into();
            }
            let cause = format!(
                "this file system cannot rename a file ({error}), so it cannot replace or publish \
                 one safely; write to the store's own URL, such as s3://BUCKET/PATH"
            );
            Fault::new(ErrorKind::Unsupported, cause)
        })
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Like `create_dir_all`, but each new name is synced, or a crash could lose all that is below it.
fn make_folder(folder: &Path) -> io::Result<()> {
    let existing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(folder)?;
    let parents = folder.ancestors().skip(1).take(existing);
    parents.filter_map(|parent| File::open(parent).ok()).try_for_each(|parent| sync(&parent))
}

fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(error) if is_unsupported(&error) || error.kind() == Io::InvalidInput => Ok(()),
        synced => synced,
    }
}

fn is_unsupported(error: &io::Error) -> bool {
    error.kind() == Io::Unsupported || error.raw_os_error() == Some(libc::ENOTSUP)
}
