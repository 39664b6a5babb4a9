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

/// The innermost word of a path that names a split, with the split's number.
fn split_of(path: &str) -> Option<(usize, &str)> {
    path.rsplit(|c: char| c.is_ascii() && !c.is_ascii_alphabetic()).find_map(|word| {
        let names = |words: &&[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
        Some((SPLITS.iter().position(names)?, word))
    })
}

pub(super) fn warn_if_several(files: &ManifestBuilder, format: Format, monitor: &dyn Monitor) {
    let mut found = BTreeMap::<usize, BTreeMap<usize, &str>>::new();
    for (folder, path) in files.listed_from(0) {
        // The name of an image or a source file says nothing about the dataset.
        let path = if format == Format::Binary { folder_and_name(path).0 } else { path };
        if let Some((split, word)) = split_of(path) {
            found.entry(folder).or_default().entry(split).or_insert(word);
        }
    }
    for (number, folder) in files.folders() {
        if let Some(splits) = found.get(&number).filter(|splits| splits.len() > 1) {
            let words = Vec::from_iter(splits.values().copied());
            let (names, pattern) = (words.join(", "), folder.join(&format!("**/*{}*", words[0])));
            monitor.warn(message![
                "{folder} holds several splits ({names}), which are read as one; to pick one, give \
                 a pattern such as '{pattern}'"
            ]);
            return;
        }
    }
}
