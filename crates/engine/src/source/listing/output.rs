//! Leaves a job's output out of a folder that it reads, so that a second run gives the same rows.

use std::collections::HashMap;
use std::path::Path;

use shardmill_store::Location;

use crate::source::manifest::ManifestBuilder;
use crate::{Monitor, message};

/// A URL as it is, and a local path without links and `..`, as far as it exists.
fn resolved(url: &str) -> String {
    let path = Path::new(url);
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    let local = path.is_absolute().then(|| path.ancestors().find_map(real)).flatten();
    local.as_deref().and_then(Path::to_str).unwrap_or(url).trim_end_matches('/').to_owned()
}

pub(in crate::source) fn is_same_place(place: &Location, url: &str) -> bool {
    resolved(&place.url()) == resolved(url)
}

/// The path of `inner` below `folder`, if it lies there. Both are URLs.
pub(in crate::source) fn path_below(folder: &str, inner: &str) -> Option<String> {
    Some(resolved(inner).strip_prefix(&resolved(folder))?.strip_prefix('/')?.to_owned())
}

/// Drops the listed files that are `output` or lie in it. If those are all, the job rewrites its input.
pub(in crate::source) fn leave_out(
    files: &mut ManifestBuilder,
    output: &str,
    monitor: &dyn Monitor,
) {
    let below = |(number, folder): (usize, &Location)| {
        path_below(&folder.url(), output).map(|path| (number, (folder.join(&path), path)))
    };
    let inside: HashMap<_, _> = files.folders().filter_map(below).collect();
    let is_output = |folder: usize, name: &str| {
        let rest = inside.get(&folder).and_then(|(_, path)| name.strip_prefix(path));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let Some((place, _)) = inside.values().next() else { return };
    let count = files.listed_from(0).filter(|(folder, name)| is_output(*folder, name)).count();
    if (1..files.count()).contains(&count) {
        files.retain_from(0, |folder, name, _| !is_output(folder, name));
        monitor.warn(message!["{place} is the output, so it is not read as input; name it as an input too if its rows are wanted"]);
    }
}
