//! Folders that Hugging Face's `datasets` has written. `map` and `filter` leave more Arrow files
//! there, which are no part of the dataset.

use std::collections::HashSet;

use serde::Deserialize;
use shardmill_store::{self as store, Location};

use super::walk::{SAVED_INFO, folder_and_name};
use crate::exec::wait;
use crate::source::manifest::ManifestBuilder;
use crate::{Error, ErrorKind, Monitor, Result, message};

const STATE: &str = "state.json";
const NOTES: [&str; 3] = [STATE, SAVED_INFO, "dataset_dict.json"];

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
    is_pattern: bool,
    saved: &[String],
    (files, first): (&mut ManifestBuilder, usize),
    monitor: &dyn Monitor,
) -> Result<()> {
    for below in saved {
        let paths = files.listed_from(first).map(|(_, path)| folder_and_name(path));
        let arrows = paths.filter(|(above, name)| above == below && name.ends_with(".arrow"));
        let arrows = HashSet::<String>::from_iter(arrows.map(|(_, name)| name.into()));
        if arrows.is_empty() {
            continue;
        }
        let folder = root.join(below);
        let mut own = match named_in_state(&folder, monitor)? {
            Some(named) => named,
            // The library's own cache has no state.
            None => {
                let (cached, own): (HashSet<_>, HashSet<_>) =
                    arrows.iter().cloned().partition(|name| name.starts_with("cache-"));
                if let Some(name) = cached.iter().min().filter(|_| !own.is_empty()) {
                    let file = folder.join(name);
                    monitor.warn(message!["left out what datasets has cached, such as {file}; name such a file to read it"]);
                }
                own
            }
        };
        if let Some(name) = own.difference(&arrows).min().filter(|_| !is_pattern) {
            let cause = format!("{} is missing, though {STATE} names it", folder.join(name));
            return Err(Error::new(ErrorKind::NotFound, format!("{cause}; copy the folder again")));
        }
        if own.is_disjoint(&arrows) {
            own.clone_from(&arrows);
        }
        files.retain_from(first, |_, path, _| match folder_and_name(path) {
            (above, name) if above == below && arrows.contains(name) => own.contains(name),
            (above, name) => !(below.starts_with(above) && NOTES.contains(&name)),
        });
    }
    Ok(())
}

fn named_in_state(folder: &Location, monitor: &dyn Monitor) -> Result<Option<HashSet<String>>> {
    let file = folder.join(STATE);
    let text = match wait(monitor, file.read())? {
        Err(error) if error.kind() == store::ErrorKind::NotFound => return Ok(None),
        read => read?.0,
    };
    let State { files, indices } = serde_json::from_slice(&text).map_err(|error| {
        Error::data(format!("it does not name the dataset's files ({error}); copy it again"))
            .at(&file)
    })?;
    if indices.is_some_and(|indices| !indices.is_empty()) {
        let remedy = "load it with datasets, and pass it to sm.from_arrow";
        return Err(Error::data(format!("{folder} picks its rows by saved indices; {remedy}")));
    }
    Ok(Some(files.into_iter().map(|file| file.filename).collect()))
}
