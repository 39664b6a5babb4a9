//! Deletes what jobs have left. Nothing that is published is ever deleted.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use shardmill_store::{Location, Stat, is_temporary};

use super::claim::{Attempt, CLAIM, RECORDS};
use super::folder::SweepScope;
use super::inventory::{Names, each_file};
use super::output::Output;
use super::record;
use super::stages::{SCRATCH_FOLDER, SCRATCH_RECORD};
use crate::exec::wait;
use crate::ops::remove_scratch;
use crate::{Monitor, Result, message};

const CONCURRENT_DELETES: usize = 64;

/// What a sweep has found, and may delete.
#[derive(Default)]
pub struct Leftovers {
    doomed: Vec<Box<str>>,
    records: Vec<(Box<str>, Stat)>,
    /// There is one for each task, and an attempt takes less memory than a name.
    receipts: Vec<Attempt>,
}

impl Output {
    /// Returns the number of files deleted.
    pub fn sweep(
        &self,
        published: &Names,
        scope: SweepScope,
        monitor: &dyn Monitor,
    ) -> Result<u64> {
        let found = wait(monitor, self.leftovers(published, scope))??;
        self.sweep_leftovers(found, (published, scope), monitor)
    }

    /// The first half of a sweep. It deletes nothing, so it can run while the job publishes.
    pub async fn leftovers(&self, published: &Names, scope: SweepScope) -> Result<Leftovers> {
        let Self { folder, format, claim } = self;
        let mut found = Leftovers::default();
        let Leftovers { doomed, records, receipts } = &mut found;
        let visit = |path: &str, stat| {
            if let Some(attempt) = Attempt::of_receipt(path) {
                receipts.push(attempt);
            } else if path.starts_with(RECORDS) {
                records.extend((path != CLAIM).then(|| (Box::<str>::from(path), stat)));
            } else if !published.contains(path) {
                let is_ours = match format.writer_of(path, claim) {
                    Some(attempt) => scope == SweepScope::Everything || claim.has_made(&attempt),
                    None => !path.contains('/') && is_temporary(path),
                };
                doomed.extend(is_ours.then(|| Box::<str>::from(path)));
            }
        };
        each_file(folder, visit).await.map(|()| found)
    }

    pub fn sweep_leftovers(
        &self,
        Leftovers { mut doomed, records, mut receipts }: Leftovers,
        (published, scope): (&Names, SweepScope),
        monitor: &dyn Monitor,
    ) -> Result<u64> {
        let Self { folder, format, claim } = self;
        // The claim is checked after the listing, so nothing listed can be a later job's.
        self.check_claim(monitor)?;

        if scope == SweepScope::Unfinished {
            receipts.sort_unstable();
            let is_usable =
                |it: Attempt| claim.is_shared(&it) || receipts.binary_search(&it).is_ok();
            doomed.retain(|path| {
                is_temporary(path) || !format.writer_of(path, claim).is_some_and(is_usable)
            });
        }
        format.revise_sweep(folder, (claim, scope, published), &records, &mut doomed, monitor)?;
        doomed.sort_unstable();
        doomed.dedup();
        delete(folder, &doomed, monitor)?;
        if scope != SweepScope::Everything {
            return Ok(doomed.len() as u64);
        }
        let mut elsewhere = 0;
        for (path, _) in records.iter().filter(|(path, _)| path.starts_with(SCRATCH_RECORD)) {
            elsewhere += self.sweep_scratch(path, monitor)?;
        }
        format.close(folder, published, &|| self.check_claim(&()))?;
        // The claim goes first: while there is one, a resumed run can count on the records.
        wait(monitor, folder.join(CLAIM).delete())??;
        let others = records.iter().map(|(path, _)| path.to_string());
        delete_files(folder, receipts.iter().map(Attempt::receipt).chain(others), monitor)?;
        wait(monitor, folder.join(RECORDS).remove_folder())??;
        if claim.made_folder {
            wait(monitor, folder.remove_folder())??;
        }
        Ok((doomed.len() + receipts.len() + records.len()) as u64 + elsewhere)
    }

    /// Empties the scratch folder that a record names. It may be out of this process's reach.
    fn sweep_scratch(&self, record: &str, monitor: &dyn Monitor) -> Result<u64> {
        let Some(url) = wait(monitor, record::read::<String>(self.folder.join(record)))??.sound()
        else {
            return Ok(0);
        };
        let place =
            self.folder.rebase(&url).or_else(|| Location::parse(&url, &Default::default()).ok());
        let Some(place) = place.filter(|place| place.name().starts_with(SCRATCH_FOLDER)) else {
            return Ok(0);
        };
        remove_scratch(&place, monitor).or_else(|error| {
            monitor.check()?;
            monitor.warn(message![
                "scratch files may be left over (",
                error.message().clone(),
                "); delete {place}"
            ]);
            Ok(0)
        })
    }
}

fn delete_files(
    folder: &Location,
    paths: impl IntoIterator<Item = impl AsRef<str>>,
    monitor: &dyn Monitor,
) -> Result<()> {
    let files = stream::iter(paths).map(|path| folder.join(path.as_ref()));
    let deletes = files.map(|file| async move { file.delete().await });
    Ok(wait(monitor, deletes.buffer_unordered(CONCURRENT_DELETES).try_collect::<()>())??)
}

/// Deletes files, and then the folders that this has emptied.
pub(super) fn delete(folder: &Location, paths: &[Box<str>], monitor: &dyn Monitor) -> Result<()> {
    delete_files(folder, paths, monitor)?;
    let above = paths.iter().flat_map(|path| {
        path.match_indices('/').enumerate().map(|(depth, (at, _))| (depth, &path[..at]))
    });
    let emptied = Vec::from_iter(above.collect::<BTreeSet<_>>());
    for level in emptied.chunk_by(|a, b| a.0 == b.0).rev() {
        let removals = stream::iter(level)
            .map(|(_, path)| async move { folder.join(path).remove_folder().await });
        wait(monitor, removals.buffer_unordered(CONCURRENT_DELETES).try_collect::<()>())??;
    }
    Ok(())
}
