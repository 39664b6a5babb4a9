//! Makes a job's shards a dataset, or adds them to one.

use std::collections::HashSet;

use arrow_schema::Schema;
use futures::future::{OptionFuture, join, join_all};
use serde::{Deserialize, Serialize};
use shardmill_mds::index::{
    FILE_NAME, IndexWriter, ShardEntry, Stamp, decode_schema, encode_schema,
};
use shardmill_store::Condition;
use shardmill_values::json_field;

use super::folder::{REPLACED, add_names};
use super::index::{self, IndexUpload, SealedIndex};
use crate::exec::wait;
use crate::job::{Inventory, Names, Output, RECORDS, Receipts, Report, StoredFile, SweepScope};
use crate::source::index_file::IndexFile;
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

const CONCURRENT_WRITES: usize = 32;

pub(super) fn no_rows() -> Error {
    Error::data(
        "there are no rows to write, and mosaicml-streaming cannot open an empty dataset; check the \
         input, and whether a filter or packing without padding has left nothing of it",
    )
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

pub(super) struct Commit<'a> {
    pub output: &'a Output,
    pub indexes: Indexes,
    pub allows_empty: bool,
    /// What reading the dataset gives.
    pub schema: Option<String>,
}

/// The new index, as far as it has been made.
struct Draft {
    upload: Option<IndexUpload>,
    names: Names,
    report: Report,
    /// The names and encodings of the columns, which all shards share.
    columns: Option<(Vec<String>, Vec<String>)>,
    unfit_columns: HashSet<String>,
}

/// Makes these columns `json`, so that every row can be read back.
fn without_types(schema: &str, columns: &HashSet<String>) -> Result<String> {
    let schema = decode_schema(schema)?;
    let fields = schema.fields().iter().map(|field| match columns.contains(field.name()) {
        true => json_field(field.name()).into(),
        false => field.clone(),
    });
    Ok(encode_schema(&Schema::new_with_metadata(Vec::from_iter(fields), schema.metadata().clone())))
}

impl Draft {
    fn add(&mut self, mut entry: ShardEntry, monitor: &dyn Monitor) -> Result<()> {
        self.unfit_columns.extend(entry.unfit_columns.drain(..));
        add_names(&mut self.names, &entry);
        self.report.add_file(entry.rows(), entry.file().1);
        self.upload.iter_mut().try_for_each(|upload| upload.push(&entry, monitor))?;
        let mut own = Vec::from_iter(entry.column_names.into_iter().zip(entry.column_encodings));
        own.sort_unstable();
        let own = own.into_iter().unzip();
        // Tasks can disagree only in a store without create-only writes.
        if self.columns.as_ref().is_some_and(|columns| *columns != own) {
            return Err(Error::data(
                "the shards differ in their columns or encodings; name each column's encoding",
            ));
        }
        self.columns = Some(own);
        Ok(())
    }
}

