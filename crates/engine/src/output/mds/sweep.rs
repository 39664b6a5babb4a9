//! All deleting. Nothing that the published index names is ever deleted.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use shardmill_mds::index::FILE_NAME;
use shardmill_store::{Location, is_temporary};

use super::destination::{Inventory, Names, Published, each_file};
use super::job::check_claim;
use super::records::{self, Attempt, CLAIM, Claim, FOLDER, Found, REPLACED, new_id};
use crate::exec::wait;
use crate::output::delete::{CONCURRENT_DELETES, delete_files};
use crate::source::index_file::IndexFile;
use crate::{Error, ErrorKind, Monitor, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// Temporary files, and attempts that no resumed run could use.
    Unfinished,
    /// All shards of this job. The claim stays, for the sake of the job that it superseded.
    OwnFiles,
    /// All that this and earlier jobs left, the datasets that they replaced, and the claim.
    Everything,
}

fn is_shard(name: &str) -> bool {
    let parts = name.strip_prefix("shard.").and_then(|rest| rest.split_once(".mds"));
    parts.is_some_and(|(number, rest)| number.parse::<u64>().is_ok() && !rest.contains('/'))
}

/// Returns the number of files deleted.
pub(super) fn sweep(
    out: &Location,
    claim: &Claim,
    published: &Names,
    reach: Reach,
    monitor: &dyn Monitor,
) -> Result<u64> {
    let (mut doomed, mut kept_records, mut replaced) = (Vec::new(), Vec::new(), Vec::new());
    // There is one for each task, and an attempt takes less memory than its receipt's name.
    let mut receipts = Vec::new();
    let visit = |path: &str, stat| {
        if let Some(attempt) = Attempt::of_receipt(path) {
            receipts.push(attempt);
        } else if path.starts_with(FOLDER) {
            replaced
                .extend(path.starts_with(REPLACED).then(|| IndexFile::new(out.join(path), stat)));
            kept_records.extend((path != CLAIM).then(|| Box::<str>::from(path)));
        } else if !published.contains(path) {
            let ours = match Attempt::holding(path) {
                Some(attempt) => reach == Reach::Everything || claim.has_made(&attempt),
                None if is_shard(path) => {
                    if reach == Reach::Everything {
                        claim.owns_root
                    } else {
                        claim.at_root
                    }
                }
                None => !path.contains('/') && is_temporary(path),
            };
            doomed.extend(ours.then(|| Box::<str>::from(path)));
        }
    };
    wait(monitor, each_file(out, visit))??;
    // The claim is checked after the listing, so nothing listed can be a later job's.
    check_claim(out, claim, monitor)?;

    if published.is_empty() {
        // With no index above them, other jobs' folders that have their own are datasets.
        let is_index =
            |path: &&str| path.split_once('/').is_some_and(|(_, name)| name == FILE_NAME);
        let indexed =
            doomed.iter().map(|path| &**path).filter(is_index).filter_map(Attempt::holding);
        let spared: BTreeSet<_> = indexed.filter(|attempt| !claim.has_made(attempt)).collect();
        doomed.retain(|path| Attempt::holding(path).is_none_or(|it| !spared.contains(&it)));
    }
    if reach == Reach::Unfinished {
        receipts.sort_unstable();
        let has_receipt = |attempt: &Attempt| receipts.binary_search(attempt).is_ok();
        let usable = |attempt: Attempt| attempt == claim.local_attempt() || has_receipt(&attempt);
        let name = |path: &str| path.rsplit('/').next().is_some_and(is_temporary);
        doomed.retain(|path| name(path) || !Attempt::holding(path).is_none_or(usable));
    }
    for index in replaced.iter().filter(|_| reach == Reach::Everything) {
        let mut old = Vec::new();
        let read = index.read(monitor, |mut entry| {
            let names = entry.files_mut().map(|file| std::mem::take(&mut file.basename));
            old.extend(
                names
                    .filter(|name| !published.contains(name) && !is_reserved(name))
                    .map(String::into_boxed_str),
            );
            Ok(())
        });
        match read {
            Ok(_) => doomed.append(&mut old),
            // A run died while copying the index, and so never replaced it.
            Err(error) if error.kind() == ErrorKind::Data => {}
            Err(error) => return Err(error),
        }
    }
    doomed.sort_unstable();
    doomed.dedup();
    delete(out, &doomed, monitor)?;
    if reach != Reach::Everything {
        return Ok(doomed.len() as u64);
    }
    // The claim goes first: while there is one, a resumed run can count on the records.
    wait(monitor, out.join(CLAIM).delete())??;
    delete_files(out, receipts.iter().map(Attempt::receipt), monitor)?;
    delete(out, &kept_records, monitor)?;
    wait(monitor, out.join(FOLDER.trim_end_matches('/')).remove_folder())??;
    if claim.made_folder {
        wait(monitor, out.remove_folder())??;
    }
    Ok((doomed.len() + receipts.len() + kept_records.len()) as u64)
}

/// An index may name anything as a shard, even the files that this protocol rests on.
fn is_reserved(path: &str) -> bool {
    path == FILE_NAME || path.starts_with(FOLDER) || path.split('/').any(|name| name == ".")
}

/// Deletes files, and then the folders that this has emptied.
pub(super) fn delete(out: &Location, paths: &[Box<str>], monitor: &dyn Monitor) -> Result<()> {
    delete_files(out, paths, monitor)?;
    let above = paths.iter().flat_map(|path| {
        path.match_indices('/').enumerate().map(|(depth, (at, _))| (depth, &path[..at]))
    });
    let folders = Vec::from_iter(above.collect::<BTreeSet<_>>());
    for level in folders.chunk_by(|a, b| a.0 == b.0).rev() {
        let folders = stream::iter(level)
            .map(|(_, path)| async move { out.join(path).remove_folder().await });
        wait(monitor, folders.buffer_unordered(CONCURRENT_DELETES).try_collect::<()>())??;
    }
    Ok(())
}

/// Removes an unfinished job, and leaves a published dataset whole. Returns the number of files
/// deleted, or `None` if there was no job.
pub fn clean(out: &Location, monitor: &dyn Monitor) -> Result<Option<u64>> {
    let found = wait(monitor, Inventory::take(out))??;
    if !found.has_records {
        let message = format!(
            "{out} is an unfinished folder of parts, which cannot be cleaned; write it again with \
             --overwrite, or delete it"
        );
        let parts = found.size(crate::source::UNFINISHED);
        return parts.map_or(Ok(None), |_| Err(Error::new(ErrorKind::Exists, message)));
    }
    drop(found);
    let unread = |error: Error| error.noting("Nothing is deleted while the index cannot be read");
    Published::read(out, monitor, |_| {}).map_err(unread)?;
    let held = wait(monitor, records::read::<Claim>(out.join(CLAIM)))??;
    let (condition, claimed) = (held.condition(), !matches!(held, Found::Absent));
    let earlier = held.sound();
    // Taking the claim over stops a job that is still running before it publishes.
    let claim = Claim {
        run: new_id()?,
        job: earlier.as_ref().map_or_else(new_id, |earlier| Ok(earlier.job.clone()))?,
        identity: None,
        at_root: false,
        owns_root: earlier.as_ref().map_or(claimed, |earlier| earlier.owns_root),
        replaces: false,
        supersedes: claimed,
        made_folder: earlier.is_some_and(|earlier| earlier.made_folder),
    };
    wait(&(), records::write(&out.join(CLAIM), &claim, condition))??;
    let published = Published::read(out, monitor, |_| {}).map_err(unread)?;
    sweep(out, &claim, &published.names, Reach::Everything, monitor).map(Some)
}
