//! A folder of parts, as the job protocol sees it.

use shardmill_store::{Location, is_temporary};

use super::markers::{Generation, Markers, SUCCESS, contested};
use super::names::PartName;
use crate::exec::wait;
use crate::job::{Attempt, Claim, FolderFormat, Inventory, Names, Output, Published};
use crate::sink::file::FileFormat;
use crate::source::UNFINISHED;
use crate::source::listing::is_hidden;
use crate::{Error, ErrorKind, Monitor, Result, Setting, message};

pub(super) struct PartsFolder;

fn taken(folder: &Location, why: &str) -> Error {
    Error::new(ErrorKind::Exists, format!("{folder} {why}"))
}

impl FolderFormat for PartsFolder {
    fn name(&self) -> Option<&'static str> {
        Some("parts")
    }

    fn index(&self) -> &'static str {
        SUCCESS
    }

    fn inspect(&self, folder: &Location, monitor: &dyn Monitor) -> Result<Inventory> {
        if !folder.name().is_empty() && wait(monitor, folder.stat())??.is_some() {
            return Err(taken(folder, "is a file, and parts need a folder; choose another name"));
        }
        let (mut names, mut marker) = (Vec::new(), None);
        let visit = |name: &str, stat| {
            marker = marker.or((name == UNFINISHED).then_some(stat));
            names.extend((!is_hidden(name) || is_temporary(name)).then(|| name.to_owned()));
        };
        let mut found = wait(monitor, Inventory::take(folder, SUCCESS, visit))??;
        (found.index, found.is_marked_unfinished) = (found.index.or(marker), marker.is_some());
        let markers =
            found.index.map(|_| Markers::read(folder, monitor)).transpose()?.unwrap_or_default();

        // Under a claim, a marker may be damaged or out of date, and its job has checked the folder.
        let is_recorded =
            |part: PartName| found.is_claimed || markers.generations().any(|it| it.owns(&part));
        // Readers would take any other data file for one of the parts.
        let is_foreign = |name: &&str| {
            FileFormat::of_name(name).is_some() && !PartName::parse(name).is_some_and(is_recorded)
        };
        let unsound = [(SUCCESS, &markers.success), (UNFINISHED, &markers.unfinished)];
        let unsound = unsound.into_iter().find(|it| it.1.is_unsound() && !found.is_claimed);
        if let Some(name) =
            unsound.map(|it| it.0).or(names.iter().map(|it| &it[..]).find(is_foreign))
        {
            let why = "which shardmill did not write and will not delete; remove it, or choose another folder";
            return Err(taken(folder, &format!("holds {name}, {why}")));
        }
        let listed = names.iter().filter_map(|name| Some(PartName::parse(name)?.generation));
        let newest = markers.generations().map(|it| it.number).chain(listed).max();
        found.generation = Some(newest.map_or(0, |number| number.saturating_add(1)));
        found.content = names.pop();
        Ok(found)
    }

    fn published(
        &self,
        folder: &Location,
        compare_with: Option<&Inventory>,
        monitor: &dyn Monitor,
    ) -> Result<Option<Published>> {
        let markers = Markers::read(folder, monitor)?;
        let is_damaged = markers.success.is_unsound() || markers.unfinished.is_unsound();
        if is_damaged && markers.generations().next().is_none() {
            let cause =
                message!["its marker is damaged; pass ", Setting::Overwrite, " to write it again"];
            return Err(Error::data(cause).at(folder));
        }
        let Some(generation) = markers.published() else { return Ok(None) };
        let mut published = Published {
            identities: Vec::from_iter(generation.identity.clone()),
            ..Default::default()
        };
        let mut lost = None;
        for name in generation.names() {
            published.names.insert(&name);
            let size = compare_with.map_or(Some(0), |found| found.size(&name));
            published.report.add_file(0, size.unwrap_or(0));
            lost = lost.or(size.is_none().then(|| format!("{} is missing", folder.join(&name))));
        }
        if compare_with.is_some() && generation.bytes.is_some_and(|it| it != published.report.bytes)
        {
            lost.get_or_insert(format!("the parts in {folder} have changed in size"));
        }
        published.lost = lost.map(|cause| Error::new(ErrorKind::Store, cause));
        published.report.rows = generation.rows.unwrap_or(0);
        Ok(Some(published))
    }

    fn writer_of(&self, path: &str, claim: &Claim) -> Option<Attempt> {
        let part = PartName::parse(path)?;
        let shared = claim.shared_attempt(part.index.map_or(0, |_| part.number));
        let own = Attempt { id: part.attempt.unwrap_or(shared.id), ..shared };
        Some(if Some(part.generation) == claim.generation { own } else { Attempt::EARLIER })
    }

    fn close(
        &self,
        folder: &Location,
        kept: &Names,
        check_claim: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let (markers, [success, unfinished]) =
            (Markers::read(folder, &())?, [SUCCESS, UNFINISHED].map(|it| folder.join(it)));
        check_claim()?;
        if markers.unfinished.stat.is_none() {
            return Ok(());
        }
        if let Some(published) = markers.published() {
            // A job that was being cleaned away has committed during the sweep.
            if !published.names().iter().all(|name| kept.contains(name)) {
                return Err(contested(&unfinished));
            }
            let generations = vec![published.clone()];
            if markers.success.generations.as_ref() != Some(&generations) {
                markers.success.replace(&success, generations)?;
            }
        }
        let now = wait(&(), unfinished.stat())??;
        let is_contested = now.is_some() && now != markers.unfinished.stat;
        if is_contested || markers.published().is_none() {
            wait(&(), success.delete())??;
        }
        if is_contested {
            return Err(contested(&unfinished));
        }
        wait(&(), unfinished.delete())??;
        // A delete has no condition, so this may have been the marker of a job that has just taken
        // over. That job must keep its claim: failing without one, it would sweep every part away.
        check_claim()
    }

    /// The first release could die after deleting old parts, and before recording its own.
    fn check_cleanable(&self, folder: &Location, published: &Published) -> Result<()> {
        let note =
            format!("Nothing is deleted, since the other parts in {folder} may be all there is");
        let remedy = message!["pass ", Setting::Overwrite, " to write the folder again"];
        published.lost.clone().map_or(Ok(()), |lost| Err(lost.with_remedy(remedy).noting(note)))
    }
}