impl Commit<'_> {
    pub fn run(
        &self,
        receipts: Receipts<ShardEntry>,
        monitor: &dyn Monitor,
    ) -> Result<(Report, Names)> {
        let Output { folder: out, claim, .. } = self.output;
        let old = receipts.found.index.map(|stat| IndexFile::new(out.join(FILE_NAME), stat));
        // Parts share a run, so another part may have published this very index, or tried to.
        let by_part = old.as_ref().filter(|_| claim.parts.is_some());
        let (is_published, is_damaged) = match by_part.map(|old| old.read(monitor, |_| Ok(()))) {
            Some(Err(error)) if error.kind() == ErrorKind::Data => (false, true),
            read => (read.transpose()?.flatten().is_some_and(|it| it.run == claim.run), false),
        };
        if old.is_some() && !(claim.replaces || is_published || is_damaged) {
            let cause = format!("another writer has put a dataset in {out} meanwhile");
            return Err(Error::new(ErrorKind::Exists, format!("{cause}; choose another output")));
        }

        let has_root = self.indexes != Indexes::Folders;
        let upload = (has_root && !is_published).then(|| IndexUpload::new(out, old.as_ref()));
        let (names, report, columns, unfit_columns) = Default::default();
        let mut draft = Draft { upload, names, report, columns, unfit_columns };
        let mut stamp = Stamp::new(claim.run.clone(), claim.identity.clone(), self.schema.clone());
        let copy =
            out.join(&format!("{REPLACED}{}", if claim.appends { &claim.job } else { &claim.run }));
        let mut to_copy = old.clone().filter(|_| !is_published);
        if let Some(mut base) = old.clone().filter(|_| claim.appends) {
            // A run that died while the store held a damaged index has left a sound copy.
            if let Some(stat) = wait(monitor, copy.stat())??
                && base.read(monitor, |_| Ok(())).is_err_and(|it| it.kind() == ErrorKind::Data)
            {
                (base, to_copy) = (IndexFile::new(copy.clone(), stat), None);
            }
            stamp = self.keep(&base, &mut draft, stamp, monitor)?;
        }
        let indexed =
            (self.indexes != Indexes::Root).then(|| receipts.again(monitor)).transpose()?;
        let own = receipts.for_each(monitor, |_, entries| {
            entries.into_iter().try_for_each(|entry| draft.add(entry, monitor))
        })?;
        let Draft { upload, names, report, unfit_columns, .. } = draft;
        if let Some(schema) = stamp.schema.as_mut().filter(|_| !unfit_columns.is_empty()) {
            *schema = without_types(schema, &unfit_columns)?;
        }
        let report = Report {
            skipped_rows: own.skipped_rows,
            retries: own.retries,
            counts: own.counts.clone(),
            ..report
        };
        if report.rows == 0 && !self.allows_empty {
            return Err(match report.skipped_rows {
                0 => no_rows(),
                count => Error::data(message![
                    "all {count} rows were left out, as bad or for their nulls, so there are no \
                     rows to write; look for a column that is always null, and run without ",
                    Setting::DropNulls,
                    " or ",
                    Setting::SkipBadRows,
                    " to have it named"
                ]),
            });
        }

        indexed
            .into_iter()
            .try_for_each(|receipts| self.index_folders(receipts, &stamp, monitor))?;
        let sealed = upload.map(|upload| upload.seal(&stamp, monitor)).transpose()?;
        let replaced = to_copy.map(|old| index::copy(&old, copy.clone(), Condition::Any, monitor));
        // The index's version was taken before this check, so a successor that publishes later
        // makes the write fail.
        if let Err(error) = self.output.check_claim(monitor) {
            if replaced.is_some() && self.output.holder(monitor)?.is_none() {
                wait(&(), copy.delete())?.and(wait(&(), out.join(RECORDS).remove_folder())?)?;
            }
            return Err(error);
        }
        let replaced = replaced.transpose()?;
        if !has_root {
            return self.leave_unmerged(old.is_some(), &names, monitor).map(|()| (report, names));
        }
        let digest = sealed.as_ref().map(|sealed| sealed.digest);
        let publish = OptionFuture::from(sealed.map(SealedIndex::publish));
        let (published, leftovers) =
            wait(&(), join(publish, self.output.leftovers(&names, SweepScope::Everything)))?;
        if let Some((Err(error), digest)) = published.zip(digest)
            && !self.has_landed(digest, replaced.as_ref(), &error).unwrap_or(false)
        {
            return Err(error);
        }
        let sweep =
            |found| self.output.sweep_leftovers(found, (&names, SweepScope::Everything), &());
        match leftovers.and_then(sweep) {
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Exists => {
                self.check_survival(digest.ok_or(error)?)?;
            }
            Err(error) => monitor.warn(message![
                "the dataset is whole, but files are left over (",
                error.message().clone(),
                "); run shardmill clean {out}"
            ]),
        }
        Ok((report, names))
    }

    /// Starts the draft with the shards that an append adds to, and returns the stamp for all.
    fn keep(
        &self,
        base: &IndexFile,
        draft: &mut Draft,
        own: Stamp,
        monitor: &dyn Monitor,
    ) -> Result<Stamp> {
        let Output { format, claim, .. } = self.output;
        // This job's own are there if a run died after publishing.
        let is_own =
            |path: &str| format.writer_of(path, claim).is_some_and(|it| claim.has_made(&it));
        let earlier = base.read(monitor, |entry| match is_own(entry.file().0) {
            true => Ok(()),
            false => draft.add(entry, monitor),
        })?;
        if draft.report.files == 0 {
            return Ok(own);
        }
        let mut stamp = earlier.unwrap_or_else(|| Stamp::new(String::new(), None, None));
        stamp.run = own.run;
        stamp.appended.extend(own.identity.filter(|it| !stamp.appended.contains(it)));
        Ok(stamp)
    }

    /// Gives each task's folder an index of its own.
    fn index_folders(
        &self,
        receipts: Receipts<ShardEntry>,
        stamp: &Stamp,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let mut writes = Vec::new();
        // Not to be interrupted, or an index could land after the clean-up.
        let flush = |writes: &mut Vec<_>| {
            let written: Vec<shardmill_store::Result<_>> = wait(&(), join_all(writes.drain(..)))?;
            written.into_iter().try_for_each(|written| Ok(written.map(drop)?))
        };
        receipts.for_each(monitor, |attempt, entries| {
            let folder = format!("{}/", attempt.name());
            let (mut index, mut text) = (IndexWriter::default(), Vec::new());
            for mut entry in entries {
                entry.files_mut().for_each(|it| it.basename = it.basename.replace(&folder, ""));
                entry.unfit_columns.clear();
                index.entry(&entry, &mut text)?;
            }
            if !text.is_empty() {
                index.finish(stamp, &mut text)?;
                let place = self.output.folder.join(&format!("{folder}{FILE_NAME}"));
                writes.push(async move { place.put(vec![text.into()], Condition::Any).await });
            }
            if writes.len() < CONCURRENT_WRITES { Ok(()) } else { flush(&mut writes) }
        })?;
        flush(&mut writes)
    }

    /// Without an index above the folders, only giving up the claim tells that all are there.
    fn leave_unmerged(&self, replaces: bool, names: &Names, monitor: &dyn Monitor) -> Result<()> {
        let out = &self.output.folder;
        if replaces {
            wait(&(), out.join(FILE_NAME).delete())??;
        }
        match self.output.sweep(names, SweepScope::Everything, &()) {
            Err(error) if error.kind() == ErrorKind::Exists => return Err(error),
            Err(error) => monitor.warn(message![
                "the new folders are whole, but files are left over (",
                error.message().clone(),
                format!("); delete {} and any older folders by hand", out.join(RECORDS))
            ]),
            Ok(_) => {}
        }
        Ok(())
    }

    /// The claim was lost about when the index landed. No store can make the publish depend on the
    /// claim, so a `clean` may have taken the shards for leftovers. An index without them is withdrawn.
    fn check_survival(&self, digest: u128) -> Result<()> {
        let out = &self.output.folder;
        let holder = self.output.holder(&())?;
        let found = wait(&(), Inventory::take(out, FILE_NAME, |_, _| {}))??;
        let Some(index) = found.index.map(|stat| IndexFile::new(out.join(FILE_NAME), stat)) else {
            return Ok(());
        };
        let mut whole = true;
        if index::digest(&index, &())? == digest {
            index.read(&(), |entry| {
                whole &= entry.is_in(&found);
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
        let Some(index) = IndexFile::find(&self.output.folder, &())? else { return Ok(false) };
        let found = index::digest(&index, &())?;
        if found == digest || error.kind() == ErrorKind::Exists {
            return Ok(found == digest);
        }
        let of_another_run = index
            .read(&(), |_| Ok(()))
            .is_ok_and(|stamp| stamp.is_none_or(|stamp| stamp.run != self.output.claim.run));
        self.output.check_claim(&())?;
        match replaced {
            _ if of_another_run => {}
            Some(old) => drop(index::copy(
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
