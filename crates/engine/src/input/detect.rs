//! Tells the data in a folder from what lies beside it.

use std::collections::BTreeSet;

use shardmill_mds::index::FILE_NAME;

use super::Format;
use super::format::stem_and_extension;
use super::manifest::ManifestBuilder;
use crate::{Error, ErrorKind, Monitor, Result, counted};

const NOTES: [&str; 13] = [
    "readme",
    "license",
    "licence",
    "notice",
    "changelog",
    "metadata",
    "dataset_info",
    "dataset_infos",
    "dataset_dict",
    "state",
    "manifest",
    "schema",
    "config",
];

/// Notes and settings are saved under these extensions as often as data is.
fn is_doubtful(name: &str) -> bool {
    let extension = stem_and_extension(name).1;
    ["txt", "json"].iter().any(|known| known.eq_ignore_ascii_case(extension))
}

fn is_note(name: &str) -> bool {
    let stem = stem_and_extension(name).0;
    NOTES.iter().any(|known| known.eq_ignore_ascii_case(stem))
        && (is_doubtful(name) || Format::of_file(name).is_none())
}

/// Which listed files are no data: those named like notes, and all doubtful ones where files that
/// are surely of a `wanted` format outweigh them.
fn sidecars(
    files: &mut ManifestBuilder,
    wanted: impl Fn(Format) -> bool,
) -> impl Fn(&str) -> bool + 'static {
    let (mut doubtful, mut sure) = (0, 0);
    files.retain_listed(|name, stat| {
        match Format::of_file(name).filter(|&format| wanted(format)) {
            Some(_) if is_doubtful(name) => doubtful += stat.size,
            Some(_) => sure += stat.size,
            None => {}
        }
        true
    });
    let only_notes = files.names().all(|(name, listed)| listed && is_note(name));
    move |name| (is_note(name) && !only_notes) || (doubtful < sure && is_doubtful(name))
}

/// The format, if all files end alike and leave no doubt. A million names then need one look each.
fn common_format(files: &ManifestBuilder) -> Option<Format> {
    let (first, _) = files.names().next().filter(|(first, _)| !is_doubtful(first))?;
    let ending =
        first.rfind(stem_and_extension(first).1).and_then(|at| first.get(at.checked_sub(1)?..))?;
    Format::of_file(first).filter(|_| files.names().all(|(name, _)| name.ends_with(ending)))
}

/// Finds the format unless it is given, and leaves only its files.
pub(super) fn keep_data(
    files: &mut ManifestBuilder,
    given: Option<Format>,
    input: &str,
    monitor: &dyn Monitor,
) -> Result<Format> {
    if given == Some(Format::Binary) {
        return Ok(Format::Binary);
    }
    if let Some(format) = common_format(files).filter(|&format| given.is_none_or(|it| it == format))
    {
        files.retain_listed(|_, stat| stat.size > 0);
        return Ok(format);
    }
    let format = given.map_or_else(|| detect(files, input), Ok)?;
    let is_sidecar = sidecars(files, |other| other == format);
    let fits = |name: &str| Format::of_file(name) == Some(format) && !is_sidecar(name);
    let by_name = files.names().any(|(name, listed)| listed && fits(name));
    let (mut others, mut example) = (0, String::new());
    files.retain_listed(|name, stat| {
        let other = stat.size > 0 && if by_name { !fits(name) } else { is_sidecar(name) };
        if other {
            others += 1;
            name.clone_into(&mut example);
        }
        stat.size > 0 && !other
    });
    if others > 0 {
        let (count, format) = (counted(others, "file"), format.name());
        monitor.warn(&format!("left out {count} not named like {format} data, such as {example}"));
    }
    Ok(format)
}

fn detect(files: &mut ManifestBuilder, input: &str) -> Result<Format> {
    let is_sidecar = sidecars(files, |_| true);
    let data = files.names().filter(|(name, listed)| !(*listed && is_sidecar(name)));
    let found: BTreeSet<Format> = data.filter_map(|(name, _)| Format::of_file(name)).collect();
    let is_shard = |name: &str| name.contains(".mds") && Format::of_file(name).is_none();
    let names = |formats: Vec<&str>| formats.join(", ");
    match Vec::from_iter(found)[..] {
        [] | [Format::Jsonl] if files.names().any(|(name, _)| is_shard(name)) => Err(Error::new(
            ErrorKind::NotFound,
            format!(
                "{input} has MDS shards but no {FILE_NAME}; finish its job, or run shardmill merge-index"
            ),
        )),
        [format] => Ok(format),
        [] => Err(Error::usage(format!(
            "{input}: the names do not tell the format; pass --from with one of {}",
            names(Format::names().collect())
        ))),
        ref several => Err(Error::usage(format!(
            "{input} holds files of several formats ({}); pass --from to choose one",
            names(several.iter().map(|format| format.name()).collect())
        ))),
    }
}