/// Records a job's generation in `_UNFINISHED`, and takes `_SUCCESS` away. Other runs and parts of
/// the job may have done so already, or be doing it now.
pub(super) fn mark(output: &Output, own: &Generation, is_new: bool) -> Result<()> {
    let (folder, claim) = (&output.folder, &output.claim);
    let [success, unfinished] = [SUCCESS, UNFINISHED].map(|name| folder.join(name));
    let markers = Markers::read(folder, &())?;
    output.check_claim(&())?;
    let recorded = markers.generations().filter(|it| it.number >= own.number);
    let recorded = recorded.max_by_key(|it| (it.number, it.parts.is_some()));
    // Only a part that was quicker can have recorded the generation of a new claim.
    let is_possible = |it: &Generation| !is_new || (claim.parts.is_some() && it.parts.is_none());
    if recorded
        .is_some_and(|it| it.number > own.number || it.identity != own.identity || !is_possible(it))
    {
        let why =
            "has been written by another job meanwhile; choose another output, or run again with ";
        return Err(Error::new(ErrorKind::Exists, message!["{folder} {why}", Setting::Overwrite]));
    }
    if recorded.is_some_and(|it| it.parts.is_some()) {
        return Ok(());
    }
    if recorded != Some(own) {
        let mut generations =
            Vec::from_iter(markers.generations().filter(|it| it.number < own.number).cloned());
        generations.push(own.clone());
        markers.unfinished.replace(&unfinished, generations)?;
    }
    // A job that began and ended since the claim was checked has left only its `_SUCCESS`.
    match wait(&(), success.stat())?? {
        None => Ok(()),
        now if now == markers.success.stat => Ok(wait(&(), success.delete())??),
        Some(_) => Err(contested(&success)),
    }
}

#[cfg(test)]
mod tests {
    use shardmill_store::flaky::FlakyStore;

    use super::*;

    #[test]
    fn a_takeover_during_the_removal_of_the_marker_stops_the_sweep() {
        let store = FlakyStore::new(0);
        let (folder, own) = (store.reliable(), Generation { parts: Some(0), ..Default::default() });
        Markers::default().unfinished.replace(&folder.join(UNFINISHED), vec![own]).unwrap();
        let check_claim = || match store.snapshot().contains_key(UNFINISHED) {
            true => Ok(()),
            false => Err(taken(&folder, "has been taken over")),
        };
        let error = PartsFolder.close(&folder, &Names::default(), &check_claim).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Exists);
        assert!(store.snapshot().contains_key(SUCCESS));
    }
}
