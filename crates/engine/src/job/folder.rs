//! What the protocol must know of a sink's folder. It needs no options, so `clean` has it too.

use shardmill_store::{Location, Stat};

use super::claim::{Attempt, Claim};
use super::inventory::{Inventory, Names};
use super::report::Report;
use crate::{Error, Monitor, Result};

/// The output that readers see now, or saw before an unfinished job began.
#[derive(Default)]
pub struct Published {
    /// Those of the jobs that wrote it.
    pub identities: Vec<String>,
    pub names: Names,
    pub report: Report,
    /// Set if the inventory that it was compared with lacks one of its files.
    pub lost: Option<Error>,
}

impl Published {
    /// Whether the job with this identity wrote it. An append also counts if the same rows were
    /// added with other options.
    pub(super) fn is_work_of(&self, identity: &str) -> bool {
        let rows = identity.split_inclusive('-').next();
        self.identities.iter().any(|it| it.split_inclusive('-').next() == rows)
    }
}

/// How much a sweep deletes.
#[derive(Clone, Copy, PartialEq)]
pub enum SweepScope {
    /// Temporary files, and attempts that no resumed run could use.
    Unfinished,
    /// All files of this job. The claim stays, for the sake of the job that it superseded.
    OwnFiles,
    /// All that this and earlier jobs left, the outputs that they replaced, and the claim.
    Everything,
}

pub trait FolderFormat: Sync {
    /// For [`Claim::format`].
    fn name(&self) -> Option<&'static str>;

    /// The name of the file that names the published ones.
    fn index(&self) -> &'static str;

    /// Looks at a destination before any data is read, which also tries the credentials. Refuses
    /// one that no job may take.
    fn inspect(&self, folder: &Location, monitor: &dyn Monitor) -> Result<Inventory>;

    /// `None` if nothing is published. An index that cannot be understood is an error of kind `Data`.
    fn published(
        &self,
        folder: &Location,
        compare_with: Option<&Inventory>,
        monitor: &dyn Monitor,
    ) -> Result<Option<Published>>;

    /// The attempt that wrote a file, or `None` if shardmill must leave the file alone.
    fn writer_of(&self, path: &str, _claim: &Claim) -> Option<Attempt> {
        Attempt::holding(path)
    }

    /// Changes the list of files that a sweep is about to delete. `records` leaves out receipts.
    fn revise_sweep(
        &self,
        _folder: &Location,
        _sweep: (&Claim, SweepScope, &Names),
        _records: &[(Box<str>, Stat)],
        _doomed: &mut Vec<Box<str>>,
        _monitor: &dyn Monitor,
    ) -> Result<()> {
        Ok(())
    }

    /// Called when only the `published` files are left, and just before the claim is given up.
    fn close(
        &self,
        _folder: &Location,
        _published: &Names,
        _check_claim: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        Ok(())
    }

    /// Refuses to remove an unfinished job where that would lose rows.
    fn check_cleanable(&self, _folder: &Location, _published: &Published) -> Result<()> {
        Ok(())
    }
}
