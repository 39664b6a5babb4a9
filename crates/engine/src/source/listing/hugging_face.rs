//! Folders that Hugging Face's `datasets` has written. `map` and `filter` leave more Arrow files
//! there, which are no part of the dataset.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use shardmill_store::Location;

use super::walk::{SAVED_INFO, SAVED_STATE, SavedNotes, folder_and_name};
use crate::exec::wait;
use crate::source::manifest::ManifestBuilder;
use crate::{Error, ErrorKind, Monitor, Result, message};

const SAVED_SPLITS: &str = "dataset_dict.json";
const CACHED: &str = "cache-";

#[derive(Deserialize)]
struct State {
    #[serde(rename = "_data_files")]
    files: Vec<Named>,
    /// Early versions saved a shuffle or a filter as row numbers.
    #[serde(rename = "_indices_data_files")]
    indices: Option<Vec<Named>>,
}

#[derive(Deserialize)]
struct Named {
    filename: String,
}

/// Leaves, of the files from index `first` on, the dataset's own in each of the `saved` folders.
pub(super) fn keep_saved(
    root: &Location,
    pattern: Option<&str>,
    saved: &BTreeMap<String, SavedNotes>,
    (files, first): (&mut ManifestBuilder, usize),
    monitor: &dyn Monitor,
) -> Result<()> {
    if saved.is_empty() || pattern.is_some_and(|pattern| pattern.contains(CACHED)) {
        return Ok(());
    }
    let mut arrows = HashMap::<&str, HashSet<&str>>::new();
    for (above, name) in files.listed_from(first).map(|(_, path)| folder_and_name(path)) {
        if name.ends_with(".arrow") && saved.contains_key(above) {
            arrows.entry(above).or_default().insert(name);
        }
    }
    let (mut kept, mut cached) = (HashMap::new(), None);
    for (below, notes) in saved {
        let (folder, found) = (root.join(below), arrows.remove(&**below).unwrap_or_default());
        // A dataset without rows has only its two notes.
        if found.is_empty() && !(notes.has_info && notes.has_state && pattern.is_none()) {
            continue;
        }
        let own = match named_in_state(&folder, notes, monitor)? {
            Some(named) => named,
            // The library's own cache has no state.
            None if notes.has_info && found.iter().any(|name| !name.starts_with(CACHED)) => {
                let left_out = found.iter().filter(|name| name.starts_with(CACHED)).min();
                cached = cached.or(left_out.map(|name| folder.join(name)));
                found.iter().filter(|name| !name.starts_with(CACHED)).map(|&it| it.into()).collect()
            }
            None => continue,
        };
        let missing = own.iter().filter(|name| pattern.is_none() && !found.contains(&***name));
        if let Some(file) = missing.min().map(|name| folder.join(name)) {
            let cause = format!("{file} is missing, though {SAVED_STATE} names it");
            return Err(Error::new(ErrorKind::NotFound, format!("{cause}; copy the folder again")));
        }
        kept.insert(below.as_str(), own);
    }
    if let Some(file) = cached {
        monitor.warn(message![
            "left out what datasets has cached, such as {file}; name such a file to read it"
        ]);
    }
    files.retain_from(first, |_, path, _| match folder_and_name(path) {
        (_, SAVED_SPLITS) => kept.is_empty(),
        (above, SAVED_INFO | SAVED_STATE) => !kept.contains_key(above),
        (above, name) => {
            !name.ends_with(".arrow") || kept.get(above).is_none_or(|own| own.contains(name))
        }
    });
    Ok(())
}

/// `None` if there is no state, or if a lone file of its name is another program's.
fn named_in_state(
    folder: &Location,
    notes: &SavedNotes,
    monitor: &dyn Monitor,
) -> Result<Option<HashSet<String>>> {
    if !notes.has_state {
        return Ok(None);
    }
    let file = folder.join(SAVED_STATE);
    let State { files, indices } = match serde_json::from_slice(&wait(monitor, file.read())??.0) {
        Ok(state) => state,
        Err(error) if error.is_data() || !notes.has_info => return Ok(None),
        Err(error) => {
            return Err(Error::data(format!("it is damaged ({error}); copy it again")).at(&file));
        }
    };
    if indices.is_some_and(|indices| !indices.is_empty()) {
        let remedy = "load it with datasets, and pass it to sm.from_arrow";
        return Err(Error::data(format!("{folder} picks its rows by saved indices; {remedy}")));
    }
    Ok(Some(files.into_iter().map(|file| file.filename).collect()))
}
