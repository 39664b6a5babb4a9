//! What becomes of a job, or of an attempt, that does not reach the commit.
//!
//! An attempt looks at the claim after its last write, and the driver lists the destination after
//! giving the claim up. So one of the two always sees what a late attempt has written.

use std::time::{Duration, Instant};

use shardmill_store::{Condition, Location};

use super::claim::{Attempt, CLAIM, Claim};
use super::folder::{FolderFormat, SweepScope};
use super::inventory::{Inventory, Names, each_file};
use super::output::{Output, read_claim};
use super::record::Stored;
use super::sweep::delete;
use crate::exec::wait;
use crate::id::new_id;
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

/// How long a failed job tries to tidy up in a store that does not answer.
const TIDY_WITHIN: Duration = Duration::from_secs(20);

struct Deadline(Instant);

impl Deadline {
    fn for_tidying() -> Self {
        Self(Instant::now() + TIDY_WITHIN)
    }
}

impl Monitor for Deadline {
    fn check(&self) -> Result<()> {
        if Instant::now() < self.0 { Ok(()) } else { Err(Error::interrupted()) }
    }
}

impl Output {
    /// Tidies up after `error`, and adds to it what the user can do next. With `keep`, verified
    /// files stay for a resumed run.
    pub(super) fn abort(&self, error: Error, keep: bool) -> Error {
        let (out, monitor) = (&self.folder, &Deadline::for_tidying());
        let tidy = || {
            let scope = match read_claim(out, monitor)? {
                Stored::Sound(held, _) if held.run != self.claim.run => return Ok(None),
                Stored::Sound(..) if keep => SweepScope::Unfinished,
                Stored::Sound(..) if self.claim.supersedes => SweepScope::OwnFiles,
                Stored::Sound(..) => SweepScope::Everything,
                Stored::Damaged(_) => return Ok(None),
                // The job was cleaned away, or outlived its successor, and has written since.
                Stored::Absent => {
                    self.write_claim(Condition::Absent).map(|()| SweepScope::Everything)?
                }
            };
            self.sweep(&self.published(monitor)?.names, scope, monitor).map(|_| Some(scope))
        };
        let instead = match self.claim.replaces && !self.claim.appends {
            true => message![" in place of ", Setting::Overwrite],
            false => "".into(),
        };
        match tidy() {
            Ok(None | Some(SweepScope::Everything)) => error,
            _ if keep => error.noting(message![
                "Verified files are kept: run the same job with ",
                Setting::Resume,
                instead,
                " to go on, or run shardmill clean {out} to remove them"
            ]),
            _ => {
                error.noting(format!("Run shardmill clean {out} to remove what is left of the job"))
            }
        }
    }

    /// For a claim that was made on an outdated listing, and stays for the sake of the job that it
    /// superseded. Later runs would otherwise join it, and fail as this one has.
    pub(super) fn forbid_resuming(mut self) -> Result<()> {
        match read_claim(&self.folder, &Deadline::for_tidying())? {
            Stored::Sound(held, stat) if held.run == self.claim.run => {
                self.claim = Claim { identity: None, replaces: true, ..held };
                self.write_claim(Condition::Unchanged(stat))
            }
            _ => Ok(()),
        }
    }

    /// Removes the `files` and records of an attempt that has failed or come too late.
    pub(super) fn withdraw(&self, attempt: &Attempt, mut files: Vec<Box<str>>) -> Result<()> {
        let monitor = &Deadline::for_tidying();
        if matches!(read_claim(&self.folder, monitor)?, Stored::Absent) {
            files.extend([attempt.receipt().into(), self.claim.columns_record().into()]);
            let published = self.published(monitor)?.names;
            files.retain(|path| !published.contains(path));
        } else if self.claim.is_shared(attempt)
            || wait(monitor, self.folder.join(&attempt.receipt()).stat())??.is_some()
        {
            // Another run may count on these files. Whoever holds the claim will sweep.
            return Ok(());
        }
        delete(&self.folder, &files, monitor)
    }

    /// Removes what attempts wrote while the job was ending, apart from the `committed` files.
    pub(super) fn remove_latecomers(&self, committed: &Names) -> Result<()> {
        let (claim, monitor) = (&self.claim, &Deadline::for_tidying());
        let mut paths = Vec::<Box<str>>::new();
        let visit = |path: &str, _| {
            let writer = self.format.writer_of(path, claim).or_else(|| Attempt::of_receipt(path));
            let is_late = writer.is_some_and(|it| claim.has_made(&it)) && !committed.contains(path);
            paths.extend(is_late.then(|| path.into()));
        };
        wait(monitor, each_file(&self.folder, visit))??;
        if paths.is_empty() || !matches!(read_claim(&self.folder, monitor)?, Stored::Absent) {
            return Ok(());
        }
        let published = self.published(monitor)?.names;
        paths.retain(|path| !published.contains(path));
        delete(&self.folder, &paths, monitor)
    }
}

/// Removes an unfinished job, and leaves what is published whole. Returns the number of files
/// deleted.
pub fn clean(
    folder: &Location,
    format: &'static dyn FolderFormat,
    found: &Inventory,
    monitor: &dyn Monitor,
) -> Result<u64> {
    let unread = |error: Error| error.noting("Nothing is deleted while the index cannot be read");
    if let Some(published) = format.published(folder, Some(found), monitor).map_err(unread)? {
        format.check_cleanable(folder, &published)?;
    }
    let held = read_claim(folder, monitor)?;
    let (condition, claimed) = (held.condition(), !matches!(held, Stored::Absent));
    let earlier = held.sound();
    // Taking the claim over stops a job that is still running before it publishes.
    let claim = Claim {
        run: new_id()?,
        job: earlier.as_ref().map_or_else(new_id, |earlier| Ok(earlier.job.clone()))?,
        owns_root: earlier.as_ref().map_or(claimed, |earlier| earlier.owns_root),
        supersedes: claimed,
        made_folder: earlier.is_some_and(|earlier| earlier.made_folder),
        format: format.name().map(String::from),
        ..Claim::default()
    };
    let mut output = Output { folder: folder.clone(), format, claim };
    if let Err(error) = output.write_claim(condition) {
        // On a full disk the claim can only be deleted, which stops a running job too.
        let is_unchanged = || Ok::<_, Error>(read_claim(folder, monitor)?.condition() == condition);
        if error.kind() != ErrorKind::Store || !is_unchanged()? {
            return Err(error);
        }
        wait(monitor, folder.join(CLAIM).delete())??;
        output.claim.run.clear();
    }
    output.sweep(&output.published(monitor).map_err(unread)?.names, SweepScope::Everything, monitor)
}
