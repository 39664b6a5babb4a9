//! Makes a job's shards a dataset.

use futures::future::join_all;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use shardmill_mds::index::{FILE_NAME, IndexWriter, Stamp};
use shardmill_store::{Condition, Location};

use super::destination::{Inventory, Names};
use super::job::Job;
use super::publish::{self, Draft};
use super::records::{self, Attempt, CLAIM, Claim, REPLACED, Receipt};
use super::sweep::{Reach, sweep};
use crate::exec::wait;
use crate::source::index_file::IndexFile;
use crate::{Error, ErrorKind, Monitor, Report, Result, message};

const CONCURRENT_RECEIPTS: usize = 32;

pub(super) fn no_rows() -> Error {
    Error::data(
        "there are no rows to write, and mosaicml-streaming cannot open an empty dataset; check the input",
    )
}

/// What a commit without rows does.
#[derive(PartialEq)]
pub(super) enum Empty {
    Refuse,
    Publish,
}

/// Which indexes a commit writes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Indexes {
    Root,
    /// One in the folder of each task with rows, and none above them.
    Folders,
    Both,
}

fn lost(receipt: Location) -> Error {
    Error::new(ErrorKind::Store, format!("{receipt} is lost; run the job again"))
}

impl Job {
    /// `attempts` holds one finished attempt for each task, in task order. After an error, the
    /// caller aborts.
    pub fn commit(
        &self,
        attempts: &[Attempt],
        empty: Empty,
        monitor: &dyn Monitor,
    ) -> Result<Report> {
        let Self { out, claim, .. } = self;
        let stray =
            |(task, attempt): &(usize, &Attempt)| attempt.task != *task || !claim.has_made(attempt);
        if let Some((task, _)) = attempts.iter().enumerate().find(stray) {
            return Err(Error::usage(format!(
                "the commit needs exactly one result of this job's task {task}"
            )));
        }
        let receipts = stream::iter(attempts)
            .map(|attempt| records::read::<Receipt>(out.join(&attempt.receipt())));
        let mut receipts = receipts.buffered(CONCURRENT_RECEIPTS);
        let (found, mut receipt) =
            wait(monitor, futures::future::join(Inventory::take(out), receipts.next()))?;
        let found = found?;
        let old = found.index.map(|stat| IndexFile::new(out.join(FILE_NAME), stat));
        if old.is_some() && !claim.replaces {
            let message = format!(
                "another writer has put a dataset in {out} meanwhile; choose another output"
            );
            return Err(Error::new(ErrorKind::Exists, message));
        }

        let (mut draft, mut names) = (Draft::new(out, old.as_ref()), Names::default());
        let mut gather = || {
            let mut columns = None;
            for attempt in attempts {
                let lost = || lost(out.join(&attempt.receipt()));
                let Receipt { entries, skipped_rows, retries } =
                    receipt.take().transpose()?.and_then(|found| found.sound()).ok_or_else(lost)?;
                for entry in entries {
                    found.require(
                        &entry,
                        out,
                        "something else is changing the folder; run the job again",
                    )?;
                    names.add_shard(&entry);
                    match self.indexes {
                        Indexes::Folders => draft.report.add(&entry),
                        _ => draft.push(&entry, monitor)?,
                    }
                    // Only a store without create-only writes lets tasks disagree.
                    let own = (entry.column_names, entry.column_encodings);
                    if *columns.get_or_insert_with(|| own.clone()) != own {
                        return Err(Error::data(
                            "two tasks chose different encodings; name each column's encoding",
                        ));
                    }
                }
                draft.report.skipped_rows += skipped_rows;
                draft.report.retries += retries;
                receipt = wait(monitor, receipts.next())?;
            }
            Ok(())
        };
        // Files go missing when another job takes over, and that is the news then.
        gather().or_else(|error: Error| self.check_claim(monitor).and(Err(error)))?;
        drop(found);
        let report = draft.report.clone();
        if report.rows == 0 && empty == Empty::Refuse {
            return Err(no_rows());
        }

        let stamp = Stamp::new(claim.run.clone(), claim.identity.clone(), self.schema.clone());
        if self.indexes != Indexes::Root {
            for attempts in attempts.chunks(CONCURRENT_RECEIPTS) {
                monitor.check()?;
                let writes = attempts.iter().map(|attempt| self.index_folder(attempt, &stamp));
                // Not to be interrupted, or an index could land after the clean-up.
                wait(&(), join_all(writes))?.into_iter().collect::<Result<()>>()?;
            }
        }
        let sealed = (self.indexes != Indexes::Folders).then(|| draft.seal(&stamp, monitor));
        let sealed = sealed.transpose()?;
        let record = out.join(&format!("{REPLACED}{}", claim.run));
        let replaced =
            old.map(|old| publish::copy(&old, record, Condition::Any, monitor)).transpose();
        // The index's version was taken before this check, so a successor that publishes later
        // makes the write fail.
        self.check_claim(monitor)?;
        let replaced = replaced?;
        let Some(sealed) = sealed else {
            return self.leave_unmerged(replaced.is_some(), &names, monitor).map(|()| report);
        };
        let digest = sealed.digest;
        if let Err(error) = sealed.publish()
            && !self.has_landed(digest, replaced.as_ref(), &error).unwrap_or(false)
        {
            return Err(error);
        }
        match sweep(out, claim, &names, Reach::Everything, &()) {
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Exists => self.check_survival(digest)?,
            Err(error) => monitor.warn(message![
                "the dataset is whole, but files are left over ({error}); run shardmill clean {out}"
            ]),
        }
        Ok(report)
    }

