//! Lets one process at a time count for an index. A file lock chooses one on each machine, and a
//! file beside the index one of those. It only saves work: two that count at once agree.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use shardmill_store::{Condition, ErrorKind, Location, Stat};
use xxhash_rust::xxh3::xxh3_64;

use crate::exec::{FileLock, open_to_write, wait};
use crate::id::new_id;
use crate::{Monitor, Result};

const RENEW_EVERY: Duration = Duration::from_secs(5);
/// A lease that has not been renewed for this long is a dead process's.
const STALE_AFTER: Duration = Duration::from_secs(45);

pub(super) struct Lease {
    file: Location,
    lock_path: PathBuf,
    lock: Option<FileLock>,
    /// Another's lease, and since when it has been as it is.
    seen: Option<(Stat, Instant)>,
    /// This machine's name for itself, and when it last wrote the lease.
    held: Option<(String, Instant)>,
}

impl Lease {
    pub fn new(index: &Location, local_folder: &Path) -> Self {
        let file = index.parent().unwrap_or(index.clone()).join(&format!("{}.lease", index.name()));
        let lock_path = local_folder.join(format!("{:016x}.lock", xxh3_64(index.url().as_bytes())));
        fs::create_dir_all(local_folder).ok();
        Self { file, lock_path, lock: None, seen: None, held: None }
    }

    /// Whether this process has just become the one of its machine.
    pub fn may_be_free(&mut self) -> bool {
        self.lock.is_none() && self.lock_machine() && self.lock.is_some()
    }

    /// False while another process has the lock. Without a folder for it, each process goes on.
    fn lock_machine(&mut self) -> bool {
        match FileLock::attempt(open_to_write(&self.lock_path), File::try_lock) {
            Ok(None) if self.lock_path.exists() => return false,
            attempt => self.lock = attempt.ok().flatten(),
        }
        true
    }

    /// The name is kept in the lock's file, so that the lease of a dead process of this machine
    /// need not run out first.
    fn machine_name(&self) -> Result<String> {
        let known = self.lock.as_ref().and_then(|_| fs::read_to_string(&self.lock_path).ok());
        let name = known.filter(|name| !name.is_empty()).map_or_else(new_id, Ok)?;
        self.lock.iter().for_each(|lock| _ = lock.0.write_all_at(name.as_bytes(), 0));
        Ok(name)
    }

    /// Whether it is this process's turn.
    pub fn attempt(&mut self, monitor: &dyn Monitor) -> Result<bool> {
        if self.lock.is_none() && !self.lock_machine() {
            return Ok(false);
        }
        let name = self.machine_name()?;
        let condition = match wait(monitor, self.file.read())? {
            Ok((text, stat)) => {
                let seen =
                    self.seen.filter(|seen| seen.0 == stat).unwrap_or((stat, Instant::now()));
                self.seen = Some(seen);
                if !text.starts_with(name.as_bytes()) && seen.1.elapsed() < STALE_AFTER {
                    return Ok(false);
                }
                Condition::Unchanged(stat)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Condition::Absent,
            Err(error) if error.kind() == ErrorKind::Changed => return Ok(false),
            Err(error) => return Err(error.into()),
        };
        self.write(name, condition)
    }

    /// False if another process was first.
    fn write(&mut self, name: String, condition: Condition) -> Result<bool> {
        let text = format!("{name} {}", new_id()?);
        match wait(&(), self.file.put(vec![text.into()], condition))? {
            Ok(_) => self.held = Some((name, Instant::now())),
            Err(error) if matches!(error.kind(), ErrorKind::Exists | ErrorKind::Changed) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(self.held.is_some())
    }

    /// Shows those who wait that this process lives.
    pub fn renew(&mut self, monitor: &dyn Monitor) -> Result<()> {
        if let Some((name, _)) = self.held.clone().filter(|held| held.1.elapsed() > RENEW_EVERY) {
            self.write(name, Condition::Any)?;
        }
        monitor.check()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.held.is_some() {
            wait(&(), self.file.delete()).ok();
        }
    }
}
