//! The folder of an MDS dataset: shards, and the `index.json` that names them.

use std::collections::BTreeSet;

use shardmill_mds::index::{FILE_NAME, ShardEntry};
use shardmill_store::{Location, Stat};

use crate::exec::wait;
use crate::job::{
    Attempt, Claim, FolderFormat, Inventory, Names, Published, RECORDS, StoredFile, SweepScope,
};
use crate::source::index_file::IndexFile;
use crate::{Error, ErrorKind, Monitor, Result};

/// Followed by an id: a copy of the index that a run was about to replace.
pub(super) const REPLACED: &str = "_shardmill/replaced-";

pub(super) struct MdsFolder;

impl StoredFile for ShardEntry {
    fn file(&self) -> (&str, u64) {
        (&self.stored().basename, self.stored().bytes)
    }

    fn rows(&self) -> u64 {
        self.samples
    }
}

/// Adds a shard's files, and the index that its folder may have.
pub(super) fn add_names(names: &mut Names, entry: &ShardEntry) {
    names.insert(&entry.raw_data.basename);
    names.insert(&entry.stored().basename);
    if let Some(attempt) = Attempt::holding(&entry.raw_data.basename) {
        names.insert(&format!("{}/{FILE_NAME}", attempt.name()));
    }
}

/// Fails unless the folder holds a published shard.
pub(super) fn require(found: &Inventory, folder: &Location, entry: &ShardEntry) -> Result<()> {
    // mosaicml-streaming's reader expands a local shard in place and deletes the original.
    let is_expanded = found.size(entry.file().0).is_none()
        && found.size(&entry.raw_data.basename) == Some(entry.raw_data.bytes);
    if is_expanded { Ok(()) } else { found.require(folder, entry.file()) }
}

fn is_root_shard(name: &str) -> bool {
    let parts = name.strip_prefix("shard.").and_then(|rest| rest.split_once(".mds"));
    parts.is_some_and(|(number, rest)| number.parse::<u64>().is_ok() && !rest.contains('/'))
}

/// An index may name anything as a shard, even the files that the protocol rests on.
fn is_reserved(path: &str) -> bool {
    path == FILE_NAME || path.starts_with(RECORDS) || path.split('/').any(|name| name == ".")
}

impl FolderFormat for MdsFolder {
    fn name(&self) -> Option<&'static str> {
        None
    }

    fn index(&self) -> &'static str {
        FILE_NAME
    }

    fn inspect(&self, out: &Location, monitor: &dyn Monitor) -> Result<Inventory> {
        let listing = Inventory::take(out, FILE_NAME, |_, _| {});
        let (file, found) = wait(monitor, futures::future::join(out.stat(), listing))?;
        let is_file = |file: Stat| file.size > 0 || out.local_path().is_some();
        if file.is_ok_and(|file| file.is_some_and(is_file)) {
            let cause = format!("{out} is a file, and an MDS dataset is a folder");
            return Err(Error::new(ErrorKind::Exists, format!("{cause}; choose another output")));
        }
        found
    }

    fn published(
        &self,
        folder: &Location,
        compare_with: Option<&Inventory>,
        monitor: &dyn Monitor,
    ) -> Result<Option<Published>> {
        let Some(index) = IndexFile::find(folder, monitor)? else { return Ok(None) };
        let mut published = Published::default();
        let stamp = index.read(monitor, |entry| {
            add_names(&mut published.names, &entry);
            published.report.add_file(entry.rows(), entry.file().1);
            if let Some(found) = compare_with.filter(|_| published.lost.is_none()) {
                published.lost = require(found, folder, &entry).err();
            }
            Ok(())
        })?;
        let identities =
            stamp.into_iter().flat_map(|it| it.identity.into_iter().chain(it.appended));
        Ok(Some(Published { identities: identities.collect(), ..published }))
    }

    fn writer_of(&self, path: &str, claim: &Claim) -> Option<Attempt> {
        match is_root_shard(path) {
            true if claim.at_root => Some(claim.shared_attempt(0)),
            true => claim.owns_root.then_some(Attempt::EARLIER),
            false => Attempt::holding(path),
        }
    }

    /// Spares unmerged datasets, and adds the shards of the datasets that were replaced.
    fn revise_sweep(
        &self,
        folder: &Location,
        (claim, scope, published): (&Claim, SweepScope, &Names),
        records: &[(Box<str>, Stat)],
        doomed: &mut Vec<Box<str>>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        if published.is_empty() {
            // With no index above them, other jobs' folders that have their own are datasets.
            let is_index = |path: &&str| path.split_once('/').is_some_and(|it| it.1 == FILE_NAME);
            let indexed =
                doomed.iter().map(|it| &**it).filter(is_index).filter_map(Attempt::holding);
            let spared: BTreeSet<_> = indexed.filter(|attempt| !claim.has_made(attempt)).collect();
            doomed.retain(|path| Attempt::holding(path).is_none_or(|it| !spared.contains(&it)));
        }
        let is_due = |path: &str| scope == SweepScope::Everything && path.starts_with(REPLACED);
        for (path, stat) in records.iter().filter(|(path, _)| is_due(path)) {
            let mut old = Vec::new();
            let read = IndexFile::new(folder.join(path), *stat).read(monitor, |mut entry| {
                let names = entry.files_mut().map(|file| std::mem::take(&mut file.basename));
                let unused = names.filter(|name| !published.contains(name) && !is_reserved(name));
                old.extend(unused.map(String::into_boxed_str));
                Ok(())
            });
            match read {
                Ok(_) => doomed.append(&mut old),
                // A run died while copying the index, and so never replaced it.
                Err(error) if error.kind() == ErrorKind::Data => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