    async fn index_folder(&self, attempt: &Attempt, stamp: &Stamp) -> Result<()> {
        let (place, folder) = (self.out.join(&attempt.receipt()), self.claim.folder(attempt));
        let receipt = records::read::<Receipt>(place.clone()).await?.sound();
        let (mut index, mut text) = (IndexWriter::default(), Vec::new());
        for mut entry in receipt.ok_or_else(|| lost(place))?.entries {
            entry.files_mut().for_each(|file| file.basename = file.basename.replace(&folder, ""));
            index.entry(&entry, &mut text)?;
        }
        if !text.is_empty() {
            index.finish(stamp, &mut text)?;
            let place = self.out.join(&format!("{folder}{FILE_NAME}"));
            place.put(vec![text.into()], Condition::Any).await?;
        }
        Ok(())
    }

    /// Without an index above the folders, only giving up the claim tells that all are there.
    fn leave_unmerged(&self, replaces: bool, names: &Names, monitor: &dyn Monitor) -> Result<()> {
        let out = &self.out;
        if replaces {
            wait(&(), out.join(FILE_NAME).delete())??;
        }
        match sweep(out, &self.claim, names, Reach::Everything, &()) {
            Err(error) if error.kind() == ErrorKind::Exists => return Err(error),
            Err(error) => monitor.warn(format!(
                "the new folders are whole, but files are left over ({error}); delete {} and any \
                 older folders by hand",
                out.join(records::FOLDER)
            ).into()),
            Ok(_) => {}
        }
        Ok(())
    }

    /// The claim was lost about when the index landed. No store can make the publish depend on the
    /// claim, so a `clean` may have taken the shards for litter. An index without them is withdrawn.
    fn check_survival(&self, digest: u128) -> Result<()> {
        let out = &self.out;
        let holder = wait(&(), records::read::<Claim>(out.join(CLAIM)))??.sound();
        let found = wait(&(), Inventory::take(out))??;
        let Some(index) = found.index.map(|stat| IndexFile::new(out.join(FILE_NAME), stat)) else {
            return Ok(());
        };
        let mut whole = true;
        if publish::digest(&index, &())? == digest {
            index.read(&(), |entry| {
                whole &= found.holds(&entry);
                Ok(())
            })?;
        }
        let state = match holder {
            _ if !whole => {
                wait(&(), index.location().delete())??;
                "its shards are gone; run the job again"
            }
            Some(holder) if holder.is_cleaning() => "shards may be gone; run shardmill verify",
            _ => return Ok(()),
        };
        let message = format!("{out} was cleaned while this job published, and {state}");
        Err(Error::new(ErrorKind::Exists, message))
    }

    /// Looks at the index after a publish that seemed to fail. If the store has kept a bad copy,
    /// puts back what was there.
    fn has_landed(
        &self,
        digest: u128,
        replaced: Option<&IndexFile>,
        error: &Error,
    ) -> Result<bool> {
        let Some(index) = IndexFile::find(&self.out, &())? else { return Ok(false) };
        let found = publish::digest(&index, &())?;
        if found == digest || error.kind() == ErrorKind::Exists {
            return Ok(found == digest);
        }
        let of_another_run = index
            .read(&(), |_| Ok(()))
            .is_ok_and(|stamp| stamp.is_none_or(|stamp| stamp.run != self.claim.run));
        self.check_claim(&())?;
        match replaced {
            _ if of_another_run => {}
            Some(old) => drop(publish::copy(
                old,
                index.location().clone(),
                Condition::Unchanged(index.stat()),
                &(),
            )?),
            None => wait(&(), index.location().delete())??,
        }
        Ok(false)
    }
}
