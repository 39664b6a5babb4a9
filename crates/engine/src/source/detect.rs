//! Tells the data in a folder from what lies beside it.

use std::collections::BTreeSet;

use shardmill_mds::index::FILE_NAME;

use super::Format;
use super::format::stem_and_extension;
use super::manifest::ManifestBuilder;
use crate::{Error, ErrorKind, Monitor, Result, Setting, counted, message};

const NOTES: [&str; 18] = [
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
    "index",
    "info",
    "meta",
    "stats",
    "summary",
];

/// Notes and settings are saved under these extensions as often as data is.
fn is_doubtful(name: &str) -> bool {
    let extension = stem_and_extension(name).1;
    ["txt", "json"].iter().any(|known| known.eq_ignore_ascii_case(extension))
}

fn is_note_word(word: &str) -> bool {
    NOTES.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// As in `part-3_stats.json`.
fn ends_as_a_note(name: &str) -> bool {
    stem_and_extension(name).0.rsplit(['_', '-', '.']).next().is_some_and(is_note_word)
}

fn is_note(name: &str) -> bool {
    is_note_word(stem_and_extension(name).0)
        && (is_doubtful(name) || Format::of_file(name).is_none())
}

/// What the listed files together say about which of them are no data.
struct Company {
    only_notes: bool,
    /// Whether files that are surely of a wanted format outweigh the doubtful ones.
    outweighed: bool,
}

impl Company {
    fn of(files: &mut ManifestBuilder, wanted: impl Fn(Format) -> bool) -> Self {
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
        Self { only_notes, outweighed: doubtful < sure }
    }

    fn is_minor(&self, name: &str) -> bool {
        self.outweighed && is_doubtful(name)
    }

    /// Size alone never makes one, or a small file of rows would be lost.
    fn is_sidecar(&self, name: &str) -> bool {
        (is_note(name) && !self.only_notes) || (self.is_minor(name) && ends_as_a_note(name))
    }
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
    let company = Company::of(files, |other| other == format);
    let fits = |name: &str| Format::of_file(name) == Some(format) && !company.is_sidecar(name);
    let by_name = files.names().any(|(name, listed)| listed && fits(name));
    let (mut others, mut example, mut minor) = (0, String::new(), None);
    files.retain_listed(|name, stat| {
        let other = stat.size > 0 && if by_name { !fits(name) } else { company.is_sidecar(name) };
        others += u64::from(other);
        // A file that may be missed is the one to show.
        if other && (example.is_empty() || !is_note(name)) {
            name.clone_into(&mut example);
        } else if !other && stat.size > 0 && company.is_minor(name) {
            minor.get_or_insert_with(|| name.to_owned());
        }
        stat.size > 0 && !other
    });
    if others > 0 {
        let (count, format) = (counted(others, "file"), format.name());
        monitor.warn(message![
            "left out {count} not named like {format} data, such as {example}; a file that is \
             named as an input itself is always read"
        ]);
    }
    if let Some(name) = minor {
        monitor.warn(message![
            ".json files such as {name} are read as rows too; if they are no data, give a pattern \
             that leaves them out"
        ]);
    }
    Ok(format)
}

fn detect(files: &mut ManifestBuilder, input: &str) -> Result<Format> {
    let company = Company::of(files, |_| true);
    let has_no_say = |name: &str| company.is_sidecar(name) || company.is_minor(name);
    let data = files.names().filter(|(name, listed)| !(*listed && has_no_say(name)));
    let found: BTreeSet<Format> = data.filter_map(|(name, _)| Format::of_file(name)).collect();
    let is_shard = |name: &str| name.contains(".mds") && Format::of_file(name).is_none();
    let is_data = |name: &str| Format::of_file(name).is_some() && !is_doubtful(name);
    let only_shards = || {
        files.names().any(|(name, _)| is_shard(name))
            && !files.names().any(|(name, _)| is_data(name))
    };
    let from = Setting::InputFormat(None);
    match Vec::from_iter(found)[..] {
        [] | [Format::Jsonl] if only_shards() => {
            let cause = format!("{input} has MDS shards but no {FILE_NAME}");
            let resume = message!["run the job that was writing it again with ", Setting::Resume];
            let merge = "if its folders are datasets, run shardmill merge-index";
            Err(Error::new(ErrorKind::NotFound, message!["{cause}; ", resume, " or, {merge}"]))
        }
        [format] => Ok(format),
        [] => {
            let names = Vec::from_iter(Format::names()).join(", ");
            let cause = format!("{input}: the names do not tell the format");
            Err(Error::usage(message!["{cause}; pass ", from, " with one of {names}"]))
        }
        ref several => {
            let names = Vec::from_iter(several.iter().map(|format| format.name())).join(", ");
            let cause = format!("{input} holds files of several formats ({names})");
            Err(Error::usage(message!["{cause}; pass ", from, " to choose one"]))
        }
    }
}
