//! The attempts of a cluster job, which may outlive it.
//!
//! An attempt looks at the claim after its last write, and the driver lists the destination after
//! giving the claim up. So one of the two always sees what a late attempt has written.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use super::destination::{Inventory, Published, each_file};
use super::job::{Deadline, Job};
use super::records::{self, Attempt, CLAIM, Claim, Found, Receipt};
use super::sweep::delete;
use crate::exec::wait;
use crate::output::cluster::{Token, no_open_job};
use crate::{Error, ErrorKind, Monitor, Result};

const CONCURRENT_RECEIPTS: usize = 32;

impl Job {
    fn holder(&self, monitor: &dyn Monitor) -> Result<Found<Claim>> {
        wait(monitor, records::read(self.out.join(CLAIM)))?
    }

    /// A resumed run is the same job, and can use what this one's attempts write.
    pub fn check_open(&self, monitor: &dyn Monitor) -> Result<()> {
        let out = &self.out;
        match self.holder(monitor)? {
            Found::Sound(claim, _) if claim.job == self.claim.job && !claim.is_cleaning() => Ok(()),
            Found::Absent => Err(no_open_job(out)),
            _ => {
                let message = format!("another job has taken {out} over; this one stops");
                Err(Error::new(ErrorKind::Exists, message))
            }
        }
    }

    /// Removes the files of an attempt that has failed or come too late.
    pub fn withdraw(&self, attempt: &Attempt) -> Result<()> {
        let (out, folder, monitor) = (&self.out, attempt.name(), &Deadline::for_tidying());
        let mut paths = Vec::<Box<str>>::new();
        let visit = |name: &str, _| paths.push(format!("{folder}/{name}").into());
        wait(monitor, each_file(&out.join(&folder), visit))??;
        let is_over = matches!(self.holder(monitor)?, Found::Absent);
        if wait(monitor, out.join(&attempt.receipt()).stat())??.is_some() {
            // A resumed run may have found the receipt. Whoever holds the claim will sweep.
            if !is_over {
                return Ok(());
            }
            paths.push(attempt.receipt().into());
        }
        if is_over {
            paths.push(self.claim.sketch().into());
            if self.claim.identity.is_some() {
                let published = Published::read(out, monitor, |_| {})?;
                paths.retain(|path| !published.names.contains(path));
            }
        }
        delete(out, &paths, monitor)
    }

    /// Removes what attempts wrote while the job was ending. `winners` is sorted.
    pub fn remove_latecomers(&self, winners: &[Attempt]) -> Result<()> {
        let (out, monitor) = (&self.out, &Deadline::for_tidying());
        let mut paths = Vec::<Box<str>>::new();
        let visit = |path: &str, _| {
            let attempt = Attempt::holding(path).or_else(|| Attempt::of_receipt(path));
            let has_lost =
                |attempt| self.claim.has_made(&attempt) && winners.binary_search(&attempt).is_err();
            paths.extend(attempt.is_some_and(has_lost).then(|| path.into()));
        };
        wait(monitor, each_file(out, visit))??;
        if paths.is_empty() || !matches!(self.holder(monitor)?, Found::Absent) {
            return Ok(());
        }
        let published = Published::read(out, monitor, |_| {})?;
        paths.retain(|path| !published.names.contains(path));
        delete(out, &paths, monitor)
    }

    /// The tasks of which an earlier run left an attempt whose receipt and shards are whole.
    pub fn finished_tasks(&self, monitor: &dyn Monitor) -> Result<Vec<(usize, Token)>> {
        let (mut found, mut attempts) = (Inventory::default(), Vec::new());
        let visit = |path: &str, stat| {
            found.add(path, stat);
            attempts.extend(Attempt::of_receipt(path).filter(|it| self.claim.has_made(it)));
        };
        wait(monitor, each_file(&self.out, visit))??;
        found.sort();
        let receipts = stream::iter(attempts).map(|attempt| async move {
            let receipt = records::read::<Receipt>(self.out.join(&attempt.receipt())).await?;
            Ok::<_, Error>((attempt, receipt.sound()))
        });
        let (mut receipts, mut tokens) = (receipts.buffered(CONCURRENT_RECEIPTS), BTreeMap::new());
        while let Some((attempt, receipt)) = wait(monitor, receipts.next())?.transpose()? {
            if let Some(Receipt { entries, .. }) = receipt
                && entries.iter().all(|entry| found.holds(entry))
            {
                let rows = entries.iter().map(|entry| entry.samples).sum();
                tokens.insert(attempt.task, Token { name: attempt.name(), rows, skipped_rows: 0 });
            }
        }
        Ok(tokens.into_iter().collect())
    }
}
