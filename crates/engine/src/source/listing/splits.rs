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
    let (stem, _) = name.split_once("-00000-of-")?;
    let folder = above.trim_end_matches('/').rsplit('/').next().filter(|it| !it.is_empty())?;
    match stem {
        "data" => name.ends_with(".arrow").then_some(folder),
        _ => (folder == "data").then_some(stem),
    }
}

/// The split that a path names, and the innermost word that does.
fn split_of(path: &str) -> Option<(Split<'_>, &str)> {
    let mut words = path.rsplit(|c: char| c.is_ascii() && !c.is_ascii_alphabetic());
    let known = words.find_map(|word| Some((Ok(usual(word)?), word)));
    known.or_else(|| named_by_layout(path).map(|name| (Err(name), name)))
}

pub(super) fn warn_if_several(files: &ManifestBuilder, format: Format, monitor: &dyn Monitor) {
    let mut found = BTreeMap::<usize, BTreeMap<Split, &str>>::new();
    for (folder, path) in files.listed_from(0) {
        // The name of an image or a source file says nothing about the dataset.
        let path = if format == Format::Binary { folder_and_name(path).0 } else { path };
        if let Some((split, word)) = split_of(path) {
            found.entry(folder).or_default().entry(split).or_insert(word);
        }
    }
    for (number, folder) in files.folders() {
        if let Some(splits) = found.get(&number).filter(|splits| splits.len() > 1) {
            let words = Vec::from_iter(splits.values().copied().take(MOST_NAMED));
            let (names, pattern) = (words.join(", "), folder.join(&format!("**/*{}*", words[0])));
            monitor.warn(message![
                "{folder} holds several splits ({names}), which are read as one; to pick one, give \
                 a pattern such as '{pattern}'"
            ]);
            return;
        }
    }
}
