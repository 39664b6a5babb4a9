//! Detects a folder's format, and leaves out sidecar files such as a README or statistics.

use std::collections::BTreeSet;

use shardmill_mds::index::FILE_NAME;

use super::images::is_image;
use crate::source::Format;
use crate::source::format::{stem_and_extension, unread_compression, unread_compression_message};
use crate::source::manifest::ManifestBuilder;
use crate::{Error, ErrorKind, Monitor, Result, Setting, counted, message};

const SIDECAR_NAMES: [&str; 18] = [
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

/// Whether the extension is used for sidecars as often as for data.
fn is_ambiguous(name: &str) -> bool {
    let extension = stem_and_extension(name).1;
    ["txt", "json"].iter().any(|known| known.eq_ignore_ascii_case(extension))
}

fn is_sidecar_word(word: &str) -> bool {
    SIDECAR_NAMES.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// As in `part-3_stats.json`.
fn has_sidecar_suffix(name: &str) -> bool {
    stem_and_extension(name).0.rsplit(['_', '-', '.']).next().is_some_and(is_sidecar_word)
}

fn has_sidecar_name(name: &str) -> bool {
    is_sidecar_word(stem_and_extension(name).0)
        && (is_ambiguous(name) || Format::of_file(name).is_none())
}

/// Facts about all listed files, which decide whether one of them is a sidecar.
struct FolderSummary {
    only_sidecars: bool,
    /// Whether files that are surely of a wanted format outweigh the ambiguous ones.
    outweighed: bool,
}

impl FolderSummary {
    fn of(files: &mut ManifestBuilder, wanted: impl Fn(Format) -> bool) -> Self {
        let (mut ambiguous, mut sure) = (0, 0);
        files.retain_listed(|name, stat| {
            match Format::of_file(name).filter(|&format| wanted(format)) {
                Some(_) if is_ambiguous(name) => ambiguous += stat.size,
                Some(_) => sure += stat.size,
                None => {}
            }
            true
        });
        let only_sidecars = files.names().all(|(name, listed)| listed && has_sidecar_name(name));
        Self { only_sidecars, outweighed: ambiguous < sure }
    }

    fn is_minor(&self, name: &str) -> bool {
        self.outweighed && is_ambiguous(name)
    }

    /// A file's name must say so too: by size alone, a small file of rows would be lost.
    fn is_sidecar(&self, name: &str) -> bool {
        (has_sidecar_name(name) && !self.only_sidecars)
            || (self.is_minor(name) && has_sidecar_suffix(name))
    }
}

/// A fast path for large listings: the format, if all files have one unambiguous extension.
fn common_format(files: &ManifestBuilder) -> Option<Format> {
    let (first, _) = files.names().next().filter(|(first, _)| !is_ambiguous(first))?;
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
        leave_out_empty(files, format, monitor);
        return Ok(format);
    }
    let format = given.map_or_else(|| detect(files, input), Ok)?;
    let folder = FolderSummary::of(files, |other| other == format);
    let fits = |name: &str| Format::of_file(name) == Some(format) && !folder.is_sidecar(name);
    let by_name = files.names().any(|(name, listed)| listed && fits(name));
    let (mut others, mut example, mut minor) = (0, String::new(), None);
    files.retain_listed(|name, stat| {
        let other = stat.size > 0 && if by_name { !fits(name) } else { folder.is_sidecar(name) };
        others += u64::from(other);
        // Prefer an example that is no sidecar, since the user may have meant it as data.
        if other && (example.is_empty() || !has_sidecar_name(name)) {
            name.clone_into(&mut example);
        } else if !other && stat.size > 0 && folder.is_minor(name) {
            minor.get_or_insert_with(|| name.to_owned());
        }
        !other
    });
    leave_out_empty(files, format, monitor);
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

/// An empty file that is named like data may be a download that failed.
fn leave_out_empty(files: &mut ManifestBuilder, format: Format, monitor: &dyn Monitor) {
    let (mut count, mut example) = (0, None);
    files.retain_listed(|name, stat| {
        if stat.size == 0 && Format::of_file(name) == Some(format) {
            count += 1;
            example.get_or_insert_with(|| name.to_owned());
        }
        stat.size > 0
    });
    if let Some(example) = example {
        let count = counted(count, "empty file");
        monitor.warn(message![
            "left out {count}, such as {example}; copy it again if it should hold rows"
        ]);
    }
}

fn detect(files: &mut ManifestBuilder, input: &str) -> Result<Format> {
    let folder = FolderSummary::of(files, |_| true);
    let is_ignored = |name: &str| folder.is_sidecar(name) || folder.is_minor(name);
    let data = files.names().filter(|(name, listed)| !(*listed && is_ignored(name)));
    let found: BTreeSet<Format> = data.filter_map(|(name, _)| Format::of_file(name)).collect();
    let is_shard = |name: &str| name.contains(".mds") && Format::of_file(name).is_none();
    let is_data = |name: &str| Format::of_file(name).is_some() && !is_ambiguous(name);
    let only_shards = || {
        files.names().any(|(name, _)| is_shard(name))
            && !files.names().any(|(name, _)| is_data(name))
    };
    let from = Setting::InputFormat(None);
    match Vec::from_iter(found)[..] {
        [] | [Format::Jsonl] if only_shards() => {
            let cause = format!("{input} has MDS shards but no {FILE_NAME}");
            let resume = message![
                "run the job that was writing it again with ",
                Setting::Resume,
                " (shardmill info names any missing parts)"
            ];
            let merge = "if its folders are datasets, run shardmill merge-index";
            Err(Error::new(ErrorKind::NotFound, message!["{cause}; ", resume, " or, {merge}"]))
        }
        [format] => Ok(format),
        [] if let Some((name, codec)) =
            files.names().find_map(|(it, _)| Some((it, unread_compression(it)?))) =>
        {
            Err(Error::data(unread_compression_message(codec)).at(name))
        }
        [] if files.names().any(|(name, _)| is_image(name)) => {
            let [images, binary] =
                ["images", "binary"].map(|it| Setting::InputFormat(Some(it.into())));
            let remedy = message!["pass ", images, " for a folder of each class, or ", binary];
            Err(Error::usage(message!["{input} holds images; ", remedy, " for any files"]))
        }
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
