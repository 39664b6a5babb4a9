//! Warns when one folder's training and test files are read together.

use std::collections::BTreeMap;

use super::walk::folder_and_name;
use crate::source::Format;
use crate::source::manifest::ManifestBuilder;
use crate::{Monitor, message};

/// The words for each split, as Hugging Face takes them.
const SPLITS: [&[&str]; 3] = [
    &["train", "training"],
    &["validation", "valid", "val", "dev"],
    &["test", "testing", "eval", "evaluation"],
];

const MOST_NAMED: usize = 10;

/// The number of a split of the usual three, or else the name of another.
type Split<'a> = Result<usize, &'a str>;

fn usual(word: &str) -> Option<usize> {
    SPLITS.iter().position(|words| words.iter().any(|known| known.eq_ignore_ascii_case(word)))
}

/// A split of any name, as the Hub's `data/NAME-00000-of-00002.parquet` and `save_to_disk`'s
/// `NAME/data-00000-of-00002.arrow` give it.
fn named_by_layout(path: &str) -> Option<&str> {
    let (above, name) = folder_and_name(path);
    let name = Some(name).filter(|name| name.starts_with("data-") || above.ends_with("data/"))?;
    let (stem, _) = name.split_once("-00000-of-")?;
    let folder = above.trim_end_matches('/').rsplit('/').next().filter(|it| !it.is_empty())?;
    match stem {
        "data" => name.ends_with(".arrow").then_some(folder),
        _ => (folder == "data").then_some(stem),
    }
}

/// The split that a path names, and the word that does: a folder's name, or else the innermost.
fn split_of(path: &str) -> Option<(Split<'_>, &str)> {
    let mut words = path.rsplit('/').skip(1).chain(path.rsplit(is_separator));
    let known = words.find_map(|word| Some((Ok(usual(word)?), word)));
    known.or_else(|| named_by_layout(path).map(|name| (Err(name), name)))
}

fn is_separator(character: char) -> bool {
    character.is_ascii() && !character.is_ascii_alphabetic()
}

/// Matches the paths that have `word`, a slice of `path`, between the same separators.
fn pattern_for(path: &str, word: &str) -> String {
    let start = word.as_ptr().addr() - path.as_ptr().addr();
    let (before, after) = (&path[..start], &path[start + word.len()..]);
    let literal = |separator: char| glob::Pattern::escape(&separator.to_string());
    let left = before.chars().next_back().filter(|&it| it != '/');
    let right = after.chars().next().filter(|&it| it != '/');
    format!(
        "**/{}{word}{}",
        left.map_or(String::new(), |it| format!("*{}", literal(it))),
        right.map_or(String::new(), |it| format!("{}*", literal(it))),
    )
}

pub(super) fn warn_if_several(files: &ManifestBuilder, format: Format, monitor: &dyn Monitor) {
    let (mut previous, is_no_digit) = ((usize::MAX, ""), |byte: &u8| !byte.is_ascii_digit());
    let mut found = BTreeMap::<usize, BTreeMap<Split, (&str, &str)>>::new();
    for (folder, path) in files.listed_from(0) {
        // The name of an image or a source file says nothing about the dataset.
        let path = if format == Format::Binary { folder_and_name(path).0 } else { path };
        // Millions of paths may differ in their numbers alone.
        let [own, last] = [path, previous.1].map(|path| path.bytes().filter(is_no_digit));
        if folder == previous.0 && own.eq(last) {
            continue;
        }
        previous = (folder, path);
        if let Some((split, word)) = split_of(path) {
            found.entry(folder).or_default().entry(split).or_insert((path, word));
        }
    }
    for (number, folder) in files.folders() {
        if let Some(splits) = found.get(&number).filter(|splits| splits.len() > 1) {
            let (paths, words): (Vec<_>, Vec<_>) =
                splits.values().copied().take(MOST_NAMED).unzip();
            let (names, pattern) =
                (words.join(", "), folder.join(&pattern_for(paths[0], words[0])));
            monitor.warn(message![
                "{folder} holds several splits ({names}), which are read as one; to pick one, give \
                 a pattern such as '{pattern}'"
            ]);
            return;
        }
    }
}
