//! Lists one folder, and notes the marks that say what its files are.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shardmill_store::{Location, Stat};

use super::pattern::{Glob, is_hidden};
use super::tables::TableKind;
use crate::exec::{lock, wait};
use crate::source::manifest::ManifestBuilder;
use crate::{Monitor, Progress, Result};

/// Marks a folder of parts that a job has not finished.
pub(crate) const UNFINISHED: &str = "_UNFINISHED";
pub(super) const SAVED_INFO: &str = "dataset_info.json";
pub(super) const SAVED_STATE: &str = "state.json";

/// Folders are given by their paths below the listed one, which are empty or end in a slash.
#[derive(Default)]
pub(super) struct Marks {
    pub tables: Vec<(String, TableKind)>,
    pub unfinished: Vec<String>,
    /// The folders that Hugging Face's `datasets` may have written.
    pub saved: BTreeMap<String, SavedNotes>,
    /// A file that was left out for its underscore, although it may be data.
    pub hidden: Option<Location>,
}

#[derive(Default)]
pub(super) struct SavedNotes {
    pub has_info: bool,
    pub has_state: bool,
}

/// A path's folder with its slash, and its name.
pub(super) fn folder_and_name(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |at| at + 1))
}

/// With `stops_at_log`, the listing ends as soon as the folder proves to be a Delta table.
pub(super) fn walk(
    folder: &Location,
    glob: Option<&Glob>,
    stops_at_log: bool,
    files: &mut ManifestBuilder,
    monitor: &dyn Monitor,
) -> Result<Marks> {
    let admits =
        |path: &str, is_file| glob.map_or_else(|| !is_hidden(path), |it| it.admits(path, is_file));
    let (by_folders, is_delta) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let descend = |path: &str| {
        let (above, name) = folder_and_name(path);
        if let Some(kind) = TableKind::of_folder(name) {
            is_delta.fetch_or(above.is_empty() && kind == TableKind::Delta, Relaxed);
            let mut found = lock(&by_folders);
            if found.last().is_none_or(|(last, known)| (last, *known) != (&above.to_owned(), kind))
            {
                found.push((above.to_owned(), kind));
            }
        }
        admits(path, false)
    };
    files.enter(folder.clone());
    let mut marks = Marks::default();
    let mut visit = |path: &str, stat: Stat| {
        let (above, name) = folder_and_name(path);
        match name {
            UNFINISHED => marks.unfinished.push(above.to_owned()),
            SAVED_INFO => marks.saved.entry(above.into()).or_default().has_info = true,
            SAVED_STATE => marks.saved.entry(above.into()).or_default().has_state = true,
            _ => marks.tables.extend(TableKind::of_file(above, name)),
        }
        if admits(path, true) {
            files.push(path, stat);
            if files.count().is_multiple_of(1024) {
                monitor.progress(Progress::Listing { files: files.count() as u64 });
            }
        } else if let Some(plain) = name.strip_prefix('_').filter(|plain| plain.contains('.'))
            && admits(&format!("{above}{plain}"), true)
        {
            // This may be data, such as `_DSC0001.jpg`: markers have no extension.
            marks.hidden = Some(folder.join(path));
        }
        match stops_at_log && is_delta.load(Relaxed) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    };
    wait(monitor, folder.list(&descend, &mut visit))??;
    marks.tables.append(&mut lock(&by_folders));
    marks.tables.sort_unstable();
    marks.tables.dedup();
    Ok(marks)
}
